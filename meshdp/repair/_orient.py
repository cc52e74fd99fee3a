"""Giving cells a consistent, outward or positive orientation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from meshdp.geometry._simplex import wedge
from meshdp.kernels._launch import launch, load
from meshdp.kernels._memory import converted, empty
from meshdp.neighbors._components import Components, components, number_components
from meshdp.neighbors._faces import Faces, faces_of, has_repeat
from meshdp.neighbors._rows import runs
from meshdp.neighbors._star import halo_of, to_global
from meshdp.repair._nesting import nesting_depths
from meshdp.repair._reports import OrientationReport
from meshdp.repair._subset import referred_to
from meshdp.sharded._halo import Halo
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import row_ids, unwrap, wrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

# Sums this small beside a component's area are ties, which the order of summation mustn't decide.
_AREA_TIE, _VOLUME_TIE = 1e-9, 1e-12


def _kernels() -> Any:
    return load("meshdp.repair._orient_kernels")


def _cone_determinants(points: Tensor, bases: Tensor, apexes: Tensor, apex_ids: Tensor) -> Tensor:
    """D! times the signed measure of the cone from each apex over D points."""
    if points.shape[1] != 3:
        return wedge(points[bases] - apexes[apex_ids, None])[:, 0]
    out = empty((len(bases),), torch.float64, points.device)
    arrays = points.contiguous(), bases, apexes.contiguous(), apex_ids
    launch(_kernels().cone_determinants, len(out), *arrays, out)
    return out


def _inverted_cells(mesh: Mesh) -> Tensor:
    points, cells = mesh._halo.gather(mesh.points), mesh._halo.local_index
    return _cone_determinants(points, cells[:, 1:], points, cells[:, 0]) < 0


def _sheets(faces: Faces, layout: Layout) -> Components:
    """The cells that facets of exactly two join. Parity is winding, against the lowest cell."""
    n, cells = faces.layout.n_local, faces.star.vertices
    links, disagree = (
        empty((n, 2), torch.int64, cells.device),
        empty((n,), torch.bool, cells.device),
    )
    tables = faces.offsets, faces.words, cells.reshape(-1), cells.shape[1]
    launch(_kernels().facet_links, n, *tables, links.view(-1), disagree)
    if has_repeat(cells).any():  # a collapsed cell has no winding
        is_proper = ~has_repeat(cells)[links].any(1)
        links, disagree = links[is_proper], disagree[is_proper]
    return components(to_global(faces.star.cells, links), layout, disagree)


def _sums(members: Halo, flags: Tensor, values: Tensor) -> tuple[Tensor, ...]:
    """Each own component's sum over its cells without the flag, and over those with it."""
    sides = torch.add(flags, members.local_index, alpha=2)
    totals = values.new_zeros(2 * members.n_rows).index_add_(0, sides, values)
    return members._collect(totals.view(-1, 2)).unbind(1)


def _at_cells(members: Halo, values: Tensor) -> Tensor:
    return members._spread(values)[members.local_index]


