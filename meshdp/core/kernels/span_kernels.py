"""The range of point ids in each block of cells."""

import warp as wp

from meshdp.core.kernels.dialect import Ints, Longs, Spans, kernel

LARGEST = wp.constant((1 << 31) - 1)


@kernel
def find_spans(start: int, ids: Longs, size: int, spans: Spans) -> None:
    """The least and the greatest of each run of `size` ids."""
    block = start + wp.tid()
    least, most = int(ids[block * size]), int(ids[block * size])
    for i in range(block * size, wp.min(block * size + size, ids.shape[0])):
        least = wp.min(least, int(ids[i]))
        most = wp.max(most, int(ids[i]))
    spans[block] = wp.vec2i(least, most)


@kernel
def find_list_spans(start: int, offsets: Longs, ids: Ints, size: int, spans: Spans) -> None:
    """The same for each run of `size` lists."""
    block = start + wp.tid()
    end = int(offsets[wp.min(block * size + size, offsets.shape[0] - 1)])
    least, most = int(LARGEST), int(0)
    for i in range(int(offsets[block * size]), end):
        least = wp.min(least, ids[i])
        most = wp.max(most, ids[i])
    spans[block] = wp.vec2i(wp.min(least, most), most)
