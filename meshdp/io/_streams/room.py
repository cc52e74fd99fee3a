"""Refusing, before any work, a job for which the memory or the disk is too small."""

import math
import shutil
import socket
from pathlib import Path

import torch

from meshdp.core.comm import Group
from meshdp.core.files import Location
from meshdp.core.kernels import free_bytes
from meshdp.errors import MeshMemoryError, MeshOSError
from meshdp.io import _deals
from meshdp.io._pieces import FileInfo
from meshdp.io._streams.flat import Flat

_SAFE_SHARE = 0.8
_AT_REST = 450 << 20  # torch, Warp and their libraries
# As measured: so many times a tile's own bytes are held while it is worked on, and so many bytes
# for each cell of a mesh that is read whole, beside its fields.
_TILE_COPIES, _WHOLE_CELL_BYTES = 12, 260
QUICKER_WHOLE = 1 << 30  # bytes: about what streaming holds too, at twice the time


def _gigabytes(n: float) -> str:
    return f"{n / 1e9:.2g} GB" if n < 1e10 else f"{n / 1e9:.0f} GB"


def memory_limit(asked: int | None, group: Group) -> int:
    """The bytes that each process may hold. By default those on a machine share what is free."""
    hosts = group.all_gather_objects(socket.gethostname())
    free = _SAFE_SHARE * free_bytes(torch.device("cpu")) / hosts.count(hosts[group.rank])
    return -group.max(-int(_AT_REST + free if asked is None else asked))


def plain_bytes(info: FileInfo) -> int:
    """About those of a mesh's or a domain's arrays, without the cells' own."""
    if info.parts:
        return sum(map(plain_bytes, info.parts.values()))
    groups = (info.n_points, info.point_data), (info.n_cells, info.cell_data)
    rows = ((n, *x) for n, fields in groups for x in fields.values())
    sizes = [n * math.prod(shape) * dtype.itemsize for n, dtype, shape in rows if dtype]
    return 12 * info.n_points + sum(sizes)


def bytes_if_whole(flat: Flat) -> float:
    return _WHOLE_CELL_BYTES * max(flat.n_cells, flat.n_points) + 2 * flat.n_bytes


def is_quicker_whole(n_bytes: float, limit: int) -> bool:
    """The estimate is rough, so the limit must leave room for twice as much."""
    return n_bytes <= min(QUICKER_WHOLE, (limit - _AT_REST) / 2)


def require_memory_to_stream(flat: Flat, limit: int) -> None:
    need = _AT_REST + _TILE_COPIES * _deals.TILE * flat.n_bytes / max(flat.n_cells, flat.n_points)
    if need > limit:
        raise MeshMemoryError(
            f"each process needs about {_gigabytes(need)} for a part of this mesh at a time, and "
            f"may use {_gigabytes(limit)}: raise --memory, use fewer ranks, or choose some --fields"
        )


def require_memory_to_read(info: FileInfo, limit: int, group: Group) -> None:
    n_cells = sum(part.n_cells for part in info.parts.values()) or info.n_cells
    need = _AT_REST + (_WHOLE_CELL_BYTES * n_cells + 2 * plain_bytes(info)) / group.size
    if need > limit and max(n_cells, info.n_points) > _deals.TILE:
        raise MeshMemoryError(
            f"this mesh must be read whole, for which each process needs about {_gigabytes(need)} "
            f"and may use {_gigabytes(limit)}: use more ranks or machines. Only a .vtu or .vtp of "
            "one piece, or a store, is streamed, and only if it is not split"
        )


def require_disk(folder: Location, need: float, held: Path | None = None) -> None:
    """What is in the folder `held` counts towards the need."""
    if not isinstance(folder, Path):
        return
    files = held.rglob("*") if held is not None else ()
    free = shutil.disk_usage(folder).free + sum(file.stat().st_size for file in files)
    if need > free:
        raise MeshOSError(
            f"the work needs about {_gigabytes(need)} in {folder}, where {_gigabytes(free)} is free"
        )
