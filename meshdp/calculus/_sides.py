"""Which side of a wall the fluid is on, and which of the two a shear acts on."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.boundaries import count_misoriented_facets, get_boundary_cells
from meshdp.core.cells import (
    MeshBase,
    bare,
    cached_geometry,
    cached_topology,
    is_graph,
    point_layout,
    record_of,
)
from meshdp.core.comm import is_compiling
from meshdp.core.fields import INTO_FLUID, MIXED, Field, aggregated, as_path, find
from meshdp.core.rows import leaders
from meshdp.core.simplices import dot, length, safe_divide
from meshdp.core.tensor import place_like, select_rows, total, unwrap
from meshdp.errors import MeshValueError
from meshdp.geometry import by_sample, cell_centroids, sample_ids
from meshdp.neighbors import connected_components
from meshdp.transformations import collapse_points

_ALIKE = 0.5  # the least cosine between two shear fields that surely have one sign
_ADVICE = (
    'pass convention="openfoam" if they point out of the fluid and any shear acts on the fluid, as '
    'in OpenFOAM, or convention="body" if they point into the fluid'
)


def _welded(mesh: MeshBase) -> MeshBase:
    """With equal points joined, as where patches meet, though not across the samples of a batch."""
    shape, layout = bare(mesh.detach()), point_layout(mesh)
    keys = unwrap(shape.points)
    if record_of(mesh).n_samples:
        keys = torch.cat([keys.double(), unwrap(sample_ids(mesh, "point_data"))[:, None]], 1)
    return collapse_points(shape, leaders(keys, layout))[0]


class _Sheets(NamedTuple):
    n_misoriented: int
    closed: Tensor  # for each cell, which closed surface it is part of, or else -1


def _sheets(mesh: MeshBase) -> _Sheets:
    return _welded_sheets(mesh.detach(), record_of(mesh).n_samples)


@cached_geometry
def _welded_sheets(mesh: MeshBase, _n_samples: int) -> _Sheets:
    shape = _welded(mesh)
    labels, rim = connected_components(shape), get_boundary_cells(shape)
    is_open = select_rows(aggregated(rim.int(), labels, labels, how="max"), labels) > 0
    return _Sheets(count_misoriented_facets(shape), labels.masked_fill(is_open, -1))


@cached_topology
def _n_misoriented(mesh: MeshBase) -> int:
    return count_misoriented_facets(mesh)


def _require_one_winding(mesh: MeshBase) -> None:
    """Where a solver has vouched for the orientation, no seam needs to be welded first."""
    known = record_of(mesh).orientation
    if known == MIXED:
        raise MeshValueError(
            "this mesh has parts whose normals point into the fluid and parts whose normals point "
            "out of it: call flip_normals() on those of one kind, before they are joined"
        )
    if is_compiling() or is_graph(mesh) or not mesh.n_manifold_dims:
        return
    if n := _n_misoriented(mesh) if known else _sheets(mesh).n_misoriented:
        raise MeshValueError(
            f"the cells wind in opposite senses at {n} places, so their normals point to both "
            "sides: repair.repair_mesh, or for a welded surface repair.fix_orientation, mends that"
        )


@torch.no_grad()
def enclosed_sign(mesh: MeshBase, vectors: Tensor, group: str = "cell_data") -> int:
    """-1 if these area vectors point into what any sample encloses, 1 if out, 0 if it is flat."""
    places = (cell_centroids(mesh) if group == "cell_data" else mesh.points).detach().double()
    is_batch, sizes = record_of(mesh).n_samples > 0, length(vectors)
    whole = by_sample(mesh, sizes, group)
    apex = safe_divide(by_sample(mesh, places * sizes[:, None], group), whole[..., None])
    arms = places - (apex[sample_ids(mesh, group)] if is_batch else apex)
    cones = dot(vectors, arms)[:, 0]
    noise = 64 * torch.finfo(mesh.points.dtype).eps * sizes * (length(places) + length(arms))
    volumes, doubt = (by_sample(mesh, x, group) for x in (cones, noise))
    if (volumes < -doubt).any():
        return -1
    if group == "cell_data" and not record_of(mesh).is_sample and mesh.n_cells:
        closed = _sheets(mesh).closed  # as a body's wall is, within the far boundary of its fluid
        terms = (cones + noise).masked_fill(closed < 0, 0)
        if (aggregated(terms, closed.clamp(min=0), closed, how="sum") < 0).any():
            return -1
    return int((volumes > doubt).any())


def normal_sign(mesh: MeshBase, vectors: Tensor, group: str, convention: str | None) -> int:
    """1 if the normals point into the fluid, and -1 if they point out of it."""
    _require_one_winding(mesh)
    if convention is not None:
        return 1 if convention == "body" else -1
    if (known := record_of(mesh).orientation) is not None:
        return 1 if known == INTO_FLUID else -1
    if not is_compiling() and enclosed_sign(mesh, vectors, group) < 0:
        raise MeshValueError(
            "the mesh doesn't say which side the fluid is on, and its normals point into what it "
            f"encloses: {_ADVICE}"
        )
    return 1


def _cosine(a: Tensor, b: Tensor) -> float:
    """1 where `a` is zero, as no sign then matters."""
    a, b = (x.detach().double().nan_to_num(0, 0, 0) for x in (a, b))
    size = (total((a * a).sum(1)) * total((b * b).sum(1))).sqrt()
    return float(total((a * b).sum(1)) / size) if total((a * a).sum(1)) > 0 else 1.0


def shear_sign(mesh: MeshBase, shear: Field, values: Tensor, source: str, convention: Any) -> int:
    """1 if a shear acts on the wall, and -1 if on the fluid.

    One that doesn't say acts on the wall, unless the solver's own acts on the fluid. It may then be
    a prediction or a multiple of that, or its negative, which a comparison tells.
    """
    if convention is not None:
        return 1 if convention == "body" else -1
    sides = {path: x.acts_on for path, x in record_of(mesh).fields.items() if x.acts_on}
    if not isinstance(shear, Tensor) and (side := sides.get(as_path(shear))) in ("wall", "fluid"):
        return 1 if side == "wall" else -1
    if all(side == "wall" for side in sides.values()):
        return 1
    for path, side in sorted(sides.items()):
        known = find(getattr(mesh, f"{source[:-1]}_data"), path)
        if isinstance(known, Tensor) and known.shape == values.shape and side != MIXED:
            cosine = 1.0 if known is shear else _cosine(values, place_like(known, values))
            if abs(cosine) >= _ALIKE:
                return 1 if (cosine > 0) == (side == "wall") else -1
    raise MeshValueError(
        "the solver's shear acts on the fluid, and this one doesn't say whether it does too. For "
        f"the normals and the shear together, {_ADVICE}"
    )
