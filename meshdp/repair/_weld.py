"""Welding exactly equal points, and collapsing a mesh's points onto chosen ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from meshdp.fields._access import ID_KEYS, Path, map_items, mean_dtype
from meshdp.fields._aggregate import scatter_aggregate
from meshdp.repair._equal import is_own_lowest, lowest_equal_anywhere
from meshdp.repair._subset import Subset, look_up
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import layout_of, place, unwrap, wrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def lowest_equal(points: Tensor, candidates: Tensor | None = None) -> Tensor:
    """For each of `(N, D)` points, the lowest global id of an exactly equal one.

    -0 equals 0, and a point with a NaN equals only itself. With an `(N,)` mask, only those points
    are compared, or sent. The result is laid out like `points`.
    """
    layout, rows = layout_of(points), unwrap(points.detach())
    if candidates is None:
        return wrap(lowest_equal_anywhere(rows, layout.start, layout.group), layout)
    chosen = unwrap(candidates, layout).nonzero()[:, 0]
    among = Layout.of_local(layout.group, len(chosen))
    found = lowest_equal_anywhere(rows[chosen], among.start, layout.group)
    lowest = layout.ids(rows.device)
    lowest[chosen] = look_up(chosen + layout.start, among, found)
    return wrap(lowest, layout)


def survivors(lowest: Tensor, layout: Layout) -> Subset:
    """The points that name themselves, in a local part of `lowest`."""
    return Subset(is_own_lowest(lowest, layout.start), layout)


def collapse_points(
    mesh: Mesh, lowest: Tensor, kept: Subset | None = None, *, average: bool = False
) -> tuple[Mesh, Tensor]:
    """Replace each point i by point `lowest[i]`, which must name itself. Differentiable.

    The survivors keep their order, coordinates and data, but with `average` float data is the mean
    over the merged points. All cells stay. `kept` is `survivors`, if the caller has it. Returns the
    mesh, and the map from old ids to new.
    """
    layout = mesh._point_layout
    lowest = unwrap(lowest, layout)
    kept = kept or survivors(lowest, layout)
    if not kept.n_removed:
        return mesh.replace(), wrap(lowest, layout)
    new_ids = look_up(kept.new_ids, layout, lowest)
    points, point_map = kept.take(mesh.points), wrap(new_ids, layout)

    def field(path: Path, x: Tensor) -> Tensor:
        if average and mean_dtype(x.dtype) == x.dtype and path not in ID_KEYS:
            return scatter_aggregate(place(x, layout), point_map, points.detach())
        return kept.take(x)

    cells = wrap(look_up(new_ids, layout, unwrap(mesh.cells)), mesh._cell_layout)
    point_data = map_items(mesh.point_data, field)
    return mesh.replace(points=points, cells=cells, point_data=point_data), point_map


def weld(mesh: Mesh, candidates: Tensor | None = None) -> Mesh:
    """Merge exactly equal points, among `candidates` if given. The first one's data stays."""
    return collapse_points(mesh, lowest_equal(mesh.points, candidates))[0]


def weld_soup(corners: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows of `(n, D)` corners in order of first use, and each corner's id in them.

    The ids are laid out like the corners, so `ids.view(-1, 3)` is a triangle soup's cells.
    """
    layout, lowest = layout_of(corners), unwrap(lowest_equal(corners))
    kept = survivors(lowest, layout)
    return kept.take(corners), wrap(look_up(kept.new_ids, layout, lowest), layout)
