"""A mesh whose cells are polygons or polyhedra."""

from typing import Any, NoReturn

from torch import Tensor

from meshdp.core.cells.base import MeshBase, cell_layout, cells_of
from meshdp.core.cells.polytopes import Polytopes, map_cells, own_cells, rows_of
from meshdp.errors import MeshTypeError, MeshValueError


class NotSimplicesError(MeshTypeError, AttributeError):
    """An algorithm for simplices was given other cells."""


class PolytopeMesh(MeshBase):
    """`PolyMesh` without its methods, which the features define and so can't import."""

    _cells: Polytopes

    @staticmethod
    def _checked_cells(cells: Any, points: Tensor) -> Polytopes:
        if not isinstance(cells, Polytopes):
            raise MeshTypeError("build a PolyMesh with from_polygons, from_faces or read")
        if cells.dim > 1 and not cells.dim <= points.shape[1] <= 3:
            where = "3D" if cells.dim == 3 else "2D or 3D"
            raise MeshValueError(f"these cells need points in {where}, got {points.shape[1]}D")
        is_there = rows_of(cells).device == points.device
        return cells if is_there else map_cells(cells, lambda x: x.to(points.device))

    @property
    def cells(self) -> NoReturn:
        raise NotSimplicesError(
            "this needs simplices, and a PolyMesh has no table of them: call split() first. "
            "get_cell_to_points_adjacency() lists its cells' points"
        )

    @property
    def cell_types(self) -> Tensor:
        """(M,) uint8: VTK's number for each cell's type, as 12 for a hexahedron."""
        return rows_of(self._cells).clone()

    @property
    def n_manifold_dims(self) -> int:
        """d: 2 for polygons, and 3 for polyhedra."""
        return self._cells.dim

    @property
    def _cell_kind(self) -> str:
        return "polyhedra" if self.n_manifold_dims == 3 else "polygons"


def as_polytopes(mesh: MeshBase) -> Polytopes:
    if isinstance(cells := cells_of(mesh), Polytopes):
        return cells
    return Polytopes.of(own_cells(cells), cell_layout(mesh), mesh.n_manifold_dims, mesh.n_points)


def as_poly_mesh(mesh: Any) -> Any:
    """Triangles and tetrahedra as a PolyMesh. Any other mesh stays as it is."""
    fits = mesh.n_manifold_dims > 1 and mesh.n_spatial_dims <= 3
    return mesh.replace(cells=as_polytopes(mesh)) if fits else mesh
