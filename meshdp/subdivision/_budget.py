"""Refusing a subdivision that can't fit, before any of it is allocated."""

import math

from torch import Tensor

from meshdp.core.cells import MeshBase, cell_layout, ranks_of
from meshdp.core.fields import TensorDict, leaves
from meshdp.core.rows import Layout, tightest_memory
from meshdp.errors import MeshMemoryError

# Scratch for each new point, beside the last level's input and the tables of its edges.
_SCRATCH_BYTES = {"linear": 16, "loop": 40, "butterfly": 220}
_EDGE_USE_BYTES = 28
_MOST_IDS = (1 << 31) - 1  # that a kernel can write


def _row_bytes(rows: Tensor, data: TensorDict) -> int:
    tensors = [rows, *(x for _, x in leaves(data))]
    return sum(math.prod(x.shape[1:]) * x.element_size() for x in tensors)


def _peak_bytes(mesh: MeshBase, n_cells: int, n_points: int, filter: str) -> int:
    """An estimate for a rank that ends with these rows."""
    d = mesh.n_manifold_dims
    points = n_points * _row_bytes(mesh.points, mesh.point_data)
    result = points + n_cells * _row_bytes(mesh.cells, mesh.cell_data)
    edge_tables = n_cells * math.comb(d + 1, 2) * _EDGE_USE_BYTES
    return result + ((result + edge_tables) >> d) + n_points * _SCRATCH_BYTES[filter]


def require_memory(mesh: MeshBase, levels: int, filter: str, max_bytes: int | None) -> None:
    """Raise on every rank if any lacks the memory. Ranks on one device share what it has."""
    d, cells, group = mesh.n_manifold_dims, cell_layout(mesh), ranks_of(mesh)
    if d * levels > 64:
        raise MeshMemoryError(
            f"{levels} levels would make {mesh.n_cells:,} x 2^{d * levels} cells: too many to hold"
        )
    growth = 1 << d * levels
    n_points = mesh.n_points + mesh.n_cells * (growth - 1) // math.factorial(d)
    need = _peak_bytes(
        mesh, cells.n_local * growth, max(Layout.even(group, n_points).sizes), filter
    )
    need, free = tightest_memory(group, mesh.device, need, max_bytes)
    request = f"subdividing {levels} times would make {mesh.n_cells * growth:,} cells"
    if need > free:
        raise MeshMemoryError(
            f"{request} and needs about {need / 1e9:,.4g} GB of memory where {free / 1e9:,.4g} GB "
            "is available: use fewer levels or more machines, or set max_bytes"
        )
    if max(cells.sizes) * growth * (d + 1) > _MOST_IDS:
        raise MeshMemoryError(
            f"{request}, and a rank can hold {_MOST_IDS // (d + 1):,}: use more ranks, or rebalance"
        )
