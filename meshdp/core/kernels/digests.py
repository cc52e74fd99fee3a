"""Telling whether a tensor has changed, where torch keeps no count: through `.data`, or NumPy."""

import torch
from torch import Tensor

from meshdp.core.kernels.launching import Kernels, launch
from meshdp.core.kernels.memory import longs

_KERNELS = Kernels("meshdp.core.kernels.digest_kernels")


def digest(x: Tensor) -> list[int]:
    """Of a float tensor."""
    flat = x.detach().reshape(-1).to(torch.promote_types(x.dtype, torch.float32)).contiguous()
    found = []
    for words in flat.view(torch.int32).split(1 << 30) if len(flat) else ():
        sums = longs(-(-len(words) // 4096), words)
        launch(_KERNELS.hash_blocks, len(sums), words, sums, grain=1024)
        found.append(int(sums.sum()))
    return found


def is_exposed(x: Tensor) -> bool:
    """Whether NumPy shares the memory of a plain tensor, and so could write to it."""
    return not x.untyped_storage().resizable()
