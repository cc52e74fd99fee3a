"""Connected components across ranks: union-find on each, then hooking and pointer jumping.

A node's word is `parent << 1 | parity relative to the parent`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from meshdp.kernels._launch import launch, load
from meshdp.neighbors._faces import faces_of
from meshdp.neighbors._rows import longs
from meshdp.neighbors._star import ghost_rows, halo_of, to_global
from meshdp.sharded._halo import Halo
from meshdp.sharded._layout import Layout
from meshdp.sharded._look_up import look_up
from meshdp.sharded._placement import row_ids, wrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


class Components(NamedTuple):
    """A value for each of this rank's nodes. None depends on the rank count."""

    root: Tensor  # the lowest global id in the node's component
    parity: Tensor  # bool: the xor of edge parities from the root; False where not consistent
    is_consistent: Tensor  # False in a component that has a cycle of odd parity


def _kernels() -> Any:
    return load("meshdp.neighbors._union_kernels")


def _forest(n_nodes: int, like: Tensor, kernel: Any, n_items: int, *args: Any) -> Tensor:
    """Each local node's word relative to its lowest local root, after a kernel's unions."""
    words = torch.arange(0, 2 * n_nodes, 2, out=longs(n_nodes, like), device=like.device)
    launch(kernel, n_items, *args, words, grain=n_items)
    flat = longs(n_nodes, like)
    launch(_kernels().flatten, n_nodes, words, flat, grain=n_nodes)
    return flat


def _local_words(n_nodes: int, edges: Tensor, parity: Tensor | None) -> Tensor:
    bits = edges.new_empty(0, dtype=torch.bool) if parity is None else parity
    return _forest(n_nodes, edges, _kernels().unite_edges, len(edges), edges, bits)


def _jump(words: Tensor, rows: Tensor, layout: Layout) -> None:
    """Point these own rows at their roots. Their ancestors must be among the ranks' rows."""
    while layout.group.any(len(rows) > 0):
        old = words[rows]
        new = look_up(words, layout, old >> 1) ^ (old & 1)
        words[rows] = new
        rows = rows[new != old]


def _merge(nodes: Tensor, links: Tensor, layout: Layout) -> Tensor:
    """Each own node's final word, where `nodes` are tied to the lower nodes that `links` name.

    Each round hooks every root to the lowest that it is tied to, so two rounds halve the roots.
    """
    words = layout.ids(nodes.device) << 1
    hooked = [nodes.new_empty(0)]
    while layout.group.any(len(nodes) > 0):
        halo = halo_of(torch.stack([nodes, links >> 1], 1), layout)
        offers = (halo.global_ids << 1).scatter_reduce_(0, halo.local_index[:, 0], links, "amin")
        offers = halo._collect(offers, "amin")
        hooked.append((offers < layout.ids(nodes.device) << 1).nonzero()[:, 0])
        words[hooked[-1]] = offers[hooked[-1]]
        _jump(words, hooked[-1], layout)

        ends = halo._spread(words)[halo.local_index]
        parity = (ends[:, 0] ^ ends[:, 1] ^ links) & 1
        is_open = ends[:, 0] >> 1 != ends[:, 1] >> 1
        roots, edges = (ends[is_open] >> 1).unique(return_inverse=True)
        local = _local_words(len(roots), edges, parity[is_open].bool())
        links = roots[local >> 1] << 1 | local & 1
        is_tied = links >> 1 != roots
        nodes, links = roots[is_tied], links[is_tied]
    _jump(words, torch.cat(hooked), layout)
    return words


def _across_ranks(local: Tensor, halo: Halo) -> Tensor:
    """The own nodes' global words, from the local words of all the halo's rows."""
    if halo._layout.group.size == 1:
        return local
    shared = torch.cat([ghost_rows(halo), halo._plan.wanted.unique() + halo.own.start])
    shared = shared[local[shared] >> 1 != shared]
    links = to_global(halo, local[shared] >> 1) << 1 | local[shared] & 1
    words = _merge(to_global(halo, shared), links, halo._layout)
    own = local[halo.own]
    return halo._spread(words)[own >> 1] ^ (own & 1)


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
    halo = halo_of(edges, layout)
    words = _across_ranks(_local_words(halo.n_rows, halo.local_index, parity), halo)
    root, is_odd = words >> 1, (words & 1).bool()
    is_consistent = torch.ones_like(is_odd)
    if parity is not None:
        ends = halo._spread(words)[halo.local_index]
        broken = ends[:, 0][((ends[:, 0] ^ ends[:, 1]) & 1).bool() != parity] >> 1
        if layout.group.any(len(broken) > 0):
            is_consistent = ~look_up(marked(halo_of(broken, layout)), layout, root)
    return Components(root, is_odd & is_consistent, is_consistent)


def marked(halo: Halo, rows: Tensor | None = None) -> Tensor:
    """A mask of the own rows that any rank names, by `rows` or else by the halo's index."""
    marks = halo.local_index.new_zeros(halo.n_rows, dtype=torch.uint8)
    marks[halo.local_index if rows is None else rows] = 1
    return halo._collect(marks, "amax").bool()


def number_components(root: Tensor, layout: Layout) -> tuple[Tensor, Layout]:
    """Labels 0.. in order of root for the own nodes, and the components' layout, by root."""
    is_root = root == layout.ids(root.device)
    found = Layout.of_local(layout.group, int(is_root.sum()))
    return look_up(is_root.cumsum(0).add_(found.start - 1), layout, root), found


def cell_roots(mesh: Mesh) -> Tensor:
    """For each own cell, the lowest cell that shared facets lead to."""
    faces = faces_of(mesh, mesh.n_manifold_dims)
    halo, n_buckets = faces.star.cells, len(faces.bucket_offsets) - 1
    buckets = faces.bucket_offsets, faces.words, len(faces.corners)
    local = _forest(halo.n_rows, faces.words, _kernels().unite_uses, n_buckets, *buckets)
    return _across_ranks(local, halo).bitwise_right_shift_(1)


def connected_components(mesh: Mesh) -> Tensor:
    """Label the pieces of a mesh, in which cells join through shared facets.

    Returns
    -------
    (M,) int64 tensor
        0, 1, ... in order of each piece's lowest cell. Triangles that share only a point are apart.

    Notes
    -----
    Each rank contracts its own cells first, so only ids on seams are sent. The number of
    exchange rounds grows with the logarithm of the mesh's size.
    """
    if mesh.n_manifold_dims == 0:
        return row_ids(mesh.cells)

    def build() -> Tensor:
        return wrap(number_components(cell_roots(mesh), mesh._cell_layout)[0], mesh._cell_layout)

    return mesh._topology("connected_components", build)
