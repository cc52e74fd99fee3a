"""Boxes of hexahedra and of polyhedra."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core import checked_count
from meshdp.core.rows import offsets_of
from meshdp.mesh import PolyMesh
from meshdp.primitives._build import Blocks, Device, Target, columns, length, per_axis


def _from_cubes(
    target: Target, steps: Sequence[int], size: Any, cell_of: Callable[..., Tensor]
) -> PolyMesh:
    """A grid, in which `cell_of(i, j, k)` gives the cell that each cube belongs to."""
    counts, extent = (
        torch.tensor(steps, device=target.device),
        target.floats(per_axis(length, "size", size, 3)),
    )
    strides = counts.new_tensor([(steps[1] + 1) * (steps[2] + 1), steps[2] + 1, 1])

    def places(ids: Tensor) -> Tensor:
        return ids[:, None] // strides % (counts + 1)

    def faces(ids: Tensor) -> Tensor:
        """The three faces at each point: four corners, and the cells behind and ahead, or -1."""
        at, rows = places(ids), []
        for axis, step in enumerate(torch.eye(3, dtype=torch.int64, device=target.device)):
            u, v = strides[(axis + 1) % 3], strides[(axis + 2) % 3]
            sides = (
                torch.where(
                    ((x >= 0) & (x < counts)).all(1),
                    cell_of(*x.clamp(min=0).minimum(counts - 1).T),
                    -1,
                )
                for x in (at - step, at)
            )
            behind, ahead = sides
            ahead_row = columns(ids, ids + u, ids + u + v, ids + v, behind, ahead)
            rows.append(
                torch.where(behind[:, None] < 0, ahead_row[:, [0, 3, 2, 1, 5, 4]], ahead_row)
            )
        return torch.stack(rows, 1)

    n_points = math.prod(n + 1 for n in steps)
    points = target.rows(
        [Blocks(n_points, 1, lambda ids: places(ids).double() / counts * extent)],
        (3,),
        target.dtype,
    )
    table = target.rows([Blocks(n_points, 3, faces)], (6,), torch.int64)
    table = table[table[:, 4] != table[:, 5]]
    return PolyMesh.from_faces(points, table[:, :4], table[:, 4], table[:, 5])


def hexahedral_box(
    n: int | Sequence[int] = 4,
    size: float | Sequence[float] = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    device_mesh: DeviceMesh | None = None,
) -> PolyMesh:
    """The box from the origin to `size`, as `n` equal hexahedra along each axis.

    `n` and `size` are one number or three. Points and cells are ordered by x, then y, then z.
    """
    _, ny, nz = steps = per_axis(partial(checked_count, low=1), "n", n, 3)
    return _from_cubes(
        Target(dtype, device, device_mesh), steps, size, lambda i, j, k: (i * ny + j) * nz + k
    )


def polyhedral_box(
    n: int | Sequence[int] = 4,
    size: float | Sequence[float] = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    device_mesh: DeviceMesh | None = None,
) -> PolyMesh:
    """The box from the origin to `size`, as `n` bricks along each axis, staggered as in a wall.

    A brick is a polyhedron with ten faces and four hanging points. Every other column along z is
    shifted by half a brick, and ends in two hexahedra. `n` and `size` are one number or three.
    """
    nx, ny, nz = per_axis(partial(checked_count, low=1), "n", n, 3)
    target = Target(dtype, device, device_mesh)
    shifts = ((target.ids(nx)[:, None] + target.ids(ny)) % 2).view(-1)
    starts = offsets_of(nz + shifts)
    return _from_cubes(
        target,
        (nx, ny, 2 * nz),
        size,
        lambda i, j, k: starts[i * ny + j] + (k + shifts[i * ny + j]) // 2,
    )
