"""Refusing a subdivision that can't fit, before any of it is allocated."""

from __future__ import annotations

import math
import socket
from typing import TYPE_CHECKING

from tensordict import TensorDict
from torch import Tensor

from meshdp.errors import MeshMemoryError
from meshdp.fields._access import leaves
from meshdp.kernels._room import free_bytes

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

# Scratch for each new point, beside the last level's input and the tables of its edges.
_SCRATCH_BYTES = {"linear": 16, "loop": 40, "butterfly": 220}
_EDGE_USE_BYTES = 28
_MOST_IDS = (1 << 31) - 1  # that a kernel can write


def _row_bytes(rows: Tensor, data: TensorDict) -> int:
    tensors = [rows, *(x for _, x in leaves(data))]
    return sum(math.prod(x.shape[1:]) * x.element_size() for x in tensors)


def _peak_bytes(mesh: Mesh, n_cells: int, n_points: int, filter: str) -> int:
    """An estimate for a rank that ends with these rows."""
    d = mesh.n_manifold_dims
    points = n_points * _row_bytes(mesh.points, mesh.point_data)
    result = points + n_cells * _row_bytes(mesh.cells, mesh.cell_data)
    edge_tables = n_cells * math.comb(d + 1, 2) * _EDGE_USE_BYTES
    return result + ((result + edge_tables) >> d) + n_points * _SCRATCH_BYTES[filter]


def require_memory(mesh: Mesh, levels: int, filter: str, max_bytes: int | None) -> None:
    """Raise on every rank if any lacks the memory. Ranks on one device share what it has."""
    d, cells, group = mesh.n_manifold_dims, mesh._cell_layout, mesh._group
    if d * levels > 64:
        raise MeshMemoryError(
            f"{levels} levels would make {mesh.n_cells:,} x 2^{d * levels} cells: too many to hold"
        )
    growth = 1 << d * levels
    n_points = mesh.n_points + mesh.n_cells * (growth - 1) // math.factorial(d)
    need = _peak_bytes(mesh, cells.n_local * growth, n_points // group.size, filter)
    if max_bytes is None:
        pool, free = f"{socket.gethostname()} {mesh.device}", free_bytes(mesh.device)
    else:
        pool, free = str(group.rank), max_bytes
    pools: dict[str, tuple[int, int]] = {}
    for name, wanted, room in group.all_gather_objects((pool, need, free)):
        others, least = pools.get(name, (0, room))
        pools[name] = others + wanted, min(least, room)
    request = f"subdividing {levels} times would make {mesh.n_cells * growth:,} cells"
    need, free = max(pools.values(), key=lambda pair: pair[0] - pair[1])
    if need > free:
        raise MeshMemoryError(
            f"{request} and needs about {need / 1e9:,.4g} GB of memory where {free / 1e9:,.4g} GB "
            "is available: use fewer levels or more machines, or set max_bytes"
        )
    if max(cells.sizes) * growth * (d + 1) > _MOST_IDS:
        raise MeshMemoryError(
            f"{request}, and a rank can hold {_MOST_IDS // (d + 1):,}: use more ranks, or rebalance"
        )
