"""The shape of each cell, and statistics of the whole mesh."""

import math
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, bare, cached_geometry, has_polytopes, ranks_of
from meshdp.core.comm import Group
from meshdp.core.fields import TensorDict
from meshdp.core.kernels import Kernels, block_on, chunk_on, empty, launch
from meshdp.core.operators import if_fast, per_cell
from meshdp.core.rows import Layout, bounds, exact_sums
from meshdp.core.simplices import hinge_angle, in_3d, length, measure, safe_divide
from meshdp.core.tensor import unwrap
from meshdp.core.topology import faces_of
from meshdp.errors import MeshValueError
from meshdp.geometry import cell_areas, degenerate_cells
from meshdp.neighbors import to_edge_graph
from meshdp.validation._faces import face_metric_names, face_metrics
from meshdp.validation._polytopes import capped_ratio, shape_table
from meshdp.validation._topology import count_isolated_points

_CHUNK = 1 << 14  # rows at a time, so that the float64 temporaries stay in cache
_FLAT_ASPECT = 1e30
_NAMES = (
    "min_edge_length",
    "max_edge_length",
    "edge_length_ratio",
    "aspect_ratio",
    "quality_score",
)
_ANGLE_NAMES = ("min_angle", "max_angle")


def _sizes_and_shapes(corners: Tensor, cap: float) -> list[Tensor]:
    """The metrics in `_NAMES`."""
    d = corners.shape[1] - 1
    edges = torch.stack([length(a - b) for a, b in combinations(corners.unbind(1), 2)], 1)
    shortest, longest = edges.amin(1), edges.amax(1)
    scaled = safe_divide(corners - corners[:, :1], longest[:, None, None])
    volume = measure(scaled)
    surface = sum(measure(scaled[:, list(facet)]) for facet in combinations(range(d + 1), d))
    # The inradius is d * volume / surface, and 1 / sqrt(2 d (d + 1)) in the regular cell.
    aspect = capped_ratio(surface, volume * d * math.sqrt(2 * d * (d + 1)), cap)  # type: ignore[arg-type]
    regular_volume = math.sqrt((d + 1) / 2**d) / math.factorial(d)
    is_zero = volume == 0  # torch's `pow` would round differently at the end of a shard
    score = (
        ((volume.masked_fill(is_zero, 1) / regular_volume).log() * (2 / d))
        .exp()
        .masked_fill(is_zero, 0)
    )
    score = safe_divide(score, safe_divide(edges, longest[:, None]).square().mean(1))
    return [shortest, longest, capped_ratio(longest, shortest, cap), aspect, score.clamp(max=1)]


def _angle_range(corners: Tensor) -> list[Tensor]:
    """The least and the greatest angle between two facets."""
    vertices = corners.unbind(1)
    angles = [
        hinge_angle(
            [v for k, v in enumerate(vertices) if k not in (i, j)], vertices[i], vertices[j]
        )
        for i, j in combinations(range(len(vertices)), 2)
    ]
    stacked = torch.stack([angle for angle, _ in angles], 1)
    return [stacked.amin(1), stacked.amax(1)]


