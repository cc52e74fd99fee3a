"""What a mesh remembers beside its tensors. It is the same on every rank."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

from meshdp.core.fields.nested import KeyPath
from meshdp.errors import MeshFileError

KINDS = ("scalar", "vector", "tensor", "axial", "position", "normal", "measure", "label", "flux")
INTO_FLUID, OUT_OF_FLUID = "into_fluid", "out_of_fluid"
MIXED = "mixed"  # what meshes that disagree have, once they are merged
_OPPOSITES = {
    INTO_FLUID: OUT_OF_FLUID,
    OUT_OF_FLUID: INTO_FLUID,
    "wall": "fluid",
    "fluid": "wall",
}


def opposite(side: str | None) -> str | None:
    """Of an orientation, or of what a shear acts on."""
    return _OPPOSITES.get(side or "", side)


def is_wall(patch_type: str | None) -> bool:
    """OpenFOAM has others beside "wall" itself, such as "mappedWall"."""
    return (patch_type or "").lower().endswith("wall")


class Traits(NamedTuple):
    """What is known of one field. What is None is inferred from its name, dtype and shape."""

    kind: str | None = None
    is_geometry: bool = False  # it is the mesh's own measures, normals or centroids
    n_gradients: int = 0  # so many indices of derivatives come before those of its kind
    acts_on: str | None = None  # of a shear: "wall" or "fluid"
    source: str | None = None  # "points" or "cells": where the original is, if both have it
    named: str | None = None  # its first name, which tells what quantity it is
    dimensions: tuple[float, ...] | None = None  # the powers of mass, length and time
    is_normalized: bool = False  # so it is no longer a place, a normal or a size
    is_timed: bool = False  # its first index, after the rows, counts the mesh's times
    si_powers: tuple[float, ...] | None = None  # of all seven base units, where three won't do

    @property
    def adds_up(self) -> bool:
        """Whether a row's value is the sum of those of its parts."""
        return self.kind in ("measure", "flux")


class Record(NamedTuple):
    """Every operation, store and writer carries this whole. Nothing writes to its dicts."""

    patch_names: list[str] = []  # noqa: RUF012
    patch_types: Mapping[str, str] = {}  # by name, where the source tells them
    # That of a surface or plane curve. A volume has its boundary's, and a cloud its surface's.
    orientation: str | None = None
    fields: Mapping[KeyPath, Traits] = {}  # of point and cell fields, which outlive a dropped field
    values: Mapping[KeyPath, Traits] = {}  # of global data
    weight: KeyPath | None = None  # the field with the measure that each row stands for
    is_sample: bool = False  # most rows are missing, so a row has lost its neighbours
    cloud_dim: int | None = None  # of the cells that the points of a cloud or a graph stand for
    n_samples: int = 0  # of a batch
    n_copies: int = 1  # so many consecutive cells may have copies of one cell's fields
    n_times: int = 0  # of a mesh that was read at several

    @property
    def patch_type(self) -> str | None:
        """That of a domain's boundary, whose patches all have it."""
        kinds = set(self.patch_types.values())
        return (
            kinds.pop()
            if len(kinds) == 1 and len(self.patch_types) >= len(self.patch_names)
            else None
        )

    def table(self, group: str) -> Mapping[KeyPath, Traits]:
        return self.values if group == "global_data" else self.fields

    def with_traits(self, group: str, traits: Mapping[KeyPath, Traits]) -> Record:
        """With these in place of what was known of those fields."""
        known = {p: x for p, x in {**self.table(group), **traits}.items() if x != Traits()}
        return (
            self._replace(values=known) if group == "global_data" else self._replace(fields=known)
        )

    def noting(self, group: str, path: KeyPath, **facts: Any) -> Record:
        """With these added to what is known of one field."""
        known = self.table(group).get(path, Traits())
        return self.with_traits(group, {path: known._replace(**facts)})


def _changes(entry: Any, default: Any) -> dict[str, Any]:
    return {name: x for name, x, usual in zip(entry._fields, entry, default) if x != usual}


def record_as_json(record: Record, held: Container[KeyPath] | None = None) -> dict[str, Any]:
    """The entries that say something, but for the patch names, which formats keep themselves.

    With `held`, the traits of other fields are left out, unless they tell how a shear acts.
    """
    found = _changes(record._replace(patch_names=[]), Record())
    for name in found.keys() & {"fields", "values"}:
        found[name] = [
            {"key": list(path)} | _changes(traits, Traits())
            for path, traits in sorted(found[name].items())
            if held is None or path in held or traits.acts_on
        ]
    return {name: x for name, x in sorted(found.items()) if x != []}


def _is_path(x: Any) -> bool:
    return isinstance(x, (list, tuple)) and len(x) > 0 and all(isinstance(part, str) for part in x)


_RULES: dict[str, Callable[[Any], bool]] = {
    "kind": KINDS.__contains__,
    "orientation": (INTO_FLUID, OUT_OF_FLUID, MIXED).__contains__,
    "acts_on": ("wall", "fluid", MIXED).__contains__,
    "source": ("points", "cells").__contains__,
    "named": lambda x: isinstance(x, str),
    "dimensions": lambda x: len(x) == 3 and all(type(n) in (int, float) for n in x),
    "si_powers": lambda x: len(x) == 7 and all(type(n) in (int, float) for n in x),
    "patch_types": lambda x: all(isinstance(kind, str) for kind in x.values()),
    **dict.fromkeys(("key", "weight"), _is_path),
    **dict.fromkeys(
        ("is_geometry", "is_normalized", "is_timed", "is_sample"), lambda x: type(x) is bool
    ),
    **dict.fromkeys(
        ("n_gradients", "cloud_dim", "n_samples", "n_copies", "n_times"),
        lambda x: type(x) is int and 0 <= x < 1 << 31,
    ),
}


def _checked(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Entries that a later version may have added are passed over."""
    known = {name: x for name, x in entries.items() if name in _RULES}
    if not all(_RULES[name](x) for name, x in known.items()):
        raise ValueError
    return {name: tuple(x) if isinstance(x, list) else x for name, x in known.items()}


def record_from_json(entries: Any, patch_names: list[str]) -> Record:
    try:
        tables: dict[str, Any] = {
            name: {x.pop("key"): Traits(**x) for x in map(_checked, entries.get(name, ()))}
            for name in ("fields", "values")
        }
        return Record(patch_names, **tables, **_checked(entries))
    except (ValueError, TypeError, KeyError, AttributeError):
        raise MeshFileError(f"meshdp's record of the mesh is damaged: {entries!r:.80}") from None


def needed_fields(record: Record) -> list[KeyPath]:
    """Those without which sums over the mesh would be wrong. A read never leaves them out."""
    return ([record.weight] if record.weight else []) + [("batch",)] * (record.n_samples > 0)
