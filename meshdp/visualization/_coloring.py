"""What a picture's colours stand for: a field, the patches, the partition or the halo."""

import colorsys
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import (
    MeshBase,
    cell_layout,
    cells_of,
    corner_halo,
    own_cells,
    point_layout,
    ranks_of,
    resolve_field,
)
from meshdp.core.comm import Group
from meshdp.core.fields import Field, as_path
from meshdp.core.polytopes import on_piece_points, simplices_of
from meshdp.core.rows import bounds
from meshdp.core.tensor import unwrap, wrap_local
from meshdp.errors import MeshIndexError, MeshValueError
from meshdp.visualization._picture import Color, Colorbar

_PLAIN, _NOT_FINITE, _HALO = (0.55, 0.7, 0.86), (1.0, 0.0, 1.0), (0.85, 0.05, 0.1)
_SHADES = 256


class Coloring(NamedTuple):
    """`values` index the rows of `table`, for each local cell, or each local point and ghost."""

    values: Tensor
    table: Tensor
    on_points: bool = False
    colorbar: Colorbar | None = None
    legend: Sequence[tuple[str, Color]] = ()
    title: str = ""

    def paint(self, cells: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        values = (self.values[points] * weights).sum(1) if self.on_points else self.values[cells]
        if self.colorbar:  # the table's last row is for values that aren't finite
            shade = values.floor().clamp(0, _SHADES - 1)
            values = torch.where(values.isfinite(), shade, _SHADES).long()
        return self.table[values]


def _table(colors: Sequence[Sequence[float]], mesh: MeshBase) -> Tensor:
    return torch.tensor(colors, dtype=torch.float64, device=mesh.device)


def _palette(n: int) -> list[Color]:
    """Distinct colours. None is near the halo's red."""
    hues = (0.07 + 0.83 * ((0.62 + k * 0.618034) % 1) for k in range(n))
    tones = ((0.62, 0.88), (0.42, 0.95), (0.7, 0.66))
    return [colorsys.hsv_to_rgb(hue, *tones[k // 5 % 3]) for k, hue in enumerate(hues)]


def is_cloud(mesh: MeshBase) -> bool:
    """Whether the points are drawn, for want of cells."""
    return mesh.n_cells == 0


def plain(mesh: MeshBase) -> Coloring:
    layout = point_layout(mesh) if is_cloud(mesh) else cell_layout(mesh)
    zero = torch.zeros((), dtype=torch.int64, device=mesh.device)
    return Coloring(zero.expand(layout.n_local), _table([_PLAIN], mesh))


def _scalars(values: Tensor, label: str, component: int | None) -> tuple[Tensor, str]:
    width = math.prod(values.shape[1:])
    if values.is_complex():
        values, label = values.abs(), f"|{label}|"
    columns = values.reshape(len(values), width).double()
    if component is not None:
        if not -width <= component < width:
            raise MeshIndexError(f"component {component} is out of range: {label} has {width}")
        return columns[:, component], f"{label}[{component}]"
    return (columns[:, 0], label) if width == 1 else (columns.norm(dim=1), f"|{label}|")


def _limits(values: Tensor, group: Group, vmin: float | None, vmax: float | None) -> list[float]:
    least, most = map(float, bounds(values, group, finite=True))
    low, high = float(least if vmin is None else vmin), float(most if vmax is None else vmax)
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise MeshValueError(f"the colours must run from vmin up to vmax, not {low} to {high}")
    if high - low <= 1e-13 * abs(low):  # a constant takes the middle colour
        return [low - (abs(low) or 1) / 2, high + (abs(low) or 1) / 2]
    return [low, high]


def by_field(
    mesh: MeshBase,
    field: Field,
    data_source: str | None,
    component: int | None,
    cmap: str,
    vmin: float | None,
    vmax: float | None,
) -> Coloring:
    from matplotlib import colormaps

    if not isinstance(cmap, str) or cmap not in colormaps:
        raise MeshValueError(f"cmap must name a matplotlib colormap, such as viridis; got {cmap!r}")
    values, source = resolve_field(mesh, field, "points" if is_cloud(mesh) else data_source)
    name = "field" if isinstance(field, Tensor) else "/".join(as_path(field))
    values = on_piece_points(mesh, (), values) if source == "points" else values
    scalars, label = _scalars(unwrap(values).detach(), name, component)
    low, high = _limits(scalars, ranks_of(mesh), vmin, vmax)
    shades = (scalars - low) / (high - low) * _SHADES
    on_points = source == "points" and not is_cloud(mesh)
    colors = colormaps[cmap]([(k + 0.5) / _SHADES for k in range(_SHADES)])[:, :3].tolist()
    return Coloring(
        corner_halo(simplices_of(mesh)).gather(shades) if on_points else shades,
        _table([*colors, _NOT_FINITE], mesh),
        on_points,
        Colorbar(label, cmap, low, high),
        [("not finite", _NOT_FINITE)] * ranks_of(mesh).any(~scalars.isfinite().all()),
    )


def by_patch(mesh: MeshBase) -> Coloring:
    ids = unwrap(resolve_field(mesh, "patch_id", "cells")[0]).long().flatten()
    used = sorted(set().union(*ranks_of(mesh).all_gather_objects(ids.unique().tolist())))
    names, colors = dict(enumerate(mesh.patch_names)), _palette(len(used))
    legend = [(names.get(k, f"patch {k}"), color) for k, color in zip(used, colors)]
    values = torch.bucketize(ids, ids.new_tensor(used))
    return Coloring(values, _table([*colors, _PLAIN], mesh), legend=legend)


def _owners(ids: Tensor, sizes: Sequence[int]) -> Tensor:
    return torch.bucketize(ids.contiguous(), ids.new_tensor(sizes).cumsum(0), right=True)


def _split(mesh: MeshBase, parts: int | None) -> list[Sequence[int]]:
    """The points and the cells of each rank, or of each of `parts` even shards."""
    if parts is None:
        return [point_layout(mesh).sizes, cell_layout(mesh).sizes]
    totals = mesh.n_points, mesh.n_cells
    return [[n // parts + (k < n % parts) for k in range(parts)] for n in totals]


def by_partition(mesh: MeshBase, parts: int | None) -> Coloring:
    layout = point_layout(mesh) if is_cloud(mesh) else cell_layout(mesh)
    sizes, rows = (
        (_split(mesh, parts)[1], "cells") if mesh.n_cells else (_split(mesh, parts)[0], "points")
    )
    colors = _palette(len(sizes))
    legend = [(f"rank {k}: {n:,} {rows}", colors[k]) for k, n in enumerate(sizes)]
    return Coloring(_owners(layout.ids(mesh.device), sizes), _table(colors, mesh), legend=legend)


def by_halo(mesh: MeshBase, parts: int | None) -> Coloring:
    """The partition, paled, with the cells that use another rank's points picked out."""
    partition, (point_sizes, _) = by_partition(mesh, parts), _split(mesh, parts)
    if is_cloud(mesh):
        return partition
    corners = own_cells(cells_of(mesh)).corners
    cells, rows = corners.values.long(), corners.rows()
    rank = partition.values[rows]
    is_ghost = _owners(cells, point_sizes) != rank
    needs = (cells * len(point_sizes) + rank)[is_ghost].unique()
    n_ghosts = len(wrap_local(needs, ranks_of(mesh)).unique())
    pale = (0.5 + 0.5 * partition.table).tolist()
    legend = [(name, tuple(color)) for (name, _), color in zip(partition.legend, pale)]
    return Coloring(
        partition.values.index_fill(0, rows[is_ghost], len(pale)),
        _table([*pale, _HALO], mesh),
        legend=[("uses a ghost point", _HALO), *legend],
        title=f"{n_ghosts:,} ghosts, {n_ghosts / mesh.n_points:.1%} of the points",
    )
