"""Running kernels on blocks of triangles, which a CPU works through with SIMD.

A kernel copies a block's corners into columns, computes on the columns, and stores the results or
adds them to the points. On a GPU a block is one triangle.
"""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.kernels import CELL_BLOCK, CellBlocks, Kernels, block_on, zeros
from meshdp.core.simplices import in_3d


def block_kernels(name: str, dtype: torch.dtype, device: torch.device) -> Any:
    return Kernels(name, dtype, block_on(device, CELL_BLOCK))


def triangle_sums(kernel: Any, width: int, points: Tensor, cells: Tensor, **args: Any) -> Tensor:
    """`(n, width)` float64 sums at the local points.

    The kernel takes `(low, high, spans, points, cells, **args, sums)`.
    """
    blocks, sums = CellBlocks(cells), zeros((len(points), width), torch.float64, points.device)
    blocks.scatter(kernel, len(sums), points=points, cells=cells, **args, sums=sums)
    return sums


def triangle_gradients(
    kernel: Any, points: Tensor, cells: Tensor, gradient: Tensor, **options: Any
) -> Tensor:
    """The points' gradient from that of the sums, by an adjoint of `triangle_sums`."""
    columns = gradient if gradient.ndim == 2 else gradient[:, None]
    sums = triangle_sums(kernel, 3, in_3d(points), cells, gradient=columns, **options)
    return sums[:, : points.shape[1]].to(points.dtype)
