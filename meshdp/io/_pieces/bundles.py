"""Many small meshes as one, and back, in a number of exchanges that doesn't grow with them.

A bundle's meshes have the same fields and no polyhedra. Each is in even shards of its own, so a
rank holds its share of the first, then its share of the second, and so on.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import (
    Cells,
    MeshBase,
    Polytopes,
    cell_layout,
    cells_of,
    fastest,
    fields_of,
    own_cells,
    point_layout,
    ranks_of,
    record_of,
    trusted,
)
from meshdp.core.comm import Group
from meshdp.core.fields import Record, TensorDict, leaves, map_fields, map_items
from meshdp.core.rows import (
    Layout,
    Ragged,
    Route,
    look_up,
    narrowed,
    offsets_of,
    positions,
    runs,
    sorted_ids,
    stable_order,
    take_rows,
)
from meshdp.core.tensor import unwrap, wrap
from meshdp.fields import with_own_geometry
from meshdp.mesh import Mesh


class Shares(NamedTuple):
    """This rank's rows of all the meshes of a bundle. Each mesh's point ids count from 0."""

    points: Tensor
    cells: Cells
    point_data: dict
    cell_data: dict
    n_points: Sequence[int]  # of each mesh, over all ranks
    n_cells: Sequence[int]


def even_shares(sizes: Any, group: Group) -> tuple[np.ndarray, np.ndarray]:
    """Where this rank's share of each of these row counts starts, and its length."""
    base, extra = np.divmod(np.asarray(sizes, np.int64), group.size)
    return base * group.rank + np.minimum(extra, group.rank), base + (group.rank < extra)


def _apart(node: Any, layouts: list[Layout]) -> Iterator[Any]:
    """Each mesh's global tensor or nested fields. Copies, so that one doesn't hold all the rest."""
    if isinstance(node, dict):
        children = {key: _apart(child, layouts) for key, child in node.items()}
        return ({key: next(rows) for key, rows in children.items()} for _ in layouts)
    shares = node.split([layout.n_local for layout in layouts])
    return (wrap(rows.clone(), layout) for rows, layout in zip(shares, layouts))


def meshes_of(
    shares: Shares, dim: int, global_data: Any, records: Sequence[Record], group: Group
) -> list[Mesh]:
    """The meshes of a bundle, each with the fastest kind of cells. A collective."""
    points, rows = (
        [Layout.even(group, n) for n in sizes] for sizes in (shares.n_points, shares.n_cells)
    )
    corners, ends = shares.cells.corners, np.cumsum([0, *(layout.n_local for layout in rows)])
    n_ids = group.all_gather_ints(corners.offsets[torch.from_numpy(ends)].diff().tolist())
    ids = narrowed(corners.values, max(shares.n_points, default=0))
    shapes = zip(
        _apart({"types": shares.cells.types, "sizes": corners.sizes.int()}, rows),
        _apart(ids, [Layout(group, sizes) for sizes in zip(*n_ids)]),
    )
    global_data = TensorDict(global_data, [])
    return [
        trusted(
            Mesh,
            own_points,
            fastest(Polytopes(shape | {"ids": own_ids}, dim)),
            (point_data, cell_data, map_fields(global_data, torch.clone)),
            record,
        )
        for own_points, (shape, own_ids), point_data, cell_data, record in zip(
            _apart(shares.points, points),
            shapes,
            _apart(shares.point_data, points),
            _apart(shares.cell_data, rows),
            records,
        )
    ]


