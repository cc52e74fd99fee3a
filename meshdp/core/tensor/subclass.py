"""The ShardTensor object, and its differentiable moves. `rules.py` gives it its torch functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.comm import Group, group_of, is_debugging, picklable, require_same_values
from meshdp.core.kernels import linear_map, needs_grad
from meshdp.core.rows import Layout
from meshdp.core.tensor import internals
from meshdp.core.tensor.collectives import all_gather, redistribute
from meshdp.errors import MeshTypeError, MeshValueError, UnsupportedOpError

INDEX_DTYPES = (torch.int64, torch.int32)
PLAIN = Layout.dense(0)  # as a target of `place`, any dense layout means a plain tensor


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
    # One count of writes, which views share. Unlike torch's, it runs in inference mode too.
    _writes: list[int]
    # For a "view" that had to move rows: its base's count, and what that was. A write to such a
    # view raises, and so does a read after its base was written.
    _copy_of: tuple[list[int], int] | None = None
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
        self = internals.make_wrapper(cls, local, *geometry)
        if local.is_complex() or local.is_neg():
            internals.copy_lazy_bits(self, local)
        if token is None and local.dtype in INDEX_DTYPES:
            token = torch.empty((), dtype=torch.int64, device="cpu")
            token.__dict__.update(root=local, is_temporary=internals.is_traced(local))
        self._local, self._layout, self._dim, self._token = local, layout, dim, token
        self._writes = [0]
        return self

    def __init__(self, *args: Any) -> None:
        pass

    @staticmethod
    def from_local(local: Tensor, dm: DeviceMesh, *, dim: int = 0) -> ShardTensor:
        """Join each rank's rows, without a copy if they are contiguous. Differentiable.

        A collective: ranks exchange sizes, and must agree on the dtype, the other dimensions and
        `requires_grad`.
        """
        return from_local(local, dm, dim)

    def to_local(self) -> Tensor:
        """This rank's rows, sharing memory. Differentiable, and not a collective.

        If you write to them in place, do so on every rank, so that all drop their cached plans.
        Where a gradient is needed such a write raises, since autograd could not follow it.
        """
        _note_alias(self)
        to_rows, to_global = _rows_map(self._layout, self._dim)
        return linear_map(self, lambda x: to_rows(x)[...], to_global)

    def full_tensor(self, *, dst: int | None = None) -> Any:
        """The dense tensor, on every rank and differentiable. A collective.

        With `dst`, that rank alone gets it, detached, and the others get None.
        """
        return full_tensor(self, dst)

    def redistribute(self, sizes: Sequence[int] | None = None) -> ShardTensor:
        """The same tensor with these shard sizes (even ones by default). Differentiable."""
        layout = agreed_layout(self._layout.group, self._layout.total, sizes)
        return place(self, layout, self._dim)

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
        copy._is_param = isinstance(self, torch.nn.Parameter)
        return copy

    def __reduce_ex__(self, protocol: Any) -> Any:
        place = (*self.__tensor_flatten__()[1], self._layout.group.rank)
        check_current(self)
        rows, is_parameter = picklable(self._local.clone()), isinstance(self, torch.nn.Parameter)
        return unpickle_shard, (rows, *place, self.requires_grad, is_parameter)

    def _refuse_to_gather(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedOpError(
            "a ShardTensor doesn't convert to a list or array, or iterate over its sharded "
            "dimension: call full_tensor() for all rows, or to_local() for this rank's"
        )

    tolist = numpy = __array__ = __dlpack__ = _refuse_to_gather


def unpickle_shard(
    local: Tensor,
    name: str,
    sizes: tuple[int, ...],
    dim: int,
    rank: int,
    requires_grad: bool,
    is_parameter: bool = False,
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
    x = ShardTensor(local, Layout(group, sizes), dim)
    return torch.nn.Parameter(x, requires_grad) if is_parameter else x.requires_grad_(requires_grad)


def is_sharded(x: object) -> bool:
    return isinstance(x, ShardTensor)


def placement_of(x: Tensor) -> tuple[Layout, int]:
    """The layout and the sharded dimension."""
    return (x._layout, x._dim) if isinstance(x, ShardTensor) else (PLAIN, 0)


def check_current(x: ShardTensor) -> None:
    if x._copy_of is not None and x._copy_of[0][0] != x._copy_of[1]:
        raise UnsupportedOpError(
            "this view had to move rows between ranks, and its base has been written since; "
            "take the view again, or clone() it before the write"
        )


def local_rows(x: Tensor, layout: Layout, dim: int = 0) -> Tensor:
    """The rows of `x` that `layout` gives this rank, or all if it is dense. No autograd."""
    if not isinstance(x, ShardTensor):
        if not layout.is_sharded:
            return x
        _check_length(x.shape[dim], layout)
        return x.narrow(dim, layout.start, layout.n_local)
    check_current(x)
    if not layout.is_sharded:
        rows = all_gather(x._local.movedim(x._dim, 0), x._layout)
        return rows.movedim(0, x._dim).contiguous() if x._dim else rows
    if x._dim != dim and 1 in (x._layout.total, layout.total):  # all of it is a single row
        return local_rows(local_rows(x, PLAIN), layout, dim)
    if x._dim != dim:
        raise UnsupportedOpError(
            f"one operand is sharded along dimension {x._dim} and another along {dim}, "
            "which would need every rank to hold all rows of one of them"
        )
    if x._layout == layout:
        return x._local
    if x._layout.group is not layout.group:
        raise MeshValueError("the operands are sharded over different DeviceMeshes")
    _check_length(x._layout.total, layout)
    return redistribute(x._local.movedim(dim, 0), x._layout, layout).movedim(0, dim)


def _check_length(length: int, layout: Layout) -> None:
    if length != layout.total:
        raise MeshValueError(
            f"sizes must match along the sharded dimension, got {length} and {layout.total}"
        )


def _moved(x: Tensor, layout: Layout, dim: int) -> Tensor:
    if _is_placed(x, layout, dim):
        return x
    rows = local_rows(x, layout, dim)
    if not layout.is_sharded:
        return rows
    if not is_sharded(x):  # a copy, so that the full tensor can be freed
        if is_debugging() and not internals.is_traced(x):
            require_same_values(layout.group, "a plain tensor that is being sharded", [x])
        rows = rows.detach().clone(memory_format=torch.contiguous_format)
    return ShardTensor(rows, layout, dim)


def _is_placed(x: Tensor, layout: Layout, dim: int) -> bool:
    return placement_of(x) == (layout, dim) if layout.is_sharded else not is_sharded(x)


def anchor(x: Tensor, layout: Layout | None = None, dim: int = 0) -> Any:
    """`x`, moved if a layout is given, whose gradient comes back placed as `x` is."""
    source = placement_of(x)
    target = source if layout is None else (layout, dim)
    return linear_map(x, lambda y: _moved(y, *target), lambda g: _moved(g, *source))


def place(x: Tensor, layout: Layout, dim: int = 0) -> Any:
    """`x` with this layout: sliced if plain, redistributed if sharded, gathered if dense."""
    return x if _is_placed(x, layout, dim) else anchor(x, layout, dim)


def _rows_map(layout: Layout, dim: int) -> tuple[Callable, Callable]:
    def to_rows(x: Tensor) -> Tensor:
        return local_rows(x, layout, dim).detach()

    def to_global(rows: Tensor) -> Tensor:
        return ShardTensor(rows.detach(), layout, dim)

    return to_rows, to_global


def _as_node(x: Tensor) -> Tensor:
    """A dense graph has a node wherever a sharded one does, so both add gradients in one order."""
    return x.view_as(x) if needs_grad(x) else x


def unwrap(x: Tensor, layout: Layout | None = None, dim: int = 0) -> Tensor:
    """This rank's rows of `x` as a plain tensor, after placing it in `layout` if given."""
    if layout is not None:
        x = place(x, layout, dim)
    if not isinstance(x, ShardTensor):
        return _as_node(x)
    return linear_map(x, *_rows_map(x._layout, x._dim))


