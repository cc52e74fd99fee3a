"""Random points on cells. They depend on (seed, global id) alone, and so not on the split."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from meshdp.core import checked_count
from meshdp.core.cells import (
    B,
    MeshBase,
    cell_layout,
    cell_rows,
    has_polytopes,
    ranks_of,
    record_of,
    selected_ids,
    traits_of,
)
from meshdp.core.comm import SOLO
from meshdp.core.fields import Key, KeyPath, TensorDict, Transfer, aggregated, with_fields
from meshdp.core.polytopes import pieces_of, simplices_of, whole_cells
from meshdp.core.rows import Layout, Route, by_row, offsets_of, shared_seed, uniform
from meshdp.core.simplices import safe_divide
from meshdp.core.tensor import for_each_row, layout_of, row_ids, select_rows, total, unwrap, wrap
from meshdp.errors import MeshValueError
from meshdp.fields import as_cloud, density_of, with_weights
from meshdp.geometry import cell_areas
from meshdp.sampling._interpolate import chosen_fields, copied, interpolated, joined, labels_among
from meshdp.transformations import each_sample

_CDF_BITS = 61


def _agreed_seed(mesh: MeshBase, seed: int | None) -> int:
    ranks_of(mesh).require_same(seed, "the seed")
    return shared_seed(
        None if seed is None else checked_count(seed, "seed", -(1 << 63)), ranks_of(mesh)
    )


def _uniform_barycentric(corners: Tensor, seed: int) -> Tensor:
    """The gaps between d sorted uniform numbers are uniform on a d-simplex."""
    layout = layout_of(corners)
    ids = layout.ids(corners.device)
    ends = [torch.full_like(ids, end, dtype=torch.float64) for end in (0, 1)]
    cuts = [uniform(seed, ids, stream) for stream in range(1, corners.shape[1])]
    return wrap(torch.stack(ends + cuts, 1).sort(1).values.diff(dim=1), layout)


def _piece_measures(mesh: MeshBase) -> Tensor:
    """Those of `simplices_of(mesh)`, scaled to add up to their cells', as if they weren't
    warped."""
    if not has_polytopes(mesh):
        return cell_areas(mesh)
    parents, areas = pieces_of(mesh).parents(), cell_areas(simplices_of(mesh)).double()
    scales = safe_divide(
        cell_areas(mesh).double(), aggregated(areas, parents, cell_rows(mesh), how="sum")
    )
    return areas * select_rows(scales, parents)


def _drawn_pieces(mesh: MeshBase, cells: Tensor, seed: int) -> Tensor:
    """One piece of each of these cells, with a chance in proportion to its measure."""
    pieces, layout = pieces_of(mesh), layout_of(cells)
    shares = safe_divide(
        _piece_measures(mesh), select_rows(cell_areas(mesh).double(), pieces.parents())
    ).detach()
    running = offsets_of((unwrap(shares).nan_to_num(0, 0) * 2**30).long() + 1)
    ends, own = running[offsets_of(unwrap(pieces.counts))], cell_layout(mesh)
    ids = unwrap(cells)
    route = Route.to_owners(ids, own) if own.is_sharded else Route(torch.zeros_like(ids), SOLO)
    rows, draws = route.send(ids) - own.start, route.send(uniform(seed, layout.ids(mesh.device)))
    found = torch.searchsorted(
        running, ends[rows] + (draws * (ends[rows + 1] - ends[rows])).long(), right=True
    )
    return wrap(route.reply(found + (layout_of(shares).start - 1)), layout)


def sample_random_points_on_cells(
    mesh: MeshBase, cell_indices: Any = None, *, seed: int | None = None
) -> Tensor:
    """(n, D): a uniformly random point in each of the given cells, or in every cell.

    Parameters
    ----------
    cell_indices : ids, mask or slice, optional
        A cell that is listed twice gets two independent points.
    seed : int, optional
        By default it is drawn from the first rank's torch generator.

    Notes
    -----
    The result is sharded if the mesh is, like the indices if they are, and is the same for any
    rank count. Differentiable in the mesh's points. The rows of remote cells are sent.
    """
    seed, corners, rows = _agreed_seed(mesh, seed), simplices_of(mesh).cells, cell_rows(mesh)
    ids = None if cell_indices is None else selected_ids(cell_indices, rows, "cell")
    if has_polytopes(mesh):
        ids = _drawn_pieces(mesh, row_ids(rows) if ids is None else ids, seed)
    corners = corners if ids is None else corners[ids]
    return Transfer.of_weights(corners, _uniform_barycentric(corners, seed)).field(
        (), simplices_of(mesh).points
    )


def _integer_shares(areas: Tensor) -> Tensor:
    """Local integers in proportion to the areas, that sum to under 2^61 over all ranks.

    Unlike float sums, their running sums don't depend on the split.
    """
    group, largest = layout_of(areas).group, float(areas.max())
    scaled = unwrap(areas).to(torch.float64, copy=True).div_(largest)
    unit = 2 ** (_CDF_BITS - len(areas).bit_length())
    bound = group.sum(scaled.mul_(unit).long().sum()) + len(areas)
    return scaled.mul_(2**_CDF_BITS / bound).long()


def _drawn_cells(areas: Tensor, n: int, seed: int) -> Tensor:
    """Ascending cell ids in even shards: one from each of n equal parts of the total area."""
    cells = layout_of(areas)
    running = _integer_shares(areas).cumsum_(0)
    line = Layout.of_local(cells.group, int(running[-1]) if len(running) else 0)
    samples = Layout.even(cells.group, n)
    ids = samples.ids(areas.device)
    spots = (ids + uniform(seed, ids)).mul_(line.total / n).long().clamp_(max=line.total - 1)
    route = Route.to_owners(spots, line)
    found = torch.searchsorted(running, route.send(spots) - line.start, right=True)
    return wrap(route.reply(found + cells.start), samples)


def sample_surface(
    mesh: B,
    n: int,
    seed: int | None = None,
    *,
    labels: Iterable[Key] = (),
    weight_key: Key = "weight",
) -> B:
    """Draw n points, uniformly by length, area or volume: the same points for any rank count.

    Of a batch, n are drawn from each sample. The draw is stratified: the cells, in order, are cut
    into n parts of equal measure, and each gives one point. So the points come in cell order, and a
    slice of them is no uniform sample.

    Parameters
    ----------
    seed : int, optional
        By default it is drawn from the first rank's torch generator.
    labels : list of keys
        More point fields to take as labels, as integers are by default. A label has the value at
        the vertex of highest barycentric weight.
    weight_key : key
        Where the quadrature weights go. Each is the total measure over n, so `(weight * f).sum()`
        is an unbiased estimate of the integral of f. Other measures are shared out likewise.

    Returns
    -------
    Mesh
        A point cloud in even shards. Its `point_data` has the weights, the interpolated point
        fields, `source_cell`, and the cell fields: under "cell_data" where a point field has the
        same key. Differentiable in the points and fields, but not in which cells are drawn. The
        rows of remote cells are sent.
    """
    ranks_of(mesh).require_same(n, "the number of samples")
    n, seed = checked_count(n, "n", 1), _agreed_seed(mesh, seed)
    if record_of(mesh).n_samples:
        options = {"labels": labels, "weight_key": weight_key}
        return each_sample(mesh, lambda x, i: sample_surface(x, n, seed + i, **options))  # type: ignore[arg-type]
    of_points, of_cells = chosen_fields(mesh, "points"), chosen_fields(mesh, "cells")
    label_paths, record = labels_among(mesh, of_points, labels), record_of(mesh)
    areas, pieces = _piece_measures(mesh), simplices_of(mesh)
    size = total(areas)
    if not 0 < size < torch.inf:
        raise MeshValueError(f"can't sample a mesh whose cells measure {size.item()} in all")
    cells = _drawn_cells(areas.detach(), n, seed)
    corners, cells = pieces.cells[cells], whole_cells(mesh, cells)
    transfer = Transfer.of_weights(corners, _uniform_barycentric(corners, seed))
    weight = torch.ones_like(cells, dtype=torch.float64) * for_each_row(size / n, cells)

    def shared_out(group: str, fields: dict[KeyPath, Tensor], move: Callable[[dict], dict]) -> dict:
        dtypes = {p: x.dtype for p, x in fields.items() if traits_of(mesh, group, p, x).adds_up}
        found = move(fields | {path: density_of(mesh, group, fields[path]) for path in dtypes})
        return found | {p: (found[p] * by_row(weight, found[p])).to(x) for p, x in dtypes.items()}

    of_points.pop(record.weight or (), None)
    of_points = shared_out(
        "point_data", of_points, lambda x: interpolated(mesh, transfer, x, label_paths)
    )
    if ("source_point",) in of_points:
        of_points["source_point",] = torch.full_like(cells, -1)
    of_cells = {("source_cell",): cells} | shared_out(
        "cell_data", of_cells, lambda x: copied(x, cells)
    )
    weights = of_cells.pop(record.weight or (), weight.to(mesh.points.dtype))  # a subsample's count
    data = with_fields(TensorDict({}, [n]), "point_data", joined(of_points, of_cells), False)
    data = with_fields(data, "the mesh", {weight_key: weights}, False, "pass a weight_key")
    return with_weights(as_cloud(mesh, transfer.field((), pieces.points), data), weight_key, True)
