"""Every variant that the kernel modules declare, so that all can be compiled ahead."""

from importlib import import_module
from pathlib import Path

import torch

from meshdp.core.kernels.compiling import WARP_LOCK
from meshdp.core.kernels.loading import Variant, variants_of


def kernel_variants(device: torch.device) -> list[Variant]:
    """The arguments of `Kernels`. A module of shared functions, with no kernel, has none."""
    package, found = Path(__file__).parents[2], list[Variant]()
    for path in sorted(package.rglob("*_kernels.py")):
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        with WARP_LOCK:
            module, wp = import_module(name), import_module("warp")
        if any(isinstance(value, wp.Kernel) for value in vars(module).values()):
            found += [(name, *variant) for variant in variants_of(module).on(device)]
    return found
