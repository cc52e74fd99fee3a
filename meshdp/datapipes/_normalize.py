"""Scaling fields to zero mean and unit variance over a data set."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core import checked_path, require_choice
from meshdp.core.comm import Group, group_of
from meshdp.core.fields import (
    Key,
    KeyPath,
    as_path,
    as_paths,
    expand_keys,
    find,
    key_name,
    missing_key,
    short_key,
)
from meshdp.core.files import naming, write_whole
from meshdp.core.tensor import total
from meshdp.datapipes._dataset import MeshDataset
from meshdp.datapipes._loader import MeshLoader, source_of
from meshdp.datapipes._transform import Compose, MeshTransform, Sample
from meshdp.errors import MeshFileError, MeshKeyError, MeshTypeError, MeshValueError
from meshdp.mesh import Mesh

_SOURCES = {"points": "point_data", "cells": "cell_data", "global": "global_data"}
_FORMAT = 1


class Statistics(NamedTuple):
    """float64, of a row's shape, or scalars if the components are pooled."""

    mean: Tensor
    std: Tensor


class _Moments(NamedTuple):
    n: int
    mean: Tensor
    squares: Tensor  # the sum of squared distances from the mean
    rounding: float  # the epsilon of the values' dtype

    @staticmethod
    def of(rows: Tensor) -> _Moments:
        n, rounding, rows = max(len(rows), 1), torch.finfo(rows.dtype).eps, rows.double()
        mean = total(rows) / n
        mean = mean + total(rows - mean) / n  # makes a constant's mean exact
        return _Moments(len(rows), mean.cpu(), total((rows - mean) ** 2).cpu(), rounding)

    def joined(self, other: _Moments) -> _Moments:
        """Chan's update, which is accurate where the mean is far larger than the spread."""
        n, gap = self.n + other.n, other.mean - self.mean
        share = other.n / max(n, 1)
        squares = self.squares + other.squares + gap**2 * self.n * share
        return _Moments(n, self.mean + gap * share, squares, max(self.rounding, other.rounding))


def _add(moments: dict[KeyPath, _Moments], path: KeyPath, part: _Moments) -> None:
    if path in moments and moments[path].mean.shape != part.mean.shape:
        shapes = " and ".join(str(tuple(m.mean.shape)) for m in (moments[path], part))
        raise MeshValueError(f"field {key_name(path)} has rows of shapes {shapes}")
    moments[path] = moments[path].joined(part) if path in moments else part


