"""Warp's CPU runs the stand-in's kernels, in the variants that a GPU gets."""

import warp as wp

from meshdp.core.kernels.compiling import start_warp
from tests.harness.standin import NAME


def register():
    wp.config.log_level = wp.LOG_WARNING
    runtime = start_warp()._src.context.runtime
    runtime.device_map[f"{NAME}:0"] = runtime.cpu_device
