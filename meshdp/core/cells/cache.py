"""Values derived from one tensor, kept until that tensor is written to."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from meshdp.core.tensor import stamp

T = TypeVar("T")


class HandedOut:
    """A cached object whose tensors users get, and so might write to."""


def _stamps(value: Any) -> list:
    """Changes if a caller writes to a tensor that the cache handed out."""
    if isinstance(value, Tensor):
        return [stamp(value), value.requires_grad]
    parts = vars(value).values() if isinstance(value, HandedOut) else value
    return [_stamps(part) for part in parts] if isinstance(value, (tuple, HandedOut)) else []


class Cache:
    """Meshes that share the source tensors share one cache. It holds no autograd graph.

    Every rank makes the same calls, so a look-up hits on all ranks or on none.
    """

    def __init__(self, *sources: Tensor) -> None:
        self.sources = sources
        self.state: list = []
        self.entries: dict[Hashable, tuple[Any, list]] = {}

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        state = [stamp(x) for x in self.sources]
        if None in state or any(x.requires_grad for x in self.sources):
            self.entries = {}
            return build()
        if state != self.state:
            self.state, self.entries = state, {}
        entry = self.entries.get(key)
        if entry is None or entry[1] != _stamps(entry[0]):
            with torch.inference_mode(False), torch.no_grad():
                value = build()
            entry = self.entries[key] = value, _stamps(value)
        return entry[0]
