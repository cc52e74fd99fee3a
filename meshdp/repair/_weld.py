"""Welding exactly equal points, and collapsing a mesh's points onto chosen ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from meshdp.fields._access import ID_KEYS, Path, map_items, mean_dtype
from meshdp.fields._aggregate import scatter_aggregate
from meshdp.repair._equal import is_own_lowest, lowest_equal_anywhere
from meshdp.repair._subset import Subset
from meshdp.sharded._layout import Layout
from meshdp.sharded._look_up import look_up
from meshdp.sharded._placement import layout_of, place, unwrap, wrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def lowest_equal(points: Tensor) -> Tensor:
    """For each of this rank's rows of `(N, D)` points, the lowest global id of an equal one.

    -0 equals 0, and a point with a NaN equals only itself.
    """
    layout = layout_of(points)
    return lowest_equal_anywhere(unwrap(points.detach()), layout.start, layout.group)


def survivors(lowest: Tensor, layout: Layout) -> Subset:
    """The points that name themselves, in a local part of `lowest`."""
    return Subset(is_own_lowest(lowest, layout.start), layout)


def collapse_points(
    mesh: Mesh, lowest: Tensor, kept: Subset | None = None, *, average: bool = False
) -> tuple[Mesh, Tensor]:
    """Replace each point by the lowest of its cluster, which the local `lowest` names.

    The survivors keep their order, coordinates and data, but with `average` float data is the mean
    over the merged points. All cells stay. `kept` is `survivors`, if the caller has it. Returns the
    mesh, and the map from old ids to new, which overwrites `lowest`. Differentiable.
    """
    layout = mesh._point_layout
    kept = kept or survivors(lowest, layout)
    if not kept.n_removed:
        return mesh.replace(), wrap(lowest, layout)
    new_ids = kept.renumber_(lowest)
    points, point_map = kept.take(mesh.points), wrap(new_ids, layout)

    def field(path: Path, x: Tensor) -> Tensor:
        if average and mean_dtype(x.dtype) == x.dtype and path not in ID_KEYS:
            return scatter_aggregate(place(x, layout), point_map, points.detach())
        return kept.take(x)

    cells = wrap(look_up(new_ids, layout, unwrap(mesh.cells)), mesh._cell_layout)
    point_data = map_items(mesh.point_data, field)
    return mesh.replace(points=points, cells=cells, point_data=point_data), point_map