class NormalizeMeshFields(MeshTransform):
    """Map fields to `(x - mean) / std`, with statistics that `fit` finds over a data set.

    Parameters
    ----------
    keys : key or list of keys
        Float fields, or groups of them. A missing key raises.
    data_source : "points", "cells", "global" or None
        None takes whichever has the key, and raises if several do.
    per_component : bool
        Whether each component of a vector or tensor has its own statistics.

    Attributes
    ----------
    statistics : dict
        Each field's `(mean, std)` under its key. Every row counts once. The standard deviation is
        the population's. It is 1 for a constant. For a field that varies only by its dtype's
        rounding it is the size of the mean, or 1 if that is less, so the result is about 0.
    """

    def __init__(
        self,
        keys: Key | Iterable[Key],
        data_source: str | None = None,
        *,
        per_component: bool = True,
    ) -> None:
        require_choice(data_source, "data_source", (*_SOURCES, None))
        self.keys = as_paths(keys)
        self.data_source, self.per_component = data_source, per_component
        self.statistics: dict[Key, Statistics] = {}

    def _fields(self, mesh: Mesh) -> dict[KeyPath, tuple[str, Tensor]]:
        """The data group and values of each field that the keys name."""
        names = [_SOURCES[self.data_source]] if self.data_source else _SOURCES.values()
        groups, found = {name: getattr(mesh, name) for name in names}, {}
        for key in self.keys:
            holders = [name for name, data in groups.items() if find(data, key) is not None]
            if not holders:
                raise missing_key(key, groups)
            if len(holders) > 1:
                raise MeshValueError(
                    f"field {key_name(key)} is in {' and '.join(holders)}: pass data_source"
                )
            data = groups[holders[0]]
            for path in expand_keys(data, [key], holders[0]):
                if not data[path].is_floating_point():
                    raise MeshTypeError(f"field {key_name(path)} is {data[path].dtype}, not float")
                found[path] = holders[0], data[path]
        return found

    def _moments(self, meshes: Iterable[Mesh]) -> dict[KeyPath, _Moments]:
        moments: dict[KeyPath, _Moments] = {}
        for mesh in meshes:
            if not isinstance(mesh, Mesh):
                raise MeshTypeError(f"fit takes meshes, got a {type(mesh).__name__}")
            for path, (name, x) in self._fields(mesh).items():
                rows = (x[None] if name == "global_data" else x).detach()
                part = _Moments.of(rows if self.per_component else rows.flatten())
                if not part.squares.isfinite().all():
                    raise MeshValueError(f"field {key_name(path)} has NaN or infinite values")
                _add(moments, path, part)
        return moments

    def _inputs(self, loader: MeshLoader, groups: Group) -> Iterator[Mesh]:
        """This group's share of the samples, each as it reaches this transform."""
        for index in range(groups.rank, len(loader.dataset), groups.size):
            dataset, inner = source_of(loader.dataset, index)
            if isinstance(dataset, MeshDataset) and self in dataset.transforms.transforms:
                dataset, chain = copy.copy(dataset), dataset.transforms.transforms
                dataset.transforms = Compose(chain[: chain.index(self)])
            yield dataset[inner]

    def fit(self, dataset: Any) -> NormalizeMeshFields:
        """Find the statistics in one pass, in float64, and return this transform. A collective.

        Parameters
        ----------
        dataset : MeshDataset, MeshLoader, Mesh, or iterable of meshes
            If this transform is among a data set's, it is fitted to what those before it give.
            Data-parallel groups share the pass, and end with the same statistics.
        """
        meshes, groups = [dataset] if isinstance(dataset, Mesh) else dataset, group_of(None)
        if isinstance(meshes, MeshLoader) or hasattr(meshes, "__getitem__"):
            loader = meshes if isinstance(meshes, MeshLoader) else MeshLoader(meshes)
            groups = group_of(loader.data_parallel)
            meshes = self._inputs(loader, groups)
        with groups.agreed():  # the block communicates only within each group
            ours = self._moments(meshes)
        moments: dict[KeyPath, _Moments] = {}
        for theirs in groups.all_gather_objects(ours):
            for path, part in theirs.items():
                _add(moments, path, part)
        if not moments or not all(part.n for part in moments.values()):
            raise MeshValueError("there are no rows to fit the statistics to")
        self.statistics = {}
        for path, part in moments.items():
            std = (part.squares / part.n).sqrt()
            is_noise, size = std <= 2 * part.rounding * part.mean.abs(), part.mean.abs()
            std = torch.where(is_noise, (size * (std > 0)).clamp(min=1), std)
            self.statistics[short_key(path)] = Statistics(part.mean, std)
        return self

    def _statistics_for(self, x: Tensor, key: Key) -> Statistics:
        if not self.statistics:
            raise MeshValueError("NormalizeMeshFields has no statistics: call fit, or use load")
        if short_key(key) not in self.statistics:
            known = ", ".join(map(key_name, self.statistics))
            raise MeshKeyError(f"no statistics for {key_name(key)}: there are some for {known}")
        mean, std = self.statistics[short_key(key)]
        if x.shape[x.ndim - mean.ndim :] != mean.shape:
            raise MeshValueError(
                f"field {key_name(key)} has shape {tuple(x.shape)}, but was fitted on rows of "
                f"shape {tuple(mean.shape)}"
            )
        return Statistics(mean.to(x.device), std.to(x.device))

    def normalize_tensor(self, x: Tensor, key: Key) -> Tensor:
        """`(x - mean) / std` for values of the field `key`, in their dtype. Differentiable."""
        mean, std = self._statistics_for(x, key)
        return ((x.double() - mean) / std).to(x.dtype)

    def inverse_tensor(self, x: Tensor, key: Key) -> Tensor:
        """`x * std + mean`: a model's prediction of the field `key`, in the field's own units."""
        mean, std = self._statistics_for(x, key)
        return (x.double() * std + mean).to(x.dtype)

    def _mapped(self, mesh: Mesh, fn: Callable[[Tensor, Key], Tensor]) -> Mesh:
        result = mesh.replace()
        for path, (name, x) in self._fields(result).items():
            getattr(result, name).set(path, fn(x, path))
        return result

    def apply(self, mesh: Mesh, sample: Sample | None) -> Mesh:
        return self._mapped(mesh, self.normalize_tensor)

    def inverse(self, mesh: Mesh) -> Mesh:
        """The mesh with these fields back in their own units."""
        return self._mapped(mesh, self.inverse_tensor)

    def state_dict(self) -> dict[str, Any]:
        """The options and statistics, as plain values."""
        return {
            "format": _FORMAT,
            "keys": [list(path) for path in self.keys],
            "data_source": self.data_source,
            "per_component": self.per_component,
            "statistics": [
                {"key": list(as_path(key)), "mean": mean.tolist(), "std": std.tolist()}
                for key, (mean, std) in self.statistics.items()
            ],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the options and statistics that `state_dict` gave."""
        try:
            if state["format"] != _FORMAT:
                raise ValueError(f"format {state['format']} is unknown to this version")
            keys, pooling = [tuple(key) for key in state["keys"]], state["per_component"]
            loaded = NormalizeMeshFields(keys, state["data_source"], per_component=pooling)
            for entry in state["statistics"]:
                mean, std = (
                    torch.tensor(entry[name], dtype=torch.float64, device="cpu")
                    for name in Statistics._fields
                )
                if mean.shape != std.shape or not ((mean + std).isfinite() & (std > 0)).all():
                    raise ValueError(f"{entry['key']} needs a finite mean and a positive std")
                loaded.statistics[short_key(tuple(entry["key"]))] = Statistics(mean, std)
        except (KeyError, TypeError, ValueError) as error:
            raise MeshValueError(f"not a state of NormalizeMeshFields: {error!r}") from None
        self.__dict__.update(loaded.__dict__)

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write `state_dict()` as JSON, atomically. One rank or all of them may call this.

        A file with other content is replaced only with `overwrite`.
        """
        if not self.statistics:
            raise MeshValueError("NormalizeMeshFields has no statistics to save: call fit")
        file, text = checked_path(path), json.dumps(self.state_dict(), indent=1).encode()
        write_whole(file, text, overwrite, if_same=True)

    @classmethod
    def load(cls, path: str | os.PathLike) -> NormalizeMeshFields:
        """The transform that `save` wrote."""
        file, transform = checked_path(path), cls(())
        with naming(file):
            try:
                transform.load_state_dict(json.loads(file.read_bytes()))
            except ValueError as error:
                raise MeshFileError(f"no saved statistics: {error}") from None
        return transform

    def __repr__(self) -> str:
        return f"NormalizeMeshFields({[short_key(key) for key in self.keys]}, {self.data_source!r})"
