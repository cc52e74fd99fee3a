"""The range of point ids in each block of cells."""

import warp as wp

from meshdp.core.kernels.dialect import Longs, Spans, kernel


@kernel
def find_spans(start: int, ids: Longs, size: int, spans: Spans) -> None:
    """The least and the greatest of each run of `size` ids."""
    block = start + wp.tid()
    least, most = int(ids[block * size]), int(ids[block * size])
    for i in range(block * size, wp.min(block * size + size, ids.shape[0])):
        least = wp.min(least, int(ids[i]))
        most = wp.max(most, int(ids[i]))
    spans[block] = wp.vec2i(least, most)
