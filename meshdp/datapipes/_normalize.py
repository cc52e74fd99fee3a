"""Scaling fields to zero mean and unit variance over a data set."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core import require_choice
from meshdp.core.cells import (
    DomainBase,
    MeshBase,
    parts_of,
    rebuilt,
    record_of,
    resolve_field,
    traits_of,
    with_parts,
    with_record,
)
from meshdp.core.comm import Group, group_of
from meshdp.core.fields import (
    GROUPS,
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
from meshdp.core.files import located, naming, write_whole
from meshdp.datapipes._dataset import MeshDataset
from meshdp.datapipes._loader import MeshLoader, source_of
from meshdp.datapipes._moments import (
    Moments,
    add_moments,
    means_and_stds,
    vectors_in,
    where_it_lives,
)
from meshdp.datapipes._transform import Compose, MeshTransform, Parts, Sample, named_parts
from meshdp.errors import MeshFileError, MeshKeyError, MeshTypeError, MeshValueError
from meshdp.faces import with_mapped_conditions
from meshdp.fields import ROW_GROUPS
from meshdp.mesh import AnyMesh

_GLOBAL = "global_data"
_SOURCES = {"points": GROUPS[:1], "cells": GROUPS[1:2], "global": GROUPS[2:], "any": GROUPS[:2]}
_FORMAT = 1


class Statistics(NamedTuple):
    """float64, of a row's shape, or scalars if the components are pooled."""

    mean: Tensor
    std: Tensor


def _checked_statistics(key: Key, given: Any) -> Statistics:
    """From a pair, or from a dict with "mean" and "std"."""
    try:
        pair = (given["mean"], given["std"]) if isinstance(given, Mapping) else given
        mean, std = torch.broadcast_tensors(
            *(torch.as_tensor(x, dtype=torch.float64, device="cpu").detach() for x in pair)
        )
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise MeshValueError(
            f"{key_name(key)} needs a mean and a std of one shape, got {given!r:.80}"
        ) from None
    if not ((mean + std).isfinite() & (std > 0)).all():
        raise MeshValueError(f"{key_name(key)} needs a finite mean and a positive std")
    return Statistics(mean.clone(), std.clone())


