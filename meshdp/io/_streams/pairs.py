"""A prediction's file and the truth's, side by side."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.cells import DomainBase
from meshdp.core.comm import group_of
from meshdp.core.fields import Key, as_paths
from meshdp.io._domains import has_parts, read_domain
from meshdp.io._read import header_of, is_openfoam, read
from meshdp.mesh import Mesh
from meshdp.sampling import paired
from meshdp.transformations import select_patches

Keys = Key | Iterable[Key] | None
_IDS = ("source_cell", "source_point")


def paired_chunks(
    predicted: Any,
    truth: Any,
    dm: DeviceMesh | None = None,
    *,
    fields: Keys = None,
    data_source: str | None = None,
    **reading: Any,
) -> Iterator[tuple[str, Mesh, Mesh]]:
    """For each part that both files have: its name, and a prediction and the truth on one mesh.

    A lone mesh's name is empty. A part may come as one pair that is sharded over `dm`, or as dense
    pairs that have each of its cells once, on one rank. `reading` is as for `read_pair`.
    """
    fields = None if fields is None else as_paths(fields)
    yield from paired(*read_pair(predicted, truth, dm, fields, **reading), fields, data_source)


def read_pair(
    predicted: Any, truth: Any, dm: DeviceMesh | None, fields: Keys, **reading: Any
) -> tuple[Any, Any]:
    """Both whole. `reading` has options of `read_domain` for the truth.

    The prediction follows them as far as it can, as it may have only the patches, the time or the
    region that they choose.
    """
    theirs = read_run(truth, dm, fields, **reading)
    listed = group_of(dm).once(lambda: header_of(predicted))
    own = {name: x for name, x in reading.items() if name not in ("layout", "patches")}
    for name in ("time", "region"):
        if not (listed and getattr(listed, f"{name}s")):
            own.pop(name, None)
    if reading.get("patches") and group_of(dm).once(lambda: is_openfoam(predicted)):
        return read_run(predicted, dm, fields, patches=reading["patches"], **own), theirs
    ours = read_run(predicted, dm, fields, **own)
    if patches := reading.get("patches"):  # a group's name may be known to the truth alone
        ours = _with_patches(
            ours, theirs.boundary_names if isinstance(theirs, DomainBase) else patches
        )
    return ours, theirs


def _with_patches(run: Any, patches: Any) -> Any:
    """Only those among these that it has. Whole if it has none, as when it names no patches."""
    names = run.boundary_names if isinstance(run, DomainBase) else run.patch_names
    patterns = [patches] if isinstance(patches, str) else patches
    kept = [name for name in names if any(name == x or fnmatchcase(name, x) for x in patterns)]
    if isinstance(run, DomainBase):
        return run.replace(boundaries={name: run.boundaries[name] for name in kept or names})
    return select_patches(run, kept) if kept and "patch_id" in run.cell_data else run


def read_run(path: Any, dm: DeviceMesh | None, fields: Keys, **reading: Any) -> Any:
    """A domain if the file has parts, and otherwise a mesh. `fields` brings the rows' ids too."""

    def look() -> tuple[bool, list[Key] | None]:
        if reading.get("layout") is not None:
            return True, None if fields is None else [*as_paths(fields)]
        listed = header_of(path, reading.get("time"), reading.get("region"))
        is_split_up = has_parts(path) and reading.get("manifold_dim") is None
        is_domain = is_split_up or bool(listed and listed.parts)
        if fields is None or listed is None:  # with no header, only a read of all finds the ids
            return is_domain, None
        parts = listed, *listed.parts.values()
        held = {key for part in parts for key in (*part.cell_data, *part.point_data)}
        return is_domain, [*as_paths(fields), *(key for key in _IDS if key in held)]

    is_domain, keys = group_of(dm).once(look)
    if is_domain:
        return read_domain(path, dm, fields=keys, **reading)
    own = {name: x for name, x in reading.items() if name not in ("layout", "interior")}
    return read(path, dm, fields=keys, **own)
