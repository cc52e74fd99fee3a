"""Running jobs that release the GIL on torch's CPU threads."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch

from meshdp.core.kernels.compiling import PORTABLE_VARIABLE, is_switched_on

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _openmp_parallel() -> Any:
    """The entry point of torch's OpenMP runtime, or None where that is not known to work.

    After each torch op its workers spin for some milliseconds, and threads of our own would have
    to compete with them for the cores.
    """
    if sys.platform != "linux" or is_switched_on(PORTABLE_VARIABLE):
        return None
    if "parallel backend: OpenMP" not in torch.__config__.parallel_info():
        return None
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return None
    parallel.argtypes = _Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    parallel.restype = None
    return parallel


def in_threads(jobs: Sequence[Callable[[], object]]) -> None:
    """Run the jobs on `torch.get_num_threads()` threads, and raise the first error, if any."""
    queue, errors, threads = iter(jobs), [], torch.get_num_threads()
    mode = torch.inference_mode if torch.is_inference_mode_enabled() else nullcontext

    def drain(_: object = None) -> None:
        try:
            with mode():  # each thread has its own, and needs it to write to the caller's tensors
                for job in queue:
                    job()
        except BaseException as error:  # it can't pass through the runtime's C frames
            errors.append(error)

    if min(threads, len(jobs)) <= 1:
        drain()
    elif (parallel := _openmp_parallel()) is not None:
        parallel(_Task(drain), None, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(drain, range(threads)))
    if errors:
        raise errors[0]
