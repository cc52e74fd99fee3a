"""The mean and spread of rows that come a mesh at a time."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.fields import KeyPath, key_name
from meshdp.core.tensor import total
from meshdp.errors import MeshValueError


class Moments(NamedTuple):
    n: int
    mean: Tensor
    squares: Tensor  # the sum of squared distances from the mean
    rounding: float  # the epsilon of the values' dtype

    @staticmethod
    def of(rows: Tensor) -> Moments:
        n, rounding, rows = max(len(rows), 1), torch.finfo(rows.dtype).eps, rows.double()
        mean = total(rows) / n
        mean = mean + total(rows - mean) / n  # makes a constant's mean exact
        return Moments(len(rows), mean.cpu(), total((rows - mean) ** 2).cpu(), rounding)

    def joined(self, other: Moments) -> Moments:
        """Chan's update, which is accurate where the mean is far larger than the spread."""
        n, gap = self.n + other.n, other.mean - self.mean
        share = other.n / max(n, 1)
        squares = self.squares + other.squares + gap**2 * self.n * share
        return Moments(n, self.mean + gap * share, squares, max(self.rounding, other.rounding))

    def mean_and_std(self) -> tuple[Tensor, Tensor]:
        std = (self.squares / self.n).sqrt()
        is_noise, size = std <= 2 * self.rounding * self.mean.abs(), self.mean.abs()
        return self.mean, torch.where(is_noise, (size * (std > 0)).clamp(min=1), std)


def add_moments(moments: dict[KeyPath, Moments], path: KeyPath, part: Moments) -> None:
    if path in moments and moments[path].mean.shape != part.mean.shape:
        shapes = " and ".join(str(tuple(m.mean.shape)) for m in (moments[path], part))
        raise MeshValueError(f"field {key_name(path)} has rows of shapes {shapes}")
    moments[path] = moments[path].joined(part) if path in moments else part
