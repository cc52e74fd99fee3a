"""Giving cells a consistent, outward or positive orientation."""

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import (
    B,
    MeshBase,
    bare,
    cell_layout,
    cell_rows,
    corner_halo,
    fields_of,
    has_polytopes,
    is_graph,
    local_points,
    noting,
    ranks_of,
    rebuilt,
    record_of,
    require_one_mesh,
    require_one_sample,
    require_whole,
)
from meshdp.core.comm import Group
from meshdp.core.fields import MIXED, opposite
from meshdp.core.kernels import empty, launch
from meshdp.core.polytopes import measures_of
from meshdp.core.rows import Halo, by_row, components, exact_sums_at, number_components
from meshdp.core.simplices import dot, wedge
from meshdp.core.tensor import row_ids, unwrap, wrap
from meshdp.fields import ROW_GROUPS, component_sets, own_geometry
from meshdp.geometry import cell_areas, cell_normals, point_normals
from meshdp.repair._editing import turned_over
from meshdp.repair._nesting import nesting_depths
from meshdp.repair._reports import OrientationReport
from meshdp.repair._sheets import KERNELS, junctions, sheets_of

# Sums this small beside a component's area are ties, which rounding mustn't decide.
_AREA_TIE, _VOLUME_TIE = 1e-9, 1e-12
_CLEAR = 0.6  # a known orientation is that of the winding which has this share of a sheet's area


def _cone_determinants(points: Tensor, bases: Tensor, apexes: Tensor, apex_ids: Tensor) -> Tensor:
    """D! times the signed measure of the cone from each apex over D points."""
    if points.shape[1] != 3:
        return wedge(points[bases] - apexes[apex_ids, None])[:, 0]
    out = empty((len(bases),), torch.float64, points.device)
    launch(
        KERNELS.cone_determinants,
        len(out),
        points=points.contiguous(),
        bases=bases,
        apexes=apexes.contiguous(),
        apex_ids=apex_ids,
        out=out,
    )
    return out


def _inverted_cells(mesh: MeshBase) -> Tensor:
    if has_polytopes(mesh):
        return measures_of(mesh)[0][:, -1] < 0
    points, cells = local_points(mesh), corner_halo(mesh).index
    return _cone_determinants(points, cells[:, 1:], points, cells[:, 0]) < 0


def _cones(mesh: MeshBase, members: Halo, firsts: Tensor) -> Tensor:
    """`_cone_determinants` over each cell, from a place on the first cell of its component."""
    if has_polytopes(mesh):
        vectors, centres = measures_of(mesh)
        return 2 * dot(vectors, centres - members.take(centres[firsts]))[:, 0]
    points, cells = local_points(mesh), corner_halo(mesh).index
    apexes = members.gather(points[cells[firsts].amin(1)])
    return _cone_determinants(points, cells, apexes, members.index)


def _sums(mesh: MeshBase, members: Halo, *values: Tensor) -> list[Tensor]:
    """Each own component's sum of each of these values of the cells."""
    return list(exact_sums_at(members, torch.stack(values).T, cell_layout(mesh)).unbind(1))


def _negated_(values: Tensor, mask: Tensor) -> Tensor:
    return values.mul_(1 - 2 * mask.view(torch.int8))


def _outward(
    mesh: MeshBase,
    members: Halo,
    firsts: Tensor,
    areas: Tensor,
    flips: Tensor,
    is_closed: Tensor,
    nested: bool,
) -> tuple[Tensor, Tensor, int]:
    """The own components that enclose a volume, those that must turn over after `flips`, and the
    number of cavities."""
    d, group = mesh.n_manifold_dims, ranks_of(mesh)
    (volumes,) = _sums(mesh, members, _negated_(_cones(mesh, members, firsts), flips))
    is_closed = is_closed & (volumes.abs() > _VOLUME_TIE * areas ** ((d + 1) / d))
    is_inward = is_closed & (volumes < 0)
    if not (nested and d <= 2 and group.sum(is_closed.sum()) > 1):
        return is_closed, is_inward, 0
    volumes = torch.where(is_closed, volumes.abs(), 0)
    is_cavity = nesting_depths(mesh, members, volumes, flips ^ members.take(is_inward)) % 2 == 1
    return is_closed, is_inward ^ is_cavity, group.sum(is_cavity.sum())


class _Components(NamedTuple):
    """Masks of the own components."""

    is_closed: Tensor
    is_turned: Tensor  # as a whole, once its sheets each follow most of their area
    is_unsure: Tensor  # a sheet of it had no clear winding


def _side_after(known: str, found: _Components, group: Group) -> tuple[str | None, bool]:
    """What becomes of a known orientation, and whether the open components must turn to keep it.

    Where parts may be left that face the fluid beside others that face away, it is MIXED: users see
    None, but a force is refused and not guessed.
    """
    is_closed, is_turned, is_unsure = found
    if known == MIXED:
        are_apart = group.sum(len(is_closed)) > 1 and group.any((~is_closed).any())
        return MIXED if are_apart else None, False
    if not group.any((~is_unsure).any()):
        return None, False
    turns, stays = (group.any((x & is_closed & ~is_unsure).any()) for x in (is_turned, ~is_turned))
    if (turns and stays) or group.any((is_unsure & ~is_closed).any()):
        return MIXED, False
    return opposite(known) if turns else known, turns


