"""One CFD run as named meshes, and what lets a function of a mesh take it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from types import MappingProxyType
from typing import Any, NoReturn, Self, TypeVar, cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.background import is_compiling
from meshdp.core.cells.base import MeshBase, described_fields, ranks_of, rebuilt
from meshdp.core.cells.checks import checked_data
from meshdp.core.cells.kinds import kind_in, records_with_kinds, renamed
from meshdp.core.comm import picklable
from meshdp.core.fields import (
    Key,
    KeyPath,
    Record,
    TensorDict,
    as_paths,
    find,
    map_fields,
    missing_key,
    record_as_json,
    record_from_json,
)
from meshdp.core.rows import Layout
from meshdp.core.tensor import common_group, place
from meshdp.errors import MeshKeyError, MeshTypeError, MeshValueError

F = TypeVar("F", bound=Callable[..., Any])

INTERIOR = "interior"  # the interior's name among the parts
_OF_A_MESH = "_points", "_cells", "_rim", "_faces", "_topology_cache", "_geometry_cache"


class NotOneMeshError(MeshTypeError, AttributeError):
    """A domain was given in place of a mesh."""


def not_one_mesh(taker: str) -> NotOneMeshError:
    return NotOneMeshError(
        f"{taker} needs one mesh, but got a DomainMesh: use its .interior, one of its "
        ".boundaries, or merge_boundaries()"
    )


def require_one_mesh(mesh: object, taker: str) -> None:
    if isinstance(mesh, DomainBase):
        raise not_one_mesh(taker)
    if not isinstance(mesh, MeshBase):
        raise MeshTypeError(f"{taker} expected a Mesh, got {type(mesh).__name__}")


def _checked_parts(interior: Any, boundaries: Any) -> dict[str, Any]:
    if not isinstance(boundaries, Mapping):
        raise MeshTypeError(f"boundaries must map names to meshes, got {type(boundaries).__name__}")
    for name in boundaries:
        if not isinstance(name, str) or not name:
            raise MeshTypeError(f"a boundary's name must be a non-empty string, got {name!r}")
    if INTERIOR in boundaries:
        raise MeshValueError(f"a boundary can't be named {INTERIOR!r}, which names the interior")
    parts = {} if interior is None else {INTERIOR: interior}
    parts |= {name: boundaries[name] for name in sorted(boundaries)}
    if not parts:
        raise MeshValueError("a domain needs an interior or a boundary")
    lead, first = next(iter(parts.items()))
    for name, mesh in parts.items():
        if not isinstance(mesh, MeshBase):
            raise MeshTypeError(f"{name!r} must be a Mesh, got {type(mesh).__name__}")
        if mesh.n_spatial_dims != first.n_spatial_dims:
            raise MeshValueError(
                f"{lead!r} is in {first.n_spatial_dims}D, but {name!r} in {mesh.n_spatial_dims}D"
            )
        if mesh.device != first.device:
            raise MeshValueError(f"{lead!r} is on {first.device}, but {name!r} on {mesh.device}")
    return parts


class DomainBase:
    """`DomainMesh` without its methods, which the features define and so can't import."""

    _parts: dict[str, Any]
    _record: Record  # of its own global data

    def __init__(self, interior: Any, boundaries: Any = None, global_data: Any = None) -> None:
        parts = _checked_parts(interior, {} if boundaries is None else boundaries)
        if not is_compiling():
            group = common_group(*(mesh.points for mesh in parts.values()))
            group.require_same(list(parts), "a domain's parts")
        self._set(parts, global_data, Record())

    def _set(self, parts: dict[str, Any], global_data: Any, record: Record) -> None:
        if len({mesh.is_sharded for mesh in parts.values()}) > 1:
            group = common_group(*(mesh.points for mesh in parts.values()))
            parts = {
                name: mesh
                if mesh.is_sharded
                else rebuilt(mesh, points=place(mesh.points, Layout.even(group, mesh.n_points)))
                for name, mesh in parts.items()
            }
        self._parts = parts
        self._record = record._replace(n_samples=first_part(self)._record.n_samples)
        self._global_data = checked_data(global_data, "global_data", None, self.device)

    @property
    def interior(self) -> Any:
        """The volume, or a point cloud in it, or None."""
        return self._parts.get(INTERIOR)

    @interior.setter
    def interior(self, mesh: Any) -> None:
        self._parts = self.replace(interior=mesh)._parts

    @property
    def boundaries(self) -> Mapping[str, Any]:
        """Each boundary by its name. The mapping is read-only: assign a new one."""
        return MappingProxyType({n: mesh for n, mesh in self._parts.items() if n != INTERIOR})

    @boundaries.setter
    def boundaries(self, meshes: Mapping[str, Any]) -> None:
        self._parts = self.replace(boundaries=meshes)._parts

    @property
    def boundary_names(self) -> list[str]:
        """In sorted order."""
        return [name for name in self._parts if name != INTERIOR]

    @property
    def n_boundaries(self) -> int:
        """How many boundaries there are."""
        return len(self.boundary_names)

    @property
    def global_data(self) -> TensorDict:
        """Values of the whole run, the same on every rank."""
        return self._global_data

    @global_data.setter
    def global_data(self, data: Any) -> None:
        self._global_data = checked_data(data, "global_data", None, self.device)

    @property
    def n_spatial_dims(self) -> int:
        """D, which all parts share."""
        return first_part(self).n_spatial_dims

    @property
    def is_sharded(self) -> bool:
        """Whether the parts are sharded."""
        return first_part(self).is_sharded

    @property
    def device_mesh(self) -> DeviceMesh | None:
        """The ranks that hold every part, or None if they are dense."""
        return ranks_of(first_part(self)).device_mesh

    @property
    def device(self) -> torch.device:
        """The device of all its tensors."""
        return first_part(self).device

    def all_meshes(self) -> Iterator[tuple[str, Any]]:
        """Each part as `(name, mesh)`: first "interior", if there is one, then the boundaries."""
        return iter(self._parts.items())

    def replace(
        self, *, interior: Any = ..., boundaries: Any = None, global_data: Any = None
    ) -> Self:
        """A domain with these parts replaced, which shares the others. `interior` may be None."""
        interior = self.interior if interior is ... else interior
        parts = _checked_parts(interior, self.boundaries if boundaries is None else boundaries)
        domain = object.__new__(type(self))
        domain._set(parts, self._global_data if global_data is None else global_data, self._record)
        if global_data is not None and not is_compiling():
            domain._record = renamed(self, domain, ["global_data"])
        return domain

    def with_data(self, global_data: Any = None) -> Self:
        """The same parts, with other global data."""
        return self.replace(global_data=global_data)

    def kind_of(self, key: Key) -> str:
        """The kind of a field of any part, or of the domain's global data. See `Mesh.kind_of`."""
        return kind_in({"": self} | self._parts, key)

    def with_kinds(self, kinds: Mapping[Key, str]) -> Self:
        """The same domain, in which these fields are of these kinds wherever they are."""
        records = records_with_kinds({"": self} | self._parts, kinds)
        domain = map_parts(self, lambda name, part: rebuilt(part, record=records[name]))
        return with_record(domain, records[""])

    def __getattr__(self, name: str) -> NoReturn:
        """Every function of one mesh comes here when it is given a domain."""
        is_of_mesh = name in _OF_A_MESH
        if is_of_mesh or (name[0] != "_" and hasattr(type(first_part(self)), name)):
            raise not_one_mesh("this" if is_of_mesh else name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def apply_to_meshes(
        self, fn: Callable[[Any], Any], *, interior: bool = True, boundaries: bool = True
    ) -> Self:
        """A domain in which `fn(mesh)` stands for the interior, each boundary, or both."""
        return map_parts(
            self,
            lambda name, mesh: fn(mesh) if (interior if name == INTERIOR else boundaries) else mesh,
        )

    def _map(self, on_mesh: Callable[[Any], Any], on_global: Callable[[Tensor], Tensor]) -> Self:
        return self.apply_to_meshes(on_mesh).with_data(map_fields(self._global_data, on_global))

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move to a device, or cast points and float fields, as `Tensor.to` does."""
        return self._map(
            lambda mesh: mesh.to(*args, **kwargs),
            lambda x: x.to(*args, **kwargs) if x.is_floating_point() else x,
        )

    def clone(self) -> Self:
        """A copy that shares no memory. Differentiable."""
        return self._map(lambda mesh: mesh.clone(), torch.clone)

    def detach(self) -> Self:
        """The same domain, outside the autograd graph."""
        return self._map(lambda mesh: mesh.detach(), torch.detach)

    def __getstate__(self) -> dict:
        state = {"parts": self._parts, "global_data": map_fields(self._global_data, picklable)}
        return state | {"record": record_as_json(self._record)}

    def __setstate__(self, state: dict) -> None:
        self._set(
            state["parts"], state["global_data"], record_from_json(state.get("record", {}), [])
        )

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}(n_boundaries={self.n_boundaries})"]
        lines += [f"{name}: {mesh!r}".replace("\n", "\n  ") for name, mesh in self.all_meshes()]
        return "\n  ".join(lines + described_fields("global_data", self._global_data))


D = TypeVar("D", bound=DomainBase)
A = TypeVar("A", bound=MeshBase | DomainBase)  # for a function that takes a mesh or a domain


def parts_of(mesh: MeshBase | DomainBase) -> dict[str, Any]:
    """A domain's meshes by name. A mesh is its own one part, with an empty name."""
    return dict(mesh.all_meshes()) if isinstance(mesh, DomainBase) else {"": mesh}


def first_part(mesh: MeshBase | DomainBase) -> Any:
    return next(iter(parts_of(mesh).values()))


def with_record(holder: A, record: Record) -> A:
    """A mesh or a domain with another record."""
    if not isinstance(holder, DomainBase):
        return rebuilt(cast(Any, holder), record=record)
    domain = holder.replace()
    domain._record = record._replace(n_samples=domain._record.n_samples)
    return cast(A, domain)


def with_parts(domain: D, parts: Mapping[str, Any]) -> D:
    """The domain with these of its parts replaced."""
    boundaries = parts_of(domain) | dict(parts)
    return domain.replace(interior=boundaries.pop(INTERIOR, None), boundaries=boundaries)


def map_parts(domain: D, fn: Callable[[str, Any], Any]) -> D:
    """The domain of `fn(name, mesh)`. An error gets a note that names the part."""
    parts = {}
    for name, mesh in domain.all_meshes():
        try:
            parts[name] = fn(name, mesh)
        except Exception as error:
            error.add_note(f"in the domain's part {name!r}")
            raise
        if not isinstance(parts[name], MeshBase):
            raise MeshTypeError(f"{name!r} must stay a mesh, got {type(parts[name]).__name__}")
    return with_parts(domain, parts)


def on_each_part(fn: F) -> F:
    """Let a function from a mesh to a mesh take a domain, by treating each part alone."""

    @wraps(fn)
    def either(mesh: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(mesh, DomainBase):
            return map_parts(mesh, lambda _, part: fn(part, *args, **kwargs))
        return fn(mesh, *args, **kwargs)

    return cast(F, either)


def by_part(domain: DomainBase, values: Mapping[str, Any], what: str) -> dict[str, Any]:
    """A caller's dict, whose keys must be names of parts."""
    parts = parts_of(domain)
    for name in values:
        if name not in parts:
            known = ", ".join(map(repr, parts))
            raise MeshKeyError(f"{what} names the part {name!r}, but the domain has {known}")
    return dict(values)


def groups_of(domain: DomainBase, group: str) -> dict[str, TensorDict]:
    """Each part's data group of this name. The domain's own global data has an empty name."""
    own = {"": domain.global_data} if group == "global_data" else {}
    return own | {name: getattr(mesh, group) for name, mesh in domain.all_meshes()}


def keys_by_part(domain: DomainBase, group: str, keys: Any) -> dict[str, list[KeyPath]]:
    """Those of the keys that each of `groups_of` has. A key that none has raises."""
    groups, paths = groups_of(domain, group), as_paths(keys)
    found = {n: [p for p in paths if find(data, p) is not None] for n, data in groups.items()}
    for path in paths:
        if not any(path in held for held in found.values()):
            raise missing_key(path, {f"{n} {group}".strip(): data for n, data in groups.items()})
    return found
