"""Union-find over a list of edges. `dialect/forest.py` describes the links."""

import warp as wp

from meshdp.core.kernels.dialect import Flags, Longs, Longs2, find_root, kernel, unite


@kernel
def unite_edges(start: int, edges: Longs2, parity: Flags, links: Longs) -> None:
    """`parity` may be empty, for none."""
    edge = start + wp.tid()
    bit = wp.int64(0)
    if parity.shape[0] > 0:
        bit = wp.int64(wp.where(parity[edge], 1, 0))
    unite(links, int(edges[edge, 0]), int(edges[edge, 1]), bit)


@kernel
def flatten(start: int, links: Longs, out: Longs) -> None:
    node = start + wp.tid()
    out[node] = find_root(links, node)
