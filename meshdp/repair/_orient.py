"""Giving cells a consistent, outward or positive orientation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from meshdp.geometry._simplex import wedge
from meshdp.kernels._launch import launch, load
from meshdp.kernels._memory import empty
from meshdp.neighbors._components import Components, components, number_components
from meshdp.neighbors._faces import Faces, faces_of, has_repeat
from meshdp.neighbors._rows import runs
from meshdp.neighbors._star import halo_of, to_global
from meshdp.repair._nesting import nesting_depths
from meshdp.repair._reports import OrientationReport
from meshdp.repair._subset import referred_to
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
    """Components through facets of exactly two cells. Parity is winding, beside the lowest cell."""
    n, cells = faces.layout.n_local, faces.star.vertices
    links, disagree = (
        empty((n, 2), torch.int64, cells.device),
        empty((n,), torch.bool, cells.device),
    )
    tables = faces.offsets, faces.slots, cells.reshape(-1), cells.shape[1]
    launch(_kernels().facet_links, n, *tables, links.view(-1), disagree)
    if has_repeat(cells).any():  # a collapsed cell has no winding
        is_proper = ~has_repeat(cells)[links].any(1)
        links, disagree = links[is_proper], disagree[is_proper]
    return components(to_global(faces.star.cells, links), layout, disagree)


def _open_components(faces: Faces, labels: Tensor, parity: Tensor, layout: Layout) -> Tensor:
    """Which own components have a boundary: a facet on which their cells don't cancel."""
    if not layout.group.any(faces.n_unpaired > 0):
        return torch.zeros(layout.n_local, dtype=torch.bool, device=labels.device)
    loose = ((faces.counts != 2) & faces.is_proper).nonzero()[:, 0]
    uses = runs(faces.offsets[loose], faces.counts[loose])
    cells, spread = faces.use_cells[uses], faces.star.cells._spread
    signs = faces.use_signs[uses].long() * (1 - 2 * spread(parity)[cells].long())
    keys = torch.repeat_interleave(faces.counts[loose]) * layout.total + spread(labels)[cells]
    keys, key = keys.unique(return_inverse=True)
    is_left = torch.zeros_like(keys).index_add_(0, key, signs) != 0
    return referred_to(keys[is_left] % max(layout.total, 1), layout)


def _surface_flips(mesh: Mesh, nested: bool) -> tuple[Tensor, dict[str, int]]:
    d, group, layout = mesh.n_manifold_dims, mesh._group, mesh._cell_layout
    faces = faces_of(mesh, d)
    root, parity, is_consistent = _sheets(faces, layout)
    labels, found = number_components(root, layout)
    members, roots = halo_of(labels, found), (root == layout.ids(mesh.device)).nonzero()[:, 0]
    is_orientable = is_consistent[roots]

    def sums(values: Tensor) -> tuple[Tensor, Tensor]:
        """Over the cells that wind as their component's lowest one does, and over the others."""
        totals = values.new_zeros(2 * members.n_rows).index_add_(0, sides, values)
        agreeing, opposed = members._collect(totals.view(-1, 2)).unbind(1)
        return agreeing, opposed

    sides = torch.add(parity, members.local_index, alpha=2)
    agreeing, opposed = sums(unwrap(mesh.cell_areas))
    area = agreeing + opposed
    turns = (opposed - agreeing > _AREA_TIE * area) & is_orientable
    is_cavity = torch.zeros_like(turns)
    if mesh.codimension == 1:
        points, cells = mesh._halo.gather(mesh.points), mesh._halo.local_index
        apexes = members._spread(points[cells[roots].amin(1)])
        volumes = torch.sub(*sums(_cone_determinants(points, cells, apexes, members.local_index)))
        is_closed = ~_open_components(faces, labels, parity, found) & is_orientable
        is_closed &= volumes.abs() > _VOLUME_TIE * area ** ((d + 1) / d)
        turns = torch.where(is_closed, volumes < 0, turns)
        if nested and d <= 2 and group.sum(is_closed.sum()) > 1:
            is_inward = members._spread(turns)[members.local_index] ^ parity
            volumes = torch.where(is_closed, volumes.abs(), 0)
            is_cavity = nesting_depths(mesh, members, volumes, is_inward) % 2 == 1
    return members._spread(turns ^ is_cavity)[members.local_index] ^ parity, {
        "n_components": found.total,
        "n_cavities": group.sum(is_cavity.sum()),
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
    result = empty(tuple(cells.shape), cells.dtype, cells.device).copy_(cells)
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
