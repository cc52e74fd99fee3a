"""Splitting every cell at its edges' midpoints, level by level."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from meshdp._arguments import checked_count, require_choice
from meshdp.errors import MeshValueError
from meshdp.fields._access import ID_KEYS, Path, map_fields, map_items, mean_dtype, with_source_ids
from meshdp.kernels._memory import full
from meshdp.projections._extrude import repeat_rows
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import place, unwrap, wrap
from meshdp.sharded._rows import take_rows
from meshdp.subdivision._budget import require_memory
from meshdp.subdivision._filters import FILTERS, Linear
from meshdp.subdivision._split import split

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def _one_level(mesh: Mesh, filter: str, smooth_fields: bool) -> Mesh:
    plan, n_children = split(mesh, filter != "linear"), 1 << mesh.n_manifold_dims
    points, cells = mesh._point_layout, mesh._cell_layout
    for_points = FILTERS[filter](plan)
    for_fields = for_points if smooth_fields else Linear(plan)

    def evenly(rows: Tensor) -> Tensor:
        return place(wrap(rows, plan.layout), Layout.even(points.group, plan.layout.total))

    def carried(path: Path, x: Tensor) -> Tensor:
        own = unwrap(x, points)
        if path == ("source_point",):
            own = own if own.dtype.is_signed else own.long()
            rows = full((plan.layout.n_local, *own.shape[1:]), -1, own.dtype, own.device)
            return evenly(rows.index_put_((plan.old_rows,), own))
        if path in ID_KEYS or mean_dtype(own.dtype) != own.dtype:
            return evenly(take_rows(own, plan.parents[:, 0] - plan.halo.own.start))
        return evenly(for_fields(own))

    return mesh.replace(
        points=evenly(for_points(unwrap(mesh.points))),
        cells=wrap(plan.children, cells.scaled(n_children)),
        point_data=map_items(mesh.point_data, carried),
        cell_data=map_fields(mesh.cell_data, lambda x: repeat_rows(x, cells, n_children)),
    )


def subdivide(
    mesh: Mesh,
    levels: int = 1,
    filter: str = "linear",
    *,
    smooth_fields: bool = False,
    max_bytes: int | None = None,
) -> Mesh:
    """Split each cell into 2^d at the midpoints of its edges, `levels` times.

    Parameters
    ----------
    filter : "linear", "loop" or "butterfly"
        "linear" keeps the shape, for any simplex. The others smooth triangles: "loop" moves the
        old points too, and "butterfly" passes through them. Both treat rims and non-manifold
        edges as creases.
    smooth_fields : bool
        Whether float point fields take the same filter as the points. By default they are linear,
        so old points keep their values and no new extremes appear.
    max_bytes : int, optional
        The memory that each rank may use. By default its share of what is available. A request
        that is estimated to need more raises `MeshMemoryError` before it starts.

    Returns
    -------
    Mesh
        Each old point is followed by the midpoints of the edges whose lowest vertex it is, in the
        order of their other vertex. `point_data["source_point"]` is added if absent, and is -1 at
        midpoints. Integer point fields take the lowest vertex's value there. Cell c's children
        start at `c * 2^d`, and keep its rank, orientation and data. Points end in even shards.
        Differentiable in the points and fields.

    Notes
    -----
    Sends the cells and points along the seams between ranks, and the new points that change rank.
    """
    levels = checked_count(levels, "levels")
    require_choice(filter, "filter", FILTERS)
    if filter != "linear" and mesh.n_manifold_dims != 2:
        raise MeshValueError(
            f"the filter {filter!r} needs triangles, but the cells are {mesh.n_manifold_dims}D"
        )
    if max_bytes is not None and not max_bytes > 0:
        raise MeshValueError(f"max_bytes must be positive, got {max_bytes}")
    mesh = mesh.with_data(with_source_ids(mesh.point_data, "source_point", mesh.points))
    if levels and mesh.n_cells and mesh.n_manifold_dims:
        require_memory(mesh, levels, filter, max_bytes)
        for _ in range(levels):
            mesh = _one_level(mesh, filter, smooth_fields)
    return mesh
