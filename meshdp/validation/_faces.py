"""How well cells suit their neighbours, by the rules of OpenFOAM's checkMesh."""

import torch
from torch import Tensor

from meshdp.calculus import side_stencil
from meshdp.core.cells import MeshBase, cached_geometry, cell_layout, record_of
from meshdp.core.kernels import Kernels, empty, launch
from meshdp.core.polytopes import Block, joins_of, measures_of, side_measures, sides_of, wide_points
from meshdp.core.rows import take_rows
from meshdp.core.simplices import atan2, cross, dot, length, safe_divide, unit
from meshdp.core.tensor import wrap

_KERNELS = Kernels("meshdp.core.polytopes.quality_kernels")


def side_maxima(block: Block, x: Tensor) -> Tensor:
    """Of a value of each corner."""
    return x.new_zeros(len(block.cell)).scatter_reduce(0, block.side, x, "amax", include_self=False)


def _worst_faces(
    block: Block, corners: Tensor, sizes: Tensor, centres: Tensor, beyond: Tensor, is_inner: Tensor
) -> Tensor:
    vectors, middles = side_measures(block, corners, sizes)
    normals, own = unit(vectors), block.of_cell(centres)
    to_face = middles - own
    step = torch.where(is_inner[:, None], beyond - own, normals * dot(normals, to_face))
    across, along = length(cross(step, normals)), dot(step, normals)[:, 0]
    angles = atan2(across, along + ((across == 0) & (along == 0))).rad2deg() * is_inner
    offset = to_face - step * safe_divide(dot(normals, to_face), along[:, None])
    spokes = corners - take_rows(middles, block.side)
    width = side_maxima(block, dot(take_rows(unit(offset), block.side), spokes)[:, 0].abs())
    least = length(step) * torch.where(is_inner, 0.2, torch.full_like(width, 0.4))
    skewness = safe_divide(length(offset), width.maximum(least))
    return torch.stack([block.cell_maxima(angles), block.cell_maxima(skewness)], 1)


@cached_geometry
def _table(mesh: MeshBase) -> Tensor:
    sides, (sizes, centres) = sides_of(mesh), measures_of(mesh)

    def kernel(
        points: Tensor, sizes: Tensor, centres: Tensor, beyond: Tensor, are_inner: Tensor
    ) -> Tensor:
        out = empty((sides.n_cells, 2), points.dtype, points.device)
        launch(
            _KERNELS.worst_faces,
            len(out),
            table=sides.table,
            points=points,
            sizes=sizes,
            centres=centres,
            beyond=beyond,
            are_inner=are_inner,
            out=out,
            grain=2048,
        )
        return out

    inputs = sizes, centres, side_stencil(mesh).at_columns(centres), joins_of(mesh).uses > 1
    table = sides.evaluate(_worst_faces, kernel, wide_points(mesh), *inputs)
    return wrap(table, cell_layout(mesh)).to(mesh.points.dtype)


def face_metric_names(mesh: MeshBase) -> tuple[str, ...]:
    """Only cells of a surface or a volume have these, and not in a subsample."""
    has_faces = 2 <= mesh.n_manifold_dims <= mesh.n_spatial_dims <= 3
    return ("non_orthogonality", "skewness") if has_faces and not record_of(mesh).is_sample else ()


def face_metrics(mesh: MeshBase) -> dict[str, Tensor]:
    names = face_metric_names(mesh)
    return dict(zip(names, (x.clone() for x in _table(mesh).unbind(1)))) if names else {}
