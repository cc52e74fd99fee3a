"""uint16, uint32 and uint64 tensors, which torch can neither index nor unpickle."""

import io
from typing import Any

import cloudpickle
import torch
from torch import Tensor

SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class _Reinterpreted:
    def __init__(self, x: Tensor) -> None:
        self.bits, self.dtype = x.view(SIGNED[x.dtype]), x.dtype

    def __reduce__(self) -> tuple:
        return Tensor.view, (self.bits, self.dtype)


def picklable(x: Tensor) -> object:
    """Something that unpickles as `x`."""
    return _Reinterpreted(x) if x.dtype in SIGNED else x


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if type(x) is Tensor and x.dtype in SIGNED:
            return _Reinterpreted(x).__reduce__()
        return super().reducer_override(x)


def pickled(value: Any) -> bytes:
    """`cloudpickle.dumps`, for a value that may hold such tensors."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()
