"""Running kernels on blocks of triangles, which a CPU works through with SIMD.

A kernel copies a block's corners into columns, computes on the columns, and stores the results or
adds them to the points. On a GPU a block is one triangle.
"""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.kernels import block_on, empty, launch, launch_scatter, load, zeros
from meshdp.core.simplices import in_3d

_BLOCK = 64


def block_kernels(name: str, dtype: torch.dtype, device: torch.device) -> Any:
    return load(name, dtype, block_on(device, _BLOCK))


def triangle_values(kernel: Any, width: tuple[int, ...], points: Tensor, cells: Tensor) -> Tensor:
    """`(M, *width)` from a kernel that takes `(start, points, cells, flat result)`."""
    out = empty((len(cells), *width), points.dtype, points.device)
    n_blocks = -(-len(cells) // block_on(points.device, _BLOCK))
    launch(kernel, n_blocks, points, cells, out.view(-1), grain=256)
    return out


def triangle_sums(kernel: Any, width: int, points: Tensor, cells: Tensor, *args: Any) -> Tensor:
    """`(n, width)` float64 sums at the local points.

    The kernel takes `(low, high, spans, points, cells, *args, sums)`.
    """
    size, device = block_on(points.device, _BLOCK), points.device
    n_blocks, reach = -(-len(cells) // size), None
    is_split = device.type == "cpu" and torch.get_num_threads() > 1
    spans = empty((n_blocks * is_split, 2), torch.int32, device)
    if len(spans):  # each block's range of points, by which a thread skips the others' blocks
        find_spans = load("meshdp.core.operators.span_kernels").find_spans
        launch(find_spans, n_blocks, cells.view(-1), 3 * size, spans, grain=1024)
        reach = float(spans.diff().float().mean())
    sums = zeros((len(points), width), torch.float64, device)
    arguments = spans, points, cells, *args, sums
    launch_scatter(kernel, n_blocks, len(sums), *arguments, grain=256, reach=reach)
    return sums


def triangle_gradients(kernel: Any, points: Tensor, cells: Tensor, *args: Any) -> Tensor:
    """The points' gradient, from an adjoint of `triangle_sums`. The last argument is the sums'."""
    *options, gradient = args
    columns = gradient if gradient.ndim == 2 else gradient[:, None]
    return triangle_sums(kernel, 3, in_3d(points), cells, *options, columns)[
        :, : points.shape[1]
    ].to(points.dtype)
