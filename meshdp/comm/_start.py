"""Joining or creating the process group."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from importlib import import_module

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core import require_choice
from meshdp.core.comm import TRANSPORTS, Group, group_of
from meshdp.errors import MeshValueError


def init(
    *, device: str | torch.device = "cpu", timeout: float = 600, transport: str = "ring"
) -> DeviceMesh:
    """Return a 1-D DeviceMesh of all ranks, starting torch.distributed if need be.

    The ranks are those of the existing process group, else torchrun's, else this process alone.

    Parameters
    ----------
    device : "cpu" or "cuda"
        gloo serves the CPU and NCCL serves CUDA, where each rank takes the GPU `LOCAL_RANK`.
    timeout : float
        Seconds that a rank waits in a collective, if this call creates the process group.
    transport : "ring", "all_to_all" or "p2p"
        How this process exchanges rows from now on. All ranks must choose the same.
    """
    require_choice(transport, "transport", TRANSPORTS)
    if not timeout > 0:
        raise MeshValueError(f"timeout must be positive, got {timeout}")
    place = checked_device(device)
    if not dist.is_initialized():
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            start_process_group(place, timeout)
        else:
            use_loopback()
            start_process_group(place, timeout, dist.HashStore(), 0, 1)
    assert dist.group.WORLD is not None
    device_mesh = DeviceMesh.from_group(dist.group.WORLD, place.type)
    group_of(device_mesh).require_same(transport, "the transport")
    Group.transport = transport
    return device_mesh


def checked_device(device: str | torch.device) -> torch.device:
    if str(device).partition(":")[0] not in ("cpu", "cuda"):
        raise MeshValueError(f"device must be 'cpu' or 'cuda', got {device!r}")
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise MeshValueError("device 'cuda' was asked for, but torch sees no GPU")
    return torch.device(device)


def use_loopback() -> None:
    """Keep ranks that are all on this machine off its network interfaces."""
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, "lo0" if sys.platform == "darwin" else "lo")


@contextmanager
def _patient_threads() -> Iterator[None]:
    """Threads that start in this block don't preempt others when they wake. Linux only.

    gloo's socket thread would otherwise preempt the holder of a lock, and then spin on it. That
    doubles a collective's latency when all cores are busy.
    """
    is_changed = False
    with suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            is_changed = True
    try:
        yield
    finally:
        if is_changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def start_process_group(
    device: torch.device,
    timeout: float,
    store: dist.Store | None = None,
    rank: int = -1,
    size: int = -1,
) -> None:
    # Custom ops must be registered before the process group starts its threads.
    import_module("meshdp.sharded")
    gpu = None
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
        gpu = torch.device("cuda", index)
        torch.cuda.set_device(gpu)
    with _patient_threads() if gpu is None else nullcontext():
        dist.init_process_group(
            "gloo" if gpu is None else "nccl",
            timeout=timedelta(seconds=timeout),
            store=store,
            rank=rank,
            world_size=size,
            device_id=gpu,
        )
    atexit.register(_stop)


def _stop() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
