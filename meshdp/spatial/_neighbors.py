"""Exact nearest-neighbour and radius searches in a point cloud."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core import checked_count
from meshdp.core.comm import Group
from meshdp.core.kernels import converted
from meshdp.core.rows import Layout, Ragged
from meshdp.core.simplices import length
from meshdp.core.tensor import (
    allow_in_graph,
    collective_op,
    common_group,
    layout_of,
    never_compiled,
    select_rows,
    unwrap,
    wrap,
)
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.neighbors import adjacency_of
from meshdp.spatial._cloud import Cloud
from meshdp.spatial._queries import Queries, checked_length, checked_queries, query_rows


class Neighbors(NamedTuple):
    """Neighbours of each query, nearest first.

    Attributes
    ----------
    indices : (n, k) int64 tensor, or Adjacency
        Global point ids.
    distances : float tensor
        One for each id.
    """

    indices: Any
    distances: Tensor


def require_points(points: Any) -> None:
    if not isinstance(points, Tensor) or not points.is_floating_point():
        kind = getattr(points, "dtype", type(points).__name__)
        raise MeshTypeError(f"points must be a floating-point tensor, got {kind}")
    if points.ndim != 2 or points.shape[1] == 0:
        raise MeshValueError(f"points must have shape (N, D), got {tuple(points.shape)}")


def _checked(points: Tensor, queries: Tensor) -> Tensor:
    require_points(points)
    return checked_queries(queries, points, "queries")


def _search(
    cloud: Cloud, dtype: torch.dtype, queries: Tensor, k: int, radius: float, askers: Group
) -> tuple[Tensor, Tensor]:
    entries = cloud.nearest(query_rows(radius * radius, queries), k, askers)
    distances = converted(entries[..., 0].sqrt_(), torch.promote_types(dtype, queries.dtype))
    if not bool(queries.sum().isfinite()):
        distances[~queries.isfinite().all(1)] = torch.nan
    return converted(entries[..., 1], torch.int64), distances


def _fake_nearest(points: Tensor, queries: Tensor, k: int, *_: Any) -> tuple[Tensor, Tensor]:
    shape, dtype = (queries.shape[0], k), torch.promote_types(points.dtype, queries.dtype)
    return queries.new_empty(shape, dtype=torch.int64), queries.new_empty(shape, dtype=dtype)


@collective_op(_fake_nearest)
def _nearest_points(
    points: Tensor, queries: Tensor, k: int, radius: float, owners: str, askers: str
) -> tuple[Tensor, Tensor]:
    cloud = Cloud(points, Group.named(owners))
    return _search(cloud, points.dtype, queries, k, radius, Group.named(askers))


def _distances(points: Tensor, places: Tensor, ids: Tensor, found: Tensor) -> Tensor:
    """`found`, with the derivatives of the distances from `places` to `points[ids]`."""
    if not (torch.is_grad_enabled() and (points.requires_grad or places.requires_grad)):
        return found
    is_padding = ids < 0
    ends = select_rows(points, ids.clamp(min=0)) if points.shape[0] else places.detach()
    offsets = (ends.double() - places.double()).masked_fill(is_padding.unsqueeze(-1), 0)
    return torch.where(is_padding, found, length(offsets).to(found.dtype))


def _nearest_in(
    cloud: Cloud | None, points: Tensor, given: Tensor, k: int, radius: float, with_gradient: bool
) -> tuple[Tensor, Tensor]:
    queries, askers = Queries(given, points), common_group(points, given)
    if cloud is None:
        groups = common_group(points).name, askers.name
        ids, found = _nearest_points(
            unwrap(points).detach(), queries.local.detach(), k, radius, *groups
        )
    else:
        ids, found = _search(cloud, points.dtype, queries.local.detach(), k, radius, askers)
    if with_gradient:
        places, *rest = (wrap(x, queries.layout) for x in (queries.local[:, None], ids, found))
        found = unwrap(_distances(points, places, *rest))
    return queries.result(ids), queries.result(found)


@allow_in_graph
def _nearest(
    points: Tensor, given: Tensor, k: int, radius: float, with_gradient: bool
) -> tuple[Tensor, Tensor]:
    return _nearest_in(None, points, given, k, radius, with_gradient)


def _checked_k(k: Any, points: Tensor) -> int:
    k = checked_count(k, "k")
    if k > points.shape[0]:
        raise MeshValueError(f"k is {k}, but there are only {points.shape[0]} points")
    return k


def checked_radius(radius: Any) -> float:
    if radius is None:
        raise MeshTypeError("radius must be one number, got None")
    return checked_length(radius, "radius")


def cloud_of(points: Tensor) -> Cloud:
    return Cloud(unwrap(points).detach(), layout_of(points).group)


def knn(points: Tensor, queries: Tensor, k: int) -> Neighbors:
    """The k points that are nearest to each query. Exact, and passes through `torch.compile`.

    Parameters
    ----------
    points : (N, D) float tensor
        Finite. Plain or sharded. The tree uses the first three coordinates, so with more of them
        the search is still exact, but slower.
    queries : (n, D) or (..., D) float tensor
        Plain or sharded, whether the points are or not.
    k : int
        At most N.

    Returns
    -------
    Neighbors
        `(indices, distances)`, each `(n, k)` and laid out like the queries: nearest first, and the
        lowest id in a tie. `features[indices]` fetches the neighbours' rows. Distances are
        differentiable in both inputs. A query that isn't finite gets -1 and NaN.

    Notes
    -----
    Queries travel to the ranks that could hold a neighbour. If a gradient is needed, the points
    that were found travel back.
    """
    queries, k = _checked(points, queries), _checked_k(k, points)
    return Neighbors(*_nearest(points, queries, k, float("inf"), True))


def _all_within(
    cloud: Cloud, points: Tensor, given: Tensor, radius: float, with_distances: bool
) -> Any:
    queries = Queries(given, points)
    group = queries.layout.group
    counts, entries = cloud.within(query_rows(radius * radius, queries.local), group)
    pairs = Layout.of_local(group, len(entries))
    ids = wrap(entries[:, 1].long(), pairs)
    lengths = queries.restore(wrap(counts, queries.layout))
    adjacency = adjacency_of(
        Ragged(unwrap(lengths), unwrap(queries.restore(ids))), layout_of(lengths)
    )
    if not with_distances:
        return adjacency
    places = wrap(queries.local, queries.layout)
    sources = wrap(torch.repeat_interleave(counts) + queries.layout.start, pairs)
    found = wrap(entries[:, 0].sqrt().to(queries.dtype), pairs)
    return Neighbors(
        adjacency, queries.restore(_distances(points, select_rows(places, sources), ids, found))
    )


def radius_search(
    points: Tensor,
    queries: Tensor,
    radius: float,
    max_points: int | None = None,
    *,
    return_distances: bool = False,
) -> Any:
    """The points within `radius` of each query, nearest first, and the lowest id in a tie. Exact.

    Parameters
    ----------
    points, queries
        As for `knn`. A query that isn't finite has no neighbours.
    radius : float
        A point at exactly this distance counts.
    max_points : int, optional
        Keep only this many of the nearest. The search then passes through `torch.compile`.
    return_distances : bool

    Returns
    -------
    Adjacency, or (n, max_points) int64 tensor padded with -1
        Global point ids, with a row for each query and laid out like the queries. With
        `return_distances`, `Neighbors` of that and of a distance for each id, which is
        differentiable in both inputs. Padding has distance inf, or NaN if the query isn't finite.

    Notes
    -----
    Communicates as `knn` does. Without `max_points` the pairs are counted first, and a result
    that can't fit in memory is refused.
    """
    queries, radius = _checked(points, queries), checked_radius(radius)
    if max_points is None:
        return _all_within(cloud_of(points), points, queries, radius, return_distances)
    k = checked_count(max_points, "max_points")
    found = Neighbors(*_nearest(points, queries, k, radius, return_distances))
    return found if return_distances else found.indices


class PointIndex:
    """A search tree over points, built once for many searches. Building it is a collective.

    Parameters
    ----------
    points : (N, D) float tensor
        Finite. Plain or sharded. It keeps a copy, so later writes to them don't reach it.

    Attributes
    ----------
    points : Tensor
        That copy, through which distances are differentiable in the points.
    """

    def __init__(self, points: Tensor) -> None:
        require_points(points)
        self.points, self._cloud = points.clone(), cloud_of(points)

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"PointIndex({len(self)} points in {self.points.shape[1]}D)"

    @never_compiled
    def knn(self, queries: Tensor, k: int) -> Neighbors:
        """As `spatial.knn`."""
        queries, k = _checked(self.points, queries), _checked_k(k, self.points)
        return Neighbors(*_nearest_in(self._cloud, self.points, queries, k, float("inf"), True))

    @never_compiled
    def radius_search(
        self,
        queries: Tensor,
        radius: float,
        max_points: int | None = None,
        *,
        return_distances: bool = False,
    ) -> Any:
        """As `spatial.radius_search`."""
        cloud, points = self._cloud, self.points
        queries, radius = _checked(points, queries), checked_radius(radius)
        if max_points is None:
            return _all_within(cloud, points, queries, radius, return_distances)
        k = checked_count(max_points, "max_points")
        found = Neighbors(*_nearest_in(cloud, points, queries, k, radius, return_distances))
        return found if return_distances else found.indices
