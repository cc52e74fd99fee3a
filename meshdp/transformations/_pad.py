"""Growing a mesh to fixed sizes, so that compiled code sees the same shapes."""

import math
from numbers import Real

import torch
from torch import Tensor

from meshdp.core import checked_count
from meshdp.core.cells import (
    B,
    Cells,
    MeshBase,
    Polytopes,
    cells_of,
    face_fields_of,
    has_polytopes,
    joined_polytopes,
    ranks_of,
    rebuilt,
    record_of,
    rim_of,
    traits_of,
)
from meshdp.core.fields import ID_KEYS, KeyPath, map_items
from meshdp.core.kernels import Fused
from meshdp.core.rows import Layout
from meshdp.core.tensor import allow_in_graph, common_group, select_rows, unwrap, wrap
from meshdp.errors import MeshValueError


@allow_in_graph
def _padded(x: Tensor, filler: Tensor, total: int) -> Tensor:
    """`x` with so many rows, in even shards. `filler` is a value, or the new rows."""
    layout = Layout.even(common_group(x), total)

    def append(rows: Tensor, more: Tensor) -> Tensor:
        return torch.cat([rows, more.expand(layout.n_local - len(rows), *rows.shape[1:])])

    return wrap(Fused(append)(unwrap(x, layout.window(0, len(x))), unwrap(filler)), layout)


def _fill_value(mesh: MeshBase, path: KeyPath, dtype: torch.dtype, value: float) -> float:
    if path in ID_KEYS:
        last = max(record_of(mesh).n_samples - 1, 0) * (path == ("batch",))
        value = -1 if path[0].startswith("source_") else last
    if dtype.is_floating_point or dtype.is_complex:
        return value
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return int(value) if low <= value <= high and value == int(value) else 0


@allow_in_graph
def _last_point(points: Tensor, n_rows: int, total: int) -> Tensor:
    """For each row after the first `n_rows`, on the rank that `_padded` gives it."""
    if not len(points):
        return torch.zeros((), dtype=points.dtype, device=points.device)
    new = Layout.even(common_group(points), total).window(n_rows, total)
    ids = torch.full((new.n_local,), len(points) - 1, device=points.device)
    return select_rows(points, wrap(ids, new))


def _padded_fields(mesh: MeshBase, group: str, value: float, total: int) -> dict:
    def pad_field(path: KeyPath, x: Tensor) -> Tensor:
        kind = traits_of(mesh, group, path, x).kind
        if kind == "position" and x.ndim == 2:
            return _padded(x, _last_point(mesh.points, len(x), total).to(x.dtype), total)
        number = 0 if kind in ("measure", "normal") else _fill_value(mesh, path, x.dtype, value)
        return _padded(x, torch.tensor(number, dtype=x.dtype, device=x.device), total)

    return map_items(getattr(mesh, group), pad_field)


def _padded_cells(mesh: MeshBase, n_points: int, n_cells: int) -> Tensor | Polytopes:
    point, d = torch.tensor(n_points - 1, device=mesh.device), mesh.n_manifold_dims
    if not has_polytopes(mesh):
        return _padded(mesh.cells, point, n_cells)
    layout = Layout.even(ranks_of(mesh), n_cells)
    new = layout.window(mesh.n_cells, layout.total)
    more = Polytopes.of(Cells.of_simplices(point.repeat(new.n_local, d + 1)), new, d, n_points)
    return joined_polytopes([cells_of(mesh), more], [0, 0, n_points]).placed(layout)


def pad(
    mesh: B,
    target_n_points: int | None = None,
    target_n_cells: int | None = None,
    data_padding_value: float = 0,
) -> B:
    """Append points and cells up to the given counts, and make the shards even.

    Padding points are copies of the last point, so the bounds stay. Padding cells collapse on the
    last padding point, so they have no measure and touch no real point. Differentiable. Rows that
    change rank are sent.

    Parameters
    ----------
    target_n_points, target_n_cells : int, optional
        By default the counts stay, but one point is added if padding cells need it.
    data_padding_value : number
        For the new rows of fields. An integer field that can't hold it gets 0. `source_point` and
        `source_cell` get -1, `patch_id` gets 0, and `batch` the last sample. Measures, weights and
        normals get 0, and positions the last point.
    """
    if not isinstance(data_padding_value, Real):
        raise MeshValueError(f"data_padding_value must be a number, got {data_padding_value!r}")
    n_cells = mesh.n_cells if target_n_cells is None else target_n_cells
    n_cells = checked_count(n_cells, "target_n_cells", mesh.n_cells)
    fewest = mesh.n_points + (n_cells > mesh.n_cells)
    n_points = fewest if target_n_points is None else target_n_points
    n_points = checked_count(n_points, "target_n_points", mesh.n_points)
    if n_points < fewest:
        raise MeshValueError(
            f"padding cells need a padding point to collapse on: target_n_points must be at "
            f"least {fewest}, got {n_points}"
        )
    return rebuilt(
        mesh,
        points=_padded(mesh.points, _last_point(mesh.points, mesh.n_points, n_points), n_points),
        cells=_padded_cells(mesh, n_points, n_cells),
        point_data=_padded_fields(mesh, "point_data", data_padding_value, n_points),
        cell_data=_padded_fields(mesh, "cell_data", data_padding_value, n_cells),
        rim=rim_of(mesh),
        faces=face_fields_of(mesh),
    )


def _next_power(n: int, base: float) -> int:
    if n == 0:
        return 0
    k = max(math.floor(math.log(n, base)) - 1, 0)  # a logarithm can round either way
    while int(base**k) < n:
        k += 1
    return int(base**k)


def pad_to_next_power(mesh: B, base: float = 1.5, data_padding_value: float = 0) -> B:
    """`pad` each count to the next `floor(base ** k)`, so that many meshes share a few shapes.

    A count of 0 stays. Where cells are padded, the points' target leaves room for a padding point.
    """
    if not (isinstance(base, Real) and 1 < base < math.inf):
        raise MeshValueError(f"base must be a number above 1, got {base!r}")
    n_cells = _next_power(mesh.n_cells, base)
    n_points = _next_power(mesh.n_points + (n_cells > mesh.n_cells), base)
    return pad(mesh, n_points, n_cells, data_padding_value)
