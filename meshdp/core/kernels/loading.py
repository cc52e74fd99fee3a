"""Loading kernel modules on first use, in the variants that they declare."""

import importlib.util
import sys
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import torch

from meshdp.core.kernels.compiling import WARP_LOCK

KERNEL_DTYPES = (torch.float32, torch.float64)


def block_on(device: torch.device, size: int) -> int:
    """How many items a thread should take at once: `size` on a CPU, and one on a GPU."""
    return size if device.type == "cpu" else 1


def chunk_on(device: torch.device, size: int) -> int:
    """How many rows to take at a time: `size` suits a CPU's cache, and a GPU needs far more."""
    return size if device.type == "cpu" else 64 * size


class Variants(NamedTuple):
    """The copies of itself that a kernel module offers, as its `VARIANTS`.

    Attributes
    ----------
    dtypes
        One copy for each, in which `precision` gives it.
    cpu_block
        What `block_size` gives on a CPU. On a GPU it gives 1.
    widths
        For a module whose `block_size` is instead the number of coordinates: the usual ones, which
        are compiled ahead. It takes any other too.
    """

    dtypes: tuple[torch.dtype | None, ...]
    cpu_block: int | None = None
    widths: tuple[int, ...] = ()

    def on(self, device: torch.device) -> list[tuple[torch.dtype | None, int | None]]:
        blocks = self.widths or (self.cpu_block and block_on(device, self.cpu_block),)
        return [(dtype, block) for dtype in self.dtypes for block in blocks]

    def has(self, dtype: torch.dtype | None, block: int | None) -> bool:
        if self.widths:
            return dtype in self.dtypes and bool(block)
        return dtype in self.dtypes and block in (self.cpu_block, self.cpu_block and 1)


def variants_of(module: Any) -> Variants:
    """A module that declares none has only itself."""
    return getattr(module, "VARIANTS", Variants((None,)))


Variant = tuple[str, torch.dtype | None, int | None]  # a module's name, a dtype and a block size


class Kernel(NamedTuple):
    variant: Variant
    name: str


class Kernels:
    """The kernels of a module, as `kernels.name` or `kernels[dtype].name`. A launch loads them.

    With a dtype they are those of a copy for that precision and block size. Each copy is its own
    Warp module, so only the precision in use is compiled.
    """

    def __init__(
        self, module: str, dtype: torch.dtype | None = None, block: int | None = None
    ) -> None:
        self._variant = module, dtype, block

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("_"):
            raise AttributeError(name)
        return Kernel(self._variant, name)

    def __getitem__(self, dtype: torch.dtype) -> "Kernels":
        return Kernels(self._variant[0], dtype)


def alias_of(name: str, dtype: torch.dtype | None, block: int | None) -> str:
    """The name of a variant's module."""
    if dtype is None:
        return name
    kind = str(dtype).removeprefix("torch.").replace("float", "f").replace("int", "i")
    return f"{name}_x{block}_{kind}" if block else f"{name}_{kind}"


def imported(name: str, dtype: torch.dtype | None = None, block: int | None = None) -> Any:
    """A variant's Python module, which imports Warp."""
    with WARP_LOCK:
        return _imported(name, dtype, block)


@cache
def _imported(name: str, dtype: torch.dtype | None, block: int | None) -> Any:
    module = import_module(name) if dtype is None else _copy_of(name, dtype, block)
    if not variants_of(module).has(dtype, block):
        raise TypeError(f"{name} declares no variant with dtype {dtype} and block {block}")
    sys.modules[module.__name__] = module
    return module


def _copy_of(name: str, dtype: torch.dtype, block: int | None) -> Any:
    """The original is not imported for its declaration, which would add to each first call."""
    original = importlib.util.find_spec(name)
    assert original is not None
    alias = alias_of(name, dtype, block)
    spec = importlib.util.spec_from_file_location(alias, original.origin)
    assert spec is not None and spec.loader is not None
    module = sys.modules[alias] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    finally:
        del sys.modules[alias]
    return module
