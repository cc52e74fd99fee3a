"""Changing which rank holds which rows, in the same order."""

from collections.abc import Sequence
from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.cells import (
    B,
    MeshBase,
    PolytopeMesh,
    cell_layout,
    cells_of,
    map_cells,
    placed_cells,
    point_layout,
    signature_of,
)
from meshdp.core.comm import group_of, on_device
from meshdp.core.fields import map_fields
from meshdp.core.polytopes import split_in_place
from meshdp.core.rows import Layout
from meshdp.core.tensor import full_tensor, place
from meshdp.errors import MeshValueError


def with_layouts(mesh: B, points: Layout, cells: Layout) -> B:
    """Fields follow their rows when the mesh is rebuilt."""
    return mesh.replace(
        points=place(mesh.points, points), cells=placed_cells(cells_of(mesh), cells)
    )


def shard(
    mesh: B,
    dm: DeviceMesh,
    point_sizes: Sequence[int] | None = None,
    cell_sizes: Sequence[int] | None = None,
) -> B:
    """Keep this rank's rows of a mesh that every rank holds. Differentiable.

    The sizes are each rank's row counts, even by default. A mesh that is already sharded over
    `dm` is redistributed. To avoid ever holding the whole mesh, use `read`, `Mesh.load` or
    `Mesh.from_local`.
    """
    group = group_of(dm)
    with group.agreed():
        if dm is None:
            raise MeshValueError("shard needs a DeviceMesh, as init() returns")
        points = Layout.requested(group, mesh.n_points, point_sizes, "point_sizes")
        cells = Layout.requested(group, mesh.n_cells, cell_sizes, "cell_sizes")
    sizes = {"point_sizes": points.sizes, "cell_sizes": cells.sizes}
    group.require_same_entries(signature_of(mesh) | sizes)
    sharded = with_layouts(mesh, points, cells)
    return on_device(sharded, group)


def gather(mesh: MeshBase, *, dst: int | None = None) -> Any:
    """The dense mesh, on every rank and differentiable.

    With `dst`, that rank alone gets it, detached, and the others get None. A dense mesh is
    returned as it is.
    """
    if not mesh.is_sharded:
        return mesh
    mesh = mesh.replace()  # lays out fields that were assigned as plain tensors
    parts = {
        "points": full_tensor(mesh.points, dst),
        "cells": map_cells(cells_of(mesh), lambda x: full_tensor(x, dst)),
        "point_data": map_fields(mesh.point_data, lambda x: full_tensor(x, dst)),
        "cell_data": map_fields(mesh.cell_data, lambda x: full_tensor(x, dst)),
    }
    return None if parts["points"] is None else mesh.replace(**parts)


def rebalance(mesh: B) -> B:
    """The same mesh with even shards. Only rows that change rank are sent."""
    return with_layouts(mesh, point_layout(mesh).evened(), cell_layout(mesh).evened())


def split(mesh: MeshBase) -> Any:
    """The `Mesh` of simplices that `read` gives for these cells, in even shards. Differentiable.

    Each simplex has its cell's fields, and `cell_data["source_cell"]` names that cell. Points that
    are added inside cells follow the others. A `Mesh` is returned as it is.
    """
    return rebalance(split_in_place(mesh)) if isinstance(mesh, PolytopeMesh) else mesh
