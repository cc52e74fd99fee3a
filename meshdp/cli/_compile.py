"""`meshdp compile`."""

import sys
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from meshdp.cli._steps import progress
from meshdp.core.comm import group_of
from meshdp.core.kernels import compile_variant, kernel_variants


def compile(dm: DeviceMesh | None = None) -> dict[str, Any]:
    """Put every kernel into the cache. The ranks share the work."""
    group = group_of(dm)
    devices = dict.fromkeys([torch.device("cpu"), group.device])  # a job on GPUs reads on the host
    jobs = [(variant, device) for device in devices for variant in kernel_variants(device)]
    for first in range(0, len(jobs), group.size):
        progress(dm, f"compiling module {first + 1} of {len(jobs)}")
        with group.agreed():
            for variant, device in jobs[first : first + group.size][group.rank :: group.size]:
                compile_variant(variant, device)
    return {"modules": len(jobs), "cache": sys.modules["warp"].config.kernel_cache_dir}
