"""Triangulating a flat region from the edges of its rim, on one rank."""

import torch
from torch import Tensor

from meshdp.core.kernels import Kernels, launch
from meshdp.core.rows import Ragged, lexsort, positions, random_bits, sort_keys
from meshdp.core.topology import Coordinates, triangulate
from meshdp.cutting._chains import chains

_KERNELS = Kernels("meshdp.cutting._region_kernels")
_SLAB = 64  # corners between two cuts of a long polygon


def _linked(tails: Tensor, heads: Tensor, steps: Tensor) -> Tensor:
    """The edge before each, or -1. Where loops touch, each keeps to its own wedge of the region."""
    n_points = int(torch.cat([tails, heads]).max()) + 1
    ends = []
    for points, ways in ((tails, steps), (heads, -steps)):
        angles = torch.atan2(ways[:, 1], ways[:, 0])
        order = lexsort(torch.stack([points, sort_keys(angles)], 1))
        counts = torch.bincount(points, minlength=n_points)
        ends.append((order, angles[order], counts, counts.cumsum(0) - counts))
    (leaving, out_angles, n_out, first_out), (arriving, in_angles, n_in, first_in) = ends
    at = tails[leaving]
    starts = first_in[at].clamp(max=len(at) - 1)
    nth = torch.arange(len(at), device=at.device) - first_out[at]
    nth = (nth + (in_angles[starts] < out_angles[first_out[at]])) % n_out[at]
    before = torch.where(nth < n_in[at], arriving[(starts + nth).clamp(max=len(at) - 1)], -1)
    return torch.empty_like(before).index_put_((leaving,), before)


def _loops(before: Tensor) -> Ragged:
    """The rows round each closed loop of three or more."""
    found = chains(before, torch.zeros_like(before))
    sizes = torch.bincount(found.lowest)
    rows = positions(found.is_loop & (sizes[found.lowest] > 2))
    rows = rows[lexsort(torch.stack([found.lowest[rows], found.position[rows]], 1))]
    return Ragged(found.lowest[rows].unique_consecutive(return_counts=True)[1], rows)


def _bridged(loops: Ragged, places: Tensor, tips: Tensor, noise: float, is_within: bool) -> Ragged:
    if not len(tips):
        return loops
    spare = torch.arange(2 * len(tips), device=tips.device)
    after = torch.cat([loops.following(), spare + len(loops.values)])
    before, corners = after.argsort(), torch.cat([loops.values, spare])
    xy = torch.cat([places[loops.values], places.new_full((len(spare), 2), torch.nan)])
    launch(
        _KERNELS.bridge,
        1,
        tips=tips,
        is_within=is_within,
        noise=noise,
        places=xy,
        corners=corners,
        before=before,
        after=after,
    )
    polygons = _loops(before)
    return polygons.with_values(corners[polygons.values])


def _without_holes(loops: Ragged, places: Tensor, noise: float) -> Ragged:
    """Polygons of the same rows, in which each hole's rightmost corner has a bridge."""
    xy, loop, after = places[loops.values], loops.rows(), loops.following()
    spokes = xy - xy[loops.offsets[loop]]
    turns = spokes[:, 0] * spokes[after, 1] - spokes[:, 1] * spokes[after, 0]
    is_hole = turns.new_zeros(len(loops)).index_add_(0, loop, turns) < 0
    order = lexsort(sort_keys(-xy))
    nth = torch.arange(len(order), device=order.device)
    firsts = torch.full_like(loops.sizes, len(order)).scatter_reduce_(0, loop[order], nth, "amin")
    return _bridged(loops, places, order[firsts[is_hole].sort().values], noise, is_within=False)


def _in_slabs(polygons: Ragged, places: Tensor, noise: float) -> Ragged:
    """Long polygons cut into short ones, since clipping ears takes the square of their length."""
    tips = positions(polygons.sizes[polygons.rows()] > 2 * _SLAB)[::_SLAB]
    return _bridged(polygons, places, tips[random_bits(0, tips).argsort()], noise, is_within=True)


def _even_out(corners: Tensor, tails: Tensor, places: Tensor, n_points: int) -> None:
    """Flip the slivers that ear clipping leaves, in place."""
    starts, ends = tails[corners].view(-1), tails[corners.roll(-1, 1)].view(-1)
    keys = torch.minimum(starts, ends) * n_points + torch.maximum(starts, ends)
    edges, edge, counts = keys.unique(return_inverse=True, return_counts=True)
    sides = torch.arange(len(keys), device=keys.device)
    twins = torch.zeros_like(edges).index_add_(0, edge, sides)[edge] - sides
    twins.masked_fill_(counts[edge] != 2, -1)
    twins.masked_fill_((starts[twins] != ends) | (starts == ends), -1)
    is_waiting = torch.ones_like(sides, dtype=torch.bool)
    launch(
        _KERNELS.flip_to_delaunay,
        1,
        places=places,
        corners=corners.view(-1),
        twins=twins,
        stack=sides,
        is_waiting=is_waiting,
    )


def fill_region(
    tails: Tensor, heads: Tensor, xyz: Tensor, places: Tensor
) -> tuple[Tensor, Tensor, int]:
    """Triangles that close the loops among these edges, with the loops' own winding.

    `xyz` has each edge's tail, and `(n, 2, 2)` `places` both its ends in the plane. Returns the
    triangles as the edges whose tails they join, the first edge round each one's part of the
    region, and how many edges are in no loop.
    """
    a, b = (places - places[0, 0]).unbind(1)
    if (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]).cumsum(0)[-1] < 0:  # put the region on the left
        places = places.flip(2)
    places, steps = places[:, 0].contiguous(), places[:, 1] - places[:, 0]
    noise = 8 * torch.finfo(xyz.dtype).eps * float(xyz.abs().max())
    loops = _loops(_linked(tails, heads, steps))
    polygons = _without_holes(loops, places, noise) if len(loops) else loops
    firsts = torch.full_like(polygons.sizes, len(tails))
    firsts.scatter_reduce_(0, polygons.rows(), polygons.values, "amin")
    firsts = torch.empty_like(tails).index_put_((polygons.values,), firsts[polygons.rows()])
    corners = triangulate(Coordinates(xyz), _in_slabs(polygons, places, noise))
    sources = firsts[corners[:, 0]]
    _even_out(corners, tails, places, int(tails.max()) + 1)
    return corners, sources, len(tails) - len(loops.values)
