"""A mesh at several times, whose fields are `(rows, T, ...)`, and the mesh at each of them."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from meshdp.core import warn
from meshdp.core.cells import (
    B,
    Condition,
    DomainBase,
    MeshBase,
    cells_of,
    face_fields_of,
    fields_of,
    has_times,
    own_cells,
    parts_of,
    ranks_of,
    rebuilt,
    record_of,
    rim_of,
    traits_of,
    with_parts,
    with_record,
)
from meshdp.core.fields import ID_KEYS, KeyPath, Traits, as_path, entries, find, key_name, leaves
from meshdp.core.tensor import unwrap
from meshdp.errors import MeshValueError
from meshdp.fields._following import ROW_GROUPS, with_points

F = TypeVar("F", bound=Callable[..., Any])
TIME, DISPLACEMENT = ("TimeValue",), ("displacement",)


def is_moving(mesh: MeshBase) -> bool:
    known = record_of(mesh).fields.get(DISPLACEMENT, Traits())
    is_own = known.is_geometry and not known.is_normalized and record_of(mesh).n_times > 0
    return is_own and DISPLACEMENT[0] in mesh.point_data


def _groups(mesh: MeshBase) -> tuple[str, ...]:
    return (*ROW_GROUPS, *["face_data"] * bool(face_fields_of(mesh)))


def _with_fields(mesh: B, data: dict[str, dict], conditions: dict, **facts: Any) -> B:
    rim, faces = rim_of(mesh), face_fields_of(mesh)
    return rebuilt(
        mesh,
        point_data=data["point_data"],
        cell_data=data["cell_data"],
        rim=rim and replace(rim, conditions=conditions),
        faces=faces and faces._replace(data=data["face_data"]),
        **facts,
    )


def _values_at(holder: Any, nth: int) -> dict[KeyPath, Any]:
    values, axis = dict(entries(holder.global_data)), int(record_of(holder).n_samples > 0)
    for path, x, traits in fields_of(holder, "global_data"):
        if traits.is_timed:
            values[path] = x.narrow(axis, nth, 1) if path == TIME else x.select(axis, nth)
    return values


def at_time(mesh: Any, nth: int) -> Any:
    """The mesh or domain at the nth of its times. The fields are views."""
    record = record_of(mesh)
    record = record._replace(
        n_times=0,
        fields={p: x._replace(is_timed=False) for p, x in record.fields.items()},
        values={p: x._replace(is_timed=False) for p, x in record.values.items()},
    )
    if isinstance(mesh, DomainBase):
        parts = {name: at_time(part, nth) for name, part in parts_of(mesh).items()}
        domain = with_parts(mesh, parts).with_data(global_data=_values_at(mesh, nth))
        return with_record(domain, record)
    kept, timed = ({group: dict[KeyPath, Tensor]() for group in _groups(mesh)} for _ in range(2))
    for group in kept:
        for path, x, traits in fields_of(mesh, group):
            (timed if traits.is_timed else kept)[group][path] = x[:, nth] if traits.is_timed else x
    rim = rim_of(mesh)
    conditions = {
        path: x.mapped(lambda column: column[:, nth]) if x.rule.ndim > 1 else x
        for path, x in (rim.conditions.items() if rim else ())
    }
    new = _with_fields(mesh, kept, {}, global_data=_values_at(mesh, nth), record=record)
    if is_moving(mesh):
        new = with_points(new, mesh.points + timed["point_data"].pop(DISPLACEMENT))
    data = {group: dict(leaves(getattr(new, group))) | timed[group] for group in kept}
    return _with_fields(new, data, conditions)


def _time_of(holder: Any) -> str:
    return f"time {float(holder.global_data[TIME]):.12g}"


def _is_same(mesh: MeshBase, a: Tensor, b: Tensor) -> bool:
    return a is b or not ranks_of(mesh).any(not torch.equal(unwrap(a), unwrap(b)))


def _has_same_cells(a: MeshBase, b: MeshBase) -> bool:
    if (a.n_points, a.n_cells) != (b.n_points, b.n_cells):
        return False
    lists = [own_cells(cells_of(x)).corners.values for x in (a, b)]
    return _is_same(a, *lists)


def _tell_of(lacking: set[KeyPath], are_told: set[KeyPath]) -> None:
    if lacking - are_told:
        names = ", ".join(map(key_name, sorted(lacking - are_told)))
        warn(f"not all of these times have {names}, which is left out: choose those that do")
        are_told |= lacking


def _stacked_values(
    holders: Sequence[Any], are_told: set[KeyPath]
) -> tuple[dict[KeyPath, Any], dict[KeyPath, Traits]]:
    """Global data that changes gets a row for each time. Text stays that of the first."""
    values, traits = dict(entries(holders[0].global_data)), {}
    for path, x, known in fields_of(holders[0], "global_data"):
        each = [find(holder.global_data, path) for holder in holders]
        if not all(isinstance(y, Tensor) and y.shape == x.shape for y in each):
            del values[path]
        elif path == TIME or not all(torch.equal(x, y) for y in each):
            values[path] = torch.stack([y.reshape(()) if path == TIME else y for y in each])
            traits[path] = known._replace(is_timed=True)
    _tell_of({path for x in holders for path, _ in leaves(x.global_data)} - {*values}, are_told)
    return values, traits


def _stacked_conditions(each: Sequence[Condition]) -> Condition:
    def column(name: str, zeros: Tensor) -> Tensor | None:
        held = [getattr(x, name) for x in each]
        if all(x is None for x in held):
            return None
        return torch.stack([zeros if x is None else x for x in held], 1)

    value = each[0].value
    rules, values = (torch.stack(x, 1) for x in zip(*(x[:2] for x in each)))
    none = torch.zeros_like(each[0].rule, dtype=value.dtype), torch.zeros_like(value)
    return Condition(rules, values, column("fraction", none[0]), column("slope", none[1]))


def _is_constant(first: MeshBase, group: str, path: KeyPath, each: list[Tensor]) -> bool:
    if (
        path in (*ID_KEYS, record_of(first).weight)
        or traits_of(first, group, path, each[0]).is_geometry
    ):
        return True
    return len(each) > 1 and all(x is each[0] for x in each)


def stacked_times(meshes: Sequence[Any], are_told: set[KeyPath] | None = None) -> Any:
    """One mesh or domain from its times. A field that some lack is left out, with a warning."""
    first, are_told = meshes[0], set() if are_told is None else are_told
    values, changing = _stacked_values(meshes, are_told)
    record = record_of(first)._replace(n_times=len(meshes)).with_traits("global_data", changing)
    if isinstance(first, DomainBase):
        for other in (x for x in meshes if parts_of(x).keys() != parts_of(first).keys()):
            raise MeshValueError(f"{_time_of(other)} has other parts than {_time_of(first)}")
        parts = {
            name: stacked_times([_dated(parts_of(x)[name], x) for x in meshes], are_told)
            for name in parts_of(first)
        }
        return with_record(with_parts(first, parts).with_data(global_data=values), record)
    for other in meshes[1:]:
        if not _has_same_cells(first, other):
            raise MeshValueError(
                f"{_time_of(other)} has other cells than {_time_of(first)}: read them one at a time"
            )
    data: dict[str, dict] = {group: {} for group in _groups(first)}
    lacking = set[KeyPath]()
    for group, stacked in data.items():
        tables = [dict(leaves(getattr(mesh, group))) for mesh in meshes]
        for path in dict.fromkeys(path for table in tables for path in table):
            each: list[Any] = [table.get(path) for table in tables]
            if any(x is None or x.shape != each[0].shape for x in each):
                lacking.add(path)
            elif _is_constant(first, group, path, each):
                stacked[path] = each[0]
            else:
                stacked[path] = torch.stack(each, 1)
                record = record.noting(group, path, is_timed=True)
    _tell_of(lacking, are_told)
    if not all(_is_same(first, first.points, x.points) for x in meshes[1:]):
        if DISPLACEMENT in data["point_data"]:
            raise MeshValueError(
                "the mesh moves, and has a 'displacement': leave that out by fields="
            )
        moves = torch.stack([x.points - first.points for x in meshes], 1)
        data["point_data"][DISPLACEMENT] = moves
        said = Traits("vector", is_geometry=True, is_timed=True)
        record = record.with_traits("point_data", {DISPLACEMENT: said})
    held = [rim.conditions if (rim := rim_of(x)) else {} for x in meshes]
    conditions = {
        path: _stacked_conditions([own[path] for own in held])
        if record.fields.get(path, Traits()).is_timed
        else x
        for path, x in held[0].items()
        if all(path in own for own in held)
    }
    return _with_fields(first, data, conditions, global_data=values, record=record)


def _dated(part: Any, domain: Any) -> Any:
    """A part needs its domain's time for messages, and for its own `TimeValue`."""
    return part.with_data(global_data=part.global_data.copy().set(TIME, domain.global_data[TIME]))


