"""Carrying fields from a surface to its decimated form.

Matches are sought only among the triangles that the collapses have related, so a thin part's two
sides never mix, as they would in a search of all space.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cell_layout, corner_halo, point_layout
from meshdp.core.fields import Transfer, aggregated, weighted
from meshdp.core.kernels import Kernels, empty, launch, longs
from meshdp.core.rows import Halo, Layout, Route, by_row, look_up, positions, take_rows
from meshdp.core.tensor import layout_of, row_ids, select_rows, totals, unwrap, wrap
from meshdp.fields import density_of
from meshdp.geometry import cell_areas
from meshdp.remeshing._fans import Fans, with_neighbours

_KERNELS = Kernels("meshdp.remeshing._carry_kernels")


class Descent(NamedTuple):
    """What the collapses made of a mesh. The tensors are local."""

    mesh: MeshBase
    places: Tensor  # the old points, scaled as in the fans
    patches: Tensor  # of the old cells, as in the fans
    heirs: Tensor  # the point that each old point has become
    fans: Fans
    layout: Layout  # of the fans


def to_points(descent: Descent, ids: Tensor) -> Transfer:
    """To the fans with these global `ids`, from the nearest place on the old surface."""
    mesh, places, _, heirs, fans, layout = descent
    corners, cells = corner_halo(mesh), cell_layout(mesh)
    halo = Halo(corners.take(heirs), layout)
    gaps = empty((cells.n_local, 3), torch.float32, places.device)
    launch(
        _KERNELS.corner_gaps,
        cells.n_local,
        cells=corners.index,
        old=corners.gather(places),
        heirs=halo.index,
        places=halo.gather(fans.places),
        gaps=gaps,
        grain=4096,
    )
    keys = (
        gaps.view(torch.int32).long().bitwise_left_shift_(32).add_(cells.ids(gaps.device)[:, None])
    )
    chosen = Halo(unwrap(ids), layout)
    nearest = chosen.take(halo.put(keys, "amin")) & 0xFFFFFFFF
    parents = look_up(unwrap(mesh.cells), cells, nearest)
    found = empty((len(parents), 4), torch.float64, places.device)
    launch(
        _KERNELS.corner_weights,
        len(parents),
        corners=look_up(places, point_layout(mesh), parents),
        places=chosen.take(fans.places),
        out=found,
        grain=4096,
    )
    is_new = (found[:, 3] > 0) | (found[:, :3].amax(1) < 1)
    parts = (wrap(x.contiguous(), layout_of(ids)) for x in (parents, found[:, :3]))
    return Transfer.of_weights(*parts).new_where(wrap(is_new, layout_of(ids)))


def _covering_cells(descent: Descent, rows: Tensor) -> Tensor:
    """For these own old cells, the first id of the new cell that is nearest to the centroid."""
    mesh, places, patches, heirs, fans, layout = descent
    corners = corner_halo(mesh)
    cells, local = take_rows(corners.index, rows), corners.gather(places)
    a, b, c = (take_rows(local, column) for column in cells.unbind(1))
    centres = a.add_(b).add_(c).div_(3)
    ids = take_rows(corners.gather(heirs), cells[:, 0])
    route, (near, halo) = Route.to_owners(ids, layout), with_neighbours(fans, layout)
    asked = route.send(ids) + (halo.own.start - layout.start)
    found = longs(len(asked), asked)
    launch(
        _KERNELS.nearest_in_fan,
        len(asked),
        fans=near,
        rows=asked,
        centres=route.send(centres),
        patches=route.send(take_rows(patches, rows)),
        found=found,
        grain=1024,
    )
    return route.reply(found)


def to_cells(descent: Descent, parents: Tensor, new: MeshBase) -> Transfer:
    """Each new cell has the mean of the old ones that it covers, so a field keeps its range.

    A measure keeps its total over each patch. The means miss that by a little, which is shared out
    in proportion to their sizes.
    """
    old, layout = descent.mesh, cell_layout(descent.mesh)
    areas, new_areas = cell_areas(old).double(), cell_areas(new).double()
    rows = positions(unwrap(areas.detach()) > 0)
    used = Layout.of_local(layout.group, len(rows))
    sources = wrap(rows + layout.start, used)
    new_ids = aggregated(row_ids(parents), parents, old.cells, how="sum")
    targets = new_ids[wrap(_covering_cells(descent, rows), used)]
    areas = select_rows(areas, sources)
    means = Transfer.of_groups(sources, targets, parents, areas)
    is_bare = aggregated(torch.ones_like(targets), targets, parents, how="sum") == 0
    names, patch = wrap(descent.patches, layout)[parents].unique(return_inverse=True)
    old_patch = patch[targets]

    def integrals(x: Tensor, sizes: Tensor, patches: Tensor) -> Tensor:
        return totals(weighted(x.masked_fill(~x.isfinite(), 0), sizes), patches, len(names))

    def blend(x: Tensor) -> Tensor:
        mean = means.field((), x, is_label=False)
        return torch.where(by_row(is_bare, mean), select_rows(x, parents), mean)

    def share(x: Tensor) -> Tensor:
        density = density_of(old, "cell_data", x)
        mean = blend(density)
        sizes = mean.abs().nan_to_num(0, 0, 0)
        lost = integrals(select_rows(density, sources), areas, old_patch)
        lost = lost - integrals(mean, new_areas, patch)
        whole = integrals(sizes, new_areas, patch)
        shares = lost / whole.masked_fill(whole == 0, torch.inf)
        return weighted(mean + sizes * select_rows(shares, patch), new_areas)

    return Transfer(Transfer.of_rows(parents).copy, blend, share=share)
