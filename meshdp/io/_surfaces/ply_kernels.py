"""Finding binary PLY records, where each starts only at the end of the last."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import Ints, Ints2, array, kernel

Bytes: Any = array(wp.uint8)


@kernel
def find_records(
    start: int, data: Bytes, lists: Ints2, tail: int, big_endian: int, stop: int, starts: Ints
) -> None:
    """Walk the whole records that start before `stop`. The last of `starts` gets their count.

    A row of `lists` is the fixed bytes before a list, and the sizes of its count and its items.
    """
    size = wp.int64(data.shape[0])
    most = starts.shape[0] - 2
    found = int(0)
    whole = int(1)
    starts[0] = 0
    while whole == 1 and found < most and starts[found] < stop:
        at = wp.int64(starts[found])
        for i in range(lists.shape[0]):
            width = lists[i, 1]
            at += wp.int64(lists[i, 0] + width)
            count = wp.int64(0)
            if at <= size:
                for k in range(width):
                    place = int(at) - 1 - k
                    if big_endian == 1:
                        place = int(at) - width + k
                    count = wp.min(count * wp.int64(256) + wp.int64(data[place]), size)
            at += count * wp.int64(lists[i, 2])
        at += wp.int64(tail)
        if at <= size:
            found += 1
            starts[found] = int(at)
        else:
            whole = 0
    starts[most + 1] = found
