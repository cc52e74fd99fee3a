"""Ordering linked rows into chains and loops, by pointer jumping."""

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.rows import Halo, components, look_up
from meshdp.core.tensor import layout_of, row_ids, select_rows, unwrap, wrap


class Chains(NamedTuple):
    """Global tensors, with a value for each row."""

    lowest: Tensor  # the lowest row of its chain, at which a loop starts
    is_loop: Tensor
    position: Tensor  # how many rows come before it
    distance: Tensor  # the sum of their lengths


def chains(before: Tensor, lengths: Tensor) -> Chains:
    """From the row before each row, or -1. A collective of log2(longest chain) rounds."""
    layout, own, rows = layout_of(before), unwrap(before), row_ids(before)
    links = torch.stack([layout.ids(own.device), own], 1)[own >= 0]
    lowest = components(links, layout).root
    is_loop = wrap(~look_up(Halo(lowest[own < 0], layout).marked(), layout, lowest), layout)
    is_first = (before < 0) | (is_loop & (wrap(lowest, layout) == rows))
    jump, position = torch.where(is_first, rows, before), (~is_first).long()
    distance = select_rows(lengths, jump).masked_fill(is_first, 0)
    while True:
        further = select_rows(position, jump)
        if not further.any():
            return Chains(wrap(lowest, layout), is_loop, position, distance)
        position, distance = position + further, distance + select_rows(distance, jump)
        jump = select_rows(jump, jump)
