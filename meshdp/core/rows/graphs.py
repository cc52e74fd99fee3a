"""Connected components across ranks: union-find on each, then hooking and pointer jumping.

A node's link is `parent << 1 | parity relative to the parent`.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.comm import all_gather_rows
from meshdp.core.kernels import Kernels, launch, longs
from meshdp.core.rows.halo import Halo, look_up
from meshdp.core.rows.layout import Layout

_KERNELS = Kernels("meshdp.core.rows.link_kernels")


FEW_TIES = 1 << 12


class Components(NamedTuple):
    """A value for each of this rank's nodes. None depends on the rank count."""

    root: Tensor  # the lowest global id in the node's component
    parity: Tensor  # bool: the xor of edge parities from the root; False where not consistent
    is_consistent: Tensor  # False in a component that has a cycle of odd parity


def _forest(n_nodes: int, like: Tensor, kernel: Any, n_items: int, **args: Any) -> Tensor:
    """Each local node's link relative to its lowest local root, after a kernel's unions."""
    links = torch.arange(0, 2 * n_nodes, 2, out=longs(n_nodes, like), device=like.device)
    launch(kernel, n_items, **args, links=links, grain=n_items)
    flat = longs(n_nodes, like)
    launch(_KERNELS.flatten, n_nodes, links=links, out=flat, grain=n_nodes)
    return flat


def _local_links(n_nodes: int, edges: Tensor, parity: Tensor | None) -> Tensor:
    bits = edges.new_empty(0, dtype=torch.bool) if parity is None else parity
    return _forest(n_nodes, edges, _KERNELS.unite_edges, len(edges), edges=edges, parity=bits)


def _jump(links: Tensor, rows: Tensor, layout: Layout) -> None:
    """Point these own rows at their roots. Their ancestors must be among the ranks' rows."""
    while layout.group.any(len(rows) > 0):
        old = links[rows]
        new = look_up(links, layout, old >> 1) ^ (old & 1)
        links[rows] = new
        rows = rows[new != old]


def _merge(nodes: Tensor, ties: Tensor, layout: Layout) -> Tensor:
    """Each own node's final link, where `nodes` are tied to the lower nodes that `ties` name.

    Each round hooks every root to the lowest that it is tied to, so two rounds halve the roots. If
    there are few ties, each rank takes them all instead.
    """
    links, pairs = layout.ids(nodes.device) << 1, Layout.of_local(layout.group, len(nodes))
    if pairs.total <= FEW_TIES:
        nodes, ties = all_gather_rows(layout.group, torch.stack([nodes, ties], 1), pairs.sizes).T
        tops, edges = torch.stack([nodes, ties >> 1], 1).unique(return_inverse=True)
        found, is_own = (
            _local_links(len(tops), edges, (ties & 1).bool()),
            (tops >= layout.start) & (tops < layout.stop),
        )
        return links.index_put_(
            (tops[is_own] - layout.start,), (tops[found >> 1] << 1 | found & 1)[is_own]
        )
    hooked = [nodes.new_empty(0)]
    while layout.group.any(len(nodes) > 0):
        halo = Halo(torch.stack([nodes, ties >> 1], 1), layout)
        offers = (halo.global_ids << 1).scatter_reduce_(0, halo.index[:, 0], ties, "amin")
        offers = halo.collect(offers, "amin")
        hooked.append((offers < layout.ids(nodes.device) << 1).nonzero()[:, 0])
        links[hooked[-1]] = offers[hooked[-1]]
        _jump(links, hooked[-1], layout)

        ends = halo.gather(links)[halo.index]
        parity = (ends[:, 0] ^ ends[:, 1] ^ ties) & 1
        is_open = ends[:, 0] >> 1 != ends[:, 1] >> 1
        tops, edges = (ends[is_open] >> 1).unique(return_inverse=True)
        local = _local_links(len(tops), edges, parity[is_open].bool())
        ties = tops[local >> 1] << 1 | local & 1
        is_tied = ties >> 1 != tops
        nodes, ties = tops[is_tied], ties[is_tied]
    _jump(links, torch.cat(hooked), layout)
    return links


def _across_ranks(local: Tensor, halo: Halo) -> Tensor:
    """The own nodes' global links, from the local links of all the halo's rows."""
    if halo.layout.group.size == 1:
        return local
    shared = halo.seam_rows
    shared = shared[local[shared] >> 1 != shared]
    ties = halo.to_global(local[shared] >> 1) << 1 | local[shared] & 1
    links = _merge(halo.to_global(shared), ties, halo.layout)
    own = local[halo.own]
    return halo.gather(links)[own >> 1] ^ (own & 1)


def roots(halo: Halo, kernel: Any, n_items: int, **args: Any) -> Tensor:
    """Each own node's lowest connected node, where a kernel unites pairs of the local rows."""
    local = _forest(halo.n_rows, halo.ghosts, kernel, n_items, **args)
    return _across_ranks(local, halo).bitwise_right_shift_(1)


def components(edges: Tensor, layout: Layout, parity: Tensor | None = None) -> Components:
    """The components of a graph whose nodes have `layout`. A collective.

    Parameters
    ----------
    edges : (n, 2) local int64 tensor
        Global node ids. Any rank may hold any edge.
    layout : Layout
    parity : (n,) local bool tensor, optional
        Whether the two ends of each edge differ.
    """
    halo = Halo(edges, layout)
    links = _across_ranks(_local_links(halo.n_rows, halo.index, parity), halo)
    root, is_odd = links >> 1, (links & 1).bool()
    is_consistent = torch.ones_like(is_odd)
    if parity is not None:
        ends = halo.gather(links)[halo.index]
        broken = ends[:, 0][((ends[:, 0] ^ ends[:, 1]) & 1).bool() != parity] >> 1
        if layout.group.any(len(broken) > 0):
            is_consistent = ~look_up(Halo(broken, layout).marked(), layout, root)
    return Components(root, is_odd & is_consistent, is_consistent)


def number_components(root: Tensor, layout: Layout) -> tuple[Tensor, Layout]:
    """Labels 0.. in order of root for the own nodes, and the components' layout, by root."""
    is_root = root == layout.ids(root.device)
    found = Layout.of_local(layout.group, int(is_root.sum()))
    return look_up(is_root.cumsum(0).add_(found.start - 1), layout, root), found
