"""Drawing rows at even steps along their running measure."""

import torch
from torch import Tensor

from meshdp.core.rows import Layout, random_bits
from meshdp.errors import MeshValueError


def by_measure(measure: Tensor, layout: Layout, n: int, seed: int) -> tuple[Tensor, Tensor]:
    """The local mask of n distinct rows, and each local row's chance of being among them.

    The chances are in proportion to the measure, but for those that would pass 1. They are counted
    in integers, so they are exact, and the same for any split. A collective.
    """
    group, measure = layout.group, measure.detach().double()
    if group.any(~(measure.isfinite() & (measure >= 0)).all()):
        raise MeshValueError("by_area needs measures that are finite, and not negative")
    is_sure = torch.full_like(measure, n >= layout.total, dtype=torch.bool)
    if n >= layout.total:
        return is_sure, torch.ones_like(measure)
    left = n
    while True:  # a row that is longer than a step is taken, and the others share what is left
        rest = measure.masked_fill(is_sure, 0)
        largest = float(group.all_reduce(torch.cat([rest, rest.new_zeros(1)]).amax(), "max")) or 1
        lengths = (rest / largest * ((1 << 60) // layout.total)).long().clamp(min=1) * ~is_sure
        line = Layout.of_local(group, int(lengths.sum()))
        step = line.total // left
        if not (n_long := group.sum((lengths > step).sum())):
            break
        is_sure, left = is_sure | (lengths > step), left - n_long
    # The marks go round the line's end from a random start, so that all places are equally likely.
    high, low = random_bits(seed, torch.arange(2, device="cpu")).tolist()
    first = ((high << 64) + low) % line.total
    starts = (lengths.cumsum(0) - lengths + (line.start - first)) % line.total
    marks, stops = (starts + step - 1) // step, starts + lengths
    is_marked = ((marks < left) & (marks * step < stops)) | (stops > line.total)
    return is_sure | is_marked, (lengths.double() * (left / line.total)).masked_fill(is_sure, 1)
