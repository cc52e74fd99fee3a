"""Every repair, in the order that lets each build on the last."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from meshdp.repair._clean import clean_mesh, keep_cells, remove_isolated_points
from meshdp.repair._degenerate import degenerate_cells
from meshdp.repair._holes import can_have_holes, check_hole_size, fill_holes
from meshdp.repair._orient import oriented
from meshdp.repair._reports import RepairReport
from meshdp.repair._slivers import mend_slivers
from meshdp.repair._subset import composed
from meshdp.sharded._placement import unwrap, wrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

_HOLE_COUNTS = ("n_filled_holes", "n_open_holes", "n_added_points", "n_added_cells")


def _without_flat_cells(mesh: Mesh, flat: Tensor) -> tuple[Mesh, Tensor]:
    left = flat
    if mesh.n_manifold_dims == 2:
        mesh, left = mend_slivers(mesh, flat)
    result, cell_map = keep_cells(mesh, ~left)
    return result, wrap(unwrap(cell_map).masked_fill(flat, -1), mesh._cell_layout)


def repair_mesh(
    mesh: Mesh,
    tolerance: float | None = None,
    *,
    max_hole_edges: int | None = 10,
    opposite_duplicates: str = "remove",
    nested: bool = True,
) -> tuple[Mesh, RepairReport]:
    """Clean a mesh, remove its degenerate cells, fill its holes and orient it. Differentiable.

    The arguments are those of `clean_mesh`, `fill_holes` and `fix_orientation`. Holes are filled
    only in triangle meshes, and `max_hole_edges=0` leaves all open. Repairing the result again
    changes nothing.

    A flat triangle inside a surface leaves no slit: its neighbour across its longest edge is split
    in two, and the second half takes the flat one's row, though not its entry in `cell_map`.
    """
    group = mesh._group
    check_hole_size(max_hole_edges, group)
    mesh, cleaned = clean_mesh(mesh, tolerance, opposite_duplicates=opposite_duplicates)
    point_map, cell_map = cleaned.point_map, cleaned.cell_map
    counts = cleaned.counts() | dict.fromkeys(_HOLE_COUNTS, 0)

    flat = degenerate_cells(mesh)
    counts["n_degenerate_cells"] = group.sum(flat.sum())
    if counts["n_degenerate_cells"]:
        mesh, kept = _without_flat_cells(mesh, flat)
        mesh, isolated = remove_isolated_points(mesh)
        point_map, cell_map = composed(point_map, isolated.point_map), composed(cell_map, kept)
        counts["n_isolated_points"] += isolated.n_isolated_points

    n_old_cells = mesh.n_cells
    if can_have_holes(mesh):
        mesh, holes = fill_holes(mesh, max_hole_edges)
        counts |= holes.counts()
    mesh, flips, sheets = oriented(mesh, nested)
    counts["n_flipped_cells"] = group.sum(unwrap(flips[:n_old_cells]).sum())
    return mesh, RepairReport(point_map=point_map, cell_map=cell_map, **counts | sheets)
