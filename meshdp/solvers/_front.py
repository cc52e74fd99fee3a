"""Marching a front of distances out from some points.

In a sweep, the points that have improved offer new distances to their neighbours, all at once. So
no order within a sweep matters, and the bits don't depend on the split. A point that is far ahead
of the hindmost waits, since it would likely improve again.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cached_topology
from meshdp.core.comm import Progress
from meshdp.core.kernels import Kernels, launch, zeros
from meshdp.core.rows import Halo, Ragged, positions, take_rows
from meshdp.core.simplices import in_3d
from meshdp.core.tensor import unwrap
from meshdp.core.topology import cells_at_points, star_of

KERNELS = Kernels("meshdp.solvers._front_kernels")
_TOLERANCE = 1e-12  # a smaller relative improvement is not passed on
_LEAD = 4.0  # edge lengths by which a point may be ahead: more makes fewer sweeps, but fuller ones


class Front(NamedTuple):
    """For each own point. A source, or a point that was not reached, has a ray of zeros."""

    distances: Tensor
    sweeps: Tensor  # the last in which it was spread
    parents: Tensor  # (n, 3) global ids: the corners of the face through which the front came
    rays: Tensor  # (n, 4): their weights where it crossed, and whether it was round


def refresh_ghosts(halo: Halo, rows: Tensor) -> None:
    """Bring the ghosts among local `rows` up to date. A collective."""
    halo.finish_ghosts(halo.start_ghosts(rows[halo.own]), rows)


@cached_topology
def _cells_round(mesh: MeshBase) -> Ragged:
    """Each own point's cells, as rows of the star."""
    star = star_of(mesh)
    found, ids = cells_at_points(star), star.cells.id_table
    return found.with_values(torch.searchsorted(ids, found.values) if len(ids) else found.values)


def _first_state(mesh: MeshBase, is_source: Tensor) -> Tensor:
    halo, cells, around = star_of(mesh).points, star_of(mesh).vertices, _cells_round(mesh)
    sources = positions(is_source)
    near = around.take(sources)
    corners = cells[near.values]
    is_other = halo.gather(is_source)[corners] & (
        corners != sources[near.rows(), None] + halo.own.start
    )
    is_joined = torch.bincount(near.rows()[is_other.any(1)], minlength=len(sources)) > 0
    state = zeros((halo.n_rows, 3), torch.float64, is_source.device)
    state[halo.own, 0] = torch.where(is_source, 0, torch.inf)
    state[sources + halo.own.start, 1] = (2 * (sources + halo.layout.start) + is_joined).double()
    return state


def march(mesh: MeshBase, is_source: Tensor, with_rays: bool) -> Front:
    """From this rank's mask of sources, on a float64 mesh. A collective."""
    star, around, n, device = star_of(mesh), _cells_round(mesh), len(is_source), is_source.device
    halo, group = star.points, star.points.layout.group
    points, first = in_3d(halo.gather(unwrap(mesh.points.detach()))), halo.own.start
    topology: dict[str, Any] = dict(
        first=first, offsets=around.offsets, around=around.values, cells=star.vertices
    )
    reaches, offers = points.new_empty(n), points.new_empty(n, 3)
    launch(KERNELS.mean_reaches, n, **topology, points=points, reaches=reaches)
    reaches *= _LEAD
    state, is_waiting = _first_state(mesh, is_source), is_source.clone()
    parents = torch.full((n * with_rays, 3), first, device=device)
    rays = points.new_zeros(n * with_rays, 4)

    # Points that other ranks see are always awake, as a ghost beside them may have been spread.
    seam = halo.wanted.unique()
    waiting, still_waiting, awake, woken = zeros((4, n), torch.int32, device)
    awake[: len(seam)], woken[seam] = seam, torch.iinfo(torch.int32).max
    n_waiting, sweep = int(is_source.sum()), 0
    waiting[:n_waiting] = positions(is_source)
    distances, no_counts = state[halo.own, 0], woken.new_tensor([0, len(seam)])
    progress = Progress(group)
    while True:
        ends = (
            take_rows(distances, waiting[:n_waiting])
            if n_waiting
            else points.new_full((1,), torch.inf)
        )
        hindmost = float(group.all_reduce(ends.min(), "min"))
        if hindmost == torch.inf:
            return Front(
                distances.clone(), state[halo.own, 2].long(), halo.to_global(parents), rays
            )
        progress.show(f"geodesics: the front is at a distance of {hindmost:.4g}")
        sweep, counts = sweep + 1, no_counts.clone()
        launch(
            KERNELS.spread,
            n_waiting,
            **topology,
            waiting=waiting,
            sweep=sweep,
            limit=hindmost,
            reaches=reaches,
            state=state,
            is_waiting=is_waiting,
            woken=woken,
            still_waiting=still_waiting,
            awake=awake,
            counts=counts,
            grain=n_waiting,
        )
        refresh_ghosts(halo, state)
        waiting, still_waiting, n_awake = still_waiting, waiting, int(counts[1])
        front: dict[str, Any] = dict(awake=awake, state=state, offers=offers)
        launch(
            KERNELS.improve,
            n_awake,
            **topology,
            **front,
            sweep=sweep,
            tolerance=_TOLERANCE,
            points=points,
            parents=parents,
            rays=rays,
            grain=512,
        )
        launch(
            KERNELS.accept,
            n_awake,
            **front,
            first=first,
            is_waiting=is_waiting,
            waiting=waiting,
            counts=counts,
            grain=n_awake,
        )
        n_waiting = int(counts[0])
