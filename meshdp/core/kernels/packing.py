"""Packing named torch tensors and numbers as a kernel's arguments.

On a GPU this is most of a small launch, so what depends only on the kernel is worked out once.
"""

import copy
import ctypes
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from meshdp.core.kernels.compiling import WARP_LOCK, block_dim_on, compile_module
from meshdp.errors import MeshValueError

Packer = Callable[[Any], Any]


def _array_packer(wp: Any, label: str, expected: Any, packed: Any) -> Packer:
    dtype = wp.dtype_to_torch(getattr(expected.dtype, "_wp_scalar_type_", expected.dtype))
    inner, ndim, size = tuple(getattr(expected.dtype, "_shape_", ())), expected.ndim, dtype.itemsize

    def pack(x: Tensor) -> Any:
        if not (n := x.numel()):
            return packed(0, 0, min(x.ndim, ndim), x.shape, (size,) * ndim)
        if n >= 1 << 31:
            raise MeshValueError(f"a kernel takes under 2^31 values, got {n}: use more ranks")
        shape, outer = tuple(x.shape), x.ndim - len(inner)
        if x.dtype != dtype or shape[outer:] != inner:
            raise TypeError(f"{label} takes {dtype} items of shape {inner}, got {x.dtype} {shape}")
        x = x if x.is_contiguous() else x.detach().contiguous()
        if not outer:
            x, shape, outer = x[None], (1, *shape), 1
        array = packed(x.data_ptr(), 0, outer, shape, [step * size for step in x.stride()])
        array.tensor = x  # a copy must outlive the launch
        return array

    return pack


def _struct_packer(wp: Any, label: str, expected: Any, packed: Any) -> Packer:
    """From a named tuple of tensors, for a struct of arrays."""
    fields = {
        name: _array_packer(wp, f"{label}.{name}", expected.vars[name].type, kind)
        for name, kind in packed._fields_
    }

    def pack(given: Any) -> Any:
        arrays = [pack_field(getattr(given, name)) for name, pack_field in fields.items()]
        struct = packed(*arrays)
        struct.packed_arrays = arrays
        return struct

    return pack


class Signature:
    """A kernel that is compiled for a device. The launcher gives its first `n_first` arguments."""

    def __init__(self, kernel: Any, device: str, n_first: int) -> None:
        wp = sys.modules["warp"]
        compile_module(kernel.module, device)
        self._name = kernel.func.__name__
        self._blank = wp.Launch(kernel, wp.get_device(device), block_dim=block_dim_on(device))
        self._packers: dict[str, Packer] = {}
        for slot, blank in list(zip(kernel.adj.args, self._blank.params[1:]))[n_first:]:
            packer: Packer = type(blank)
            if isinstance(blank, ctypes.Structure):
                make = _array_packer if hasattr(slot.type, "ndim") else _struct_packer
                packer = make(wp, f"{self._name}'s {slot.label}", slot.type, type(blank))
            self._packers[slot.label] = packer

    def pack(self, args: Mapping[str, Any]) -> list[Any]:
        if args.keys() != self._packers.keys():
            missing = [name for name in self._packers if name not in args]
            unknown = [name for name in args if name not in self._packers]
            raise TypeError(f"kernel {self._name}: missing {missing}, unknown {unknown}")
        return [pack(args[name]) for name, pack in self._packers.items()]

    def run(self, n: int, first: Sequence[int], packed: list[Any], stream: Any = None) -> None:
        """Launch n items. Threads may call it at once, and share what is packed."""
        command = copy.copy(self._blank)
        command.params, command.params_addr = [None, *map(ctypes.c_int32, first), *packed], None
        command.set_dim(n)
        if not command.device.is_cpu:
            addresses = ctypes.c_void_p * len(command.params)
            command.params_addr = addresses(*map(ctypes.addressof, command.params))
        command.launch(stream)


@cache
def signature_of(kernel: Any, device: str, n_first: int) -> Signature:
    with WARP_LOCK:
        return Signature(kernel, device, n_first)


def device_of(args: Mapping[str, Any]) -> torch.device:
    devices = {x.device for x in args.values() if isinstance(x, Tensor)}
    if len(devices) != 1:
        raise MeshValueError(f"tensors must be on one device, got {sorted(map(str, devices))}")
    return devices.pop()