def _surface_flips(mesh: MeshBase, nested: bool) -> tuple[Tensor, str | None, dict[str, int]]:
    """Each sheet follows most of its area, and then each closed component turns as a whole."""
    group, side = ranks_of(mesh), record_of(mesh).orientation
    (root, parity, is_consistent), loose = sheets_of(mesh)
    labels, found = number_components(root, cell_layout(mesh))
    members = Halo(labels, found)
    firsts = (root == cell_layout(mesh).ids(mesh.device)).nonzero()[:, 0]
    is_closed = is_orientable = is_consistent[firsts]
    areas = unwrap(cell_areas(mesh))
    against, size = _sums(mesh, members, _negated_(areas.clone(), ~parity), areas)
    flips = parity ^ members.take(against > _AREA_TIE * size)
    is_unsure = against.abs() < (2 * _CLEAR - 1) * size

    if loose is not None:
        pairs, leaking = junctions(loose, labels, flips, found)
        is_open = Halo(leaking, found).marked() | ~is_orientable
        root = components(pairs, found).root
        firsts = firsts[root == found.ids(mesh.device)]
        labels, found = number_components(root, found)
        is_closed = ~Halo(labels[is_open], found).marked()
        is_unsure = Halo(labels[is_unsure], found).marked()
        members = Halo(members.take(labels), found)
        (size,) = _sums(mesh, members, areas)
    is_closed, is_turned, n_cavities = is_closed & (mesh.codimension == 1), is_closed & False, 0
    if group.any(is_closed.any()):
        given = members, firsts, size, flips, is_closed, nested
        is_closed, is_turned, n_cavities = _outward(mesh, *given)
    if side is not None and not is_graph(mesh):
        side, turns_all = _side_after(side, _Components(is_closed, is_turned, is_unsure), group)
        is_turned = is_turned | (~is_closed & turns_all)
    counts = {
        "n_components": found.total,
        "n_cavities": n_cavities,
        "n_nonorientable_components": group.sum((~is_orientable).sum()),
    }
    return flips ^ members.take(is_turned), side, counts


def _with_flips(mesh: B, flips: Tensor) -> B:
    """With these own cells turned over, and the stored normals and fluxes of a surface too."""
    new, mask = rebuilt(mesh, cells=turned_over(mesh, flips)), wrap(flips, cell_layout(mesh))
    for group in ROW_GROUPS if mesh.codimension == 1 and not is_graph(mesh) else ():
        data, on_cells = getattr(new, group), group == "cell_data"
        for path, x, traits in fields_of(mesh, group):
            if traits.kind == "normal" and not on_cells:
                require_whole(mesh, "point normals")
            if traits.kind == "normal" and (y := own_geometry(new, group, x, traits)) is not None:
                data.set(path, y)
            elif traits.kind == "flux" and on_cells:
                data.set(path, torch.where(by_row(mask, x), -x, x))
        for paths in (paths for paths, kind in component_sets(mesh, group) if kind == "normal"):
            for path, y in zip(paths, (cell_normals if on_cells else point_normals)(new).unbind(1)):
                data.set(path, y.to(data[path].dtype, copy=True).view_as(data[path]))
    return new


def oriented(mesh: B, nested: bool) -> tuple[B, Tensor, dict[str, int]]:
    """The oriented mesh, the global mask of the cells that flipped, and counts of components."""
    ranks_of(mesh).require_same(bool(nested), "nested")
    counts = {"n_components": 0, "n_cavities": 0, "n_nonorientable_components": 0}
    side, layout = record_of(mesh).orientation, cell_layout(mesh)
    wide = bare(mesh, mesh.points.detach().double())
    if mesh.n_manifold_dims == 0 or mesh.n_cells == 0:
        flips = torch.zeros(layout.n_local, dtype=torch.bool, device=mesh.device)
    elif mesh.codimension == 0:
        flips = _inverted_cells(wide)
    else:
        require_whole(mesh, "orienting a surface")
        require_one_sample(mesh, "orienting a surface")
        flips, side, counts = _surface_flips(wide, nested)
    result = _with_flips(mesh, flips) if ranks_of(mesh).any(flips.any()) else mesh
    return noting(result, orientation=side), wrap(flips, layout), counts


def fix_orientation(mesh: B, *, nested: bool = True) -> tuple[B, OrientationReport]:
    """Reverse the winding of cells, so that they agree and face outward.

    Cells that fill their space, as solids in 3D do, each get a positive measure. Otherwise
    cells that alone share a facet are made to cross it in opposite directions, whatever their
    normals. A closed component then gets a positive volume, and an open one follows most of its
    area, or on a tie its lowest cell. One that can't be oriented is counted, and left as it was.

    A known `orientation` turns over with the closed components, and the open ones then turn too,
    so forces stay the same. It becomes None where it can't be told. A surface must not be a
    subsample or a batch.

    Parameters
    ----------
    nested : bool
        Whether a closed component that lies wholly inside an odd number of others is a cavity, and
        faces inward. For surfaces in 3D and curves in 2D.

    Notes
    -----
    Rows don't move, and of the fields only normals and fluxes change. Rows on seams are sent, and
    with `nested` the closed components' bounding boxes, and the points of those whose box lies in
    another's.
    """
    require_one_mesh(mesh, "fix_orientation")
    result, flips, counts = oriented(mesh, nested)
    return result, OrientationReport(
        point_map=row_ids(mesh.points),
        cell_map=row_ids(cell_rows(mesh)),
        n_flipped_cells=ranks_of(mesh).sum(unwrap(flips).sum()),
        **counts,
    )
