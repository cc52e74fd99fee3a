"""The area of a surface's shadow.

The shadows of the triangles, all wound one way, cancel along the edges that they share. The edges
that are left are few, and tell how many triangles cover each place. Lines across them find the
outline, whose edges then give the area by a formula that autograd can follow.
"""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    MeshBase,
    bare,
    require_hypersurface,
    require_one_sample,
    require_whole,
    unit_axis,
)
from meshdp.core.comm import Group
from meshdp.core.polytopes import simplices_of
from meshdp.core.rows import (
    Halo,
    Layout,
    Route,
    bounds,
    enumerate_runs,
    leaders,
    positions,
    runs,
)
from meshdp.core.simplices import dot, safe_divide
from meshdp.core.tensor import layout_of, select_rows, total, unwrap, wrap, wrap_local
from meshdp.errors import MeshValueError

_BANDS = 64  # of the shadow, which the ranks share out
_ODD = 0.5718, 0.3319, 0.7502  # lines run across no axis, and so along next to no edge
_ROUNDS = 24  # in which strips are halved, where two edges of the outline cross in them
_STRAIGHT = 1e-12  # of the shadow's size


def _plane(direction: Tensor) -> Tensor:
    """`(2, 3)`: two unit vectors across the direction."""
    odd = direction.new_tensor(_ODD)
    odd = odd.roll(1) * direction.new_tensor([1, -1, 1]) if (odd @ direction).abs() > 0.9 else odd
    first = torch.linalg.cross(direction, odd)
    first = first / first.norm()
    return torch.stack([first, torch.linalg.cross(direction, first)])


def _edges(corners: Tensor) -> tuple[Tensor, Tensor]:
    """From `(m, 3, 2)`: each edge's ends `(3m, 4)`, lower first, and what crossing it adds."""
    a, b = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    sense = (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]).detach().sign().long()
    heads = torch.stack([corners[:, k] for k in (1, 2, 0)], 1)
    rises = (heads - corners)[..., 1].detach().sign().long()
    ends = torch.where(
        rises[..., None] > 0, torch.cat([corners, heads], 2), torch.cat([heads, corners], 2)
    )
    return ends.flatten(0, 1), (-rises * sense[:, None]).flatten()


def _outline(
    ends: Tensor, steps: Tensor, edges: Tensor, lines: Tensor, heights: Tensor
) -> tuple[Tensor, Tensor]:
    """Where these edges meet these lines: 1 if the shadow ends there or -1 if it starts, and x."""
    x0, y0, x1, y1 = ends[edges].unbind(1)
    places = x0 + (heights[lines] - y0) / (y1 - y0) * (x1 - x0)
    order = places.argsort(stable=True)
    order = order[lines[order].argsort(stable=True)]
    after = steps[edges[order]].cumsum(0)  # each line ends outside
    signs = (after - steps[edges[order]] > 0).double() - (after > 0).double()
    return torch.empty_like(signs).index_copy_(0, order, signs), places


def _band_sums(ends: Tensor, steps: Tensor, low: float, high: float, size: float) -> Tensor:
    """`(n, 2)`: the height over which each edge is the outline, with its sign, and its moment."""
    cuts = (
        torch.cat([ends[:, 1], ends[:, 3], ends.new_tensor([low, high])]).clamp(low, high).unique()
    )
    first, last = (torch.searchsorted(cuts, ends[:, k].clamp(low, high)) for k in (1, 3))
    edges, strips = torch.repeat_interleave(last - first), runs(first, last - first)
    lows, highs, sums = cuts[:-1], cuts[1:], ends.new_zeros(len(ends), 2)
    for left in reversed(range(_ROUNDS)):
        middles, widths = (lows + highs) / 2, []
        for heights in (lows, highs, middles):
            signs, places = _outline(ends, steps, edges, strips, heights)
            widths.append(torch.zeros_like(lows).index_add_(0, strips, signs * places))
        is_bent = (widths[0] + widths[1] - 2 * widths[2]).abs() * (
            highs - lows
        ) > _STRAIGHT * size**2
        is_bent &= left > 0
        shares = signs * ((highs - lows) * ~is_bent)[strips]
        sums.index_add_(
            0, edges, torch.stack([shares, shares * (middles[strips] - ends[edges, 1])], 1)
        )
        if not is_bent.any():
            break
        again, bent = positions(is_bent[strips]), positions(is_bent)
        strips = (is_bent.cumsum(0) - 1)[strips[again]]
        edges, strips = edges[again].repeat(2), torch.cat([strips, strips + len(bent)])
        lows, highs = (
            torch.cat([lows[bent], middles[bent]]),
            torch.cat([middles[bent], highs[bent]]),
        )
    return sums


