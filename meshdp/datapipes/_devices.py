"""Taking samples to a GPU, beside the model's kernels."""

import gc
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import DomainBase, MeshBase, with_tensors
from meshdp.core.fields import TensorDictBase
from meshdp.core.tensor import is_sharded, layout_of, unwrap, wrap
from meshdp.datapipes._collate import MeshToTensorDict, as_mesh


def moved_to(x: Any, device: torch.device | None) -> Any:
    """A sample or a batch, of any nesting, on the device. The host doesn't wait for the copy."""
    if device is None or getattr(x, "device", None) == device:
        return x
    if isinstance(x, Tensor):
        if device.type in ("cpu", "meta") or not x.is_cpu or x.requires_grad:
            return x.to(device)
        own = unwrap(x).contiguous().pin_memory().to(device, non_blocking=True)
        return wrap(own, layout_of(x)) if is_sharded(x) else own
    move = partial(moved_to, device=device)
    if isinstance(x, MeshBase):
        return with_tensors(x, move)
    if isinstance(x, DomainBase):
        return x.apply_to_meshes(move)
    if isinstance(x, TensorDictBase):
        return x.to(device) if (mesh := as_mesh(x)) is None else MeshToTensorDict()(move(mesh))
    if type(x) is dict:
        return {key: move(each) for key, each in x.items()}
    return type(x)(map(move, x)) if type(x) in (list, tuple) else x


def _tensors_in(root: Any) -> Iterator[Tensor]:
    """Every plain tensor that an object holds, those in caches, plans and closures too."""
    seen, left = {id(root)}, [root]
    while left:
        x = left.pop()
        if isinstance(x, Tensor) and not is_sharded(x):
            yield x
        parts = x.__closure__ or () if isinstance(x, FunctionType) else gc.get_referents(x)
        for part in parts:
            if id(part) not in seen and not isinstance(part, (type, ModuleType)):
                seen.add(id(part))
                left.append(part)


@cache
def _stream_of(device: torch.device) -> Any:
    """One for all epochs, since torch keeps each stream's freed memory apart."""
    return torch.get_device_module(device).Stream(device, priority=-1)


class SideStream:
    """A stream for another thread's work, which never waits for the model's."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._gpu = device, torch.get_device_module(device)
        self._stream = _stream_of(device)
        # A transform may hold tensors that the program's queued work has yet to fill.
        self._stream.wait_stream(self._gpu.current_stream(device))

    def run(self, job: Callable[[], Any]) -> Callable[[], Any]:
        """Do a job to its end on the stream. The thread that uses its result calls this one's."""
        self._gpu.set_device(self._device)
        with self._gpu.stream(self._stream):
            result = job()
        tensors = [x for x in _tensors_in(result) if x.device == self._device]
        self._stream.synchronize()

        def take_over() -> Any:
            current = self._gpu.current_stream(self._device)
            for x in tensors:  # or else the next job could get its memory while the model reads it
                x.record_stream(current)
            return result

        return take_over
