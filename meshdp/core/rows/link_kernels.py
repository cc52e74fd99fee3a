"""Tables in which each row names its leader or its root. This rank's rows begin at `first`."""

import warp as wp

from meshdp.core.kernels.dialect import Flags, Longs, Longs2, find_root, kernel, unite


@kernel
def find_leaders(start: int, lowest: Longs, first: wp.int64, is_leader: Flags) -> None:
    i = start + wp.tid()
    is_leader[i] = lowest[i] == first + wp.int64(i)


@kernel
def follow_leaders(start: int, values: Longs, first: wp.int64, is_leader: Flags) -> None:
    """Replace a follower's id by its leader's value, if the leader is on this rank."""
    i = start + wp.tid()
    row = values[i] - first
    follows = int(not is_leader[i]) & int(row >= wp.int64(0))
    values[i] = values[wp.where(follows != 0, int(row), i)]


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