def _outline_sums(ends: Tensor, steps: Tensor, group: Group) -> Tensor:
    """`_band_sums` over all bands, for this rank's edges. A collective."""
    low, high = bounds(ends.view(-1, 2), group)
    size, limits = (
        float((high - low).max()),
        torch.linspace(low[1], high[1], _BANDS + 1, dtype=ends.dtype, device=ends.device),
    )
    first = (torch.searchsorted(limits, ends[:, 1].contiguous(), right=True) - 1).clamp(
        0, _BANDS - 1
    )
    last = torch.searchsorted(limits, ends[:, 3].contiguous()).clamp(1, _BANDS)
    edges, nth = enumerate_runs((last - first).clamp(min=0))
    route = Route.to_owners(bands := first[edges] + nth, Layout.even(group, _BANDS))
    arrived, counts, bands = (route.send(x) for x in (ends[edges], steps[edges], bands))
    sums = arrived.new_zeros(len(bands), 2)
    for band in bands.unique().tolist():
        rows, (start, stop) = positions(bands == band), limits[band : band + 2].tolist()
        sums[rows] = _band_sums(arrived[rows], counts[rows], start, stop, size)
    return ends.new_zeros(len(ends), 2).index_add_(0, edges, route.reply(sums))


def frontal_area(mesh: MeshBase, direction: Any) -> Tensor:
    """The area of a surface's shadow along a direction, as a scalar. A plane curve's is a length.

    Parts that hide one another count once, and holes that can be seen through don't count. The
    surface may be open, unwelded or wound either way.

    Parameters
    ----------
    direction : "x", "-z" and so on, or a vector

    Notes
    -----
    It is differentiable in the points. Only the edges of the silhouette are sent far.
    """
    require_hypersurface(mesh, "shadows")
    require_whole(mesh, "a shadow")
    require_one_sample(mesh, "a shadow")
    if mesh.n_spatial_dims not in (2, 3):
        raise MeshValueError(f"a shadow needs 2D or 3D points, got {mesh.n_spatial_dims}D")
    pieces = simplices_of(bare(mesh, mesh.points.double()))
    direction = unit_axis(direction, "direction", mesh.points).detach()
    if mesh.n_spatial_dims == 3:
        flat = torch.cat([dot(pieces.points, axis) for axis in _plane(direction)], 1)
        ends, steps = _edges(select_rows(flat, pieces.cells))
    else:  # each segment stands for a strip of height 1
        across = dot(pieces.points, torch.stack([-direction[1], direction[0]]))
        sides = select_rows(across, pieces.cells)
        steps = (sides[:, 1] - sides[:, 0]).detach().sign().long()
        steps, sides = torch.cat([steps, -steps], 1).flatten(), sides.flatten(0, 1)
        ends = torch.cat([sides, torch.zeros_like(sides), sides, torch.ones_like(sides)], 1)
    layout, own = layout_of(ends), unwrap(ends.detach())
    if layout.group.any(not own.isfinite().all()):
        raise MeshValueError("a shadow needs finite points")
    steps = Halo(leaders(own, layout), layout).put(unwrap(steps, layout))
    if not len(rows := wrap_local(positions(steps != 0) + layout.start, layout.group)):
        return (total(ends).sum() * 0).to(mesh.points.dtype)
    kept = positions(steps != 0)
    sums = wrap(_outline_sums(own[kept], steps[kept], layout.group), layout_of(rows))
    x0, y0, x1, y1 = select_rows(ends, rows).unbind(1)
    moments = sums[:, 1] + sums[:, 0] * (y0.detach() - y0)
    return total(sums[:, 0] * x0 + moments * safe_divide(x1 - x0, y1 - y0)).to(mesh.points.dtype)
