"""Every copy of a kernel module that `load` is asked for, so that all can be compiled ahead."""

from importlib import import_module
from pathlib import Path

import torch

from meshdp.core.kernels.compiling import WARP_LOCK, compile_module
from meshdp.core.kernels.launching import KERNEL_DTYPES, block_on, load

Variant = tuple[str, torch.dtype | None, int | None]

_CPU_BLOCKS = {"_fit_kernels": 32, "solid_kernels": 32, "unique_kernels": 512}  # or else 64
_WIDTHS = {"_level_kernels": (1, 2, 3), "_farthest_kernels": (2, 3)}  # in place of a block size


def kernel_variants(device: torch.device) -> list[Variant]:
    """The arguments of `load`. They are read from the sources, which is quicker than importing."""
    package, found = Path(__file__).parents[2], list[Variant]()
    for path in sorted(package.rglob("*_kernels.py")):
        source = path.read_text(encoding="utf-8")
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        dtypes: tuple = KERNEL_DTYPES if "precision(__name__)" in source else (None,)
        dtypes += (torch.int64,) * ("real is wp.int64" in source)
        dtypes = (torch.int32, torch.int64) if "integer, _ = " in source else dtypes
        dtypes = (torch.float64,) if dtypes == (None,) and "block_size(" in source else dtypes
        blocks: tuple = _WIDTHS.get(path.stem, (block_on(device, _CPU_BLOCKS.get(path.stem, 64)),))
        blocks = blocks if "block_size(__name__)" in source else (None,)
        if "\n@kernel" in source:
            found += [(name, dtype, block) for dtype in dtypes for block in blocks]
    return found


def compile_variant(variant: Variant, device: torch.device) -> None:
    with WARP_LOCK:
        name = load(*variant).__name__
        compile_module(import_module("warp").get_module(name), str(device))
