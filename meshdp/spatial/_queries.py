"""A caller's query points as local rows, and local results laid out like those queries."""

import math
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshdp.core.rows import Layout
from meshdp.core.tensor import PLAIN, common_group, is_sharded, layout_of, place, unwrap, wrap
from meshdp.errors import MeshTypeError, MeshValueError


def checked_queries(value: Any, points: Tensor, name: str) -> Tensor:
    """A float tensor `(..., D)`. Lists and integers take the dtype of `points`."""
    if not isinstance(value, Tensor):
        try:
            dtype = None if isinstance(value, np.ndarray) else points.dtype
            value = torch.tensor(np.array(value), dtype=dtype, device=points.device)
        except (TypeError, ValueError, RuntimeError) as error:
            raise MeshTypeError(f"{name} must be a tensor or numeric array: {error}") from None
    if value.is_complex() or value.dtype == torch.bool:
        raise MeshTypeError(f"{name} must be real numbers, got {value.dtype}")
    if value.ndim < 1 + is_sharded(value) or value.shape[-1] != points.shape[1]:
        raise MeshValueError(
            f"{name} must have shape (n, {points.shape[1]}), got {tuple(value.shape)}"
        )
    if value.is_cpu and not is_sharded(value):
        value = value.to(points.device)
    if value.device != points.device:
        raise MeshValueError(f"{name} is on {value.device}, but the points are on {points.device}")
    return value if value.is_floating_point() else value.to(points.dtype)


def checked_length(value: Any, name: str) -> float:
    """A number that isn't negative. None is no limit."""
    if value is None:
        return math.inf
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if not isinstance(value, Real):
        raise MeshTypeError(f"{name} must be one number, got {type(value).__name__}")
    length = float(value)
    if not length >= 0:
        raise MeshValueError(f"{name} must be 0 or more, got {length}")
    return length


class Queries:
    """Query points `(..., D)` as rows `(n, D)`. Ranks share out plain ones if `points` is sharded.

    Attributes
    ----------
    layout : Layout
        That of the rows.
    dtype : torch.dtype
        That of float results.
    """

    def __init__(self, given: Tensor, points: Tensor) -> None:
        group = common_group(given, points)
        self.dtype = torch.promote_types(given.dtype, points.dtype)
        self._shape = given.shape[:-1]
        self._given = layout_of(given) if is_sharded(given) else PLAIN
        if is_sharded(given):
            self.layout = self._given.scaled(math.prod(self._shape[1:]))
        else:
            total = math.prod(self._shape)  # symbolic, if compiled for dense tensors of any size
            self.layout = Layout.even(group, total) if is_sharded(points) else Layout.dense(total)
        self.local = self.rows_of(given)

    def rows_of(self, x: Tensor) -> Tensor:
        """This rank's rows of a tensor that has the queries' shape. Differentiable."""
        if self._given.is_sharded:
            return unwrap(x, self._given).flatten(0, -2)
        return unwrap(x.reshape(self.layout.total, x.shape[-1]), self.layout)

    def result(self, rows: Tensor) -> Any:
        """One local row for each query, shaped and laid out like the queries. Differentiable."""
        if self._given.is_sharded:
            shape = self._given.n_local, *self._shape[1:], *rows.shape[1:]
            return wrap(rows.reshape(shape), self._given)
        return self.restore(wrap(rows, self.layout)).reshape((*self._shape, *rows.shape[1:]))

    def restore(self, x: Tensor) -> Tensor:
        """`x`, made plain if the queries were."""
        return x if self._given.is_sharded else place(x, PLAIN)


def query_rows(limit: float, *vectors: Tensor) -> Tensor:
    """The float64 rows that travel: each vector in at least three columns, then the limit."""
    widths = [max(x.shape[1], 3) for x in vectors]
    rows = vectors[0].new_zeros((len(vectors[0]), sum(widths) + 1), dtype=torch.float64)
    for i, x in enumerate(vectors):
        rows.narrow(1, sum(widths[:i]), x.shape[1]).copy_(x.detach())
    rows[:, -1] = limit
    return rows
