"""Counting everything that is wrong with a mesh."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import torch

from meshdp.boundaries._manifold import pinched_points
from meshdp.geometry._simplex import signed_measure
from meshdp.repair._degenerate import degenerate_cells
from meshdp.repair._equal import is_own_lowest
from meshdp.repair._weld import lowest_equal
from meshdp.sharded._placement import unwrap
from meshdp.validation._topology import (
    count_duplicate_cells,
    count_facets,
    count_isolated_points,
    count_misoriented_facets,
)

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

_CHUNK = 1 << 15


@dataclass(frozen=True)
class ValidationReport:
    """A count of each kind of fault. A boundary is not one.

    Attributes
    ----------
    n_nonfinite_points : int
        Points with a NaN or an infinite coordinate.
    n_duplicate_points : int
        Points exactly equal to an earlier one.
    n_isolated_points : int
        Points that no cell uses. 0 for a point cloud.
    n_degenerate_cells : int
        Cells with no length, area or volume, to float64's rounding. Slivers are not counted.
    n_duplicate_cells : int
        Cells with the same vertices as an earlier one, in any order.
    n_inverted_cells : int
        Cells of negative measure, in a mesh that fills its space.
    n_nonmanifold_facets : int
        Facets of three or more cells.
    n_nonmanifold_points : int
        Points at which the mesh touches itself, as a bow tie does.
    n_misoriented_facets : int
        Facets of two cells that wind in opposite senses.
    """

    n_nonfinite_points: int
    n_duplicate_points: int
    n_isolated_points: int
    n_degenerate_cells: int
    n_duplicate_cells: int
    n_inverted_cells: int
    n_nonmanifold_facets: int
    n_nonmanifold_points: int
    n_misoriented_facets: int

    @property
    def is_valid(self) -> bool:
        """Whether every count is 0."""
        return not any(self.counts().values())

    def counts(self) -> dict[str, int]:
        """The counts by name."""
        return asdict(self)

    def __str__(self) -> str:
        faults = (f"{name[2:].replace('_', ' ')}: {n}" for name, n in self.counts().items() if n)
        return "\n".join(faults) or "no faults"


def _count_inverted(mesh: Mesh, is_flat: torch.Tensor) -> int:
    if mesh.codimension != 0:
        return 0
    points, cells = mesh._halo.gather(mesh.points), mesh._halo.local_index
    signs = [signed_measure(points[part].double()) < 0 for part in cells.split(_CHUNK)]
    return mesh._group.sum((torch.cat(signs) & ~is_flat).sum())


@torch.no_grad()
def validate(mesh: Mesh) -> ValidationReport:
    """Count the mesh's faults. The report is the same on every rank.

    `meshdp.repair` mends most kinds. Self-intersections are not looked for. The search for
    duplicate points sends every point once; the other checks send only rows on seams.
    """
    group, is_flat = mesh._group, degenerate_cells(mesh)
    is_copy = ~is_own_lowest(lowest_equal(mesh.points), mesh._point_layout.start)
    return ValidationReport(
        n_nonfinite_points=group.sum((~unwrap(mesh.points).isfinite()).any(1).sum()),
        n_duplicate_points=group.sum(is_copy.sum()),
        n_isolated_points=count_isolated_points(mesh),
        n_degenerate_cells=group.sum(is_flat.sum()),
        n_duplicate_cells=count_duplicate_cells(mesh),
        n_inverted_cells=_count_inverted(mesh, is_flat),
        n_nonmanifold_facets=count_facets(mesh, 3),
        n_nonmanifold_points=group.sum(pinched_points(mesh).sum()),
        n_misoriented_facets=count_misoriented_facets(mesh),
    )
