"""A kernel that is ready to run on a device: from the index on a CPU, or else through Warp."""

import copy
import ctypes
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from meshdp.core.kernels.compiling import (
    PORTABLE_VARIABLE,
    WARP_LOCK,
    block_dim_on,
    compile_module,
    is_switched_on,
    takes_short_cuts,
)
from meshdp.core.kernels.index import Linked, linked_entry, note
from meshdp.core.kernels.loading import Kernel, Variant, alias_of, imported
from meshdp.core.kernels.packing import Packers, Parameter, described


def _parameters(kernel: Any) -> dict[str, Parameter]:
    return {slot.label: described(sys.modules["warp"], slot.type) for slot in kernel.adj.args}


def _has_index(device: torch.device) -> bool:
    is_plain = device.type == "cpu" and sys.platform == "linux"
    return is_plain and not is_switched_on(PORTABLE_VARIABLE)


@cache
def compile_variant(variant: Variant, device: torch.device) -> None:
    """Or find it in Warp's cache."""
    with WARP_LOCK:
        python, wp = imported(*variant), sys.modules["warp"]
        module = wp.get_module(python.__name__)
        compile_module(module, str(device))
        if _has_index(device) and takes_short_cuts(wp):
            kernels = {
                name: (x.get_mangled_name(), _parameters(x))
                for name, x in vars(python).items()
                if isinstance(x, wp.Kernel) and x.module is module
            }
            note(python.__name__, module.load(str(device), block_dim=1).binary_path, kernels)


class _ThroughWarp:
    def __init__(self, kernel: Kernel, device: torch.device, n_first: int) -> None:
        compile_variant(kernel.variant, device)
        found, wp = getattr(imported(*kernel.variant), kernel.name), sys.modules["warp"]
        self._device, where = device, str(device)
        self._blank = wp.Launch(found, wp.get_device(where), block_dim=block_dim_on(where))
        types = [type(blank) for blank in self._blank.params[1:]]
        self.pack = Packers(kernel.name, _parameters(found), types, n_first)

    def run(self, n: int, first: Sequence[int], packed: list[Any]) -> None:
        command, stream = copy.copy(self._blank), None
        command.params, command.params_addr = [None, *map(ctypes.c_int32, first), *packed], None
        command.set_dim(n)
        if not command.device.is_cpu:
            addresses = ctypes.c_void_p * len(command.params)
            command.params_addr = addresses(*map(ctypes.addressof, command.params))
            stream = _warp_stream(torch.cuda.current_stream(self._device))
        command.launch(stream)


@cache
def _warp_stream(stream: Any) -> Any:
    """One for each of torch's. Making one registers it with the driver, which is slow."""
    return sys.modules["warp"].stream_from_torch(stream)


@cache
def signature_of(kernel: Kernel, device: torch.device, n_first: int) -> Linked | _ThroughWarp:
    """Threads may `run` it at once, and share what it has packed."""
    with WARP_LOCK:
        entry = linked_entry(alias_of(*kernel.variant)) if _has_index(device) else None
        if entry is not None and kernel.name in entry["kernels"]:
            return Linked(entry, kernel.name, n_first)
        return _ThroughWarp(kernel, device, n_first)
