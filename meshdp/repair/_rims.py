"""The boundary of a triangle mesh as simple loops, each whole on one rank."""

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, point_layout
from meshdp.core.kernels import Kernels, launch
from meshdp.core.rows import Route, components, look_up, offsets_of
from meshdp.core.simplices import unit
from meshdp.core.tensor import unwrap
from meshdp.core.topology import faces_of


class Loops(NamedTuple):
    """This rank's loops, with a row for each edge, in the order of a walk round the loop."""

    sizes: Tensor  # of each loop
    points: Tensor  # (n, 3) global ids: where the edge starts and ends, and its cell's third point
    cells: Tensor  # the global id of the edge's cell
    is_against: Tensor  # whether the walk goes against the cell's winding
    n_left_out: int  # loops that are too long, and rims with edges that are in no loop


def _boundary_edges(mesh: MeshBase) -> Tensor:
    """`(n, 5)`: each edge's ascending ends, its cell's third point, the cell, and whether that
    winds downward. So walks don't depend on the winding."""
    faces = faces_of(mesh, 2)
    sides = faces.nth_sides(faces.with_count(1, 1))
    cells, which = faces.cells_of(sides), sides % 3
    corners = cells.new_tensor([[0, 1, 2], [2, 0, 1], [1, 2, 0]])[which]
    points = faces.star.points.to_global(faces.star.vertices[cells[:, None], corners])
    low, high = torch.aminmax(points[:, :2], dim=1)
    columns = low, high, points[:, 2], faces.star.cells.to_global(cells), low != points[:, 0]
    return torch.stack(columns, 1)


def _walk(mesh: MeshBase, edges: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
    """For each slot, its dart and the slot at which its loop starts, or -1.

    A walk has one thread, and a rim may be long, so it is made on the host.
    """
    corners = look_up(unwrap(mesh.points.detach()), point_layout(mesh), edges[:, :3]).double()
    along, inward = unit(corners[:, 1] - corners[:, 0]), corners[:, 2] - corners[:, 0]
    outward = unit(along * (along * inward).sum(1, keepdim=True) - inward)
    _, tails, degrees = edges[:, :2].reshape(-1).unique(return_inverse=True, return_counts=True)
    path, darts, loops = torch.full((3, len(edges)), -1, device="cpu")
    launch(
        Kernels("meshdp.repair._rim_kernels").walk_rims,
        len(starts) - 1,
        starts=starts.cpu(),
        tails=tails.cpu(),
        offsets=offsets_of(degrees).cpu(),
        leaving=tails.argsort(stable=True).cpu(),
        along=torch.stack([along, -along], 1).flatten(0, 1).cpu(),
        outward=outward.cpu(),
        used=torch.zeros_like(path, dtype=torch.bool),
        depths=torch.full_like(degrees, -1, device="cpu"),
        path=path,
        darts=darts,
        loops=loops,
        grain=1024,
    )
    return darts.to(edges.device), loops.to(edges.device)


def boundary_loops(mesh: MeshBase, max_edges: float) -> Loops:
    """The loops of at most `max_edges` edges, in an order that doesn't depend on the ranks.

    A rim is a set of boundary edges that touch. Each goes to the owner of its lowest point.
    """
    layout, edges = point_layout(mesh), _boundary_edges(mesh)
    rim = look_up(components(edges[:, :2], layout).root, layout, edges[:, 0])
    route = Route.to_owners(rim, layout)
    rim = route.sort_by(rim)
    edges = route.send(edges)
    darts, loops = _walk(mesh, edges, offsets_of(rim.unique_consecutive(return_counts=True)[1]))

    n_broken = len(rim[loops < 0].unique_consecutive())
    sizes = loops[loops >= 0].unique_consecutive(return_counts=True)[1]
    is_short = sizes <= max_edges
    darts = darts[loops >= 0][is_short.repeat_interleave(sizes)]
    edges, is_downward = edges[darts // 2], darts % 2 == 1
    points = torch.where(is_downward[:, None], edges[:, [1, 0, 2]], edges[:, :3])
    n_left_out = n_broken + int((~is_short).sum())
    return Loops(sizes[is_short], points, edges[:, 3], is_downward != edges[:, 4], n_left_out)
