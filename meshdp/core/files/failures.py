"""One clear error, with the path in it, on every rank."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meshdp.core.comm import Group
from meshdp.core.files.locations import Location
from meshdp.errors import (
    KernelCacheError,
    MeshError,
    MeshFileError,
    MeshFileExistsError,
    MeshFileNotFoundError,
    MeshMemoryError,
    MeshOSError,
    MeshValueError,
    RankError,
)


@contextmanager
def naming(path: Location | str) -> Iterator[None]:
    """Put the path in a `MeshError`'s message, and make one of the system's errors.

    Any other error is a fault of meshdp's own, and passes as it is.
    """
    try:
        yield
    except (RankError, KernelCacheError):
        raise
    except MeshError as error:
        if str(path) not in str(error):
            text = f"{path}: {error}"
            if isinstance(error, OSError) and error.errno:
                error.args, error.strerror = (error.errno, text), text
            else:
                error.args = (text,)
        raise
    except UnicodeEncodeError as error:
        raise MeshValueError(f"{path}: can't store the text {error.object!r:.80}") from error
    except MemoryError as error:
        raise MeshMemoryError(f"{path}: out of memory. {error}") from error
    except OSError as error:
        kinds = {FileNotFoundError: MeshFileNotFoundError, FileExistsError: MeshFileExistsError}
        kind = kinds.get(type(error), MeshOSError if error.errno else MeshFileError)
        other = error.filename and str(error.filename) != str(path)
        where = f" ({Path(str(error.filename)).name})" if other else ""
        raise kind(error.errno, f"{path}: {error.strerror or error}{where}") from error


@contextmanager
def agreed_on(path: Location | str, group: Group) -> Iterator[None]:
    """`naming`, where a failure on any rank raises on all."""
    error = None
    try:
        with naming(path):
            yield
    except RankError:  # there is nobody left to agree with
        raise
    except Exception as caught:
        error = caught
    group.raise_any(error)
