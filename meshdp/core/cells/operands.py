"""Finding and checking what a caller gives an algorithm: its mesh, fields and parameters."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from meshdp.core.arguments import require_choice
from meshdp.core.background import is_compiling
from meshdp.core.cells.base import MeshBase, cell_rows, record_of
from meshdp.core.cells.checks import as_tensor
from meshdp.core.comm import require_same_values
from meshdp.core.fields import (
    Field,
    TensorDict,
    Traits,
    as_path,
    find,
    leaves,
    mean_dtype,
    missing_key,
)
from meshdp.core.rows import Layout
from meshdp.core.simplices import in_3d
from meshdp.core.tensor import (
    check_ids,
    full_tensor,
    is_sharded,
    layout_of,
    place,
    place_like,
    row_ids,
    wrap,
)
from meshdp.errors import MeshIndexError, MeshKeyError, MeshTypeError, MeshValueError


def _where_written(mesh: MeshBase, field: Field, data: Mapping[str, TensorDict]) -> str:
    """Of a field that fits both. A finite-volume solver interpolates its points' values."""
    if not isinstance(field, Tensor):
        return record_of(mesh).fields.get(as_path(field), Traits()).source or "cells"
    holders = [rows for rows in data if any(x is field for _, x in leaves(data[rows]))]
    if len(holders) != 1:
        raise MeshValueError("the field's length matches both points and cells: pass data_source")
    return holders[0]


def resolve_field(
    mesh: MeshBase, field: Field, data_source: str | None = None
) -> tuple[Tensor, str]:
    """A field's values, laid out like their rows, and whether those are "points" or "cells"."""
    require_choice(data_source, "data_source", (None, "points", "cells"))
    rows = {"points": mesh.points, "cells": cell_rows(mesh)}
    data = {"points": mesh.point_data, "cells": mesh.cell_data}
    sources = [data_source] if data_source else list(rows)
    if isinstance(field, Tensor):
        found = {s: field for s in sources if field.ndim and len(field) == len(rows[s])}
        if not found:
            lengths = " or ".join(f"{len(rows[s])} ({s})" for s in sources)
            raise MeshValueError(
                f"the field has shape {tuple(field.shape)}, but needs {lengths} rows"
            )
    else:
        found = {s: x for s in sources if (x := find(data[s], field)) is not None}
        if not found:
            raise missing_key(field, {f"{s[:-1]}_data": data[s] for s in sources})
    if len(found) > 1:
        written = _where_written(mesh, field, data)
        found = {written: found[written]}
    ((source, values),) = found.items()
    if not isinstance(values, Tensor):
        raise MeshKeyError(f"{field!r} is a group of fields, not a field")
    if is_sharded(values) and not mesh.is_sharded:
        raise MeshValueError("the field is sharded, but the mesh is dense")
    return place_like(values, rows[source]), source


def as_parameter(mesh: MeshBase, value: Any, name: str, *shapes: tuple[int, ...]) -> Tensor:
    """`value` as float64, with its gradient kept even inside a list."""
    if isinstance(value, (list, tuple)) and any(isinstance(x, Tensor) for x in value):
        value = torch.stack([as_parameter(mesh, x, name) for x in value])
    if isinstance(value, Tensor):
        value = full_tensor(value)
    try:
        place = value.device if isinstance(value, Tensor) else "cpu"
        tensor = torch.as_tensor(value, dtype=torch.float64, device=place)
    except (TypeError, ValueError) as error:
        raise MeshTypeError(f"{name} must be numeric, got {value!r:.80}") from error
    if shapes and tuple(tensor.shape) not in shapes:
        expected = " or ".join(map(str, shapes))
        raise MeshValueError(f"{name} must have shape {expected}, got {tuple(tensor.shape)}")
    return tensor.to(mesh.device, non_blocking=not isinstance(value, Tensor))


def result_dtype(mesh: MeshBase, values: Tensor) -> torch.dtype:
    """The wider of the points' and the field's dtypes. Integers count as float64."""
    return torch.promote_types(mesh.points.dtype, mean_dtype(values.dtype))


def require_cells(mesh: MeshBase, what: str) -> None:
    if mesh.n_manifold_dims == 0:
        raise MeshValueError(f"{what} need a curve, a surface or a volume, not a point cloud")


def require_whole(mesh: MeshBase, what: str) -> None:
    """Refuse a subsample, whose rows have lost their neighbours."""
    if record_of(mesh).is_sample:
        raise MeshValueError(
            f"{what} would be wrong on a subsample, which lacks most of the mesh: compute "
            "it first, on the whole mesh, and then take the subsample"
        )


def require_one_sample(mesh: MeshBase, what: str) -> None:
    """Refuse a batch, whose samples may lie in the same place."""
    if record_of(mesh).n_samples > 1:
        raise MeshValueError(
            f"{what} would join the samples of this batch: do it before collating, or on each "
            "of datapipes.unbatch(batch)"
        )


def require_hypersurface(mesh: MeshBase, what: str) -> None:
    if mesh.codimension != 1:
        raise MeshValueError(
            f"{what} need codimension 1, as a surface in 3D or a curve in 2D has; "
            f"this mesh has {mesh.n_manifold_dims}D cells in {mesh.n_spatial_dims}D"
        )


def selected_ids(indices: Any, rows: Tensor, what: str) -> Tensor:
    """An int, slice, mask or list of ids as a vector of ids, sharded if `rows` is."""
    layout = layout_of(rows)
    if indices is None or indices is Ellipsis:
        return row_ids(rows)
    if not is_sharded(indices) and not is_compiling():
        require_same_values(layout.group, f"the selected {what}s", [indices])
    if isinstance(indices, slice):
        kept = range(len(rows))[indices]
        if kept.step > 0:
            return row_ids(rows)[kept.start : kept.stop : kept.step].contiguous()
        even = Layout.even(layout.group, len(kept))
        return wrap(kept.start + kept.step * even.ids(rows.device), even)
    ids = indices if isinstance(indices, Tensor) else torch.tensor(indices, device=rows.device)
    if is_sharded(ids) and not layout.is_sharded:
        raise MeshValueError("the indices are sharded, but the mesh is dense")
    if ids.ndim > 1 or (ids.is_floating_point() and ids.numel()):
        raise MeshTypeError(
            f"indices must be a slice, or a vector of booleans or integers; "
            f"got {ids.dtype} of shape {tuple(ids.shape)}"
        )
    ids = ids.to(rows.device).reshape(-1)
    if ids.dtype == torch.bool:
        if len(ids) != len(rows):
            raise MeshIndexError(f"the mask has {len(ids)} entries, for {len(rows)} {what}s")
        return place(ids, layout).nonzero()[:, 0]
    ids = ids.long() if is_sharded(ids) else place(ids.long(), Layout.even(layout.group, len(ids)))
    check_ids(ids, len(rows), f"{what} id", negative=True)
    return torch.where(ids < 0, ids + len(rows), ids)


def unit_axis(value: Any, name: str, like: Tensor) -> Tensor:
    if isinstance(value, str):
        require_choice(value, name, ("x", "y", "z", "-x", "-y", "-z"))
        value = [(-1 if value[0] == "-" else 1) * (value[-1] == letter) for letter in "xyz"]
    axis = as_tensor(value, name).to(like.device, torch.float64)
    if axis.shape not in ((2,), (3,)) or not 0 < axis.norm() < math.inf:
        raise MeshValueError(f"{name} must be a direction, got {value!r}")
    return in_3d(axis / axis.norm())
