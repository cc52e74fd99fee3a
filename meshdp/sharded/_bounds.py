"""The range of all ranks' local float rows."""

import torch
from torch import Tensor

from meshdp.comm._group import Group


def _ends(column: Tensor, finite: bool) -> Tensor:
    if not len(column):
        return column.new_full((2,), torch.inf)
    low, high = torch.aminmax(column)
    ends = torch.stack([low, -high])
    return _ends(column[column.isfinite()], False) if finite and not ends.isfinite().all() else ends


def bounds(x: Tensor, group: Group, finite: bool = False) -> tuple[Tensor, Tensor]:
    """The least and greatest in each column of `(n,)` or `(n, k)`, as float64. A collective.

    With `finite`, other values are skipped. A column with no values has zeros.
    """
    columns = x.detach().unbind(1) if x.ndim == 2 else [x.detach()]
    ends = torch.stack([_ends(column, finite) for column in columns], 1).double()
    ends = group.all_reduce(ends, "min")
    low, negated_high = ends.masked_fill((ends == torch.inf).all(0), 0).view(2, *x.shape[1:])
    return low, 0 - negated_high
