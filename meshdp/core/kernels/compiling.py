"""Starting Warp, and compiling a kernel module or finding it in Warp's cache."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch


@cache
def _start_warp() -> Any:
    wp = sys.modules["warp"]
    if torch.cuda.is_available():
        wp.init()
        return wp
    # Warp's native code warns on stderr that there is no GPU, and has no switch for that.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            wp.init()
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    return wp


@cache
def _announce() -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        print("meshdp: compiling kernels on first use; later runs reuse them", file=sys.stderr)


@cache
def compile_module(module: Any, device: str) -> None:
    wp = _start_warp()
    block_dim = 1 if device == "cpu" else 256
    if not Path(wp.config.kernel_cache_dir, module.get_module_identifier(block_dim)).exists():
        _announce()
    wp.load_module(module, device, block_dim=block_dim)
