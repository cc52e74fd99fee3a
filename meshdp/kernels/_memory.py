"""Allocating kernel outputs."""

import math

import numpy as np
import torch
from torch import Tensor

_HUGE_PAGE_BYTES = 1 << 22


def empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.empty`, but large CPU tensors come from NumPy, which asks for huge pages.

    Faulting in small pages can cost more than the kernel that fills them.
    """
    n_bytes = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or n_bytes < _HUGE_PAGE_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    storage = torch.from_numpy(np.empty(n_bytes, np.uint8)).untyped_storage()
    return torch.empty(0, dtype=dtype, device=device).set_(storage).view(shape)


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return empty(shape, dtype, device).zero_()
