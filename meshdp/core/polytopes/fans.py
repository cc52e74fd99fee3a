"""The faces that are cut as fans round their centres, and not along diagonals.

A diagonal moves a face by as much as it is warped. In a wall layer that can be many times the
cell's height, so the cell's two faces would cross. Fans keep them parallel, and give the cell the
volume of `measures.py`. They cost points and tetrahedra, so only cells that need them get them.
"""

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, point_layout, ranks_of
from meshdp.core.fields import Transfer
from meshdp.core.kernels import Kernels, empty, launch, zeros
from meshdp.core.polytopes.measures import measures_of, wide_points
from meshdp.core.polytopes.sides import sides_of
from meshdp.core.rows import (
    Halo,
    Layout,
    Ragged,
    leaders,
    look_up,
    positions,
    random_bits,
)
from meshdp.core.tensor import wrap
from meshdp.core.topology import Hubs

_KERNELS = Kernels("meshdp.core.polytopes.fan_kernels")


def local_xyz(mesh: MeshBase) -> Tensor:
    """The points that `sides_of(mesh).table` names, in float64."""
    with torch.no_grad():
        return sides_of(mesh).halo.gather(wide_points(mesh).detach())


def bent_cells(mesh: MeshBase, xyz: Tensor) -> Tensor:
    """A mask of the own solids with a face that is much warped, for their height."""
    sides = sides_of(mesh)
    is_bent = empty((sides.n_cells,), torch.bool, xyz.device)
    launch(
        _KERNELS.find_bent,
        sides.n_cells,
        table=sides.table,
        points=xyz,
        is_bent=is_bent,
        grain=2048,
    )
    return is_bent


def _centres(faces: Ragged, points: Tensor, mesh: MeshBase, layout: Layout) -> Transfer:
    """To the centres of faces, which have `layout`."""
    corners = look_up(points, point_layout(mesh), faces.values)
    weights = empty((len(corners),), torch.float64, corners.device)
    launch(
        _KERNELS.centre_weights,
        len(faces),
        offsets=faces.offsets,
        corners=corners,
        out=weights,
        grain=4096,
    )
    entries, like = Layout.of_local(layout.group, len(weights)), wrap(faces.sizes, layout)
    parents, rows, weights = (
        wrap(x, entries) for x in (faces.values, faces.rows() + layout.start, weights)
    )
    return Transfer.of_groups(parents, rows, like, weights, "sum").all_new(like)


def fans_of(mesh: MeshBase, xyz: Tensor, is_hard: Tensor) -> tuple[Hubs | None, list[Transfer]]:
    """The centres of these own cells' warped faces, if any has one, and the way to their values.

    The cell across such a face has the same centre. They follow the mesh's points, in the order of
    the faces' first sides.
    """
    sides, group, device = sides_of(mesh), ranks_of(mesh), xyz.device
    if not group.any(is_hard.any()):
        return None, []
    table, halo, hard = sides.table, sides.halo, positions(is_hard)
    is_chosen, is_marked = (
        zeros((n,), torch.bool, device) for n in (sides.layout.n_local, len(xyz))
    )
    rounding = torch.finfo(mesh.points.dtype).eps
    launch(
        _KERNELS.choose_sides,
        len(hard),
        cells=hard,
        table=table,
        points=xyz,
        rounding=rounding,
        is_chosen=is_chosen,
        is_marked=is_marked,
        grain=512,
    )
    is_marked, is_near = halo.gather(halo.marked(positions(is_marked))), torch.empty_like(is_chosen)
    launch(_KERNELS.within_marks, sides.n_cells, table=table, is_marked=is_marked, out=is_near)

    near = positions(is_near)
    faces, layout = sides.points_of(near), Layout.of_local(group, len(near))
    keys = faces.sums(random_bits(0, faces.values))
    first = leaders(torch.stack([keys, faces.sizes], 1), layout)
    is_hub = Halo(first[is_chosen[near]], layout).marked()
    added = Layout.of_local(group, int(is_hub.sum()))
    if not added.total:
        return None, []
    ids = torch.where(is_hub, is_hub.cumsum(0) + (mesh.n_points + added.start - 1), -1)
    ids = look_up(ids, layout, first)
    fanned = near[ids >= 0]
    cells = sides.cells_of(fanned)
    hubs = Hubs(cells, fanned - table.starts[cells], ids[ids >= 0])
    return hubs, [_centres(faces.take(positions(is_hub)), xyz[halo.own], mesh, added)]


def stray_cells(mesh: MeshBase) -> tuple[Tensor, Tensor]:
    """The own solids whose centroid is outside their fans or barely inside, and their heights.

    Where the warp is some tens of heights, a centroid that is a little to one side of the faces'
    centres already lies in another layer.
    """
    xyz = local_xyz(mesh)
    cells = positions(bent_cells(mesh, xyz))
    heights = xyz.new_empty(len(cells), 3)
    if ranks_of(mesh).any(len(cells) > 0):
        table, (volumes, centroids) = sides_of(mesh).table, measures_of(mesh)
        launch(
            _KERNELS.find_strays,
            len(cells),
            cells=cells,
            table=table,
            points=xyz,
            volumes=volumes,
            centroids=centroids,
            heights=heights,
            grain=512,
        )
    is_stray = heights.any(1)
    return cells[is_stray], heights[is_stray]
