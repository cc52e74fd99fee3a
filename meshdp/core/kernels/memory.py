"""Allocating large tensors. Faulting in small pages can cost more than the work that fills them."""

import ctypes
import mmap
import sys
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from meshdp.core.background import is_compiling
from meshdp.core.kernels.linear import needs_grad

T = TypeVar("T")

_WORTH_HUGE_PAGES, _WORTH_TRIMMING = 1 << 21, 1 << 25
_madvise = ctypes.CDLL(None).madvise if sys.platform == "linux" else None
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if _madvise else None


def return_freed() -> None:
    """Give the system the pages of freed arrays. glibc keeps those of under 32 MB."""
    if _trim:
        _trim(0)


def on_huge_pages(x: Tensor) -> Tensor:
    """`x`, new and not yet written, with the system asked to back it by huge pages."""
    if _madvise is None or is_compiling() or type(x) is not Tensor:
        return x
    if x.nbytes >= _WORTH_HUGE_PAGES and x.device.type == "cpu":
        if x.nbytes >= _WORTH_TRIMMING:  # it can't reuse freed memory, which would add up
            return_freed()
        skipped = -x.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(x.data_ptr() + skipped), ctypes.c_size_t(x.nbytes - skipped)
        _madvise(start, length, mmap.MADV_HUGEPAGE)
    return x


def empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device | str) -> Tensor:
    return on_huge_pages(torch.empty(shape, dtype=dtype, device=device))


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return empty(shape, dtype, device).zero_()


def full(shape: tuple[int, ...], value: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return empty(shape, dtype, device).fill_(value)


def arange(start: int, stop: int, device: torch.device | str) -> Tensor:
    out = empty((stop - start,), torch.int64, device)
    return torch.arange(start, stop, out=out, device=device)


def constant(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A few numbers on a device. `torch.tensor` would first wait for all of a GPU's queued work."""
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


def converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A contiguous copy in `dtype`, with no gradient."""
    return empty(tuple(x.shape), dtype, x.device).copy_(x.detach())


def in_dtype(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)`, on huge pages if it needs no gradient."""
    return x.to(dtype) if x.dtype == dtype or needs_grad(x) else converted(x, dtype)


def longs(n: int, like: Tensor) -> Tensor:
    """An empty int64 vector on the device of `like`."""
    return empty((n,), torch.int64, like.device)


def version(x: Tensor) -> int | None:
    """A count of in-place writes, or None for an inference tensor, which keeps none."""
    return None if x.is_inference() else x._version


def lazy(build: Callable[[Any], T]) -> cached_property[T]:
    """A property that is built once, of ordinary tensors whatever autograd's mode is."""

    @wraps(build)
    def in_normal_mode(self: Any) -> T:
        with torch.inference_mode(False), torch.no_grad():
            return build(self)

    return cached_property(in_normal_mode)
