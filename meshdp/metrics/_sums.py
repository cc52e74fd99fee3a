"""The few sums from which a field's score follows. Those of different cells can be joined."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import (
    MeshBase,
    record_of,
    resolve_field,
    result_dtype,
    traits_of,
)
from meshdp.core.fields import KeyPath
from meshdp.core.polytopes import shared_out
from meshdp.core.simplices import length, safe_sqrt
from meshdp.core.tensor import place_like, total
from meshdp.geometry import cell_weights, point_areas, point_weights

_ADDED = ("weight", "errors", "error_lengths", "error_squares", "lengths", "squares")


class Score(NamedTuple):
    """One field's errors. Plain tensors, the same on every rank.

    With weights w, the truth t, the error e = predicted - t, and |.| the length of a row:

    Attributes
    ----------
    relative_l2 : sqrt(Σ w |e|² / Σ w |t|²)
    relative_l1 : Σ w |e| / Σ w |t|
    mean_absolute : Σ w |e| / Σ w
    max_absolute : the largest |e|
    r2 : 1 - Σ w |e|² / Σ w |t - true_mean|²
    predicted_mean, true_mean : weighted means, with the shape of a row
    """

    relative_l2: Tensor
    relative_l1: Tensor
    mean_absolute: Tensor
    max_absolute: Tensor
    r2: Tensor
    predicted_mean: Tensor
    true_mean: Tensor


class Sums(NamedTuple):
    """Weighted sums over some rows, in float64.

    The truth's mean is `origin + offset`, where the origin is one of its values. Kept apart, they
    tell two means from each other to the precision of the spread, however large the means are.
    """

    weight: Tensor
    errors: Tensor  # of each component, with its sign
    error_lengths: Tensor
    error_squares: Tensor
    lengths: Tensor
    squares: Tensor
    spread: Tensor  # the squares about the mean
    largest_error: Tensor
    origin: Tensor
    offset: Tensor
    n_times: int  # over which the lengths and squares are averaged
    dtype: torch.dtype

    def to(self, device: torch.device | str) -> Sums:
        return Sums._make(x.to(device) if isinstance(x, Tensor) else x for x in self)

    def joined(self, other: Sums) -> Sums:
        if self.weight == 0 or other.weight == 0:
            return other if self.weight == 0 else self
        share = other.weight / (self.weight + other.weight)
        step = (other.origin - self.origin) + (other.offset - self.offset)
        between = self.weight * share * step.square().sum() / self.n_times
        return self._replace(
            **{name: getattr(self, name) + getattr(other, name) for name in _ADDED},
            spread=self.spread + other.spread + between,
            largest_error=torch.maximum(self.largest_error, other.largest_error),
            offset=self.offset + share * step,
        )

    def score(self) -> Score:
        mean = self.origin + self.offset
        found = (
            safe_sqrt(_ratio(self.error_squares, self.squares)),
            _ratio(self.error_lengths, self.lengths),
            _ratio(self.error_lengths, self.weight),
            self.largest_error,
            1 - _ratio(self.error_squares, self.spread),
            mean + _ratio(self.errors, self.weight),
            mean,
        )
        return Score(*(x.to(self.dtype) for x in found))


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """0 / 0 is 0: no error is no error, even of a field that is zero."""
    return a / torch.where((a == 0) & (b == 0), 1, b)


def row_weights(mesh: MeshBase, source: str) -> Tensor:
    """The measure that each of the "cells" or "points" stands for. Equal in a cloud with none."""
    if source == "cells":
        return cell_weights(mesh)
    if (weights := point_weights(mesh)) is not None:
        return weights
    if not mesh.n_manifold_dims or record_of(mesh).cloud_dim is not None:
        return torch.ones_like(mesh.points[:, 0], dtype=torch.float64)
    if not record_of(mesh).is_sample:
        return point_areas(mesh).double()
    return shared_out(mesh, cell_weights(mesh), to_points=True)


def sums_of(
    predicted: MeshBase, truth: MeshBase, path: KeyPath, source: str, weights: Tensor
) -> Sums:
    """Of a field of two meshes with the same rows. A row with no weight doesn't count."""
    guess, true = (resolve_field(mesh, path, source)[0] for mesh in (predicted, truth))
    is_timed = traits_of(truth, f"{source[:-1]}_data", path, true).is_timed
    n_times = true.shape[1] if is_timed else 1
    dtype = torch.promote_types(result_dtype(truth, true), result_dtype(truth, guess))
    guess = place_like(guess, true)
    if dtype.is_complex:
        guess, true = (torch.view_as_real(x.to(dtype)) for x in (guess, true))
    dtype, shape, weights = dtype.to_real(), true.shape[1:], place_like(weights, true)
    rows = len(true), n_times, math.prod(shape) // n_times
    guess, true = (x.double().reshape(rows) for x in (guess, true))
    is_idle = (weights == 0)[:, None, None]
    if is_idle.all():
        zero, row = (torch.zeros(x, dtype=torch.float64, device=truth.device) for x in ((), shape))
        return Sums(zero, row, zero, zero, zero, zero, zero, zero, row, row, n_times, dtype)

    def summed(x: Tensor) -> Tensor:
        return total(x * weights[:, None, None])

    def lengths_and_squares(x: Tensor) -> Tensor:
        squares = (x * x).sum(2, keepdim=True)
        return summed(torch.cat([safe_sqrt(squares), squares], 2)).mean(0)

    origin = true.detach().masked_fill(is_idle, -math.inf).amax(0)
    errors, true = (guess - true).masked_fill(is_idle, 0), true.masked_fill(is_idle, 0)
    weight, shifted = total(weights), true - origin
    offset = summed(shifted) / weight
    centred = shifted - offset.detach()  # the spread is least about the mean, so has no slope in it
    error_lengths, error_squares = lengths_and_squares(errors)
    lengths, squares = lengths_and_squares(true)
    return Sums(
        weight=weight,
        errors=summed(errors).view(shape),
        error_lengths=error_lengths,
        error_squares=error_squares,
        lengths=lengths,
        squares=squares,
        spread=summed((centred * centred).sum(2, keepdim=True)).mean(),
        largest_error=length(errors).amax(),
        origin=origin.view(shape),
        offset=offset.view(shape),
        n_times=n_times,
        dtype=dtype,
    )
