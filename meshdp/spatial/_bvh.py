"""The distributed bounding-volume hierarchy over a mesh's cells."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.kernels._launch import launch
from meshdp.kernels._memory import converted, empty
from meshdp.sharded._rows import take_rows
from meshdp.spatial._tree import (
    Structure,
    Tree,
    build_structure,
    fit,
    kernels,
    share_tops,
    tree_points,
)

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

_LEAF_SIZE = 8
_MOST_DECAY = 2.0  # a refit may grow the boxes by this factor before the tree is built anew
_SAMPLED_NODES = 4096


class _Kept(NamedTuple):
    """The part of a BVH that survives a move of the points."""

    structure: Structure
    cells: Tensor  # int32 local point ids, in leaf order
    ids: Tensor  # their global ids
    looseness: float  # when built


def _looseness(tree: Tree) -> float:
    """The mean size of a box, as a share of the root's."""
    boxes = tree.boxes[:: len(tree.boxes) // _SAMPLED_NODES + 1].double()
    sizes = torch.linalg.vector_norm(boxes[:, 1] - boxes[:, 0], dim=1)
    return float((sizes.mean() / sizes[0]).nan_to_num(0))


def check_finite(points: Tensor, what: str, used: Tensor | None = None) -> None:
    if not bool(points.sum().isfinite()):  # one quick pass, which may also just overflow
        is_finite = points.isfinite().all(1)
        if not bool((is_finite if used is None else is_finite[used]).all()):
            raise MeshValueError(f"{what} must be finite to be searched, but some are NaN or inf")


def check_mesh(mesh: Mesh, surface_for: str | None = None) -> None:
    """Refuse what the kernels can't search. `surface_for` names a query that needs a surface."""
    if not hasattr(mesh, "_topology"):
        raise MeshTypeError(f"expected a Mesh, got {type(mesh).__name__}")
    if mesh.n_spatial_dims > 3:
        raise MeshValueError(f"cells can be searched in up to 3D, not {mesh.n_spatial_dims}D")
    if surface_for and mesh.n_cells and not (mesh.codimension == 1 <= mesh.n_manifold_dims):
        hint = ": pass mesh.get_boundary_mesh()" if mesh.codimension == 0 else ""
        raise MeshValueError(
            f"{surface_for} needs triangles in 3D or segments in 2D, got "
            f"{mesh.n_manifold_dims}-simplices in {mesh.n_spatial_dims}D{hint}"
        )


class BVH:
    """A tree of boxes over each rank's cells, with the top of every other rank's tree.

    Get one from `BVH.from_mesh`. The query functions do so themselves, so call it only to pay for
    the build ahead of time.
    """

    def __init__(self, mesh: Mesh) -> None:
        check_mesh(mesh)
        halo, self._group = mesh._halo, mesh._group
        self._points = tree_points(halo.gather(mesh.points.detach()))
        with self._group.agreed():
            check_finite(self._points, "the points of a mesh's cells", halo.local_index)
        self._is_surface = mesh.codimension == 1 <= mesh.n_manifold_dims
        slot: list[_Kept] = mesh._topology("bvh", list)
        if slot:
            self._fit(slot[0].structure, slot[0].cells)
        if not slot or _looseness(self._tree) > _MOST_DECAY * slot[0].looseness:
            slot[:] = [
                self._build(converted(halo.local_index, torch.int32), mesh._cell_layout.start)
            ]
        self._structure, self._cells, self._ids, _ = slot[0]
        self._tops = share_tops(self._tree, self._group)
        self._extras: dict[str, Any] = {}  # what only some queries need, made on first use
        roots = torch.stack([tree.boxes[0] for tree in self._tops or [self._tree]])
        bounds = torch.stack([roots[:, 0].amin(0), roots[:, 1].amax(0)])
        self._bounds = bounds[:, : mesh.n_spatial_dims].to(mesh.points.dtype)
        self._scale = float(bounds.abs().max()) if mesh.n_cells else 0.0

    def _fit(self, structure: Structure, cells: Tensor) -> None:
        self._tree = fit(structure, self._points, cells, self._is_surface)

    def _build(self, cells: Tensor, first_id: int) -> _Kept:
        centres = empty((len(cells), 3), self._points.dtype, cells.device)
        launch(kernels("tree", centres).centroids, len(cells), self._points, cells, centres)
        structure = build_structure(centres, _LEAF_SIZE)
        del centres
        cells = take_rows(cells, structure.order)
        self._fit(structure, cells)
        ids = structure.order + first_id if first_id else structure.order
        return _Kept(structure._replace(order=ids), cells, ids, _looseness(self._tree))

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> BVH:
        """The mesh's BVH, which stays in its cache for every later query.

        When the points move, or need a gradient, the same tree is refitted round them. It is
        built anew only if that has made its boxes twice as large. Ranks exchange the points' halo
        and the first 63 nodes of their trees.
        """
        check_mesh(mesh)
        return mesh._geometry("bvh", lambda: cls(mesh))

    @property
    def bounds(self) -> Tensor:
        """(2, D): the low and high corner of the box round all ranks' cells."""
        return self._bounds.clone()

    @property
    def n_nodes(self) -> int:
        """The number of nodes in this rank's tree."""
        return len(self._tree.links)

    @property
    def depth(self) -> int:
        """The number of levels in this rank's tree."""
        return len(self._structure.levels) - 1

    def __repr__(self) -> str:
        return f"BVH({len(self._cells)} cells here, n_nodes={self.n_nodes}, depth={self.depth})"

    @property
    def _arrays(self) -> tuple[Tensor, ...]:
        """The arguments that the cell kernels start with."""
        return self._tree.links, self._tree.boxes, self._points, self._cells
