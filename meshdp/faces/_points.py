"""A cell field on the points, by inverse distances, as OpenFOAM interpolates it."""

import torch
from torch import Tensor

from meshdp.core.cells import (
    Condition,
    MeshBase,
    Rim,
    bare,
    cell_layout,
    has_polytopes,
    own_cells,
    rim_of,
)
from meshdp.core.comm import is_compiling
from meshdp.core.fields import aggregated, weighted
from meshdp.core.kernels import needs_grad, wide_dtype
from meshdp.core.polytopes import corner_pairs, measures_of, sums_by_distance
from meshdp.core.rows import Layout, by_row
from meshdp.core.simplices import dot, length, safe_divide, unit
from meshdp.core.tensor import for_each_row, select_rows, unwrap, wrap
from meshdp.faces._conditions import Beside, boundary_values, mirrors, turned
from meshdp.faces._measures import face_shapes
from meshdp.geometry import cell_centroids

_PLANES = "symmetry", "symmetryPlane", "wedge"
_PARALLEL = 1e-3  # the sine of an angle within which two planes hold a point alike


def _sums(
    mesh: MeshBase, points: Tensor, places: Tensor, values: Tensor, counts: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """At each point, the weighted sum of the values that name it, and the sum of their weights."""
    ends = select_rows(mesh.points, points).double()
    sizes = length(places[:, : ends.shape[1]] - ends)
    weights = safe_divide(torch.ones_like(sizes), sizes)
    weights = weights if counts is None else weights * counts
    terms = weighted(values, weights), weights
    total, shares = (aggregated(x, points, mesh.points, how="sum") for x in terms)
    return total, shares


class _Corners:
    """The corners of the rim's faces, as global rows."""

    def __init__(self, mesh: MeshBase, rim: Rim) -> None:
        self.rim, self.lists, rows = rim, own_cells(rim.faces.cells).corners, rim.faces.layout
        self.layout = Layout.of_local(rows.group, len(self.lists.values))
        self.points = wrap(self.lists.values.long(), self.layout)
        self.faces = wrap(self.lists.rows() + rows.start, self.layout)
        self.patches = select_rows(rim.faces.patch_id, self.faces)

    def of_type(self, *kinds: str) -> list[int]:
        names, types = self.rim.patch_names, self.rim.patch_types
        return [i for i, name in enumerate(names) if types.get(name) in kinds]

    def facing(self) -> Tensor:
        """The point that each corner of a cyclic face is on the other half."""
        faces = self.rim.faces
        other = unwrap(faces.other)
        own = faces.layout.ids(other.device)
        theirs = self.lists.fetched(torch.where(other < 0, own, other), faces.layout)
        if faces.layout.group.any((theirs.sizes != self.lists.sizes).any()):
            return self.points
        is_edge = isinstance(faces.cells, Tensor)
        back = theirs.values.view(-1, 2).flip(1).flatten() if is_edge else theirs.reversed().values
        return wrap(back.long(), self.layout)


def _joined_across(corners: _Corners, beside: Beside, sums: list[Tensor]) -> list[Tensor]:
    """With those of the other halves added. A pair of patches at a time also joins the corners."""
    rim = corners.rim
    if not (cyclic := corners.of_type("cyclic", "cyclicSlip")):
        return sums
    facing, is_paired = corners.facing(), select_rows(beside.is_paired, corners.faces)
    pairs = torch.minimum(
        corners.patches, select_rows(beside.across(rim.faces.patch_id), corners.faces)
    )
    for patch in cyclic:
        rows = (is_paired & (pairs == patch) & (facing != corners.points)).nonzero()[:, 0]
        if not len(rows):
            continue
        ours, theirs, faces = (
            select_rows(x, rows) for x in (corners.points, facing, corners.faces)
        )
        for i, total in enumerate(sums):
            more = select_rows(total, theirs)
            if total.ndim > 1 and rim.axes is not None:
                more = turned(more, select_rows(beside.cyclic_turns, faces))
            sums[i] = total + aggregated(more, ours, total)  # each face at a point brings the same
    return sums


def _constrained(corners: _Corners, beside: Beside, values: Tensor) -> Tensor:
    """A vector at a point of a symmetry plane or a wedge lies in all such planes that it is on."""
    planes = corners.of_type(*_PLANES) if values.ndim > 1 else []
    if not planes:
        return values
    rows = torch.isin(corners.patches, corners.patches.new_tensor(planes)).nonzero()[:, 0]
    points, faces, patches = (
        select_rows(x, rows) for x in (corners.points, corners.faces, corners.patches)
    )
    is_held = aggregated(torch.ones_like(points), points, values, how="max") > 0
    held = is_held.nonzero()[:, 0]
    places, normals = (
        select_rows(is_held.long().cumsum(0) - 1, points),
        select_rows(beside.normals, faces),
    )
    eye = torch.eye(normals.shape[1], dtype=normals.dtype, device=normals.device)
    free, own = for_each_row(eye, held), select_rows(values, held)
    for patch in planes:
        normal = unit(aggregated(normals * (patches == patch)[:, None], places, held, how="sum"))
        if corners.rim.patch_types[corners.rim.patch_names[patch]] != "wedge":
            own = (own + turned(own, mirrors(normal))) / 2
        rest = (free * normal[:, None]).sum(2)
        rest = unit(rest) * (dot(rest, rest) > _PARALLEL**2)
        free = free - rest[:, :, None] * rest[:, None]
    return torch.where(
        by_row(is_held, values), aggregated(turned(own, free), held, values, how="sum"), values
    )


def at_points(mesh: MeshBase, values: Tensor, condition: Condition | None) -> Tensor:
    """In float64. With a condition, a point on a patch takes only the faces that touch it."""
    if has_polytopes(mesh):
        centroids = wrap(measures_of(mesh)[1], cell_layout(mesh))
    else:
        centroids = cell_centroids(bare(mesh, mesh.points.double()))
    if needs_grad(mesh.points) or is_compiling() or mesh.n_spatial_dims > 3:
        points, cells = corner_pairs(mesh)
        places = select_rows(centroids, cells)
        wide = values.to(wide_dtype(values.dtype))
        total, shares = _sums(mesh, points, places, select_rows(wide, cells))
    else:
        total, shares = sums_by_distance(mesh, values, centroids)
    if condition is None or (rim := rim_of(mesh)) is None:
        return safe_divide(total, by_row(shares, total))
    corners, beside = _Corners(mesh, rim), Beside.of(mesh, rim)
    passed = corners.patches.new_tensor(corners.of_type("empty", "cyclic", "cyclicSlip"))
    centres, given = face_shapes(mesh, rim.faces)[1], boundary_values(mesh, condition, values)[0]
    places, given = (select_rows(x, corners.faces) for x in (centres, given))
    outer = _sums(mesh, corners.points, places, given, ~torch.isin(corners.patches, passed))
    total, shares, outer_total, outer_shares = _joined_across(
        corners, beside, [total, shares, *outer]
    )
    is_outer = outer_shares > 0
    total = torch.where(by_row(is_outer, total), outer_total, total)
    means = safe_divide(total, by_row(torch.where(is_outer, outer_shares, shares), total))
    return _constrained(corners, beside, means)