def _junctions(faces: Faces, sheet: Tensor, flips: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Pairs of sheets that end on one facet, and the sheets that end on a boundary facet.

    A sheet ends where its own cells don't cancel, so solids that only touch are not paired.
    """
    loose = ((faces.counts != 2) & faces.is_proper).nonzero()[:, 0]
    counts = faces.counts[loose]
    uses = runs(faces.offsets[loose], counts)
    cells, spread = faces.use_cells[uses], faces.star.cells._spread
    signs = faces.use_signs[uses].long() * (1 - 2 * spread(flips)[cells].long())
    keys = torch.repeat_interleave(counts) * layout.total + spread(sheet)[cells]
    keys, key = keys.unique(return_inverse=True)
    keys = keys[torch.zeros_like(keys).index_add_(0, key, signs) != 0]
    facet, sheet = keys // layout.total, keys % layout.total
    return torch.stack([sheet[1:], sheet[:-1]], 1)[facet.diff() == 0], sheet[counts[facet] == 1]


def _outward(
    mesh: Mesh, members: Halo, firsts: Tensor, flips: Tensor, is_closed: Tensor, nested: bool
) -> tuple[Tensor, int]:
    """`flips`, with closed components turned to face out or in, and the number of cavities."""
    d, group = mesh.n_manifold_dims, mesh._group
    points, cells = mesh._halo.gather(mesh.points), mesh._halo.local_index
    apexes = members._spread(points[cells[firsts].amin(1)])
    cones = _cone_determinants(points, cells, apexes, members.local_index)
    volumes = torch.sub(*_sums(members, flips, cones))
    areas = torch.add(*_sums(members, flips, unwrap(mesh.cell_areas)))
    is_closed = is_closed & (volumes.abs() > _VOLUME_TIE * areas ** ((d + 1) / d))
    flips = flips ^ _at_cells(members, is_closed & (volumes < 0))
    if not (nested and d <= 2 and group.sum(is_closed.sum()) > 1):
        return flips, 0
    volumes = torch.where(is_closed, volumes.abs(), 0)
    is_cavity = nesting_depths(mesh, members, volumes, flips) % 2 == 1
    return flips ^ _at_cells(members, is_cavity), group.sum(is_cavity.sum())


def _surface_flips(mesh: Mesh, nested: bool) -> tuple[Tensor, dict[str, int]]:
    """Each sheet follows most of its area, and then each closed component turns as a whole."""
    group, faces = mesh._group, faces_of(mesh, mesh.n_manifold_dims)
    root, parity, is_consistent = _sheets(faces, mesh._cell_layout)
    labels, found = number_components(root, mesh._cell_layout)
    members = halo_of(labels, found)
    firsts = (root == mesh._cell_layout.ids(mesh.device)).nonzero()[:, 0]
    is_closed = is_orientable = is_consistent[firsts]
    agreeing, opposed = _sums(members, parity, unwrap(mesh.cell_areas))
    flips = parity ^ _at_cells(members, opposed - agreeing > _AREA_TIE * (agreeing + opposed))

    if group.any(faces.n_unpaired > 0):
        pairs, leaking = _junctions(faces, labels, flips, found)
        is_open = referred_to(leaking, found) | ~is_orientable
        root = components(pairs, found).root
        firsts = firsts[root == found.ids(mesh.device)]
        labels, found = number_components(root, found)
        is_closed = ~referred_to(labels[is_open], found)
        members = halo_of(_at_cells(members, labels), found)
    n_cavities = 0
    if mesh.codimension == 1 and group.any(is_closed.any()):
        flips, n_cavities = _outward(mesh, members, firsts, flips, is_closed, nested)
    return flips, {
        "n_components": found.total,
        "n_cavities": n_cavities,
        "n_nonorientable_components": group.sum((~is_orientable).sum()),
    }


def oriented(mesh: Mesh, nested: bool) -> tuple[Mesh, Tensor, dict[str, int]]:
    """The oriented mesh, the global mask of the cells that flipped, and counts of components."""
    mesh._group.require_same(bool(nested), "nested")
    counts = {"n_components": 0, "n_cavities": 0, "n_nonorientable_components": 0}
    cells, layout = unwrap(mesh.cells), mesh._cell_layout
    wide = mesh.replace(points=mesh.points.detach().double(), point_data={}, cell_data={})
    if mesh.n_manifold_dims == 0 or mesh.n_cells == 0:
        flips = torch.zeros_like(cells[:, 0], dtype=torch.bool)
    elif mesh.codimension == 0:
        flips = _inverted_cells(wide)
    else:
        flips, counts = _surface_flips(wide, nested)
    if not mesh._group.any(flips.any()):
        return mesh.replace(), wrap(flips, layout), counts
    result = converted(cells, cells.dtype)
    for to, source in ((-1, -2), (-2, -1)):
        torch.where(flips, cells[:, source], cells[:, to], out=result[:, to])
    return mesh.replace(cells=wrap(result, layout)), wrap(flips, layout), counts


def fix_orientation(mesh: Mesh, *, nested: bool = True) -> tuple[Mesh, OrientationReport]:
    """Flip cells, by swapping their last two vertices, so that they agree and face outward.

    Cells that fill their space, as tetrahedra in 3D do, each get a positive measure. Otherwise
    cells that alone share a facet are made to cross it in opposite directions, whatever their
    normals. A closed component then gets a positive volume, and an open one follows most of its
    area, or on a tie its lowest cell. One that can't be oriented is counted, and left as it was.

    Parameters
    ----------
    nested : bool
        Whether a closed component that lies wholly inside an odd number of others is a cavity, and
        faces inward. For surfaces in 3D and curves in 2D.

    Notes
    -----
    Rows don't move and fields don't change. Rows on seams are sent, and with `nested` the closed
    components' bounding boxes, and the points of those whose box lies in another's.
    """
    result, flips, counts = oriented(mesh, nested)
    return result, OrientationReport(
        point_map=row_ids(mesh.points),
        cell_map=row_ids(mesh.cells),
        n_flipped_cells=mesh._group.sum(unwrap(flips).sum()),
        **counts,
    )
