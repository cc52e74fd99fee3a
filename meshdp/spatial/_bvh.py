"""The distributed bounding-volume hierarchy over a mesh's cells."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import (
    MeshBase,
    cached_geometry,
    cached_topology,
    cell_layout,
    corner_halo,
    local_points,
    ranks_of,
    require_one_mesh,
    require_one_sample,
    require_whole,
)
from meshdp.core.kernels import converted, empty, launch, lazy
from meshdp.core.polytopes import simplices_of
from meshdp.core.rows import is_leader, leaders, positions, take_rows
from meshdp.errors import MeshValueError
from meshdp.spatial._tree import (
    Structure,
    Tree,
    build_structure,
    fit,
    fit_discs,
    gather_tops,
    kernels,
    share_tops,
    tree_points,
    upwards,
)

_LEAF_SIZE = 8
_MOST_DECAY = 2.0  # a refit may grow the boxes by this factor before the tree is built anew
_SAMPLED_NODES = 4096


class _Kept(NamedTuple):
    """The part of a BVH that survives a move of the points."""

    structure: Structure
    cells: Tensor  # int32 local point ids, in leaf order
    ids: Tensor  # their global ids
    looseness: Tensor  # when built


def _looseness(tree: Tree) -> Tensor:
    """The mean size of a box, as a share of the root's."""
    boxes = tree.boxes[:: len(tree.boxes) // _SAMPLED_NODES + 1].double()
    sizes = torch.linalg.vector_norm(boxes[:, 1] - boxes[:, 0], dim=1)
    return (sizes.mean() / sizes[0]).nan_to_num(0)


def check_finite(points: Tensor, what: str, used: Tensor | None = None) -> None:
    if not bool(points.sum().isfinite()):  # one quick pass, which may also just overflow
        is_finite = points.isfinite().all(1)
        if not bool((is_finite if used is None else is_finite[used]).all()):
            raise MeshValueError(f"{what} must be finite to be searched, but some are NaN or inf")


def check_mesh(mesh: MeshBase, surface_for: str | None = None) -> None:
    """Refuse what the kernels can't search. `surface_for` names a query that needs a surface."""
    require_one_mesh(mesh, "a search")
    require_one_sample(mesh, "a search")
    if surface_for in ("signed_distance_field", "winding_number"):
        require_whole(mesh, surface_for)
    if mesh.n_spatial_dims > 3:
        raise MeshValueError(f"cells can be searched in up to 3D, not {mesh.n_spatial_dims}D")
    if surface_for and mesh.n_cells and not (mesh.codimension == 1 <= mesh.n_manifold_dims):
        hint = ": pass mesh.get_boundary_mesh()" if mesh.codimension == 0 else ""
        raise MeshValueError(
            f"{surface_for} needs triangles in 3D or segments in 2D, got "
            f"{mesh.n_manifold_dims}-simplices in {mesh.n_spatial_dims}D{hint}"
        )


@cached_topology
def _kept_slot(mesh: MeshBase) -> list[_Kept]:
    return []


class CellTree:
    """A fitted tree over this rank's cells, and the `tops` of all ranks' trees.

    Cells that coincide would tie in every search. With `distinct`, a pile of them leaves only its
    first, and `is_thinned` says whether that happened on any rank.
    """

    def __init__(self, mesh: MeshBase, distinct: bool = True) -> None:
        index, self.group = corner_halo(mesh).index, ranks_of(mesh)
        self.points = tree_points(local_points(mesh))
        with self.group.agreed():
            check_finite(self.points, "the points of a mesh's cells", index)
        self._is_surface = mesh.codimension == 1 <= mesh.n_manifold_dims
        slot = _kept_slot(mesh)
        if slot:
            self._fit(slot[0].structure, slot[0].cells)
        if not slot or _looseness(self.tree) > _MOST_DECAY * slot[0].looseness:
            slot[:] = [self._build(converted(index, torch.int32), cell_layout(mesh).start)]
        self.structure, self.cells, self.ids, _ = slot[0]
        self.is_thinned = distinct and self.group.any(self.structure.has_pile)
        if self.is_thinned:
            lowest = leaders(self.points[index].flatten(1), layout := cell_layout(mesh))
            rows = positions(is_leader(lowest, layout.start))
            self.structure, self.cells, order, _ = self._build(index[rows].int(), 0)
            self.ids = rows[order] + layout.start
        self.tops = share_tops(self.tree, self.group)
        ends = self.tops.boxes[0]
        self.bounds = ends[:, : mesh.n_spatial_dims].to(mesh.points.dtype)
        self.scale = float(ends.abs().max()) if mesh.n_cells else 0.0

    def _fit(self, structure: Structure, cells: Tensor) -> None:
        self.tree = fit(structure, self.points, cells)

    def _build(self, cells: Tensor, first_id: int) -> _Kept:
        centres = empty((len(cells), 3), self.points.dtype, cells.device)
        launch(
            kernels("tree", centres).centroids,
            len(cells),
            points=self.points,
            cells=cells,
            out=centres,
        )
        structure = build_structure(centres, _LEAF_SIZE)
        del centres
        cells = take_rows(cells, structure.order)
        self._fit(structure, cells)
        ids = structure.order + first_id if first_id else structure.order
        return _Kept(structure._replace(order=ids), cells, ids, _looseness(self.tree))

    @property
    def arrays(self) -> dict[str, Tensor]:
        """The arguments that the cell kernels share."""
        return dict(
            links=self.tree.links, boxes=self.tree.boxes, points=self.points, cells=self.cells
        )

    @lazy
    def discs(self) -> Tensor:
        """Only a surface has them, and rays don't need them."""
        if not self._is_surface:
            return self.tree.discs
        return fit_discs(self.structure, self.tree.boxes, self.points, self.cells)

    @lazy
    def moments(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """The links, discs and moments of this rank's tree, then of every top. A collective."""
        moments = empty((len(self.tree.links), 6, 3), torch.float64, self.points.device)
        kernel = kernels("winding", self.points).fit_moments
        upwards(
            kernel,
            self.structure,
            points=self.points,
            cells=self.cells,
            discs=self.discs,
            moments=moments,
        )
        tops = (gather_tops(x, self.group) for x in (self.discs, moments))
        return [(self.tree.links, self.discs, moments), *zip(self.tops.links, *tops)]


@cached_geometry
def cell_tree(mesh: MeshBase) -> CellTree:
    return CellTree(mesh)


@cached_geometry
def _kept_bvh(mesh: MeshBase, cls: type[BVH]) -> BVH:
    return cls(mesh)


class BVH:
    """A tree of boxes over each rank's cells, with the top of every other rank's tree.

    Get one from `BVH.from_mesh`. The query functions do so themselves, so call it only to pay for
    the build ahead of time.
    """

    def __init__(self, mesh: MeshBase) -> None:
        check_mesh(mesh := simplices_of(mesh))
        self._search = cell_tree(mesh)

    @classmethod
    def from_mesh(cls, mesh: MeshBase) -> BVH:
        """The mesh's BVH, which stays in its cache for every later query.

        When the points move, or need a gradient, the same tree is refitted round them. It is
        built anew only if that has made its boxes twice as large. Ranks exchange the points' halo
        and the first 63 nodes of their trees.
        """
        check_mesh(mesh := simplices_of(mesh))
        return _kept_bvh(mesh, cls)

    @property
    def bounds(self) -> Tensor:
        """(2, D): the low and high corner of the box round all ranks' cells."""
        return self._search.bounds.clone()

    @property
    def n_nodes(self) -> int:
        """The number of nodes in this rank's tree."""
        return len(self._search.tree.links)

    @property
    def depth(self) -> int:
        """The number of levels in this rank's tree."""
        return len(self._search.structure.levels) - 1

    def __repr__(self) -> str:
        return (
            f"BVH({len(self._search.cells)} cells here, n_nodes={self.n_nodes}, depth={self.depth})"
        )
