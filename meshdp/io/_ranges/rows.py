"""Reading this rank's rows of one stored mesh: an even share of it all, or of a subsample.

The functions here don't communicate. Each returns one that does, and that builds the mesh.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import (
    Cells,
    Polytopes,
    as_polytopes,
    assembled,
    check_attached,
    fastest,
    from_parts,
    rebuilt,
)
from meshdp.core.comm import Group
from meshdp.core.fields import NonTensorData, Record
from meshdp.core.files import Location, concurrently
from meshdp.core.rows import Layout, Route, moved, own_range, put_rows_, take_rows
from meshdp.core.tensor import wrap
from meshdp.errors import MeshFileError, MeshIndexError, MeshTypeError, MeshValueError
from meshdp.io._pieces import Shares, even_shares, meshes_of
from meshdp.io._ranges.cells import cells_at_places, clump_points, runs_ending_at, stored_cells
from meshdp.io._ranges.stored import Span, StoredMesh, Value, fields_in
from meshdp.io._runs import Runs
from meshdp.mesh import Mesh


def mapped(node: Any, fn: Callable[[Any], Any]) -> Any:
    """A nested dict with `fn` of each leaf."""
    if isinstance(node, dict):
        return {key: mapped(child, fn) for key, child in node.items()}
    return fn(node)


class RowReader:
    """`dtype` casts each float array as soon as it is read, which saves memory."""

    def __init__(self, place: Location, group: Group, dtype: torch.dtype | None) -> None:
        self._place, self._group, self._dtype = place, group, dtype

    def tree(self, tree: dict, runs: Runs | None) -> dict:
        def read(array: Any) -> Tensor:
            x = array.read(runs)
            return x.to(self._dtype) if self._dtype and x.is_floating_point() else x

        tensors = iter(concurrently(self._place, (partial(read, x) for x in fields_in(tree))))
        return mapped(
            tree, lambda x: NonTensorData(x.value) if isinstance(x, Value) else next(tensors)
        )

    def _share(self, runs: Runs) -> tuple[Runs, Layout]:
        layout = Layout.even(self._group, runs.n_rows)
        return runs.window(layout.start, layout.stop), layout

    def _points(self, mesh: StoredMesh, runs: Runs, first: int | None) -> dict:
        """With their ids, counted from `first`, unless that is None."""
        rows = self.tree({"points": mesh.points, "data": mesh.data["point_data"]}, runs)
        if first is not None:
            rows["data"].setdefault("source_point", runs.ids() - first)
        return rows

    def _copied_points(self, mesh: StoredMesh, used: Tensor, copies: Tensor) -> dict:
        """`_points` of the `used` ones, each of which is read from one of its copies."""
        assert mesh.copies is not None
        if (copies < 0).any():
            raise MeshFileError("a polyhedron's faces have a point that it doesn't list")
        ordered, index = _distinct(copies)
        arrays: dict = {"points": mesh.copies.points, "data": mesh.copies.data}
        rows = mapped(
            self.tree(arrays, Runs.of_rows(ordered.numpy())), lambda x: take_rows(x, index)
        )
        rows["data"].setdefault("source_point", used)
        return rows

    def _cells_with_data(self, mesh: StoredMesh, runs: Runs) -> list[Any]:
        calls = partial(stored_cells, mesh, runs), partial(self.tree, mesh.data["cell_data"], runs)
        return concurrently(self._place, calls)

    def whole(self, mesh: StoredMesh, points: Runs | None = None) -> Callable[[], Any]:
        """With `points`, just those of a cloud."""
        own, point_rows = self._share(points or Runs.of(0, mesh.points.shape[0]))
        rows = self._points(mesh, own, None if points is None else 0)
        own, cell_rows = self._share(Runs.of(0, mesh.cells.shape[0]))
        cells, cell_data = self._cells_with_data(mesh, own)
        others = self.tree(mesh.data["global_data"], None)
        placed = mapped(rows, lambda x: wrap(x, point_rows))
        build = partial(_built, mesh.dim, mesh.record, placed, cells, cell_data, cell_rows, others)
        attached = {}
        for name, part in mesh.attached.items():
            own, layout = self._share(Runs.of(0, part.cells.shape[0]))
            attached[name] = (part, layout, *self._cells_with_data(part, own))
        return (lambda: with_attached(build(), attached)) if attached else build

    def several(self, mesh: StoredMesh, spans: list[Span]) -> Callable[[], list[Mesh]]:
        """These parts of a bundle, whose spans ascend."""

        def shares(ranges: list[range]) -> tuple[Runs, np.ndarray]:
            starts, sizes = even_shares([len(x) for x in ranges], self._group)
            starts += [x.start for x in ranges]
            return Runs.of(starts, starts + sizes), sizes

        points = self._points(mesh, shares([x.points for x in spans])[0], None)
        own, sizes = shares([x.cells for x in spans])
        cells, cell_data = self._cells_with_data(mesh, own)
        cells = cells if mesh.lists else Cells.of_simplices(cells)
        ends = np.array([(x.points.start, len(x.points)) for x in spans]).repeat(sizes, 0)
        first, counts = torch.from_numpy(ends.repeat(cells.corners.sizes.numpy(), 0)).unbind(1)
        ids = cells.corners.values - first
        if ((ids < 0) | (ids >= counts)).any():
            raise MeshFileError("a boundary has a point id that is out of its range")
        totals = ([len(x.points) for x in spans], [len(x.cells) for x in spans])
        held = Shares(points["points"], cells.with_ids(ids), points["data"], cell_data, *totals)
        others, records = (
            self.tree(mesh.data["global_data"], None),
            list(map(mesh.record_of, spans)),
        )
        return partial(meshes_of, held, mesh.n_manifold_dims, others, records, self._group)

    def sample(self, mesh: StoredMesh, span: Span, runs: Runs) -> Callable[[], Any]:
        """These cells of a span, and the points that they use."""
        first, points = span.cells.start, span.points
        own, cell_rows = self._share(Runs(runs.starts + first, runs.stops + first))
        take_cells = _cells_and_copies if mesh.copies and own.n_rows else _cells_alone
        calls = partial(take_cells, mesh, own), partial(self.tree, mesh.data["cell_data"], own)
        found: list[Any] = concurrently(self._place, calls)
        (cells, copies), cell_data = found
        cell_data.setdefault("source_cell", own.ids() - first)
        corners = cells.ids() if mesh.lists else cells.view(-1)
        for end in own_range(corners) if len(corners) else ():
            if end not in points:
                raise MeshFileError(f"point id {end} is out of range for {len(points)} points")
        used, index = _distinct(corners)
        if copies is None:
            rows = self._points(mesh, Runs.of_rows(used.numpy()), points.start)
        else:
            rows = self._copied_points(
                mesh, used, put_rows_(used * 0 - 1, index[: len(copies)], copies)
            )
        others = self.tree(mesh.data["global_data"], None)

        def finish() -> Any:
            new_ids, move = _one_of_each(used - points.start, Layout.even(self._group, len(points)))
            ids = take_rows(new_ids, index)
            shape = cells.with_ids(ids) if mesh.lists else ids.view(cells.shape)
            record = mesh.record_of(span)
            return _built(mesh.dim, record, mapped(rows, move), shape, cell_data, cell_rows, others)

        return finish


def _cells_alone(mesh: StoredMesh, rows: Runs) -> tuple[Any, Tensor | None]:
    return stored_cells(mesh, rows), None


def _cells_and_copies(mesh: StoredMesh, rows: Runs) -> tuple[Any, Tensor | None]:
    """Some cells, and the row among the copies of each of their corners."""
    deal, copies = mesh.cell_deal, mesh.copies
    assert deal is not None and copies is not None
    clumps, within = np.divmod(deal.places(rows.ids().numpy()), deal.clump)
    held, nth = _distinct(torch.from_numpy(clumps))
    runs = Runs.of_rows(held.numpy())
    places = Runs(runs.starts * deal.clump, np.minimum(runs.stops * deal.clump, deal.total))
    lists = clump_points(whole := cells_at_places(mesh, places), deal.clump)
    sizes, stored = runs_ending_at(copies.ends.read, runs, copies.points.shape[0])
    if not torch.equal(sizes, lists.sizes):
        raise MeshFileError("the copies of the points don't match the cells")
    cells, n = whole.take(nth * deal.clump + torch.from_numpy(within)), mesh.points.shape[0]
    keys = lists.rows() * n + lists.values
    wanted = take_rows(nth, cells.corners.rows()) * n + cells.corners.values
    found = take_rows(stored.ids(), torch.searchsorted(keys, wanted))
    return cells if mesh.lists else cells.corners.values.long().view(len(cells), -1), found


def _distinct(ids: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.unique` with its inverse, on one thread: a loader reads while the cores are busy."""
    order = np.argsort(ids.numpy(), kind="stable")  # a merge sort, for ids that nearly ascend
    ordered, index = ids.numpy()[order], np.empty_like(order)
    is_first = np.diff(ordered, prepend=-1) != 0
    index[order] = is_first.cumsum() - 1
    return torch.from_numpy(ordered[is_first]).long(), torch.from_numpy(index)


