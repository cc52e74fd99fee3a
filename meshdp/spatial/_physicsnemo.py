"""Rules for PhysicsNeMo's neighbour operators. `core.tensor` loads them when it first meets one.

Its radius search doesn't give the nearest points. It gives the first ones that a walk over a grid
meets, and a model's weights depend on both that choice and that order. So `GridCloud` searches our
trees in the same order, which was worked out from the operator's answers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshdp.core import checked_count
from meshdp.core.comm import Group
from meshdp.core.kernels import Kernels
from meshdp.core.rows import Layout
from meshdp.core.simplices import length
from meshdp.core.tensor import collective_op, common_group, placement_of, select_rows, unwrap, wrap
from meshdp.errors import MeshValueError, UnsupportedOpError
from meshdp.spatial._cloud import Cloud
from meshdp.spatial._neighbors import radius_search
from meshdp.spatial._queries import Queries, query_rows
from meshdp.spatial._tree import walk

_SLACK = 1 + 1e-5  # the trees measure in float64, and must pass all that float32 puts in the ball


class GridCloud(Cloud):
    """Float32 points, whose entries are ordered by their cell in a grid, and then by id.

    The cells are half a radius wide, with a corner at the origin, and x runs fastest and z slowest.
    """

    def __init__(self, points: Tensor, group: Group, radius: float) -> None:
        super().__init__(points, group)
        self._radius = radius

    def rows(self, queries: Tensor) -> Tensor:
        return query_rows((self._radius * _SLACK) ** 2, queries)

    def _visit_within(self, rows: Tensor, offsets: Tensor, entries: Tensor) -> Tensor:
        counts = rows.new_empty(len(rows), dtype=torch.int32)
        walk(
            Kernels("meshdp.spatial._grid_kernels").first_in_grid,
            rows,
            **{name: x for name, x in self._arrays.items() if name != "further"},
            radius=self._radius,
            per_length=float(1 / np.float32(self._radius / 2)),
            offsets=offsets,
            entries=entries,
            counts=counts,
        )
        return counts

    def _visit_first(self, rows: Tensor, k: int, entries: Tensor) -> None:
        self._visit_within(rows, torch.arange(len(rows) + 1, device=rows.device) * k, entries)

    def _limit_after(self, best: Tensor) -> Tensor:
        return torch.full_like(best[:, 0, 0], torch.inf)  # a farther point may come earlier


def _fake_first(points: Tensor, queries: Tensor, k: int, *_: Any) -> Tensor:
    return queries.new_empty((queries.shape[0], k), dtype=torch.int64)


@collective_op(_fake_first)
def _first_in_grid(
    points: Tensor, queries: Tensor, k: int, radius: float, owners: str, askers: str
) -> Tensor:
    cloud = GridCloud(points, Group.named(owners), radius)
    return cloud.nearest(cloud.rows(queries), k, Group.named(askers))[..., 1].long()


def _table(points: Tensor, given: Tensor, radius: float, k: int) -> Tensor:
    """`(n, k)`: each query's first points, padded with -1."""
    queries, groups = Queries(given, points), (common_group(points), common_group(points, given))
    own = unwrap(points).detach(), queries.local
    return queries.result(_first_in_grid(*own, k, radius, *(group.name for group in groups)))


def _pairs(points: Tensor, given: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """The query and the point of each pair, in the order of the queries."""
    queries, cloud = Queries(given, points), GridCloud(unwrap(points), common_group(points), radius)
    counts, entries = cloud.within(cloud.rows(queries.local), queries.layout.group)
    layout = Layout.of_local(queries.layout.group, len(entries))
    asking = torch.repeat_interleave(counts) + queries.layout.start
    return queries.restore(wrap(asking, layout)), queries.restore(
        wrap(entries[:, 1].long(), layout)
    )


def _of_one_sample(
    points: Tensor, queries: Tensor, radius: float, k: int | None, with_ends: bool
) -> dict[str, Tensor]:
    """The operator's results, by name. Only the points that were found have a gradient."""
    if k is None:
        asking, ids = _pairs(points.detach(), queries, radius)
        found = {"ids": torch.stack([asking, ids], 1)}
    else:
        ids = _table(points, queries, radius, k)
        found = {"ids": ids.clamp(min=0), "counts": (ids >= 0).sum(1)}
    if with_ends:
        starts = select_rows(queries, asking) if k is None else queries[:, None]
        is_padding = (ids < 0).unsqueeze(-1)
        source = points if len(points) else torch.cat([points, points.new_zeros(1, 3)])
        found["points"] = ends = select_rows(source, ids.clamp(min=0)).masked_fill(is_padding, 0)
        found["distances"] = length((ends.detach() - starts).masked_fill(is_padding, 0))
    return found


def _check(points: Tensor, queries: Tensor, radius: float) -> None:
    if (
        points.ndim not in (2, 3)
        or points.shape[:-2] != queries.shape[:-2]
        or (points.shape[-1], queries.shape[-1], queries.ndim) != (3, 3, points.ndim)
    ):
        raise MeshValueError(
            "points and queries must have shapes (N, 3) and (M, 3), or (B, N, 3) and (B, M, 3), "
            f"got {tuple(points.shape)} and {tuple(queries.shape)}"
        )
    if not radius > 0:
        raise MeshValueError(f"radius must be more than 0, got {radius}")
    for layout, dim in map(placement_of, (points, queries)):
        if layout.is_sharded and dim != points.ndim - 2:
            raise UnsupportedOpError(
                f"a radius search takes tensors that are sharded along their points, not along "
                f"dimension {dim}. Where each rank has its own samples, pass to_local()"
            )


def _radius_search(
    points: Tensor,
    queries: Tensor,
    radius: float,
    max_points: int | None = None,
    return_dists: bool = False,
    return_points: bool = False,
    num_coords: int = 3,  # its callers have filled the other coordinates with zeros
) -> tuple[Tensor, ...]:
    """Ids, points, distances and counts. Those that weren't asked for are empty."""
    _check(points, queries, radius)
    k = None if max_points is None else checked_count(max_points, "max_points")
    is_batch, given = points.ndim == 3, (points.float(), queries.detach().float())
    samples = [
        _of_one_sample(among, asking, radius, k, return_points or return_dists)
        for among, asking in (zip(*(x.unbind(0) for x in given)) if is_batch else [given])
    ]
    if is_batch and k is None:
        for number, sample in enumerate(samples):
            sample["ids"] = torch.constant_pad_nd(sample["ids"], (1, 0), number)

    def joined(name: str, dtype: torch.dtype, is_wanted: bool, *row: int) -> Tensor:
        if not is_wanted:
            return torch.empty((0, *row), dtype=dtype, device=points.device)
        each = [sample[name].to(dtype) for sample in samples]
        return (torch.cat if k is None else torch.stack)(each) if is_batch else each[0]

    ids = joined("ids", torch.int32, True)
    return (
        ids.T.contiguous() if k is None else ids,
        joined("points", points.dtype, return_points, *(() if k is None else (k,)), 3),
        joined("distances", points.dtype, return_dists),
        joined("counts", torch.int32, k is not None),
    )


def _knn(points: Tensor, queries: Tensor, k: int = 3) -> tuple[Tensor, Tensor]:
    """Where there are fewer than k points, the others have the id N and the distance inf."""
    ids, distances = radius_search(
        points.detach(), queries.detach(), torch.inf, k, return_distances=True
    )
    return ids.masked_fill(ids < 0, len(points)), distances


RULES: dict[str, Callable[..., Any]] = {
    "radius_search_warp": _radius_search,
    "knn_scipy": _knn,
    "knn_cuml": _knn,
}