@cached_geometry
def _table(mesh: MeshBase, with_angles: bool) -> Tensor:
    cap = min(_FLAT_ASPECT, torch.finfo(mesh.points.dtype).max)
    if has_polytopes(mesh):
        return shape_table(mesh, cap, with_angles)

    def formula(corners: Tensor) -> Tensor:
        angles = _angle_range(corners) if with_angles else []
        return torch.stack(_sizes_and_shapes(corners, cap) + angles, 1)

    def in_chunks(points: Tensor, cells: Tensor) -> Tensor:
        parts = (
            formula(points[part].double()).to(points.dtype)
            for part in cells.split(chunk_on(mesh.device, _CHUNK))
        )
        return torch.cat(list(parts))

    def kernel(points: Tensor, cells: Tensor) -> Tensor:
        out, block = (
            empty((7, len(cells)), points.dtype, points.device),
            block_on(points.device, 64),
        )
        kernels = Kernels("meshdp.validation._quality_kernels", points.dtype, block)
        if cells.shape[1] == 3:
            launch(
                kernels.triangles,
                -(-len(cells) // block),
                points=in_3d(points),
                cells=cells,
                cap=cap,
                out=out,
                grain=64,
            )
        else:
            launch(
                kernels.tetrahedra,
                len(cells),
                points=points,
                cells=cells,
                cap=cap,
                out=out,
                grain=4096,
            )
        return out[: 5 + 2 * with_angles].T

    return per_cell(mesh, formula, if_fast(mesh, kernel) or in_chunks)


def _metrics(mesh: MeshBase, with_angles: bool) -> dict[str, Tensor]:
    table = _table(mesh, with_angles)
    return {name: table[:, i].clone() for i, name in enumerate(_NAMES + _ANGLE_NAMES * with_angles)}


class _Metrics(TensorDict):
    """Finding a simplex's neighbours takes many times as long as its shape does, so the metrics
    that need them join the others when one is first asked for."""

    mesh: MeshBase | None = None

    def _is_pending(self, key: Any) -> bool:
        return (
            self.mesh is not None and isinstance(key, str) and key in face_metric_names(self.mesh)
        )

    def _fetch(self, key: Any) -> None:
        if self.mesh is not None and self._is_pending(key):
            mesh, self.mesh = self.mesh, None
            self.update(face_metrics(mesh))

    def __contains__(self, key: Any) -> bool:
        return self._is_pending(key) or super().__contains__(key)

    def __getitem__(self, key: Any) -> Any:
        self._fetch(key)
        return super().__getitem__(key)

    def get(self, key: Any, *args: Any, **kwargs: Any) -> Any:
        self._fetch(key)
        return super().get(key, *args, **kwargs)

    def __reduce__(self) -> Any:
        return TensorDict, (dict(self), self.batch_size)


def quality_metrics(mesh: MeshBase) -> TensorDict:
    """The shape of each cell: a TensorDict of `(M,)` tensors, laid out like the cells.

    Returns
    -------
    min_edge_length, max_edge_length, edge_length_ratio
        The last is the longest over the shortest.
    aspect_ratio
        The longest edge over the inradius, scaled to 1 for a regular cell. Among polygons and
        polyhedra it compares the surface with that of a square or a cube of the same measure.
    quality_score
        The mean ratio: 1 for a regular cell, falling to 0 for a flat one.
    min_angle, max_angle
        In radians: the corner angles of a surface's cells, the dihedral angles of a volume's. They
        are over π where a cell is concave. Segments have neither.
    non_orthogonality, skewness
        The worst of a cell's faces, as in OpenFOAM's checkMesh. The first is the angle in degrees
        between an inner face's normal and the line through its cells' centroids. The second is how
        far from the face's centre that line passes, relative to the face's size. Curves and
        subsamples have neither. For triangles and tetrahedra they are computed, and then listed,
        when one is first asked for by name, which all ranks must do.

    Notes
    -----
    Differentiable. The two ratios stop at 1e30, which a cell with no measure gets, so that all
    values are finite. Only ghost points are sent.
    """
    if mesh.n_manifold_dims == 0:
        raise MeshValueError("quality metrics need cells with edges, but this is a point cloud")
    shapes = _metrics(mesh, mesh.n_manifold_dims > 1)
    if has_polytopes(mesh):
        return TensorDict(shapes | face_metrics(mesh), batch_size=[mesh.n_cells])
    metrics = _Metrics(shapes, batch_size=[mesh.n_cells])
    metrics.mesh = bare(mesh)
    return metrics


class Spread(NamedTuple):
    """The distribution of some values. All are 0 if there are none."""

    min: float
    mean: float
    max: float
    std: float


def _spread(values: Tensor, group: Group) -> Spread:
    values = values.double()
    layout = Layout.of_local(group, len(values))
    if (n := layout.total) == 0:
        return Spread(0.0, 0.0, 0.0, 0.0)
    low, high = map(float, bounds(values, group))
    mean = float(exact_sums(values, layout)) / n
    variance = float(exact_sums((values - mean).square_(), layout)) / n
    return Spread(low, mean, high, math.sqrt(variance))


def _edge_lengths(mesh: MeshBase) -> Tensor:
    if has_polytopes(mesh):
        return unwrap(cell_areas(to_edge_graph(bare(mesh))))
    edges = faces_of(mesh, 2)
    points = edges.star.points.gather(unwrap(mesh.points))
    parts = (
        points[part].double() for part in edges.local_vertices.split(chunk_on(mesh.device, _CHUNK))
    )
    return torch.cat([length(ends[:, 1] - ends[:, 0]) for ends in parts])[edges.with_count(1)]


@torch.no_grad()
def statistics(mesh: MeshBase) -> dict[str, Any]:
    """Counts and distributions, as Python values that are the same on every rank.

    Returns
    -------
    n_points, n_cells, n_manifold_dims, n_spatial_dims, n_degenerate_cells, n_isolated_points : int
        The last two are those of `validate`.
    edge_length_stats, cell_area_stats, aspect_ratio_stats, quality_score_stats : named tuples
        `(min, mean, max, std)` over the distinct edges or the cells. The last two leave out the
        degenerate cells, one of which would swamp them. All are 0 for a point cloud.
    non_orthogonality_stats, skewness_stats : named tuples
        Likewise, where `quality_metrics` has these, but not for a surface of triangles.
    """
    group, flat = ranks_of(mesh), degenerate_cells(mesh)
    of_faces = face_metric_names(mesh) if has_polytopes(mesh) or not mesh.codimension else ()
    names = "edge_length", "cell_area", "aspect_ratio", "quality_score", *of_faces
    values = dict.fromkeys(names, torch.empty(0, device=mesh.device))
    if mesh.n_manifold_dims > 0:
        metrics = _metrics(mesh, with_angles=False) | (face_metrics(mesh) if of_faces else {})
        values.update(edge_length=_edge_lengths(mesh), cell_area=unwrap(cell_areas(mesh)))
        values.update({name: unwrap(metrics[name])[~flat] for name in names[2:]})
    return {
        "n_points": mesh.n_points,
        "n_cells": mesh.n_cells,
        "n_manifold_dims": mesh.n_manifold_dims,
        "n_spatial_dims": mesh.n_spatial_dims,
        "n_degenerate_cells": group.sum(flat.sum()),
        "n_isolated_points": count_isolated_points(mesh),
        **{f"{name}_stats": _spread(x, group) for name, x in values.items()},
    }
