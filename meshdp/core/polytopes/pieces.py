"""A mesh's cells as simplices, for the algorithms that need those."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.arguments import warn
from meshdp.core.cells import (
    Cells,
    MeshBase,
    PolytopeMesh,
    bare,
    cached_geometry,
    cell_layout,
    cell_rows,
    cells_of,
    ranks_of,
)
from meshdp.core.comm import Group
from meshdp.core.fields import KeyPath, Transfer, map_items, with_source_ids
from meshdp.core.kernels import needs_grad
from meshdp.core.rows import take_rows
from meshdp.core.tensor import evenly, layout_of, unwrap, wrap, wrap_local
from meshdp.core.topology import Splitter


class Pieces(NamedTuple):
    """Global tensors. Each cell's simplices are consecutive, and on its rank."""

    points: Tensor  # the mesh's own, and then those that were added inside cells
    simplices: Tensor
    counts: Tensor  # for each cell
    added: Transfer | None  # from the mesh's points to the added ones

    def parents(self) -> Tensor:
        """The global id of each simplex's cell."""
        rows = torch.repeat_interleave(unwrap(self.counts)).add_(layout_of(self.counts).start)
        return wrap(rows, layout_of(self.simplices))

    def to_points(self, path: KeyPath, x: Tensor) -> Tensor:
        """A point field, with rows for the added points."""
        return x if self.added is None else _appended(x, self.added.field(path, x))

    def to_cells(self) -> Transfer:
        rows = torch.repeat_interleave(unwrap(self.counts))
        return Transfer.of_local(
            lambda x: take_rows(x, rows), layout_of(self.counts), layout_of(self.simplices)
        )


def _appended(x: Tensor, more: Tensor) -> Tensor:
    return evenly(torch.cat([x.to(more.dtype), more]))


def are_simplices(cells: Cells, dim: int, group: Group) -> bool:
    return not group.any(bool((cells.corners.sizes != dim + 1).any()) or len(cells.faces) > 0)


def _warn_of_tangles(count: int, group: Group) -> None:
    with group.agreed():  # a filter may make it an error
        if count and group.rank == 0:
            warn(
                f"{count} cells are flat, twisted or too concave to fill, so their tetrahedra "
                "are flat or overlap"
            )


@cached_geometry
def pieces_of(mesh: PolytopeMesh) -> Pieces:
    cells, layout, d = cells_of(mesh).own, cell_layout(mesh), mesh.n_manifold_dims
    if are_simplices(cells, d, layout.group):
        simplices = cells.corners.values.long().view(-1, d + 1)
        return Pieces(
            mesh.points,
            wrap(simplices, layout),
            wrap(torch.ones_like(cells.corners.sizes), layout),
            None,
        )
    splitter = Splitter(cells, d, mesh.points.detach())
    _warn_of_tangles(splitter.n_tangled, layout.group)
    points, added = mesh.points, splitter.transfer() if splitter.added.total else None
    if added is not None:
        new = wrap(splitter.added_points(points.dtype), splitter.added)
        if needs_grad(points):
            blend = added.field((), points)
            new = new + (blend - blend.detach())
        points = _appended(points, new)
    return Pieces(
        points, wrap_local(splitter.simplices, layout.group), wrap(splitter.counts, layout), added
    )


def split_in_place(mesh: Any) -> Any:
    """A mesh of the pieces, with all the fields. Each stays on its cell's rank."""
    if not isinstance(mesh, PolytopeMesh):
        return mesh
    mesh, pieces = mesh.replace(), pieces_of(mesh)
    cell_data = mesh.cell_data
    if not are_simplices(cells_of(mesh).own, mesh.n_manifold_dims, ranks_of(mesh)):
        cell_data = with_source_ids(cell_data, "source_cell", cell_rows(mesh))
    return mesh.replace(
        points=pieces.points,
        cells=pieces.simplices,
        point_data=map_items(mesh.point_data, pieces.to_points),
        cell_data=pieces.to_cells()(cell_data),
    )


@cached_geometry
def _bare_pieces(mesh: PolytopeMesh) -> Any:
    pieces = pieces_of(mesh)
    return bare(mesh, pieces.points, pieces.simplices).with_data(global_data={})


def simplices_of(mesh: Any) -> Any:
    """A Mesh itself, or a PolyMesh's pieces with no fields, which keep their own search tree."""
    return _bare_pieces(mesh) if isinstance(mesh, PolytopeMesh) else mesh


def whole_cells(mesh: MeshBase, ids: Tensor) -> Tensor:
    """The mesh's cells, for global ids among `simplices_of(mesh)`. -1 stays."""
    if not isinstance(mesh, PolytopeMesh) or not mesh.n_cells:
        return ids
    return pieces_of(mesh).parents()[ids.clamp(min=0)].masked_fill(ids < 0, -1)


def on_piece_points(mesh: MeshBase, path: KeyPath, x: Tensor) -> Tensor:
    """A point field on the points of `simplices_of(mesh)`."""
    return pieces_of(mesh).to_points(path, x) if isinstance(mesh, PolytopeMesh) else x