def _timed_key(mesh: MeshBase, given: Any, is_scalar: bool) -> KeyPath | bool:
    """The key of a field that has times, or else whether this tensor has them."""
    for group in _groups(mesh):
        for path, x, traits in fields_of(mesh, group):
            if x is given or (isinstance(given, (str, tuple)) and as_path(given) == path):
                return traits.is_timed and path
    if not isinstance(given, Tensor):
        return False
    return has_times(mesh, given.shape[1:], is_stated=is_scalar)


def _stack(results: Sequence[Any], axis: int) -> Any:
    if isinstance(first := results[0], tuple):
        return type(first)(*(_stack(each, axis) for each in zip(*results)))
    return torch.stack(list(results), axis)


def over_times(
    *names: str, scalars: Sequence[str] = (), is_total: bool = False
) -> Callable[[F], F]:
    """Make a function of a mesh take fields with times, as these arguments. It runs for each time,
    on the mesh as it is then. The results are stacked after their rows, which totals don't have."""

    def decorate(fn: F) -> F:
        @wraps(fn)
        def call(mesh: Any, *args: Any, **options: Any) -> Any:
            if not (isinstance(mesh, MeshBase) and (n_times := record_of(mesh).n_times)):
                return fn(mesh, *args, **options)
            given = inspect.signature(fn).bind(mesh, *args, **options).arguments
            like = given.get("like")
            is_lent = like is not None and bool(_timed_key(mesh, like, False))
            keys = {x: _timed_key(mesh, given.get(x), is_lent or x in scalars) for x in names}
            if not (is_lent or any(keys.values())):
                return fn(mesh, *args, **options)

            def at(nth: int) -> Any:
                own = given | {"mesh": at_time(mesh, nth)}
                for name, key in keys.items():
                    if key and isinstance(x := given[name], Tensor):
                        holder = find(mesh.cell_data, key) if isinstance(key, tuple) else None
                        own[name] = own["mesh"].cell_data[key] if holder is x else x[:, nth]
                return fn(**own)

            is_by_rows = not is_total or record_of(mesh).n_samples > 0
            return _stack([at(nth) for nth in range(n_times)], int(is_by_rows))

        return cast(F, call)

    return decorate