def _one_of_each(used: Tensor, points: Layout) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Join the points that several ranks have read, in the file's order and in even shards.

    Gives the new id of each that this rank read, and the map from its rows to a global tensor.
    """
    route = Route.to_owners(used, points)
    distinct, index = _distinct(route.send(used))
    arrivals = torch.arange(len(index), device=index.device)
    kept = torch.empty_like(distinct).scatter_(0, index, arrivals)
    held = Layout.of_local(points.group, len(distinct))

    def move(rows: Tensor) -> Tensor:
        return wrap(moved(take_rows(route.send(rows), kept), held, held.evened()), held.evened())

    return route.reply(index + held.start), move


def _built(
    dim: int,
    record: Record,
    points: dict,
    cells: Any,
    cell_data: dict,
    layout: Layout,
    others: dict,
) -> Any:
    if isinstance(cells, Cells):
        shape = fastest(Polytopes.of(cells, layout, dim, len(points["points"])))
    else:
        shape = wrap(cells, layout)
    data = points["data"], mapped(cell_data, lambda x: wrap(x, layout)), others
    try:
        return assembled(Mesh, points["points"], shape, data, record)
    except (MeshIndexError, MeshTypeError, MeshValueError) as error:
        raise MeshFileError(str(error)) from None


def with_attached(mesh: Mesh, attached: dict[str, tuple]) -> Mesh:
    parts = {}
    for name, (stored, layout, cells, data) in attached.items():
        points = {"points": mesh.points, "data": {}}
        part = _built(stored.dim, stored.record, points, cells, data, layout, {})
        is_fit = part.n_manifold_dims == mesh.n_manifold_dims - 1 and not mesh.codimension
        if not is_fit:
            raise MeshFileError(f"its {name} has cells of the wrong dimension")
        parts[name] = {
            "cells": as_polytopes(part) if part.n_manifold_dims == 2 else part.cells,
            "cell_data": part.cell_data,
            "patch_names": stored.record.patch_names,
            "patch_types": stored.record.patch_types,
        }
    try:
        rim, fields = from_parts(parts)
        check_attached(rim, fields, mesh.n_cells)
    except (MeshIndexError, MeshValueError) as error:
        raise MeshFileError(str(error)) from None
    return rebuilt(mesh, rim=rim, faces=fields)
