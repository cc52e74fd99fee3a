"""Hashes of ids, to be summed so that their order doesn't matter."""

import warp as wp


@wp.func
def mixed_bits(x: wp.uint64) -> wp.uint64:
    odd = (wp.uint64(1779033703) << wp.uint64(32)) | wp.uint64(1013904243)
    x = (x + odd) * odd
    x = (x ^ (x >> wp.uint64(31))) * odd
    x = (x ^ (x >> wp.uint64(29))) * odd
    return x ^ (x >> wp.uint64(32))


@wp.func
def edge_hash(a: wp.int64, b: wp.int64) -> wp.uint64:
    """It cancels that of the edge from b to a."""
    x, y = wp.uint64(a), wp.uint64(b)
    return mixed_bits(mixed_bits(x) + y) - mixed_bits(mixed_bits(y) + x)