def _dealt(owners: Tensor, n_meshes: int, group: Group) -> tuple[Route, Tensor, list[int]]:
    """For rows that each belong to one mesh: the route to their shares, and each one's new id.

    The rows of one mesh keep their order. The list has each mesh's row count.
    """
    counts = owners.new_tensor(
        group.all_gather_ints(torch.bincount(owners, minlength=n_meshes).tolist())
    )
    sizes, ids = counts.sum(0), torch.empty_like(owners)
    ids[stable_order(owners)] = runs(counts[: group.rank].sum(0), counts[group.rank])
    base, extra = sizes[owners] // group.size, sizes[owners] % group.size
    ranks = torch.maximum(ids // (base + 1), (ids - extra) // base.clamp(min=1))
    route = Route(ranks, group)
    route.sort_by(owners)
    return route, ids, sizes.tolist()


def patches_apart(mesh: MeshBase, patch_of: Tensor, names: Sequence[str]) -> list[Mesh]:
    """A mesh for each name, of the cells that have its position in `patch_of`, and their points.

    `patch_of` has a row for each of this rank's cells, with -1 to leave one out. A collective.
    """
    group, points, rows = ranks_of(mesh), point_layout(mesh), cell_layout(mesh)
    kept = positions(patch_of >= 0)
    route, _, n_cells = _dealt(patch_of[kept], len(names), group)
    sources, patches = route.send(kept + rows.start), route.send(patch_of[kept])
    cells, n = own_cells(cells_of(mesh)).fetched(sources, rows), max(points.total, 1)

    # The owner of a point makes a copy of it for each patch that uses it.
    asked, index = sorted_ids(patches[cells.corners.rows()] * n + cells.corners.values)
    asking = Route.to_owners(asked % n, points)
    copies, which = sorted_ids(asking.send(asked))
    route, new_ids, n_points = _dealt(copies // n, len(names), group)
    ids = take_rows(asking.reply(take_rows(new_ids, which)), index)

    def copied(x: Tensor) -> Tensor:
        return route.send(take_rows(unwrap(x), copies % n - points.start))

    data = mesh.cell_data.exclude("patch_id", "source_cell")
    shares = Shares(
        copied(mesh.points),
        cells.with_ids(ids),
        map_fields(mesh.point_data, copied),
        map_fields(data, lambda x: look_up(unwrap(x), rows, sources)),
        n_points,
        n_cells,
    )
    record, types = record_of(mesh), record_of(mesh).patch_types
    records = [
        record._replace(patch_names=[], patch_types={name: types[name]} if name in types else {})
        for name in names
    ]
    found = meshes_of(shares, mesh.n_manifold_dims, mesh.global_data, records, group)
    has_geometry = any(traits.is_geometry for *_, traits in fields_of(mesh, "point_data"))
    if has_geometry and not record.is_sample:
        return [with_own_geometry(patch, ["point_data"]) for patch in found]
    return found


def _end_to_end(layouts: list[Layout], device: torch.device) -> Route:
    """From this rank's shares of these to its even share of them all, one after another."""
    totals, starts, sizes = torch.tensor(
        [(x.total, x.start, x.n_local) for x in layouts], device=device
    ).unbind(1)
    ids = runs(offsets_of(totals)[:-1] + starts, sizes)
    route = Route.to_owners(ids, Layout.even(layouts[0].group, int(totals.sum())))
    route.sort_by(ids)
    return route


def bundled(meshes: Sequence[MeshBase]) -> Mesh:
    """Their rows end to end, with the first one's global data and record. A collective."""
    first, group = meshes[0], ranks_of(meshes[0])
    to_points, to_cells = (
        _end_to_end([layout(x) for x in meshes], first.device)
        for layout in (point_layout, cell_layout)
    )

    def joined(route: Route, shares: list[Tensor]) -> Tensor:
        return wrap(route.send(torch.cat([unwrap(x) for x in shares])), route.layout)

    def fields(route: Route, name: str) -> dict:
        held = [dict(leaves(getattr(mesh, name))) for mesh in meshes]
        return map_items(getattr(first, name), lambda at, _: joined(route, [x[at] for x in held]))

    own, starts = (
        [own_cells(cells_of(x)) for x in meshes],
        np.cumsum([0, *(x.n_points for x in meshes)]),
    )
    corners = Ragged(
        torch.cat([x.corners.sizes for x in own]),
        torch.cat([x.corners.values.long() + start for x, start in zip(own, starts.tolist())]),
    )
    held = Layout.of_local(group, len(corners))
    cells = Cells.without_faces(torch.cat([x.types for x in own]), corners)
    cells = cells.fetched(to_cells.send(held.ids(first.device)), held)
    return trusted(
        Mesh,
        joined(to_points, [x.points for x in meshes]),
        fastest(Polytopes.of(cells, to_cells.layout, first.n_manifold_dims, int(starts[-1]))),
        (fields(to_points, "point_data"), fields(to_cells, "cell_data"), first.global_data),
        record_of(first)._replace(patch_names=[], patch_types={}),
    )
