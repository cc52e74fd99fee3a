"""Launching Warp kernels on torch tensors.

Arguments go by the kernel's names for them, and a named tuple of tensors stands for a struct.
A kernel sees contiguous arrays. Other tensors are copied, so its outputs must be contiguous.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from meshdp.core.kernels.loading import Kernel, block_on
from meshdp.core.kernels.packing import device_of
from meshdp.core.kernels.signatures import signature_of
from meshdp.core.kernels.threads import in_threads

ROW_BLOCK = 32  # short rows that a CPU thread sorts side by side

_GRAIN = 16384  # the fewest cheap items that pay for waking a thread
_MOST_SCATTER_THREADS = 8  # each of them scans every item


def launch(
    kernel: Kernel, n: int, /, *, grain: int = _GRAIN, chunks_per_thread: int = 2, **args: Any
) -> None:
    """Run `kernel(start, **args)` for n items; the kernel's item is `start + wp.tid()`.

    On the CPU the items are split over threads, in chunks of at least `grain`. Warp's CPU
    atomics are not atomic, so two items must not write to one place: use `launch_scatter`, or
    `grain=n` for one thread. Threads take the next chunk when free; raise `chunks_per_thread` where
    the items' costs vary.
    """
    device = device_of(args)
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    chunks = min(threads * chunks_per_thread, n // max(grain, 1)) if threads > 1 else 1
    _run(kernel, device, [(b - a, (a,)) for a, b in _ranges(n, chunks)], args)


def launch_on_rows(kernel: Kernel, n: int, /, **args: Any) -> None:
    """Run `kernel(start, size, **args)`, whose item is a block of `size` of the n rows."""
    size = block_on(device_of(args), ROW_BLOCK)
    launch(kernel, -(-n // size), size=size, **args, grain=_GRAIN // size)


def launch_scatter(
    kernel: Kernel,
    n: int,
    n_targets: int,
    /,
    *,
    grain: int = _GRAIN,
    reach: float | None = None,
    **args: Any,
) -> None:
    """Run `kernel(low, high, **args)` for n items that add into `n_targets` shared rows.

    The kernel's item is `wp.tid()`. It updates, with Warp's atomics, only the rows in
    `low <= row < high`, and should return early if it has none. On the CPU each thread visits all
    items for its own range of rows, so sums have one order for any thread count.

    A kernel that skips an item at almost no cost gives `reach`, the mean range of an item's rows.
    If that is short there are more ranges than threads, which evens out their work.
    """
    device = device_of(args)
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    chunks = min(threads, _MOST_SCATTER_THREADS)
    if reach is not None:
        chunks = max(chunks, threads * min(int(n_targets / (reach + 1)) // threads, 2))
    chunks = min(chunks, n // grain)
    _run(kernel, device, [(n, bounds) for bounds in _ranges(n_targets, chunks) if n], args)


def _ranges(n: int, chunks: int) -> list[tuple[int, int]]:
    chunks = max(chunks, 1)
    return [(n * i // chunks, n * (i + 1) // chunks) for i in range(chunks)] if n else []


def _run(
    kernel: Kernel,
    device: torch.device,
    calls: list[tuple[int, tuple[int, ...]]],
    args: Mapping[str, Any],
) -> None:
    """Each call is a number of items and the kernel's first arguments."""
    if not calls:
        return
    signature = signature_of(kernel, device, len(calls[0][1]))
    packed = signature.pack(args)
    if len(calls) == 1:
        signature.run(*calls[0], packed)
    else:
        in_threads([partial(signature.run, *call, packed) for call in calls])
