"""Values derived from one tensor, kept until that tensor is written to."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from meshdp.core.kernels import digest, is_exposed
from meshdp.core.tensor import is_sharded, stamp, unwrap
from meshdp.errors import MeshValueError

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
    """Meshes that share the source tensors share one cache.

    Every rank makes the same calls, so a look-up hits on all ranks or on none. torch doesn't count
    writes through `.data` or by a fused optimiser, so a digest of `watched` is compared too.
    """

    def __init__(self, *sources: Tensor, watched: Tensor | None = None) -> None:
        self.sources, self.watched = sources, watched
        self.state: list = []
        self.entries: dict[Hashable, tuple[Any, list]] = {}
        self._digest: Tensor | None = None
        self._is_spoilt = False
        self._n_building = 0

    def _has_changed(self) -> bool:
        if self.watched is None or self._n_building:
            return False
        before, self._digest = self._digest, digest(unwrap(self.watched))
        return self._is_spoilt or (before is not None and not torch.equal(before, self._digest))

    def get(
        self,
        key: Hashable,
        build: Callable[[], T],
        keeps_graph: bool = False,
        is_quick: bool = False,
    ) -> T:
        """While a source needs a gradient, only a value that `keeps_graph` is kept.

        To compare digests the host must wait for a GPU, so there a value that `is_quick` is not.
        """
        if is_quick and not (self.sources[0].is_cpu or self._n_building):
            return build()
        state: list = [stamp(x) for x in self.sources]
        has_graph = any(x.requires_grad for x in self.sources)
        if None in state or (has_graph and not (keeps_graph and torch.is_grad_enabled())):
            if self.state != [*state, True]:
                self.entries = {}
            return build()
        state.append(has_graph)
        if self.watched is None:  # cells that NumPy has just been given must be copied for kernels
            state += [not is_sharded(x) and is_exposed(x) for x in self.sources]
        has_changed = self._has_changed()
        if has_changed and state == self.state and is_sharded(self.watched):
            self._is_spoilt = True  # the others may know of no change, so it can't rebuild
            raise MeshValueError(
                "this rank's points were written behind the ShardTensor, as through "
                "to_local().data or NumPy: write to the ShardTensor, or assign a clone to points"
            )
        if has_changed or state != self.state:
            self.state, self.entries, self._is_spoilt = state, {}, False
        entry = self.entries.get(key)
        if entry is None or entry[1] != _stamps(entry[0]):
            self._n_building += 1
            try:
                with torch.inference_mode(False), torch.set_grad_enabled(has_graph):
                    value = build()
            finally:
                self._n_building -= 1
            entry = self.entries[key] = value, _stamps(value)
        return entry[0]
