"""Splitting polygons into triangles, on one rank."""

import copy

import torch
from torch import Tensor

from meshdp.core.kernels import Kernels, empty, launch
from meshdp.core.rows import Ragged, positions, runs
from meshdp.errors import MeshValueError

LARGE = 256  # a concave polygon with more corners has a search tree
MOST_TESTS = 1 << 9  # of its nodes, for each corner


class Coordinates:
    """Points as the splitting kernels take them: float64 in 3D, with their dtype's rounding."""

    def __init__(self, points: Tensor) -> None:
        if points.shape[1] not in (2, 3):
            raise MeshValueError(f"only points in 2D or 3D can be split, got {points.shape[1]}D")
        self.rounding = torch.finfo(points.dtype).eps
        self.xyz = empty((len(points), 3), torch.float64, points.device)
        self.xyz[:, : points.shape[1]] = points.detach()
        self.xyz[:, points.shape[1] :] = 0


def triangulate(points: Coordinates, polygons: Ragged, canonical: bool = False) -> Tensor:
    """The n - 2 triangles of each polygon of n >= 3 points, in order and with its winding.

    A convex polygon becomes a fan from its first point. With `canonical` the triangles depend on
    neither its first point nor its direction, so two cells split a shared face alike.
    """
    large = positions(polygons.sizes > LARGE)
    if len(large) and not large.is_cpu:
        return _with_large_on_host(points, polygons, large, canonical)
    ids, device = polygons.values.contiguous(), polygons.values.device
    triangles = empty((len(ids) - 2 * len(polygons), 3), torch.int64, device)
    links = empty((len(ids), 3), torch.int32, device)  # touched only for concave polygons
    n = len(ids) if len(large) else 0
    shapes = {(n, 2): torch.int32, (n,): torch.int64, (n, 4): torch.float64}
    turns, keys, boxes = (empty(shape, dtype, device) for shape, dtype in shapes.items())
    kernel = Kernels("meshdp.core.topology.polygon_kernels").clip_ears
    launch(
        kernel,
        len(polygons),
        points=points.xyz,
        ids=ids,
        offsets=polygons.offsets,
        rounding=points.rounding,
        canonical=canonical,
        most_tests=float(MOST_TESTS),
        links=links,
        turns=turns,
        keys=keys,
        boxes=boxes,
        out=triangles,
        grain=4096,
    )
    for size in polygons.sizes[large[triangles[polygons.offsets[large] - 2 * large, 0] < 0]][:1]:
        raise MeshValueError(f"a polygon of {int(size)} corners is too intricate to split")
    return triangles


def _with_large_on_host(
    points: Coordinates, polygons: Ragged, large: Tensor, canonical: bool
) -> Tensor:
    """A polygon has one thread, and a GPU's is too slow for the rim of a hole or of a cut."""
    sizes, small = polygons.sizes, positions(polygons.sizes <= LARGE)
    used, corners = polygons.take(large).values.unique(return_inverse=True)
    on_host = copy.copy(points)
    on_host.xyz = points.xyz[used].cpu()
    of_large = triangulate(on_host, Ragged(sizes[large].cpu(), corners.cpu()), canonical)
    of_small = triangulate(points, polygons.take(small), canonical)
    triangles = of_small.new_empty(len(of_small) + len(of_large), 3)
    for rows, found in ((small, of_small), (large, used[of_large.to(used.device)])):
        triangles[runs(polygons.offsets[rows] - 2 * rows, sizes[rows] - 2)] = found
    return triangles
