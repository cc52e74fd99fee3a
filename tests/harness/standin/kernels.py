"""Warp's CPU runs the stand-in's kernels, in the variants that a GPU gets."""

import warp as wp

from meshdp.core.kernels.compiling import _start_warp
from tests.harness.standin import NAME
from tests.harness.standin.backend import on_host


def register():
    wp.config.log_level = wp.LOG_WARNING
    runtime, from_torch = _start_warp()._src.context.runtime, wp.from_torch
    runtime.device_map[f"{NAME}:0"] = runtime.cpu_device

    def seen_by_warp(x, *args, **kwargs):
        return from_torch(x if x.is_cpu else on_host(x), *args, **kwargs)

    wp.from_torch = seen_by_warp
