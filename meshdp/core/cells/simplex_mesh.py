"""A mesh whose cells are simplices: what most algorithms take."""

from typing import TypeVar

from torch import Tensor

from meshdp.core.cells.base import MeshBase
from meshdp.core.cells.checks import checked_cells


class SimplexMesh(MeshBase):
    """`Mesh` without its methods, which the features define and so can't import."""

    _checked_cells = staticmethod(checked_cells)

    @property
    def cells(self) -> Tensor:
        """(M, d + 1) global point ids."""
        return self._cells

    @cells.setter
    def cells(self, cells: Tensor) -> None:
        self.__dict__.update(self.replace(cells=cells).__dict__)

    @property
    def n_manifold_dims(self) -> int:
        """d: 0 for a point cloud, 1 for curves, 2 for triangles, 3 for tetrahedra."""
        return self._cells.shape[1] - 1

    @property
    def _cell_kind(self) -> str:
        kinds, d = ("vertices", "segments", "triangles", "tetrahedra"), self.n_manifold_dims
        return kinds[d] if d < len(kinds) else f"{d}-simplices"


M = TypeVar("M", bound=SimplexMesh)  # for a function that returns the kind of mesh that it is given