class NormalizeMeshFields(MeshTransform):
    """Map fields to `(x - mean) / std`, with given statistics or those that `fit` finds.

    Parameters
    ----------
    keys : key or list of keys
        Float fields, or groups of them. A missing key raises. By default those of `statistics`.
    data_source : "points", "cells", "global", "any" or None
        None takes whichever has the key. So does "any", apart from the global data. A field that is
        on both points and cells, as after `prep`, is fitted where the solver wrote it.
    per_component : bool
        Whether each component of a vector or tensor has its own statistics.
    statistics : dict, optional
        In place of `fit`: `(mean, std)` or `{"mean": ..., "std": ...}` under each field's key.
    parts : names or glob patterns, optional
        The parts of a domain to take, which share statistics. By default all with the field.

    Attributes
    ----------
    statistics : dict
        Each field's `(mean, std)` under its key. Every row counts once. The standard deviation is
        the population's. It is 1 for a constant. For a field that varies only by its dtype's
        rounding it is the size of the mean, or 1 if that is less, so the result is about 0. A
        component that is under a millionth of its vector or tensor has the size of that.
    """

    parts: list[str] | None = None

    def __init__(
        self,
        keys: Key | Iterable[Key] | None = None,
        data_source: str | None = None,
        *,
        per_component: bool = True,
        statistics: Mapping[Key, Any] | None = None,
        parts: Parts = None,
    ) -> None:
        require_choice(data_source, "data_source", (*_SOURCES, None))
        if not isinstance(statistics, Mapping) and (statistics is not None or keys is None):
            raise MeshTypeError("NormalizeMeshFields takes keys, or a dict of statistics by key")
        self.keys = as_paths(list(statistics or ()) if keys is None else keys)
        self.data_source, self.per_component = data_source, per_component
        self.parts = None if parts is None else [parts] if isinstance(parts, str) else list(parts)
        self.statistics: dict[Key, Statistics] = {
            short_key(as_path(key)): _checked_statistics(key, given)
            for key, given in (statistics or {}).items()
        }

    def _fields(self, mesh: AnyMesh) -> dict[tuple[str, str, KeyPath], Tensor]:
        """Each field that the keys name, by its part, data group and path."""
        parts, names = parts_of(mesh), _SOURCES.get(self.data_source or "", GROUPS)
        if isinstance(mesh, DomainBase) and self.parts is not None:
            parts = {name: parts[name] for name in named_parts(mesh, self.parts)}
        groups = {
            (part, name): getattr(holder, name)
            for name in names
            for part, holder in ({"": mesh} if name == _GLOBAL else parts).items()
        }
        found = {}
        for key in self.keys:
            holders = [place for place, data in groups.items() if find(data, key) is not None]
            if not holders:
                raise missing_key(key, {" ".join(at).strip(): x for at, x in groups.items()})
            for part, name in holders:
                places = [there for where, there in holders if where in (part, "")]
                if len(places) > 1 and _GLOBAL in places:
                    places.sort(key=GROUPS.index)
                    raise MeshValueError(
                        f"field {key_name(key)} is in {' and '.join(places)}: pass data_source"
                    )
                data = groups[part, name]
                for path in expand_keys(data, [key], name):
                    if not (x := data[path]).is_floating_point():
                        raise MeshTypeError(f"field {key_name(path)} is {x.dtype}, not float")
                    found[part, name, path] = x
        return found

    def _moments(self, meshes: Iterable[Any]) -> tuple[dict[KeyPath, Moments], set[tuple]]:
        """And the keys of each vector among them."""
        moments: dict[KeyPath, Moments] = {}
        vectors: set[tuple] = set()
        for mesh in meshes:
            if not isinstance(mesh, AnyMesh):
                raise MeshTypeError(f"fit takes meshes, got a {type(mesh).__name__}")
            fields = self._fields(mesh)
            holders: dict[str, Any] = parts_of(mesh) | {"": mesh}
            for part, name in {place[:2] for place in fields}:
                vectors.update(map(tuple, vectors_in(holders[part], name)))
            by_field: dict[KeyPath, list[tuple[str | None, Moments]]] = {}
            for (part, name, path), x in fields.items():
                is_on_both = all((part, group, path) in fields for group in ROW_GROUPS)
                if is_on_both and name[:4] != resolve_field(holders[part], path)[1][:4]:
                    continue
                rows = (
                    x[None] if name == _GLOBAL and not record_of(mesh).n_samples else x
                ).detach()
                if traits_of(holders[part], name, path, x).is_timed:
                    rows = rows.flatten(0, 1)
                found = Moments.of(rows if self.per_component else rows.flatten())
                if not found.squares.isfinite().all():
                    raise MeshValueError(f"field {key_name(path)} has NaN or infinite values")
                by_field.setdefault(path, []).append((record_of(holders[part]).patch_type, found))
            for path, each in by_field.items():
                for found in where_it_lives(each):
                    add_moments(moments, path, found)
        return moments, vectors

    def _inputs(self, loader: MeshLoader, groups: Group) -> Iterator[Any]:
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
        meshes, groups = (
            [dataset] if isinstance(dataset, (MeshBase, DomainBase)) else dataset,
            group_of(None),
        )
        if isinstance(meshes, MeshLoader) or hasattr(meshes, "__getitem__"):
            loader = meshes if isinstance(meshes, MeshLoader) else MeshLoader(meshes)
            groups = group_of(loader.data_parallel)
            meshes = self._inputs(loader, groups)
        with groups.agreed():  # the block communicates only within each group
            ours = self._moments(meshes)
        moments: dict[KeyPath, Moments] = {}
        vectors: set[tuple] = set()
        for theirs, their_vectors in groups.all_gather_objects(ours):
            vectors |= their_vectors
            for path, part in theirs.items():
                add_moments(moments, path, part)
        if not moments or not all(part.n for part in moments.values()):
            raise MeshValueError("there are no rows to fit the statistics to")
        found = means_and_stds(moments, sorted(vectors))
        self.statistics = {short_key(path): Statistics(*pair) for path, pair in found.items()}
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

    def _mapped(self, mesh: AnyMesh, fn: Callable[..., Tensor], is_normalized: bool) -> AnyMesh:
        holders: dict[str, Any] = {
            name: x.replace() for name, x in (parts_of(mesh) | {"": mesh}).items()
        }
        maps: dict[str, dict[KeyPath, Any]] = {}
        for (part, name, path), x in self._fields(mesh).items():
            holder = holders[part]
            if name == "cell_data":
                maps.setdefault(part, {})[path] = partial(fn, key=path)
            getattr(holder, name).set(path, fn(x, path))
            traits = traits_of(holder, name, path, x)
            if (
                traits.kind in ("position", "normal", "measure")
                or traits.is_normalized
                or traits.is_geometry
            ):
                record = record_of(holder).noting(name, path, is_normalized=is_normalized)
                holders[part] = with_record(holder, record)
        for part, own in sorted(maps.items()):
            if rim := with_mapped_conditions(parts_of(mesh)[part], own, keeps_directions=False):
                holders[part] = rebuilt(holders[part], rim=rim)
        whole: Any = holders.pop("")
        return with_parts(whole, holders) if holders else whole

    def apply(self, mesh: AnyMesh, sample: Sample | None) -> AnyMesh:
        return self._mapped(mesh, self.normalize_tensor, True)

    def inverse(self, mesh: AnyMesh) -> AnyMesh:
        """The mesh with these fields back in their own units."""
        return self._mapped(mesh, self.inverse_tensor, False)

    def stacked(self, fields: Mapping[Key, Sequence[Key]]) -> NormalizeMeshFields:
        """The same statistics, for meshes that have been through `StackFields(fields)`."""
        statistics = {as_path(key): x for key, x in self.statistics.items()}
        for key, names in fields.items():
            for absent in (path for path in as_paths(list(names)) if path not in statistics):
                raise MeshKeyError(f"no statistics for {key_name(absent)}")
            parts = [statistics.pop(path) for path in as_paths(list(names))]
            statistics[as_path(key)] = Statistics(*map(torch.hstack, zip(*parts)))
        return NormalizeMeshFields(None, self.data_source, statistics=statistics, parts=self.parts)  # type: ignore[arg-type]

    def state_dict(self) -> dict[str, Any]:
        """The options and statistics, as plain values."""
        return {
            "format": _FORMAT,
            "keys": [list(path) for path in self.keys],
            "data_source": self.data_source,
            "per_component": self.per_component,
            **({} if self.parts is None else {"parts": self.parts}),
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
            loaded = NormalizeMeshFields(
                keys, state["data_source"], per_component=pooling, parts=state.get("parts")
            )
            for entry in state["statistics"]:
                key = short_key(tuple(entry["key"]))
                loaded.statistics[key] = _checked_statistics(key, entry)
        except (KeyError, TypeError, ValueError) as error:
            raise MeshValueError(f"not a state of NormalizeMeshFields: {error!r}") from None
        self.__dict__.update(loaded.__dict__)

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write `state_dict()` as JSON, atomically. One rank or all of them may call this.

        A file with other content is replaced only with `overwrite`.
        """
        if not self.statistics:
            raise MeshValueError("NormalizeMeshFields has no statistics to save: call fit")
        file, text = located(path), json.dumps(self.state_dict(), indent=1).encode()
        write_whole(file, text, overwrite, if_same=True)

    @classmethod
    def load(cls, path: str | os.PathLike) -> NormalizeMeshFields:
        """The transform that `save` wrote."""
        file, transform = located(path), cls(())
        with naming(file):
            try:
                transform.load_state_dict(json.loads(file.read_bytes()))
            except ValueError as error:
                raise MeshFileError(f"no saved statistics: {error}") from None
        return transform

    def __repr__(self) -> str:
        return f"NormalizeMeshFields({[short_key(key) for key in self.keys]}, {self.data_source!r})"
