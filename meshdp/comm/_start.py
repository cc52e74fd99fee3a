"""Joining or creating the process group."""

import atexit
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from importlib import import_module
from urllib.parse import quote

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core import Task, checked_number, require_choice, this_task
from meshdp.core.comm import TRANSPORTS, Group, group_of, inboxes_of
from meshdp.errors import MeshValueError

DEVICE_TYPES = ["cpu", "cuda"]


def init(
    *,
    device: str | torch.device = "cpu",
    timeout: float = 600,
    transport: str = "ring",
    backend: str | None = None,
) -> DeviceMesh:
    """Return a 1-D DeviceMesh of all ranks, starting torch.distributed if need be.

    The ranks are those of the existing process group, else those that torchrun, mpirun or srun
    started, else this process alone.

    Parameters
    ----------
    device : "cpu" or "cuda"
        gloo serves the CPU and NCCL serves CUDA, where each rank takes the GPU `LOCAL_RANK`.
    timeout : float
        Seconds that a rank waits in a collective, if this call creates the process group.
    transport : "ring", "all_to_all", "p2p" or "one_sided"
        How this process exchanges rows from now on. All ranks must choose the same.
    backend : "gloo", optional
        Moves a GPU's rows through the CPU in place of NCCL. Ranks may then share a GPU.
    """
    require_choice(transport, "transport", TRANSPORTS)
    require_choice(backend, "backend", (None, "gloo"))
    check_timeout(timeout)
    place = checked_device(device)
    if dist.is_initialized():
        _take_gpu(place, "nccl" not in dist.get_backend_config())
    elif (task := this_task()) is None:
        use_loopback()
        start_process_group(place, timeout, dist.HashStore(), 0, 1, backend)
    elif task.job is None:
        start_process_group(place, timeout, backend=backend)
    else:
        os.environ["LOCAL_RANK"] = str(task.local_rank)
        start_process_group(
            place, timeout, _store_for(task, timeout), task.rank, task.size, backend
        )
    assert dist.group.WORLD is not None
    device_mesh = DeviceMesh.from_group(dist.group.WORLD, place.type)
    group_of(device_mesh).require_same(transport, "the transport")
    if transport == "one_sided":
        inboxes_of(group_of(device_mesh))  # or else it is refused at the first exchange
    Group.transport = transport
    return device_mesh


def check_timeout(timeout: float) -> None:
    if not checked_number(timeout, "timeout") > 0:
        raise MeshValueError(f"timeout must be positive, got {timeout}")


def _store_for(task: Task, timeout: float) -> dist.Store:
    """Where the tasks of mpirun or srun meet: a file on one host, and otherwise rank 0's port."""
    if not task.is_on_one_host:
        host, port = task.meeting_place()
        return dist.TCPStore(host, port, task.size, task.rank == 0, timedelta(seconds=timeout))
    use_loopback()
    name = f"meshdp-{os.getuid()}-{quote(task.job or str(os.getppid()), safe='')}"
    store = dist.FileStore(os.path.join(tempfile.gettempdir(), name), task.size)
    store.set_timeout(timedelta(seconds=timeout))
    return store


def _take_gpu(device: torch.device, may_share: bool = False) -> torch.device | None:
    """Make this rank's GPU the current one. A choice that the program has made already stands."""
    if device.type != "cuda":
        return None
    task, count, index = this_task(), torch.cuda.device_count(), device.index
    if index is None:
        local_rank = int(os.environ.get("LOCAL_RANK", task.local_rank if task else 0))
        is_bound = (
            count == 1 and task is not None and task.job is not None
        )  # srun can give each its own
        is_chosen = torch.cuda.is_initialized() and torch.cuda.current_device() > 0
        index = torch.cuda.current_device() if is_chosen or is_bound else local_rank
        index = index % count if may_share else index
    if index >= count:
        raise MeshValueError(f"this rank needs GPU {index}, but its machine has only {count}")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def checked_device(device: str | torch.device) -> torch.device:
    if str(device).partition(":")[0] not in DEVICE_TYPES:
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
    backend: str | None = None,
) -> None:
    # Custom ops must be registered before the process group starts its threads.
    import_module("meshdp.sharded")
    gpu, Group.timeout = _take_gpu(device, backend == "gloo"), timeout
    gpu = None if backend == "gloo" else gpu
    with _patient_threads() if gpu is None else nullcontext():
        dist.init_process_group(
            "gloo" if gpu is None else "cpu:gloo,cuda:nccl",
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
