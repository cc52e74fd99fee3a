"""The distance from a volume's cells to its walls."""

from collections.abc import Iterable

import torch
from torch import Tensor

from meshdp.boundaries import walls_of
from meshdp.core.cells import (
    MeshBase,
    bare,
    cell_rows,
    cells_of,
    has_polytopes,
    own_cells,
    ranks_of,
    record_of,
    require_whole,
    rim_of,
)
from meshdp.core.rows import positions, take_rows
from meshdp.core.tensor import layout_of, place_like, select_rows, unwrap, wrap_local
from meshdp.errors import MeshValueError
from meshdp.geometry import cell_centroids
from meshdp.spatial._bvh import cell_tree
from meshdp.spatial._closest import closest_points, nearest_cells
from meshdp.spatial._hits import DISTANCE
from meshdp.spatial._queries import query_rows
from meshdp.spatial._searched import searched
from meshdp.transformations import unbatch


def wall_distance(mesh: MeshBase, *, patches: str | Iterable[str] | None = None) -> Tensor:
    """(M,): from each cell's centroid to the nearest place on a patch of type "wall".

    Parameters
    ----------
    mesh : Mesh
        A volume or a plane mesh that was read with its patches. Each sample of a batch has its own.
    patches : names or glob patterns, optional
        The patches to take in place of the walls.

    Notes
    -----
    The search is that of `closest_points`, so it is exact, and differentiable in the points.
    """
    require_whole(mesh, "the distance to the walls")
    if record_of(mesh).n_samples:
        patches = patches if patches is None or isinstance(patches, str) else list(patches)
        each = [wall_distance(sample, patches=patches) for sample in unbatch(mesh)]
        return place_like(torch.cat(each), cell_rows(mesh))
    wide = bare(mesh, mesh.points.double())
    if (walls := walls_of(wide, patches)) is None:
        rim = rim_of(mesh)
        raise MeshValueError(
            f"no face is on a wall: choose among {', '.join(rim.patch_names)} with patches="
            if rim
            else "this mesh doesn't know its patches, as a solver's volume does until it is split: "
            "pass the wall and mesh.cell_centroids to closest_points"
        )
    return closest_points(_fans(walls), cell_centroids(wide)).distance.to(mesh.points.dtype)


class Walls:
    """A surface to which some points' distances are measured as `wall_distance` measures them."""

    def __init__(self, surface: MeshBase) -> None:
        self._cells = searched(_fans(bare(surface, surface.points.double())))
        self._tree = cell_tree(self._cells.simplices)
        self.bounds = self._tree.bounds

    def distances(self, points: Tensor, at_most: Tensor | None = None) -> Tensor:
        """For this rank's float64 points. A bound on each saves time. A collective."""
        if at_most is None:
            return nearest_cells(self._cells, self._tree, query_rows(torch.inf, points))[
                :, DISTANCE
            ]
        limits = at_most.square()
        near = positions((points - points.clamp(*self.bounds)).square().sum(1) <= limits)
        rows = query_rows(0, take_rows(points, near))
        rows[:, -1] = take_rows(limits, near)
        found = nearest_cells(self._cells, self._tree, rows)[:, DISTANCE]
        return at_most.index_put((near,), torch.fmin(found, take_rows(at_most, near)))


def _fans(walls: MeshBase) -> MeshBase:
    """Polygons as the solver takes them, whichever corner is first: triangles round the centre."""
    if not has_polytopes(walls):
        return walls
    corners, group = own_cells(cells_of(walls)).corners, ranks_of(walls)
    starts = unwrap(select_rows(walls.points, wrap_local(corners.values.long(), group)))
    centres = take_rows(unwrap(cell_centroids(walls)), corners.rows())
    triangles = torch.stack([starts, take_rows(starts, corners.following()), centres], 1)
    points = wrap_local(triangles.flatten(0, 1), group)
    ids = layout_of(points).ids(walls.device).view(-1, 3)
    return bare(walls, points, wrap_local(ids, group))
