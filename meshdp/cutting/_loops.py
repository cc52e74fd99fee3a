"""Filling the loops in which a level meets polyhedra with triangles."""

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.fields import Transfer
from meshdp.core.rows import Halo, Layout, Ragged, is_leader, leaders, positions, take_rows
from meshdp.core.tensor import layout_of, row_ids, unwrap, wrap
from meshdp.core.topology import Coordinates, triangulate


class Filling(NamedTuple):
    triangles: Tensor  # this rank's, as global ids. Centres follow the loops' points
    loops: Tensor  # the own loop of each
    to_centres: Transfer | None  # from the loops' points, if any loop has a centre


def _clashing(triangles: Tensor, loop: Tensor, n_loops: int, layout: Layout) -> Tensor:
    """A mask of the loops that have a diagonal which is an edge in another loop too."""
    edges = torch.stack([triangles, triangles.roll(-1, 1)], 2).view(-1, 2).sort(1).values
    loop, uses = loop.repeat_interleave(3), layout.scaled(3)
    copies = Halo(leaders(edges, uses), uses)
    here = leaders(torch.cat([edges, loop[:, None]], 1))
    n_here = torch.bincount(here, minlength=len(here))[here]
    clashes = (n_here > 1) & (copies.take(copies.put(torch.ones_like(here))) > n_here)
    return torch.zeros(n_loops, dtype=torch.bool, device=loop.device).index_fill_(
        0, loop[clashes], True
    )


def filled(loops: Ragged, is_unsure: Tensor, points: Tensor) -> Filling:
    """Clip ears off each loop of global point ids. Only those that are unsure pass a face twice.

    At a saddle two cells can choose the same diagonal across their shared face, which would pinch
    the surface there. Their loops become fans round a new point instead.
    """
    halo, group = Halo(loops.values, layout_of(points)), layout_of(points).group
    places = Coordinates(halo.gather(unwrap(points.detach())))
    triangles = halo.to_global(triangulate(places, loops.with_values(halo.index)))
    loop = torch.repeat_interleave(loops.sizes - 2, output_size=len(triangles))
    unsure = positions(take_rows(is_unsure, loop))
    layout = Layout.of_local(group, len(unsure))
    if not layout.total:
        return Filling(triangles, loop, None)
    doubtful = triangles[unsure]
    needs_centre = _clashing(doubtful, loop[unsure], len(loops), layout)
    is_dropped = needs_centre[loop[unsure]] | (doubtful == doubtful.roll(1, 1)).any(1)
    keys = torch.cat([doubtful.sort(1).values, is_dropped[:, None]], 1)
    is_dropped |= ~is_leader(leaders(keys, layout), layout.start)  # a ridge, from both its sides
    if is_dropped.any():
        kept = positions(
            torch.ones_like(loop, dtype=torch.bool).index_fill_(0, unsure[is_dropped], False)
        )
        triangles, loop = triangles[kept], loop[kept]

    fanned = positions(needs_centre)
    centres = Layout.of_local(group, len(fanned))
    if not centres.total:
        return Filling(triangles, loop, None)
    rims = loops.take(fanned)
    centre, entries = rims.rows() + centres.start, Layout.of_local(group, len(rims.values))
    fans = torch.stack([rims.values, rims.values[rims.following()], centre + len(points)], 1)
    loop, order = torch.cat([loop, fanned[rims.rows()]]).sort(stable=True)
    like = row_ids(wrap(fanned, centres))
    means = Transfer.of_groups(wrap(rims.values, entries), wrap(centre, entries), like)
    return Filling(torch.cat([triangles, fans])[order], loop, means.all_new(like))
