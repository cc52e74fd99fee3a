"""The names of files that are packed or in parts, and the plain bytes of a packed one."""

import gzip
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

from meshdp.core.files import Location, Parted
from meshdp.errors import MeshFileError

# Only files that mark their own end may be in parts, as nothing else tells that the last is lost.
PART = re.compile(r"(?is)(.+\.(?:vt[up]|t?gz))\.([0-9]{1,9})\.part")
_PACKED = re.compile(r"(?i)\.(tgz|tar\.gz|gz)$")
_BUFFER_BYTES = 1 << 20
_MOST_LISTED = 4


def whole_name(name: str) -> str:
    return part[1] if (part := PART.fullmatch(name)) else name


def plain_name(name: str) -> str:
    """Without the endings of a part and of packing."""
    return _PACKED.sub("", whole_name(name))


def is_archive(name: str) -> bool:
    return whole_name(name).lower().endswith((".tgz", ".tar.gz"))


def lost_end(file: Parted) -> MeshFileError:
    number = file.parts[-1].name.split(".")[-2]
    return MeshFileError(
        f"its part {file.name}.{int(number) + 1:0{len(number)}}.part is missing, or else "
        f"{file.parts[-1].name} is truncated"
    )


@contextmanager
def gunzipped(path: Location) -> Iterator[Any]:
    try:
        with path.open("rb", _BUFFER_BYTES) as file, gzip.open(file) as stream:
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        if isinstance(error, EOFError) and isinstance(path, Parted):
            raise lost_end(path) from None
        raise MeshFileError(f"the gzip stream is truncated or damaged: {error}") from None
    except tarfile.TarError as error:
        raise MeshFileError(f"it is no tar archive, or a damaged one: {error}") from None


def meshes_in(stream: Any, is_mesh: Callable[[str], bool]) -> Iterator[tuple[str, IO[bytes]]]:
    """The name and bytes of an archive's mesh. Raises at a second, or at the end without one.

    Its names are only ever shown, and its links are never followed.
    """
    first, others = None, []
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_BUFFER_BYTES) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if not member.isfile() or name.startswith(".") or not is_mesh(name):
                others += [repr(name) + " (a link)" * (not member.isfile())] * (not member.isdir())
            elif first is None:
                yield (first := name), archive.extractfile(member)  # type: ignore[misc]
            else:
                raise MeshFileError(
                    f"the archive holds several meshes, such as {first!r} and {name!r}: unpack it"
                )
    if first is None:
        listed = ", ".join(others[:_MOST_LISTED]) + ", ..." * (len(others) > _MOST_LISTED)
        raise MeshFileError(f"the archive holds no mesh file{f', only {listed}' * bool(others)}")
    while stream.read(_BUFFER_BYTES):  # gzip's checksum comes last
        pass
