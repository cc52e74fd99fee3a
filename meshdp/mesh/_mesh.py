"""The Mesh class, with the methods that need simplices."""

from typing import Any

from meshdp import boundaries, calculus, curvature, neighbors, repair, subdivision, transformations
from meshdp.core.cells import KINDS, SimplexMesh
from meshdp.mesh import _building
from meshdp.mesh._members import Members


class Mesh(Members, SimplexMesh):
    """A simplicial mesh with nested data, dense or sharded by rows.

    Parameters
    ----------
    points : (N, D) float tensor
    cells : (M, d + 1) integer tensor, optional
        Global point ids, for any d <= D. Checked for range, and held as int64. Without cells the
        mesh is a point cloud.
    point_data, cell_data, global_data : dict or TensorDict, optional
        Nested fields with N rows, M rows, and any shape.
    patch_names : list of str, optional
        Indexed by `cell_data["patch_id"]`.

    Notes
    -----
    If `points` or `cells` is a ShardTensor the mesh is sharded, and fields take the layout of
    their rows. Construction is then a collective, as is every method except the sizes and `repr`.
    Tensors are not copied. Derived values are cached until `points` or `cells` is assigned or
    written in place.
    """

    from_polygons: Any = classmethod(_building.from_polygons)  # type: ignore[arg-type]
    local_patch = neighbors.local_patch
    is_manifold = boundaries.is_manifold
    laplacian = calculus.laplacian
    gaussian_curvature_vertices = property(curvature.gaussian_curvature_vertices)
    gaussian_curvature_cells = property(curvature.gaussian_curvature_cells)
    mean_curvature_vertices = property(curvature.mean_curvature_vertices)
    subdivide = subdivision.subdivide
    pad = transformations.pad
    pad_to_next_power = transformations.pad_to_next_power
    clean = repair.clean


KINDS[False] = Mesh
