"""The level along which a mesh is cut, and the side of it that each point and cell is on."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core import require_choice
from meshdp.core.cells import (
    Cells,
    MeshBase,
    as_parameter,
    cached_topology,
    cells_of,
    corner_halo,
    has_polytopes,
    point_layout,
    ranks_of,
    require_one_mesh,
    require_whole,
    resolve_field,
)
from meshdp.core.comm import require_same_values
from meshdp.core.fields import Field, find, mean_dtype
from meshdp.core.kernels import Kernels, empty, launch, needs_grad
from meshdp.core.rows import Halo, positions
from meshdp.core.tensor import for_each_row, select_rows, unwrap
from meshdp.errors import MeshValueError
from meshdp.faces import at_points, condition_of
from meshdp.fields import cell_data_to_point_data
from meshdp.repair import part_of

# A point has one of these bits, and a cell has those of all its points.
BELOW, ON, ABOVE, NOT_FINITE = 1, 2, 4, 8
KERNELS = Kernels("meshdp.cutting._cell_kernels")


class Level(NamedTuple):
    """A point's height above the level is `(values - origin) · direction`."""

    values: Tensor  # global (N, C): the points for a plane, and one column for a field
    origin: Tensor  # (C,) float64
    direction: Tensor
    rounding: float  # a height that this relative error of the values explains is zero
    subject: str  # what the values are, for a message

    @property
    def needs_grad(self) -> bool:
        return any(map(needs_grad, (self.values, self.origin, self.direction)))

    def heights(self, ids: Tensor) -> Tensor:
        """In float64, at these global point ids. Differentiable."""
        offsets = select_rows(self.values, ids).double() - for_each_row(self.origin, ids)
        first, *others = (offsets * for_each_row(self.direction, ids)).unbind(1)
        return sum(others, first)

    def sides(self) -> Tensor:
        """The uint8 bit of each own point."""
        own = unwrap(self.values.detach())
        own = own if own.dtype == torch.float64 else own.float()
        sides = empty((len(own),), torch.uint8, own.device)
        kernel = Kernels("meshdp.cutting._level_kernels", own.dtype, own.shape[1]).find_sides
        launch(
            kernel,
            len(own),
            values=own.reshape(-1),
            origin=self.origin,
            direction=self.direction,
            rounding=self.rounding,
            sides=sides,
        )
        return sides


def require_cuttable(mesh: MeshBase, what: str, lowest_dim: int) -> None:
    require_one_mesh(mesh, what)
    if not lowest_dim <= mesh.n_manifold_dims <= 3:
        raise MeshValueError(
            f"{what} takes curves, surfaces and volumes, but the cells are {mesh.n_manifold_dims}D"
        )


def plane(mesh: MeshBase, origin: Any, normal: Any) -> Level:
    n_dims = mesh.n_spatial_dims
    if isinstance(normal, str):
        require_choice(normal, "normal", [s + axis for s in ("", "-") for axis in "xyz"[:n_dims]])
        sign, axis = -1.0 if normal[0] == "-" else 1.0, "xyz".index(normal[-1])
        normal = [sign * (i == axis) for i in range(n_dims)]
    origin = as_parameter(mesh, origin, "origin", (n_dims,))
    normal = as_parameter(mesh, normal, "normal", (n_dims,))
    require_same_values(ranks_of(mesh), "the plane", [origin, normal])
    if not origin.isfinite().all():
        raise MeshValueError(f"origin must be finite, got {origin.tolist()}")
    if not (normal.isfinite().all() and normal.any()):
        raise MeshValueError(f"normal must be finite and not zero, got {normal.tolist()}")
    direction = normal / normal.detach().abs().max()
    return Level(mesh.points, origin, direction, torch.finfo(mesh.points.dtype).eps, "a coordinate")


def field_level(mesh: MeshBase, field: Field, value: Any, data_source: str | None) -> Level:
    """A cut needs values at points, so stored ones come before any that the cells would give."""
    is_stored = not isinstance(field, Tensor) and find(mesh.point_data, field) is not None
    values, source = resolve_field(mesh, field, data_source or ("points" if is_stored else None))
    if values.shape[1:] not in ((), (1,)) or values.is_complex():
        raise MeshValueError(
            f"the field must have one real number in each row, got {values.dtype} of shape "
            f"{tuple(values.shape)}: pass a component or the magnitude"
        )
    value = as_parameter(mesh, value, "value", (), (1,)).reshape(1)
    require_same_values(ranks_of(mesh), "the level", [value])
    if not value.isfinite():
        raise MeshValueError(f"value must be finite, got {value.item()}")
    dtype = mean_dtype(values.dtype)
    if source == "cells":
        require_whole(mesh, "a cut along a cell field")
        if condition := condition_of(mesh, values):
            values = at_points(mesh, values, condition)
        else:
            fields = {key: mesh.cell_data[key] for key in ("source_cell",) if key in mesh.cell_data}
            alone = mesh.with_data({}, fields | {"field": values.to(dtype)})
            values = cell_data_to_point_data(alone).point_data["field"]
    values = values.reshape(len(values), 1).to(dtype)
    rounded = value.detach().to(values.dtype).double()  # so that 0.3 is a float32 field's 0.3
    value = rounded + (value - value.detach()) if rounded.isfinite() else value
    return Level(values, value, torch.ones_like(rounded), 0.0, "the field")


class _Corners(NamedTuple):
    cells: Cells
    halo: Halo
    rows: Tensor  # int32: the cells' points, as rows of the halo


@cached_topology
def corners_of(mesh: MeshBase) -> _Corners:
    cells = cells_of(mesh).own
    cells.corners.offsets  # noqa: B018  built here, so that the cache keeps an ordinary tensor
    return _Corners(cells, *Halo.around(cells.corners.values, point_layout(mesh)))


def cell_sides(mesh: MeshBase, level: Level, sides: Tensor) -> Tensor:
    """The bits of each own cell, from the own points' `sides`. A collective."""
    if has_polytopes(mesh):
        cells, halo, rows = corners_of(mesh)
        n_cells, kernel = len(cells), KERNELS.of_polytopes
        table: dict[str, Any] = dict(offsets=cells.corners.offsets, ids=rows)
    else:
        halo = corner_halo(mesh)
        n_cells, kernel, table = len(halo.index), KERNELS.of_simplices, dict(cells=halo.index)
    found = empty((n_cells,), torch.uint8, sides.device)
    launch(kernel, n_cells, **table, sides=halo.gather(sides), found=found)
    require_finite(mesh, level, found, "cells")
    return found


def require_finite(mesh: MeshBase, level: Level, sides: Tensor, rows: str) -> None:
    is_bad = len(sides) and int(sides.max()) >= NOT_FINITE
    if count := ranks_of(mesh).sum((sides >= NOT_FINITE).sum() if is_bad else 0):
        raise MeshValueError(
            f"{level.subject} is NaN or infinite in {count} {rows}, which can't be cut: "
            f"replace those values, or leave the {rows} out with slice_{rows}"
        )


def meeting(cell_bits: Tensor) -> Tensor:
    """The cells that cross the level or touch it, but don't lie in it."""
    return positions((cell_bits - 1).bitwise_and_(cell_bits))


def cells_in(mesh: MeshBase, rows: Tensor) -> MeshBase:
    """`part_of`, from the cells that are cached."""
    return part_of(mesh, rows, corners_of(mesh).cells)
