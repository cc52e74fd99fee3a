"""Packing named torch tensors and numbers as a kernel's arguments.

On a GPU this is most of a small launch, so what depends only on the kernel is worked out once.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.errors import MeshValueError

Packer = Callable[[Any], Any]
# As JSON: a number's ctypes name, which for a vector has its length after a space, an array's
# [dtype, shape of an item, ndim], or a struct's fields.
Parameter = str | list | dict


def _array_packer(label: str, expected: list, packed: Any) -> Packer:
    dtype, inner, ndim = getattr(torch, expected[0]), tuple(expected[1]), expected[2]
    size = dtype.itemsize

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


def _struct_packer(label: str, expected: dict, packed: Any) -> Packer:
    """From a named tuple of tensors, for a struct of arrays."""
    fields = {
        name: _array_packer(f"{label}.{name}", expected[name], kind)
        for name, kind in packed._fields_
    }

    def pack(given: Any) -> Any:
        arrays = [pack_field(getattr(given, name)) for name, pack_field in fields.items()]
        struct = packed(*arrays)
        struct.packed_arrays = arrays
        return struct

    return pack


def described(wp: Any, expected: Any) -> Parameter:
    """Of a Warp type."""
    if hasattr(expected, "ndim"):
        dtype = wp.dtype_to_torch(getattr(expected.dtype, "_wp_scalar_type_", expected.dtype))
        inner = list(getattr(expected.dtype, "_shape_", ()))
        return [str(dtype).removeprefix("torch."), inner, expected.ndim]
    if hasattr(expected, "vars"):
        return {name: described(wp, field.type) for name, field in expected.vars.items()}
    if hasattr(expected, "_shape_"):
        return f"{expected._type_.__name__} {expected._length_}"
    return {int: wp.int32, float: wp.float32, bool: wp.bool}.get(expected, expected)._type_.__name__


class Packers:
    """For a kernel's parameters, which are passed as these `ctypes` types, after its `n_first`."""

    def __init__(
        self, name: str, parameters: dict[str, Parameter], types: list[Any], n_first: int
    ) -> None:
        self._name, self._packers = name, dict[str, Packer]()
        for (label, expected), packed in list(zip(parameters.items(), types))[n_first:]:
            if isinstance(expected, list):
                packed = _array_packer(f"{name}'s {label}", expected, packed)
            elif isinstance(expected, dict):
                packed = _struct_packer(f"{name}'s {label}", expected, packed)
            elif " " in expected:
                packed = partial(lambda vector, values: vector(*values), packed)
            self._packers[label] = packed

    def __call__(self, args: Mapping[str, Any]) -> list[Any]:
        if args.keys() != self._packers.keys():
            missing = [name for name in self._packers if name not in args]
            unknown = [name for name in args if name not in self._packers]
            raise TypeError(f"kernel {self._name}: missing {missing}, unknown {unknown}")
        return [pack(args[name]) for name, pack in self._packers.items()]


def device_of(args: Mapping[str, Any]) -> torch.device:
    devices = {x.device for x in args.values() if isinstance(x, Tensor)}
    if len(devices) != 1:
        raise MeshValueError(f"tensors must be on one device, got {sorted(map(str, devices))}")
    return devices.pop()
