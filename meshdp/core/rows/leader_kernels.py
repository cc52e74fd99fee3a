"""Tables in which each row names its leader's global id. This rank's rows begin at `first`."""

import warp as wp

from meshdp.core.kernels.dialect import Flags, Longs, kernel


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
