"""The errors that meshdp raises. Each derives from `MeshError` and from the fitting built-in."""

__all__ = [
    "KernelCacheError",
    "MeshError",
    "MeshFileError",
    "MeshFileExistsError",
    "MeshFileNotFoundError",
    "MeshIndexError",
    "MeshKeyError",
    "MeshMemoryError",
    "MeshOSError",
    "MeshTypeError",
    "MeshValueError",
    "RankError",
    "RankMemoryError",
    "UnsupportedOpError",
]


class MeshError(Exception):
    """The base of every meshdp error."""


class MeshValueError(MeshError, ValueError):
    """An argument has the wrong shape or value."""


class MeshTypeError(MeshError, TypeError, ValueError):
    """An argument has the wrong type or dtype."""


class MeshIndexError(MeshError, IndexError, ValueError):
    """An index is out of range."""


class MeshKeyError(MeshError, KeyError):
    """A field doesn't exist."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would put the message in quotes


class MeshMemoryError(MeshError, MemoryError, ValueError):
    """A request was refused because its result can't fit in memory."""


class MeshOSError(MeshError, OSError):
    """A file can't be read or written."""

    def __str__(self) -> str:
        return self.strerror or super().__str__()  # OSError would put its number first


class MeshFileError(MeshOSError, ValueError):
    """A file's content is malformed, truncated or of an unsupported kind."""


class MeshFileNotFoundError(MeshOSError, FileNotFoundError):
    """An input doesn't exist."""


class MeshFileExistsError(MeshOSError, FileExistsError):
    """An output exists, and overwriting wasn't asked for."""


class UnsupportedOpError(MeshError, NotImplementedError):
    """A torch op has no sharded rule for these operands."""


class RankError(MeshError, RuntimeError):
    """A rank died, timed out or fell out of step with the others."""


class KernelCacheError(MeshOSError):
    """The folder that holds compiled kernels is read-only or full."""


class RankMemoryError(RankError, MemoryError):
    """A rank ran out of memory in the middle of a collective, so the ranks are out of step."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch's allocators, and the backends', raise RuntimeErrors that say so."""
    phrases = "allocate memory", "out of memory", "bad_alloc"
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)
