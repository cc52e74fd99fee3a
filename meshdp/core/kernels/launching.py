"""Loading Warp modules on first use, and launching their kernels on torch tensors.

A kernel sees contiguous arrays. Other tensors are copied, so its outputs must be contiguous.
"""

import copy
import importlib.util
import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from meshdp.core.kernels.compiling import WARP_LOCK, compile_module
from meshdp.core.kernels.threads import in_threads
from meshdp.errors import MeshValueError

KERNEL_DTYPES = (torch.float32, torch.float64)
ROW_BLOCK = 32  # short rows that a CPU thread sorts side by side

_GRAIN = 16384  # the fewest cheap items that pay for waking a thread
_MOST_SCATTER_THREADS = 8  # each of them scans every item


def load(name: str, dtype: torch.dtype | None = None, block: int | None = None) -> Any:
    """The kernel module `name`. With a dtype, a copy of it for that precision and block size.

    Each copy is its own Warp module, so only the precision in use is compiled.
    """
    with WARP_LOCK:
        return _imported(name, dtype, block)


@cache
def _imported(name: str, dtype: torch.dtype | None, block: int | None) -> Any:
    if dtype is None:
        return import_module(name)
    original = importlib.util.find_spec(name)
    assert original is not None
    kind = f"{'f' if dtype.is_floating_point else 'i'}{8 * dtype.itemsize}"
    alias = f"{name}_x{block}_{kind}" if block else f"{name}_{kind}"
    spec = importlib.util.spec_from_file_location(alias, original.origin)
    assert spec is not None and spec.loader is not None
    module = sys.modules[alias] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Kernels:
    """A kernel module that is loaded on first use: `kernels.name`, or `kernels[dtype].name`."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(load(self._module), name)

    def __getitem__(self, dtype: torch.dtype) -> Any:
        return load(self._module, dtype)


def block_on(device: torch.device, size: int) -> int:
    """How many items a thread should take at once: `size` on a CPU, and one on a GPU."""
    return size if device.type == "cpu" else 1


def chunk_on(device: torch.device, size: int) -> int:
    """How many rows to take at a time: `size` suits a CPU's cache, and a GPU needs far more."""
    return size if device.type == "cpu" else 64 * size


def launch(
    kernel: Any, n: int, *args: Any, grain: int = _GRAIN, chunks_per_thread: int = 2
) -> None:
    """Run `kernel(start, *args)` for n items; the kernel's item is `start + wp.tid()`.

    On the CPU the items are split over threads, in chunks of at least `grain`. Warp's CPU
    atomics are not atomic, so two items must not write to one place: use `launch_scatter`, or
    `grain=n` for one thread. Threads take the next chunk when free; raise `chunks_per_thread` where
    the items' costs vary.
    """
    device = _device(args)
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    chunks = min(threads * chunks_per_thread, n // max(grain, 1)) if threads > 1 else 1
    _run(kernel, device, [(b - a, (a,)) for a, b in _ranges(n, chunks)], args)


def launch_on_rows(kernel: Any, n: int, *args: Any) -> None:
    """Run `kernel(start, size, *args)`, whose item is a block of `size` of the n rows."""
    size = block_on(_device(args), ROW_BLOCK)
    launch(kernel, -(-n // size), size, *args, grain=_GRAIN // size)


def launch_scatter(
    kernel: Any, n: int, n_targets: int, *args: Any, grain: int = _GRAIN, reach: float | None = None
) -> None:
    """Run `kernel(low, high, *args)` for n items that add into `n_targets` shared rows.

    The kernel's item is `wp.tid()`. It updates, with Warp's atomics, only the rows in
    `low <= row < high`, and should return early if it has none. On the CPU each thread visits all
    items for its own range of rows, so sums have one order for any thread count.

    A kernel that skips an item at almost no cost gives `reach`, the mean range of an item's rows.
    If that is short there are more ranges than threads, which evens out their work.
    """
    device = _device(args)
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    chunks = min(threads, _MOST_SCATTER_THREADS)
    if reach is not None:
        chunks = max(chunks, threads * min(int(n_targets / (reach + 1)) // threads, 2))
    chunks = min(chunks, n // grain)
    _run(kernel, device, [(n, bounds) for bounds in _ranges(n_targets, chunks) if n], args)


def _ranges(n: int, chunks: int) -> list[tuple[int, int]]:
    chunks = max(chunks, 1)
    return [(n * i // chunks, n * (i + 1) // chunks) for i in range(chunks)] if n else []


def _device(args: Sequence[Any]) -> torch.device:
    devices = {arg.device for arg in args if isinstance(arg, Tensor)}
    if len(devices) != 1:
        raise MeshValueError(f"tensors must be on one device, got {sorted(map(str, devices))}")
    return devices.pop()


def _run(
    kernel: Any, device: torch.device, calls: list[tuple[int, tuple[int, ...]]], args: Sequence[Any]
) -> None:
    if not calls:
        return
    wp = sys.modules["warp"]
    slots = kernel.adj.args[len(calls[0][1]) :]
    args = [arg.detach().contiguous() if isinstance(arg, Tensor) else arg for arg in args]
    n, first = calls[0]
    with WARP_LOCK:
        compile_module(kernel.module, str(device))
        values = [
            *first,
            *(_to_warp(wp, x, slot.type) for x, slot in zip(args, slots, strict=True)),
        ]
        stream = _warp_stream(torch.cuda.current_stream(device)) if device.type == "cuda" else None
        command = wp.launch(kernel, n, values, device=str(device), stream=stream, record_cmd=True)
    if len(calls) == 1:
        command.launch(stream)
    else:
        in_threads([partial(_run_chunk, command, *call) for call in calls])


@cache
def _warp_stream(stream: Any) -> Any:
    """One for each of torch's. Making one registers it with the driver, which is slow."""
    return sys.modules["warp"].stream_from_torch(stream)


def _run_chunk(command: Any, n: int, first: tuple[int, ...]) -> None:
    """Packing a command's arguments takes longer than some chunks do, so they share it."""
    command = copy.copy(command)
    command.params = list(command.params)
    command.set_dim(n)
    for index, value in enumerate(first):
        command.set_param_at_index(index, value)
    command.launch()


def _to_warp(wp: Any, arg: Any, expected: Any) -> Any:
    if isinstance(arg, tuple):  # a named tuple of contiguous tensors, for a struct of arrays
        struct = expected()
        for name, x in arg._asdict().items():  # type: ignore[attr-defined]
            setattr(
                struct, name, wp.from_torch(x, expected.vars[name].type.dtype, requires_grad=False)
            )
        return struct
    if not isinstance(arg, Tensor):
        return arg
    if arg.numel() >= 1 << 31:
        raise MeshValueError(f"a kernel takes under 2^31 values, got {arg.numel()}: use more ranks")
    if arg.numel() == 0:
        shape = tuple(arg.shape[: expected.ndim])
        return wp.empty(shape, dtype=expected.dtype, device=str(arg.device))
    scalar = getattr(expected.dtype, "_wp_scalar_type_", expected.dtype)
    assert wp.dtype_from_torch(arg.dtype) == scalar, f"kernel takes {scalar}, got {arg.dtype}"
    return wp.from_torch(arg, expected.dtype, requires_grad=False, return_ctype=True)
