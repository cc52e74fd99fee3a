"""Union-find with a parity bit. A node's word is `parent << 1 | parity relative to the parent`.

A root only ever hooks to a lower one, by compare-and-swap, so CUDA threads may run these at once.
"""

import warp as wp

from meshdp.kernels._dialect import Flags, Longs, Longs2, kernel
from meshdp.neighbors._face_kernels import cell_of, is_proper, key_of

ONE = wp.constant(wp.int64(1))


@wp.func
def find(words: Longs, node: int) -> wp.int64:
    """The node's word relative to its root. Halves the path on the way."""
    at, parity = int(node), wp.int64(0)
    word = words[at]
    while int(word >> ONE) != at:
        word = words[int(word >> ONE)] ^ (word & ONE)
        words[at] = word
        parity = parity ^ (word & ONE)
        at = int(word >> ONE)
        word = words[at]
    return word ^ parity


@wp.func
def unite(words: Longs, a: int, b: int, parity: wp.int64) -> None:
    x, y = find(words, a), find(words, b)
    while (x >> ONE) != (y >> ONE):
        low, high = wp.min(x, y), wp.max(x, y)
        root = high >> ONE
        seen = wp.atomic_cas(words, int(root), root << ONE, low ^ (high & ONE) ^ parity)
        if seen == root << ONE:
            break
        x = find(words, int(seen >> ONE)) ^ (seen & ONE) ^ (high & ONE)
        y = low


@kernel
def unite_edges(start: int, edges: Longs2, parity: Flags, words: Longs) -> None:
    """`parity` may be empty, for none."""
    edge = start + wp.tid()
    bit = wp.int64(0)
    if parity.shape[0] > 0:
        bit = wp.int64(wp.where(parity[edge], 1, 0))
    unite(words, int(edges[edge, 0]), int(edges[edge, 1]), bit)


@kernel
def unite_uses(start: int, offsets: Longs, uses: Longs, per_cell: int, words: Longs) -> None:
    """Unite the cells of each proper face in a sorted bucket."""
    bucket = start + wp.tid()
    for i in range(int(offsets[bucket]) + 1, int(offsets[bucket + 1])):
        a = uses[i - 1]
        b = uses[i]
        if key_of(a) == key_of(b) and is_proper(a):
            unite(words, cell_of(a, per_cell), cell_of(b, per_cell), wp.int64(0))


@kernel
def flatten(start: int, words: Longs, out: Longs) -> None:
    node = start + wp.tid()
    out[node] = find(words, node)
