"""Union-find with a parity bit. A node's link is `parent << 1 | parity relative to the parent`.

A root only ever hooks to a lower one, by compare-and-swap, so CUDA threads may run these at once.
"""

import warp as wp

from meshdp.core.kernels.dialect.basics import Longs

_ONE = wp.constant(wp.int64(1))


@wp.func
def find_root(links: Longs, node: int) -> wp.int64:
    """The node's link relative to its root. Halves the path on the way."""
    at, parity = int(node), wp.int64(0)
    link = links[at]
    while int(link >> _ONE) != at:
        link = links[int(link >> _ONE)] ^ (link & _ONE)
        links[at] = link
        parity = parity ^ (link & _ONE)
        at = int(link >> _ONE)
        link = links[at]
    return link ^ parity


@wp.func
def unite(links: Longs, a: int, b: int, parity: wp.int64) -> None:
    x, y = find_root(links, a), find_root(links, b)
    while (x >> _ONE) != (y >> _ONE):
        low, high = wp.min(x, y), wp.max(x, y)
        root = high >> _ONE
        seen = wp.atomic_cas(links, int(root), root << _ONE, low ^ (high & _ONE) ^ parity)
        if seen == root << _ONE:
            break
        x = find_root(links, int(seen >> _ONE)) ^ (seen & _ONE) ^ (high & _ONE)
        y = low
