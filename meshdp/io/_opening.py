"""Getting at an input: whether it is there, and a plain local copy where a reader needs one."""

import glob
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

from meshdp.core.files import (
    Location,
    Parted,
    Url,
    concurrently,
    depends_on,
    matching_in,
    names_matching,
    on_disk,
    read_range,
    whole_folder,
)
from meshdp.errors import MeshFileError, MeshFileNotFoundError
from meshdp.io._formats import FORMATS, Format, format_of, is_mesh_name, plain_suffix, suffix_of
from meshdp.io._packed import (
    PART,
    gunzipped,
    is_archive,
    lost_end,
    meshes_in,
    plain_name,
    whole_name,
)

_PARTS = ".[0-9]*.part"
_TAIL_BYTES = 1 << 12


def whole_of(path: Location) -> Location:
    """The name of the file of which this is a part, if it is one."""
    return path.with_name(whole_name(path.name)) if PART.fullmatch(path.name) else path


def _parts_of(whole: Location) -> list[Location]:
    if not PART.fullmatch(f"{whole.name}.0.part"):
        return []
    depends_on(whole.parent, names_matching, pattern := glob.escape(whole.name) + _PARTS)
    return [x for x in matching_in(whole.parent, pattern) if whole_name(x.name) == whole.name]


def _size(file: Location) -> int:
    return file.stat().st_size


def is_there(path: Location) -> bool:
    """Whether it exists, whole or in parts."""
    return path.exists() or bool(_parts_of(path))


def files_matching(folder: Location, pattern: str) -> list[Location]:
    """In sorted order. A file in parts is there once, under the name of the whole."""
    found = {*map(whole_of, matching_in(folder, pattern))}
    depends_on(folder, names_matching, pattern)
    if not pattern.endswith(("*", "/", ".part")):
        depends_on(folder, names_matching, pattern + _PARTS)
        found |= {whole_of(x) for x in matching_in(folder, pattern + _PARTS) if x != whole_of(x)}
    return sorted(found)  # type: ignore[type-var]


def joined(path: Location) -> Location:
    """The location to read: this one, or a `Parted` for a part, or for a file that is only parts.

    Raises if a part is missing.
    """
    whole = whole_of(path)
    if isinstance(path, Parted) or not PART.fullmatch(f"{whole.name}.0.part"):
        return path
    depends_on(path)
    if (whole == path and path.exists()) or not (parts := _parts_of(whole)):
        return path
    numbers = {part: part.name.split(".")[-2] for part in parts}
    parts.sort(key=lambda part: int(numbers[part]))
    for nth, part in enumerate(parts):
        if int(numbers[part]) < nth:
            raise MeshFileError(f"both {parts[nth - 1].name} and {part.name} are one part")
        if int(numbers[part]) > nth:
            number = f"{nth:0{len(numbers[parts[max(nth - 1, 0)]])}}"
            raise MeshFileNotFoundError(f"its part {whole.name}.{number}.part is missing")
        depends_on(part)
    sizes = concurrently(whole, (partial(_size, part) for part in parts))
    for part in (part for part, size in zip(parts, sizes) if not size):
        raise MeshFileError(f"its part {part.name} is empty")
    file = Parted(whole, tuple(parts), tuple(sizes))
    tail = read_range(file, max(sum(sizes) - _TAIL_BYTES, 0), _TAIL_BYTES)
    if plain_name(whole.name) == whole.name and b"</VTKFile>" not in tail:
        raise lost_end(file)
    if not path.exists() and path != whole:
        raise MeshFileNotFoundError(f"no such part: the last is {parts[-1].name}")
    return cast(Location, file)


def existing_format(path: Location) -> Format:
    """Of a location that `joined` has given."""
    if not path.exists():
        raise MeshFileNotFoundError("no such file")
    kind, is_file = format_of(path), path.is_file()
    if not isinstance(path, Parted):
        depends_on(path) if is_file else depends_on(path, whole_folder)
    if kind.one_file and not is_file:
        raise MeshFileError("not a regular file")
    if is_file and path.stat().st_size == 0 and not kind.has_regions:
        raise MeshFileError("the file is empty")
    return (hasattr(kind.module, "other_format") and kind.module.other_format(path, kind)) or kind


@contextmanager
def readable_copy(path: Location, kind: Format) -> Iterator[Location]:
    """The file itself, or a temporary one that is unpacked, or fetched from its URL."""
    is_out_of_reach = isinstance(path, Url) and not (kind.ranged or kind.reads_urls)
    if not (kind.gzipped or is_out_of_reach):
        yield path
    elif not kind.one_file:
        raise MeshFileError(
            "this format is several files that are read only from a disk. "
            "Copy them to one, or convert the mesh to .mdp"
        )
    elif not kind.gzipped:
        with on_disk(path) as local:
            yield local
    else:
        with tempfile.TemporaryDirectory(prefix="meshdp-") as folder:
            unpack(path, plain := Path(folder, unpacked_name(path)))
            yield plain


def unpacked_name(path: Location) -> str:
    """A name for the plain file of a packed one, which has its format's extension."""
    name = plain_name(path.name)
    return name if suffix_of(name) in FORMATS else name + plain_suffix(path)


def unpack(path: Location, target: Path) -> None:
    """Write the plain file of a `.gz`, or the one mesh of a `.tgz` or `.tar.gz`, in one pass.

    `path` may be a URL, or in parts. Memory doesn't grow with it, and a failure leaves no `target`.
    """
    path = joined(path)

    def copy(source: IO[bytes]) -> None:
        with target.open("wb") as file:
            shutil.copyfileobj(source, file, 1 << 20)

    try:
        with gunzipped(path) as stream:
            if not is_archive(path.name):
                copy(stream)
            else:
                suffix = plain_suffix(path)
                for name, source in meshes_in(stream, partial(is_mesh_name, beside=suffix)):
                    if suffix_of(name) != suffix:
                        raise MeshFileError(
                            f"the archive is to hold one {suffix}, but has {name!r}"
                        )
                    copy(source)
        if target.stat().st_size == 0:
            raise MeshFileError("the file is empty")
    except BaseException:
        target.unlink(missing_ok=True)
        raise
