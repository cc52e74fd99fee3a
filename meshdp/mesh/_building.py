"""Other ways to build a Mesh: from each rank's piece, and from polygons."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.cells import M, as_tensor, checked_data, checked_points, signature_of
from meshdp.core.comm import group_of, on_device
from meshdp.core.fields import Transfer, map_fields
from meshdp.core.rows import Halo, Layout, Ragged, check_range, index_range
from meshdp.core.tensor import common_group, layout_of, on_one_group, unwrap, wrap
from meshdp.core.topology import Coordinates, triangulate
from meshdp.errors import MeshTypeError, MeshValueError


def from_local(cls: type[M], piece: M, dm: DeviceMesh) -> M:
    """Join each rank's dense piece, whose cells hold its own point ids. No rows move.

    Seams are not welded: `clean()` does that. The pieces must agree on dtypes, keys and patch
    names, and an empty one needs the same keys. Differentiable.
    """
    group = group_of(dm)
    with group.agreed():
        if not isinstance(piece, cls) or piece.is_sharded:
            raise MeshTypeError("each rank must pass a dense Mesh")
    group.require_same_entries(signature_of(piece, by_row=True))
    piece = on_device(piece, group)
    points, cells = (Layout.of_local(group, n) for n in (piece.n_points, piece.n_cells))
    return piece.replace(
        points=wrap(piece.points, points),
        cells=wrap(piece.cells + points.start, cells),
        point_data=map_fields(piece.point_data, lambda x: wrap(x, points)),
        cell_data=map_fields(piece.cell_data, lambda x: wrap(x, cells)),
    )


def _integers(value: Any, what: str, device: torch.device) -> Tensor:
    x = as_tensor(value, what)
    if x.numel() and (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool):
        raise MeshTypeError(f"{what} must be integers, got {x.dtype}")
    return x.to(device, torch.int64)


def _counts_and_ids(polygons: Any, counts: Any, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each polygon's size and all their point ids, from any of the accepted forms."""
    if counts is None and hasattr(polygons, "counts"):
        polygons, counts = polygons.indices, polygons.counts
    elif counts is None and not isinstance(polygons, (Tensor, np.ndarray)):
        try:
            counts, polygons = [len(p) for p in polygons], list(chain.from_iterable(polygons))
        except TypeError:
            raise MeshTypeError(
                "polygons must be lists of point ids, or come with counts"
            ) from None
    ids = _integers(polygons, "polygons", device)
    if counts is None:
        if ids.ndim != 2:
            raise MeshValueError(f"polygons must have shape (M, k), got {tuple(ids.shape)}")
        rows, layout = unwrap(ids), layout_of(ids)
        is_used = (rows != -1).flip(1).cummax(1).values.flip(1)  # all but the trailing -1s
        flat = rows[is_used]
        return wrap(is_used.sum(1), layout), wrap(flat, Layout.of_local(layout.group, len(flat)))
    counts = _integers(counts, "counts", device)
    if ids.ndim != 1 or counts.ndim != 1:
        raise MeshValueError("with counts, both polygons and counts must be flat")
    return counts, ids


def from_polygons(
    cls: type[M],
    points: Any,
    polygons: Any,
    point_data: Any = None,
    cell_data: Any = None,
    global_data: Any = None,
    *,
    counts: Any = None,
    patch_names: Sequence[str] | None = None,
) -> M:
    """A triangle mesh from polygons, which may be concave or have collinear points.

    A polygon of n points gives n - 2 consecutive triangles with its winding; a convex one,
    the fan from its first point. Differentiable in points and fields.

    Parameters
    ----------
    points : (N, 2) or (N, 3) float tensor
    polygons : list of lists, (M, k) integer tensor, or Adjacency
        Global point ids. A tensor's rows may be padded at the end with -1.
    point_data, global_data, patch_names
        As for `Mesh`.
    cell_data : dict or TensorDict, optional
        A row for each polygon, which its triangles all get. "source_cell", added if absent,
        gives the polygon.
    counts : (M,) integer tensor, optional
        Each polygon's size, if `polygons` is one flat list of ids.

    Notes
    -----
    If any of `points`, `polygons` and `counts` is sharded so is the mesh, and plain ones are
    taken as replicated. Triangles stay on their polygon's rank; only halo points are sent.
    """
    points = checked_points(points)
    counts, ids = _counts_and_ids(polygons, counts, points.device)
    group = common_group(points, counts, ids)
    points, counts, ids = on_one_group(points, counts, ids)
    sizes, layout = unwrap(counts), layout_of(counts)
    with group.agreed():
        for small in (sizes < 3).nonzero()[:1, 0].tolist():
            raise MeshValueError(
                f"polygon {layout.start + small} has {int(sizes[small])} points, but needs 3"
            )
    corners = Layout.of_local(group, int(sizes.sum()))
    if corners.total != len(ids):
        raise MeshValueError(f"counts sum to {corners.total}, but there are {len(ids)} ids")
    ids = unwrap(ids, corners)
    check_range(index_range(ids, group), len(points), negative=False, what="polygons: point id")
    halo = Halo(ids, layout_of(points))
    coordinates = Coordinates(halo.gather(unwrap(points.detach())))
    triangles = triangulate(coordinates, Ragged(sizes, halo.index))
    cells = Layout.of_local(group, len(triangles))
    source = wrap(torch.repeat_interleave(sizes - 2).add_(layout.start), cells)
    given = checked_data(cell_data, "cell_data", counts, points.device)
    cell_data = {"source_cell": source} | Transfer.of_rows(source)(given)
    triangles = wrap(halo.to_global(triangles), cells)
    return cls(points, triangles, point_data, cell_data, global_data, patch_names=patch_names)