def wrap(rows: Tensor, layout: Layout, dim: int = 0) -> Any:
    """The global tensor of which `rows` are this rank's part. No communication."""
    assert rows.shape[dim] == layout.n_local, f"{rows.shape[dim]} rows don't fit {layout}"
    if not layout.is_sharded:
        return _as_node(rows)
    to_rows, to_global = _rows_map(layout, dim)
    return linear_map(rows, to_global, to_rows)


def agreed_layout(group: Group, total: int, sizes: Sequence[int] | None) -> Layout:
    """A caller's shard sizes, checked to be valid and the same on all ranks."""
    with group.agreed():
        layout = Layout.requested(group, total, sizes, "sizes")
    group.require_same(layout.sizes, "the shard sizes")
    return layout


def agree_on_tensor(x: Tensor, group: Group, dim: int, skip_dim: bool) -> int:
    with group.agreed():
        if not isinstance(x, Tensor) or is_sharded(x):
            raise MeshTypeError(f"expected a plain tensor, got {type(x).__name__}")
        if not -x.ndim <= dim < x.ndim:
            raise MeshValueError(f"can't shard dimension {dim} of shape {tuple(x.shape)}")
    dim %= x.ndim
    shape = ", ".join("*" if skip_dim and i == dim else str(n) for i, n in enumerate(x.shape))
    kind = f"{x.dtype} of shape ({shape}), dim={dim}, requires_grad={needs_grad(x)}"
    group.require_same(kind, "a tensor's dtype, shape or requires_grad")
    return dim


def from_local(local: Tensor, dm: DeviceMesh, dim: int) -> Any:
    group = group_of(dm)
    dim = agree_on_tensor(local, group, dim, skip_dim=True)
    return _note_alias(wrap(local, Layout.of_local(group, local.shape[dim]), dim))


def _note_alias(x: Tensor) -> Tensor:
    """The caller holds the local rows of `x`, and could write to them."""
    if isinstance(x, ShardTensor) and x._token is not None:
        x._token.__dict__["has_alias"] = True
    return x


def full_tensor(x: Tensor, dst: int | None = None) -> Any:
    """The dense form of a sharded or plain tensor: on every rank, or detached on `dst` alone."""
    if not isinstance(x, ShardTensor):
        return x
    if dst is None:
        return place(x, PLAIN)
    group, total = x._layout.group, x._layout.total
    if not 0 <= dst < group.size:
        raise MeshValueError(f"dst must be a rank from 0 to {group.size - 1}, got {dst}")
    rows = local_rows(x, Layout(group, (total * (r == dst) for r in range(group.size))), x._dim)
    return rows.clone(memory_format=torch.contiguous_format) if group.rank == dst else None


unpickle_shard.__module__ = "meshdp.sharded"  # a pickle must not name a module that may move
