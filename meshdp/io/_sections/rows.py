"""Writing one file from all ranks' rows, with no gather."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import ranks_of
from meshdp.core.comm import Group
from meshdp.core.files import SharedFile
from meshdp.core.tensor import unwrap
from meshdp.errors import MeshValueError
from meshdp.mesh import Mesh

_ROWS_AT_ONCE = 1 << 16


class Rows(NamedTuple):
    """This rank's part of a section. Without `n_bytes`, it is held in memory to be measured."""

    chunks: Iterable[bytes]
    n_bytes: int | None = None


def write_sections(path: Path, group: Group, sections: Sequence[bytes | Rows]) -> None:
    """Write the sections in order: `bytes` once, and `Rows` as each rank's part in rank order."""
    with SharedFile(path, group) as file:
        for section in sections:
            if isinstance(section, bytes):
                file.append_once(section)
            else:
                file.append(*section)


def batches(n: int) -> Iterator[slice]:
    return (slice(start, min(start + _ROWS_AT_ONCE, n)) for start in range(0, n, _ROWS_AT_ONCE))


def text_rows(line: str, *arrays: np.ndarray) -> Rows:
    """`line % row` for each row of these 2-D arrays, set side by side."""

    def chunks() -> Iterator[bytes]:
        for rows in batches(len(arrays[0])):
            table = np.concatenate([x[rows] for x in arrays], axis=1, dtype=object)
            yield (line * len(table) % tuple(table.ravel())).encode()

    return Rows(chunks())


def binary_rows(order: str, *arrays: np.ndarray) -> Rows:
    """The rows of these 2-D arrays as packed records, with byte order "<" or ">"."""
    record = np.dtype([("", x.dtype.newbyteorder(order), x.shape[1:]) for x in arrays])  # type: ignore[arg-type]

    def chunks() -> Iterator[bytes]:
        for rows in batches(len(arrays[0])):
            table = np.empty(rows.stop - rows.start, record)
            for name, x in zip(record.names or (), arrays):
                table[name] = x[rows]
            yield table.tobytes()

    return Rows(chunks(), len(arrays[0]) * record.itemsize)


def constant(value: int, dtype: Any, n: int) -> np.ndarray:
    """A column of one value that takes no memory."""
    return np.broadcast_to(np.array(value, dtype), (n, 1))


def own_rows(x: Tensor) -> np.ndarray:
    """This rank's rows in NumPy. Floats under 32 bits become float32."""
    x = unwrap(x).detach().cpu()
    return (x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy()


def points_in_3d(mesh: Mesh, format_name: str) -> Tensor:
    if mesh.n_spatial_dims > 3:
        raise MeshValueError(
            f"{format_name} holds points in up to 3 dimensions, not {mesh.n_spatial_dims}; use .mdp"
        )
    points = mesh.points
    zeros = [torch.zeros_like(points[:, :1]) for _ in range(3 - mesh.n_spatial_dims)]
    return torch.cat([points, *zeros], dim=1) if zeros else points


def own_patch_ids(mesh: Mesh) -> tuple[np.ndarray | None, list[str]]:
    """This rank's patch ids, checked, and names on one line for all of them. A collective."""
    if "patch_id" not in mesh.cell_data:
        return None, []
    field, group = mesh.cell_data["patch_id"], ranks_of(mesh)
    if field.ndim != 1 or field.is_floating_point() or field.is_complex():
        raise MeshValueError("cell_data['patch_id'] must have one integer for each cell")
    ids = own_rows(field).astype(np.int64)
    count = max(group.max(int(ids.max(initial=-1)) + 1), len(mesh.patch_names))
    if group.any(bool((ids < 0).any())) or count > max(1 << 16, len(mesh.patch_names)):
        raise MeshValueError("cell_data['patch_id'] must index patch_names")
    names = [" ".join(name.splitlines()).strip().rstrip("\\") for name in mesh.patch_names]
    names += [""] * (count - len(names))
    return ids, [name or f"patch{index}" for index, name in enumerate(names)]
