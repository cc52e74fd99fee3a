"""A hash of a tensor's bits that depends on their order."""

import warp as wp

from meshdp.core.kernels.dialect import Ints, Longs, kernel

BLOCK = wp.constant(4096)


@kernel
def hash_blocks(start: int, words: Ints, sums: Longs) -> None:
    block = start + wp.tid()
    total = wp.uint64(0)
    for i in range(block * BLOCK, wp.min(block * BLOCK + BLOCK, words.shape[0])):
        key = wp.uint32(i + 1) * wp.uint32(1779033703)
        key = (key ^ (key >> wp.uint32(15))) * wp.uint32(1013904243)
        total += wp.uint64(wp.uint32(words[i])) * wp.uint64(key | wp.uint32(1))
    sums[block] = wp.int64(total)
