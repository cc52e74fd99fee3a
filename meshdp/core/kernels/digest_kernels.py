"""A hash of a tensor's bits that depends on their order."""

import warp as wp

from meshdp.core.kernels.dialect import Ints, Longs, kernel, mixed_bits


@kernel
def hash_blocks(start: int, words: Ints, keys: Ints, sums: Longs) -> None:
    """A block has a word for each key. The keys are random and odd."""
    block = start + wp.tid()
    first, total = block * keys.shape[0], wp.uint64(0)
    for i in range(wp.min(keys.shape[0], words.shape[0] - first)):
        total += wp.uint64(wp.uint32(words[first + i])) * wp.uint64(wp.uint32(keys[i]))
    sums[block] = wp.int64(mixed_bits(total + mixed_bits(wp.uint64(block))))
