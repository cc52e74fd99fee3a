"""Starting Warp, and compiling a kernel module or finding it in Warp's cache."""

import os
import secrets
import shutil
import sys
import tempfile
import threading
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from meshdp.errors import KernelCacheError

PORTABLE_VARIABLE, BOUNDS_VARIABLE = "MESHDP_PORTABLE_KERNELS", "MESHDP_CHECK_BOUNDS"
_TESTED_WARPS = ("1.20.",)
_CHECKSUMS = "meshdp.crc"  # in each entry of the cache; a damaged object file can crash the loader

# Warp's code generator and its tables of modules are global, and have no lock of their own.
WARP_LOCK = threading.RLock()
os.register_at_fork(
    before=WARP_LOCK.acquire, after_in_parent=WARP_LOCK.release, after_in_child=WARP_LOCK.release
)


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def takes_short_cuts(wp: Any) -> bool:
    """`indexing.h` and `index.py` rely on the code that Warp generates, so only where tested."""
    return wp.config.version.startswith(_TESTED_WARPS) and not is_switched_on(PORTABLE_VARIABLE)


def _cache_error(wp: Any, error: Exception) -> KernelCacheError:
    folder, why = wp.config.kernel_cache_dir, getattr(error, "strerror", None) or error
    return KernelCacheError(
        f"can't use the kernel cache {folder}: {why}. Set WARP_CACHE_PATH to a folder that can be "
        "written and has room"
    )


@cache
def start_warp() -> Any:
    wp, stderr = sys.modules["warp"], os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            if not torch.cuda.is_available():  # Warp's native code would warn, and has no switch
                os.dup2(nowhere.fileno(), 2)
            wp.init()
    except OSError as error:
        raise _cache_error(wp, error) from error
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    return wp


@cache
def _announce() -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        print("meshdp: compiling kernels on first use; later runs reuse them", file=sys.stderr)


def _checksums(entry: Path) -> set[str]:
    files = (file for file in entry.iterdir() if file.suffix in (".o", ".meta", ".ptx", ".cubin"))
    return {f"{file.name}:{zlib.crc32(file.read_bytes()):08x}" for file in files}


def _discard(entry: Path) -> None:
    """By a rename, so that another process sees the whole entry or none of it."""
    with suppress(FileNotFoundError):
        shutil.rmtree(entry.rename(f"{entry}.{secrets.token_hex(4)}"))


def _require_room(folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(4):
            file.write(bytes(1 << 18))


def _load(wp: Any, module: Any, device: str, block_dim: int) -> None:
    entry, known = Path(wp.config.kernel_cache_dir, module.get_module_identifier(block_dim)), set()
    with suppress(FileNotFoundError):
        known = set((entry / _CHECKSUMS).read_text(errors="replace").split())
        if not known <= _checksums(entry):
            _discard(entry)
    if is_new := not entry.exists():
        _require_room(entry.parent)
        _announce()
    try:
        wp.load_module(module, device, block_dim=block_dim)
    except Exception:
        _require_room(entry.parent)  # Warp reports a full disk as a failure to compile
        if is_new:
            raise
        _discard(entry)
        module.mark_modified()
        return _load(wp, module, device, block_dim)
    with suppress(OSError):  # a cache that is complete may be read-only
        if known != (found := _checksums(entry)) or is_new:
            (draft := entry / secrets.token_hex(4)).write_text("\n".join(sorted(found)))
            draft.replace(entry / _CHECKSUMS)


def block_dim_on(device: str) -> int:
    return 256 if sys.modules["warp"].get_device(device).is_cuda else 1


def compile_module(module: Any, device: str) -> None:
    """Call it under `WARP_LOCK`."""
    wp = start_warp()
    try:
        _load(wp, module, device, block_dim_on(device))
    except OSError as error:
        raise _cache_error(wp, error) from error
