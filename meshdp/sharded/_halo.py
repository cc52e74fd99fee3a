"""Local code between two halo moves."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.sharded._collectives import linear_map, needs_grad
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import (
    common_group,
    is_sharded,
    layout_of,
    placement_of,
    unwrap,
    wrap,
)
from meshdp.sharded._plan import Plan, cached_plan, check_range, view_key
from meshdp.sharded._tensor import INDEX_DTYPES, ShardTensor


class Halo:
    """The rows that this rank's part of an index refers to, as one plain local array.

    `halo.gather(x)[halo.local_index]` is this rank's part of `x[index]`. The local rows are all
    of this rank's own rows of `like` and the remote ones that it refers to (ghosts), in global
    order. On dense tensors both moves are the identity.

    Parameters
    ----------
    index : Tensor
        Global row ids of any shape, checked for range. If it is plain and `like` is sharded,
        each rank passes the ids that it needs.
    like : Tensor
        Has the rows, and the layout, that the ids refer to.

    Attributes
    ----------
    local_index : Tensor
        This rank's part of `index`, renumbered to local rows. int64.
    n_rows : int
        The number of local rows.
    own : slice
        This rank's own rows among them.

    Notes
    -----
    Building one is a collective that sends the ghost ids, unless `index` has a plan already.
    Each move sends only ghost rows.
    """

    def __init__(self, index: Tensor, like: Tensor) -> None:
        if not isinstance(index, Tensor) or index.dtype not in INDEX_DTYPES:
            kind = getattr(index, "dtype", type(index).__name__)
            raise MeshTypeError(f"index must be an int64 or int32 tensor, got {kind}")
        token = index._token if isinstance(index, ShardTensor) else None
        group = common_group(index, like)
        plan = cached_plan(unwrap(index), token, view_key(index), layout_of(like), group)
        check_range(plan.ends, plan.target.total, negative=False)
        self._adopt(plan, unwrap(index).shape, placement_of(index))

    @classmethod
    def _from_local(
        cls,
        ids: Tensor,
        target: Layout,
        ends: tuple[int, int] | None = None,
        overwrite: bool = False,
    ) -> Halo:
        """From the global ids that this rank needs. `ends` is their global range, if known."""
        halo = cls.__new__(cls)
        plan = Plan(ids, target, target.group, ends, overwrite)
        check_range(plan.ends, target.total, negative=False)
        halo._adopt(plan, ids.shape, placement_of(ids))
        return halo

    def _adopt(self, plan: Plan, shape: torch.Size, placement: tuple[Layout, int]) -> None:
        self._plan, self._index_placement, self._layout = plan, placement, plan.target
        self.local_index = plan.local_index.view(shape)
        self.n_rows, self.own = plan.n_rows, plan.own

    @property
    def global_ids(self) -> Tensor:
        """The global id of each local row, ascending."""
        before, after = self._plan.ghosts.tensor_split([self.own.start])
        return torch.cat([before, self._layout.ids(before.device), after])

    def gather(self, x: Tensor) -> Tensor:
        """The local rows of `x`, as a plain tensor that may share its memory. Differentiable."""
        if len(x) != self._layout.total:
            raise MeshValueError(f"expected {self._layout.total} rows, got {len(x)}")
        if is_sharded(x) and not self._layout.is_sharded:
            raise MeshValueError("this Halo was built for a plain tensor, but x is sharded")
        return self._spread(unwrap(x, self._layout))

    def scatter_add(self, rows: Tensor) -> Any:
        """Sum all ranks' local rows into a tensor laid out like `like`. The adjoint of `gather`."""
        if is_sharded(rows) or len(rows) != self.n_rows:
            raise MeshValueError(f"expected a plain tensor of {self.n_rows} rows, got {rows.shape}")
        return wrap(self._collect(rows), self._layout)

    def _spread(self, own: Tensor) -> Tensor:
        """`gather` on local tensors: own rows in, own and ghost rows out."""
        if self._plan.group.size == 1:
            return own
        return linear_map(own, self._plan.gather, self._sum)

    def _collect(self, rows: Tensor, reduce: str = "sum") -> Tensor:
        """`scatter_add` on local tensors. "amin" and "amax" also work, with no gradient."""
        if self._plan.group.size == 1:
            return rows
        if reduce != "sum":
            return self._plan.reduce(rows.detach(), reduce)
        return linear_map(rows, self._sum, self._plan.gather)

    def _collect_sums(self, sums: Tensor) -> Any:
        """`scatter_add` of a temporary, which it may overwrite."""
        if self._plan.group.size == 1 or needs_grad(sums):
            return self.scatter_add(sums)
        return wrap(self._plan.reduce(sums, "sum", overwrite=True), self._layout)

    def _sum(self, rows: Tensor) -> Tensor:
        return self._plan.reduce(rows, "sum")
