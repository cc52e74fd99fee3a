"""The ShardTensor object. Its torch rules are in `ops`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.comm._group import Group
from meshdp.comm._unsigned import picklable
from meshdp.errors import MeshValueError, UnsupportedOpError
from meshdp.sharded import _placement, _rules, _torch
from meshdp.sharded._layout import Layout

INDEX_DTYPES = (torch.int64, torch.int32)


class ShardTensor(Tensor):
    """A tensor split along one dimension over the ranks of a DeviceMesh.

    The shards, concatenated in rank order, are the dense tensor, and torch functions give the
    dense result. `shape` is global. Shards may be uneven or empty. Plain operands count as
    replicated values, and reductions over the sharded dimension return plain tensors. An op with
    no sharded rule raises. Make one with `shard_tensor` or `ShardTensor.from_local`.
    """

    _local: Tensor
    _layout: Layout
    _dim: int
    # Integer tensors only: carries their halo plans, is shared by views, and changes on a write.
    _token: Tensor | None
    # Set on a "view" that had to move rows, so that a write to it raises and isn't lost.
    _is_copy = False
    _places_gradient = False

    @staticmethod
    def __new__(
        cls: type,
        local: Tensor,
        layout: Layout,
        dim: int = 0,
        geometry: tuple | None = None,
        token: Tensor | None = None,
    ) -> Any:
        # All ranks must report the same strides. They are contiguous unless a view rule says.
        if geometry is None:
            local = local.contiguous()
            geometry = ((*local.shape[:dim], layout.total, *local.shape[dim + 1 :]), None, None)
        self = _torch.make_wrapper(cls, local, *geometry)
        if local.is_complex() or local.is_neg():
            _torch.copy_lazy_bits(self, local)
        if token is None and local.dtype in INDEX_DTYPES:
            token = torch.empty((), dtype=torch.int64, device="cpu")
            token.__dict__.update(root=local, is_temporary=_torch.is_traced(local))
        self._local, self._layout, self._dim, self._token = local, layout, dim, token
        return self

    def __init__(self, *args: Any) -> None:
        pass

    @staticmethod
    def from_local(local: Tensor, dm: DeviceMesh, *, dim: int = 0) -> ShardTensor:
        """Join each rank's rows, without a copy if they are contiguous. Differentiable.

        A collective: ranks exchange sizes, and must agree on the dtype, the other dimensions and
        `requires_grad`.
        """
        return _placement.from_local(local, dm, dim)

    def to_local(self) -> Tensor:
        """This rank's rows, sharing memory. Differentiable, and not a collective.

        If you write to them in place, do so on every rank, so that all drop their cached plans.
        """
        return _placement.unwrap(self)

    def full_tensor(self, *, dst: int | None = None) -> Any:
        """The dense tensor, on every rank and differentiable. A collective.

        With `dst`, that rank alone gets it, detached, and the others get None.
        """
        return _placement.full_tensor(self, dst)

    def redistribute(self, sizes: Sequence[int] | None = None) -> ShardTensor:
        """The same tensor with these shard sizes (even ones by default). Differentiable."""
        layout = _placement.agreed_layout(self._layout.group, self._layout.total, sizes)
        return _placement.place(self, layout, self._dim)

    @property
    def shard_sizes(self) -> tuple[int, ...]:
        """Each rank's length along the sharded dimension."""
        return self._layout.sizes

    @property
    def shard_dim(self) -> int:
        """The sharded dimension."""
        return self._dim

    @property
    def device_mesh(self) -> DeviceMesh:
        """The ranks that hold the shards."""
        assert self._layout.group.device_mesh is not None
        return self._layout.group.device_mesh

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return _rules.intercept(func, types, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return _rules.dispatch(func, args, kwargs or {})

    def __tensor_flatten__(self) -> tuple[list[str], tuple]:
        inner = ["_local"] if self._token is None else ["_local", "_token"]
        return inner, (self._layout.group.name, self._layout.sizes, self._dim)

    @staticmethod
    def __tensor_unflatten__(inner: dict, meta: tuple, shape: Any, stride: Any) -> ShardTensor:
        group, sizes, dim = meta
        layout = Layout(Group.named(group), sizes)
        return ShardTensor(inner["_local"], layout, dim, (shape, stride, None), inner.get("_token"))

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        gradient = ", requires_grad=True" if self.requires_grad else ""
        return (
            f"ShardTensor(shape={tuple(self.shape)}, shard_dim={self._dim}, "
            f"shard_sizes={self.shard_sizes}, rank={self._layout.group.rank}, "
            f"local={self._local!r}{gradient})"
        )

    def __deepcopy__(self, memo: dict) -> ShardTensor:
        copy: Any = self.detach().clone().requires_grad_(self.requires_grad)
        if self.is_leaf and self.grad is not None:
            copy.grad = self.grad.clone()
        return copy

    def __reduce_ex__(self, protocol: Any) -> Any:
        place = (*self.__tensor_flatten__()[1], self._layout.group.rank)
        return _unpickle, (picklable(self._local.clone()), *place, self.requires_grad)

    def _refuse_to_gather(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedOpError(
            "a ShardTensor doesn't convert to a list or array, or iterate over its sharded "
            "dimension: call full_tensor() for all rows, or to_local() for this rank's"
        )

    tolist = numpy = __array__ = __dlpack__ = _refuse_to_gather


def _unpickle(
    local: Tensor, name: str, sizes: tuple[int, ...], dim: int, rank: int, requires_grad: bool
) -> Tensor:
    try:
        group = Group.named(name)
    except KeyError:
        group = None
    if group is None or (group.rank, group.size) != (rank, len(sizes)):
        raise MeshValueError(
            f"this pickle holds the shard of rank {rank} of {len(sizes)} and loads only on that "
            "rank; call gather() or full_tensor() before sending a result elsewhere"
        )
    return ShardTensor(local, Layout(group, sizes), dim).requires_grad_(requires_grad)
