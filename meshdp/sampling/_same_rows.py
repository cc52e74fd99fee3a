"""Finding one mesh's cells or points among another's: by their ids, and checked by their places."""

from collections.abc import Iterator

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, bare, cell_rows, record_of, resolve_field
from meshdp.core.fields import aggregated
from meshdp.core.rows import leaders
from meshdp.core.simplices import length
from meshdp.core.tensor import layout_of, place_like, row_ids, select_rows, unwrap, wrap
from meshdp.errors import MeshValueError
from meshdp.geometry import bounds, cell_areas, cell_centroids, point_areas
from meshdp.spatial import knn

# How far a row may lie from its partner, in its own widths. The pieces of a warped cell have a
# centre that is not quite the cell's.
_NEAR, _NEAR_IF_SPLIT = 0.01, 0.1
_ROUNDINGS = 4


def rows_among(mesh: MeshBase, other: MeshBase, source: str) -> Tensor:
    """For each of the "cells" or "points" of `mesh`, the row of `other` that is the same.

    A piece of a split cell has that cell's row. Unless `mesh` is a subsample, all of `other` must
    be found. The meshes have the same ranks.
    """
    dtype = min(mesh.points.dtype, other.points.dtype, key=lambda x: x.itemsize)
    (here, sizes), (there, _) = (_places(x, source, dtype) for x in (mesh, other))
    widths = _widths(mesh, sizes)
    is_split = source == "cells" and len(here) > len(there)
    for rows in _candidates(_ids(mesh, source), _ids(other, source), here, there):
        if not (record_of(mesh).is_sample or _covers(rows, there)):
            continue
        found = here
        if is_split:
            whole = aggregated(sizes, rows, there, how="sum")
            widths = _widths(mesh, select_rows(whole, rows))
            found = select_rows(aggregated(here, rows, there, sizes), rows)
        allowed = (_NEAR_IF_SPLIT if is_split else _NEAR) * widths
        allowed = allowed + _ROUNDINGS * torch.finfo(dtype).eps * length(here)
        is_near = length(found - select_rows(there, rows)) <= allowed
        if (is_near | (widths == 0) if is_split else is_near).all():
            return rows
    counts = sorted((len(here), len(there)))
    raise MeshValueError(
        f"the meshes don't have the same {source}: "
        + (
            f"one has {counts[0]:,} and the other {counts[1]:,}"
            if counts[0] != counts[1]
            else f"both have {counts[0]:,}, but not in the same places"
        )
        + ". sampling.transfer_fields carries fields from one mesh to another"
    )


def places_of_rows(mesh: MeshBase, source: str, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """And how far from each its partner may lie, if that is as precise as `dtype`."""
    here, sizes = _places(mesh, source, dtype)
    return here, _NEAR * _widths(mesh, sizes) + _ROUNDINGS * torch.finfo(dtype).eps * length(here)


def _places(mesh: MeshBase, source: str, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """And the rows' measures. Points are rounded alike first, as a sliver's centre feels that."""
    if mesh.points.dtype != dtype or mesh.points.requires_grad:
        mesh = bare(mesh, mesh.points.detach().to(dtype))
    if source == "cells":
        return cell_centroids(mesh).double(), cell_areas(mesh).double()
    sizes = point_areas(mesh) if mesh.n_manifold_dims else torch.zeros_like(mesh.points[:, 0])
    return mesh.points.double(), sizes.double()


def _widths(mesh: MeshBase, sizes: Tensor) -> Tensor:
    """Every point of a cloud has the width that it would have on a line through the cloud."""
    if mesh.n_manifold_dims or not len(sizes):
        return sizes ** (1 / max(mesh.n_manifold_dims, 1))
    low, high = bounds(mesh.detach()).double()
    return sizes + float((high - low).norm()) / len(sizes)


def _ids(mesh: MeshBase, source: str) -> Tensor | None:
    name = f"source_{source[:-1]}"
    if name not in getattr(mesh, f"{source[:-1]}_data"):
        return None
    ids = resolve_field(mesh, name, source)[0]
    return place_like(ids.long(), _rows(mesh, source)) if ids.ndim == 1 else None


def _rows(mesh: MeshBase, source: str) -> Tensor:
    return mesh.points if source == "points" else cell_rows(mesh)


def _candidates(
    ours: Tensor | None, theirs: Tensor | None, here: Tensor, there: Tensor
) -> Iterator[Tensor]:
    """Ids may count the rows of a third mesh, or of the other, or have been dropped from one.

    The last try is the nearest row, as for patches that were merged in another order.
    """
    tried = [(ours, theirs), (ours, row_ids(there)), (row_ids(here), theirs)]
    is_as_long = len(here) == len(there)
    if is_as_long and ours is not None and theirs is not None and _are_equal(ours, theirs):
        tried = []
    for wanted, held in tried:
        if wanted is not None and held is not None and (rows := _joined(wanted, held)) is not None:
            yield rows
    if is_as_long:
        yield row_ids(here)
        yield place_like(knn(there, here, 1).indices[:, 0].clamp(min=0), here)


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return bool((a == place_like(b, a)).all())


def _joined(wanted: Tensor, held: Tensor) -> Tensor | None:
    """Where each wanted id is first held, or None unless they all are."""
    both = torch.cat([held, wanted])
    first = wrap(leaders(unwrap(both)[:, None], layout_of(both)), layout_of(both))[len(held) :]
    return None if (first >= len(held)).any() else place_like(first, wanted)


def _covers(rows: Tensor, there: Tensor) -> bool:
    return bool((aggregated(torch.ones_like(rows), rows, there, how="sum") > 0).all())
