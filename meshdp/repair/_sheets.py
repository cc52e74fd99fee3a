"""Which cells of a surface or curve must wind alike. Tensors are local.

A *sheet* is a set of cells that facets of exactly two cells join.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cell_layout, has_polytopes, ranks_of
from meshdp.core.kernels import Kernels, empty, launch
from meshdp.core.polytopes import joins_of, side_leaders, sides_of
from meshdp.core.rows import Components, Layout, Route, components, is_leader, look_up, positions
from meshdp.core.simplices import has_repeat
from meshdp.core.topology import facets_of

KERNELS = Kernels("meshdp.repair._orient_kernels")


class Loose(NamedTuple):
    """The facets that don't have exactly two cells, each whole on one rank."""

    counts: Tensor  # of each one's sides, which are consecutive in the rest
    signs: Tensor  # the direction in which each side crosses its facet
    at_cells: Callable[[Tensor], Tensor]  # a value of the own cells, for each side. A collective


def _of_simplices(mesh: MeshBase) -> tuple[Tensor, Tensor, Loose | None]:
    faces = facets_of(mesh)
    n, cells, halo = faces.layout.n_local, faces.star.vertices, faces.star.cells
    links = empty((n, 2), torch.int64, cells.device)
    disagree = empty((n,), torch.bool, cells.device)
    launch(
        KERNELS.facet_links,
        n,
        offsets=faces.sides.offsets,
        sides=faces.sides.values,
        cells=cells.reshape(-1),
        width=cells.shape[1],
        links=links.view(-1),
        disagree=disagree,
    )
    if has_repeat(cells).any():  # a collapsed cell has no winding
        is_proper = ~has_repeat(cells)[links].any(1)
        links, disagree = links[is_proper], disagree[is_proper]
    if not ranks_of(mesh).any(faces.n_unpaired > 0):
        return halo.to_global(links), disagree, None
    unpaired = positions(faces.sides.sizes != 2)
    sides = faces.sides.take(unpaired[faces.is_proper(unpaired)])
    rows = faces.cells_of(sides.values)
    loose = Loose(sides.sizes, faces.signs_of(sides.values), lambda x: halo.gather(x)[rows])
    return halo.to_global(links), disagree, loose


def _of_polygons(mesh: MeshBase) -> tuple[Tensor, Tensor, Loose | None]:
    sides, (lowest, senses), (across, uses) = sides_of(mesh), side_leaders(mesh), joins_of(mesh)
    cells, later = sides.cell_ids(), positions(~is_leader(lowest, sides.layout.start) & (uses == 2))
    links = torch.stack([across[later], cells[later]], 1).long()
    disagree = look_up(senses, sides.layout, lowest[later]) == senses[later]
    unpaired = positions((uses != 2) & (uses != 0))
    if not ranks_of(mesh).any(len(unpaired) > 0):
        return links, disagree, None
    route = Route.to_owners(lowest[unpaired], sides.layout)
    counts = route.sort_by(lowest[unpaired]).unique_consecutive(return_counts=True)[1]
    ids, signs = route.send(cells[unpaired].long()), route.send(senses[unpaired])
    return links, disagree, Loose(counts, signs, lambda x: look_up(x, sides.cells, ids))


def sheets_of(mesh: MeshBase) -> tuple[Components, Loose | None]:
    """The sheets, whose parity is winding against their lowest cell, and where they end."""
    links, disagree, loose = (_of_polygons if has_polytopes(mesh) else _of_simplices)(mesh)
    return components(links, cell_layout(mesh), disagree), loose


def junctions(loose: Loose, sheet: Tensor, flips: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Pairs of sheets that end on one facet, and the sheets that end on a boundary facet.

    A sheet ends where its own cells don't cancel, so solids that only touch are not paired.
    """
    signs = loose.signs.long() * (1 - 2 * loose.at_cells(flips).long())
    keys = torch.repeat_interleave(loose.counts) * layout.total + loose.at_cells(sheet)
    keys, key = keys.unique(return_inverse=True)
    keys = keys[torch.zeros_like(keys).index_add_(0, key, signs) != 0]
    facet, sheet = keys // layout.total, keys % layout.total
    pairs = torch.stack([sheet[1:], sheet[:-1]], 1)[facet.diff() == 0]
    return pairs, sheet[loose.counts[facet] == 1]
