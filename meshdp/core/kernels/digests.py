"""Telling whether a tensor has changed, where torch keeps no count: through `.data`, or NumPy."""

import random
from functools import cache

import torch
from torch import Tensor

from meshdp.core.kernels.launching import launch
from meshdp.core.kernels.loading import Kernels
from meshdp.core.kernels.memory import longs

_KERNELS = Kernels("meshdp.core.kernels.digest_kernels")
_BLOCK = 4096


@cache
def _keys(device: torch.device) -> Tensor:
    draws = bytearray(random.Random(0).randbytes(4 * _BLOCK))
    return (torch.frombuffer(draws, dtype=torch.int32) | 1).to(device)


def digest(x: Tensor) -> Tensor:
    """Of a float tensor, as one int64 on its device."""
    flat = x.detach().reshape(-1).to(torch.promote_types(x.dtype, torch.float32)).contiguous()
    found = flat.new_zeros((), dtype=torch.int64)
    for words in flat.view(torch.int32).split(1 << 30) if len(flat) else ():
        sums = longs(-(-len(words) // _BLOCK), words)
        launch(
            _KERNELS.hash_blocks,
            len(sums),
            words=words,
            keys=_keys(words.device),
            sums=sums,
            grain=512,
        )
        found = found * 3 + sums.sum()
    return found


def is_exposed(x: Tensor) -> bool:
    """Whether NumPy shares the memory of a plain tensor, and so could write to it."""
    return x.is_cpu and not x.untyped_storage().resizable()
