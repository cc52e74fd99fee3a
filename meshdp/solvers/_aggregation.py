"""Gathering the nodes of a graph into connected clusters, by repeated matching.

In a round, neighbours that prefer each other pair up, and those that are left over join a pair.
The score of an edge is `weight * (1 / mass_i + 1 / mass_j)`, so light nodes and strong ties go
first, and clusters stay compact and of like mass. Ties are broken by a hash of the global ids, so
the result depends on neither the split nor the thread count.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.kernels import Kernels, full, launch, longs
from meshdp.core.operators import Stencil
from meshdp.core.rows import (
    Halo,
    Layout,
    grouped,
    look_up,
    number_components,
    positions,
    sorting_route,
)
from meshdp.solvers._products import Entries, product

_KERNELS = Kernels("meshdp.solvers._aggregation_kernels")
_HANDSHAKES = 4


class Aggregation(NamedTuple):
    """Clusters, and the graph that they form. Each is numbered and owned like one of its nodes.

    Attributes
    ----------
    cluster : (n,) int64
        The global id of each own node's cluster.
    graph : Stencil
        Which other clusters each own cluster touches, in an order that is not ascending.
        `graph.layout` is that of the clusters.
    weights : (entries,) float64
        The sum over the edges between two clusters.
    masses : (clusters,) float64
        The sum over each own cluster's nodes.
    """

    cluster: Tensor
    graph: Stencil
    weights: Tensor
    masses: Tensor


def _least(keys: Tensor, n: int, group: Group) -> Tensor:
    """A mask of the n least of all ranks' keys. Ties go by position."""
    route = sorting_route(keys[:, None], group)
    return route.reply(route.layout.ids(keys.device) < n)


def _leaders(
    graph: Stencil, weights: Tensor, masses: Tensor, least_score: float, most_merges: int
) -> Tensor:
    """One round: for each own node, the id of the node that leads its cluster."""
    halo, layout, n = graph.halo, graph.layout, len(masses)
    own, table = layout.ids(masses.device), halo.id_table
    mates = full((n,), -1, torch.int64, own.device)
    choices, names, scores = longs(n, own), longs(n, own), torch.empty_like(masses)
    scoring: dict[str, Any] = dict(
        graph.arguments,
        ids=table,
        weights=weights,
        lightness=halo.gather(1 / masses),
        least_score=least_score,
        choices=choices,
        scores=scores,
        grain=4096,
    )
    for _ in range(_HANDSHAKES):
        launch(_KERNELS.choose, n, **scoring, mates=halo.gather(mates), wants_matched=False)
        launch(_KERNELS.name_choices, n, ids=table, choices=choices, names=names)
        launch(
            _KERNELS.accept,
            n,
            first=halo.own.start,
            ids=table,
            choices=choices,
            names=halo.gather(names),
            mates=mates,
        )
    launch(_KERNELS.choose, n, **scoring, mates=halo.gather(mates), wants_matched=True)
    is_paired = mates >= 0
    leaders = torch.where(is_paired, torch.minimum(mates, own), own)
    joiners = positions(~is_paired & (choices >= 0))
    leaders[joiners] = halo.gather(leaders)[choices[joiners]]
    followers = positions(leaders != own)
    if layout.group.sum(len(followers)) > most_merges:
        # The best merges are kept. A pair goes before any node that joins it.
        keys = (1 << 31) - scores[followers].float().view(torch.int32).long()
        keys += (~is_paired[followers]).long() << 32
        undone = followers[~_least(keys, most_merges, layout.group)]
        leaders[undone] = own[undone]
    return leaders


def _contracted(level: Aggregation, cluster: Tensor, layout: Layout) -> Aggregation:
    """The graph of `level`, with its nodes merged into these clusters."""
    nodes = level.graph.layout
    members = Stencil.of(grouped(cluster, nodes.ids(cluster.device), layout), layout, nodes)
    ones = level.masses.new_ones(len(members.columns.values))
    edges = product(members, ones, Entries.of(level.graph, level.weights, cluster), diagonal=False)
    graph = Stencil.of(edges.columns, layout, layout)
    masses = Halo(cluster, layout).put(level.masses)
    return Aggregation(look_up(cluster, nodes, level.cluster), graph, edges.values, masses)


@torch.no_grad()
def aggregate(
    graph: Stencil,
    weights: Tensor | None = None,
    masses: Tensor | None = None,
    *,
    n_clusters: int = 1,
    n_rounds: int | None = None,
    least_score: float = 0.0,
) -> Aggregation:
    """Merge neighbours until exactly `n_clusters` are left, or none can merge. A collective.

    Parameters
    ----------
    graph : Stencil
        Square and symmetric. Entries on the diagonal are ignored.
    weights : (entries,) tensor, optional
        Symmetric, and 1 by default. An edge whose weight isn't positive merges nothing.
    masses : (n,) tensor, optional
        Positive, and 1 by default.
    n_rounds : int, optional
        Stop after so many rounds, each of which divides the nodes by a little over 2.
    least_score : float
        An edge with a lower score merges nothing.
    """
    device, layout = graph.columns.values.device, graph.layout
    weights, masses = (
        full((n,), 1.0, torch.float64, device) if x is None else x.detach().double()
        for x, n in ((weights, len(graph.columns.values)), (masses, layout.n_local))
    )
    level, n_done = Aggregation(layout.ids(device), graph, weights, masses), 0
    while layout.total > n_clusters and n_done != n_rounds:
        leaders = _leaders(*level[1:], least_score, layout.total - n_clusters)
        cluster, coarse = number_components(leaders, layout)
        if coarse.total == layout.total:
            break
        level, layout, n_done = _contracted(level, cluster, coarse), coarse, n_done + 1
    return level
