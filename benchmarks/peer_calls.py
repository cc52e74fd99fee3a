"""What each peer does for each row, and how its result is checked against meshdp's.

Peers get their inputs ready in their own types, and like meshdp start from a new mesh object.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import igl
import numpy as np
import pyvista
import trimesh
import warp as wp
from scipy.sparse import csr_array, issparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from vtkmodules import vtkFiltersCore, vtkFiltersGeneral, vtkFiltersModeling
from vtkmodules.vtkCommonCore import vtkSMPTools

from benchmarks.operations import Case

vtkSMPTools.SetBackend("STDThread")
wp.config.log_level = wp.LOG_WARNING


class Inputs:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.points, self.f = case.points.clone().numpy(), case.cells.clone().numpy()
        self.v = self.points.astype(np.float64)  # libigl computes in float64
        self.f32 = self.f.astype(np.int32)
        self.is_volume = self.f.shape[1] == 4

    def prepare(self, row: str) -> None:
        """Before the clock starts."""
        _ = self.soup._vtk_cells if row == "weld soup" else self._vtk_cells

    @cached_property
    def soup(self) -> "Inputs":
        return Inputs(self.case.soup)

    @cached_property
    def _vtk_cells(self) -> Any:
        return pyvista.CellArray.from_regular_cells(self.f)

    def vtk(self, **fields: Any) -> Any:
        data = pyvista.UnstructuredGrid() if self.is_volume else pyvista.PolyData()
        data.SetPoints(pyvista.vtk_points(self.points, deep=False))
        if self.is_volume:
            data.SetCells(int(pyvista.CellType.TETRA), self._vtk_cells)
        else:
            data.SetPolys(self._vtk_cells)
        for name, values in fields.items():
            getattr(data, name)["f"] = values.numpy()
        return data

    def trimesh(self) -> Any:
        return trimesh.Trimesh(self.v, self.f, process=False)


def _filtered(kind: type, data: Any, **settings: Any) -> Any:
    algorithm = kind(**settings)
    algorithm.SetInputData(data)
    algorithm.Update()
    return pyvista.wrap(algorithm.GetOutput())


def _close(ours: Any, theirs: Any, tolerance: float, quantile: float = 0.99) -> bool:
    """Within `tolerance` of the field's size, for that share of the values."""
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    size = np.nanquantile(np.abs(theirs), 0.9)
    return (
        ours.shape == theirs.shape
        and np.nanquantile(abs(ours - theirs), quantile) <= tolerance * size
    )


@wp.kernel(enable_backward=False)
def _warp_distances(mesh: wp.uint64, queries: wp.array(dtype=wp.vec3), out: wp.array(dtype=float)):
    i = wp.tid()
    hit = wp.mesh_query_point_sign_winding_number(mesh, queries[i], 1.0e30)
    out[i] = hit.sign * wp.length(queries[i] - wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v))


def _warp_signed_distance(x: Inputs) -> Any:
    points = wp.array(x.points, wp.vec3, device="cpu")
    mesh = wp.Mesh(
        points, wp.array(x.f.ravel(), wp.int32, device="cpu"), support_winding_number=True
    )
    queries = wp.array(x.case.queries.numpy(), wp.vec3, device="cpu")
    out = wp.empty(len(queries), float, device="cpu")
    wp.launch(_warp_distances, len(queries), [mesh.id, queries, out], device="cpu")
    return out.numpy()


def _igl_signed_distance(x: Inputs) -> Any:
    sign = igl.SIGNED_DISTANCE_TYPE_FAST_WINDING_NUMBER
    return igl.signed_distance(x.case.queries.double().numpy(), x.v, x.f, sign)[0]


def _scipy_nearest(x: Inputs) -> Any:
    tree = cKDTree(x.v, balanced_tree=False, compact_nodes=False)  # its quickest build
    return tree.query(x.case.queries.numpy(), 8, workers=-1)[0]


def _vtk_is_watertight(x: Inputs) -> bool:
    off = {"feature_edges": False, "manifold_edges": False, "coloring": False}
    return _filtered(vtkFiltersCore.vtkFeatureEdges, x.vtk(), **off).n_cells == 0


def _vtk_smoothed(x: Inputs) -> Any:
    kind = vtkFiltersCore.vtkSmoothPolyDataFilter
    return _filtered(kind, x.vtk(), number_of_iterations=20, boundary_smoothing=False).points


def _moves_alike(share_of_edge: float, x: Inputs, ours: Any, theirs: Any) -> bool:
    edge = np.median(np.linalg.norm(x.v[x.f[:, 0]] - x.v[x.f[:, 1]], axis=1))
    return np.median(np.linalg.norm(np.asarray(ours) - theirs, axis=1)) < share_of_edge * edge


def _vtk_oriented(x: Inputs) -> Any:
    tangled = Inputs(Case(x.case.points, x.case.tangled_cells)).vtk()
    oriented = _filtered(vtkFiltersCore.vtkOrientPolyData, tangled, auto_orient_normals=True)
    return oriented.regular_faces


def _winds_alike(x: Inputs, ours: Any, theirs: Any) -> bool:
    normals = [igl.per_face_normals(x.v, np.asarray(f, np.int64)) for f in (ours.cells, theirs)]
    return _close(*normals, 1e-6)


def _same_lists(x: Inputs, ours: Any, theirs: Any) -> bool:
    """The peer gives a sparse matrix, or offsets and ids in any order."""
    if not issparse(theirs):
        theirs = csr_array((np.ones(len(theirs.data)), theirs.data, theirs.offsets))
    theirs.sort_indices()
    return np.array_equal(ours.offsets, theirs.indptr) and np.array_equal(
        ours.indices, theirs.indices
    )


def _same_neighbours(x: Inputs, ours: Any, theirs: Any) -> bool:
    ordered = np.sort(theirs, axis=1)
    return np.array_equal(ours.indices, ordered[ordered >= 0])


def _subdivides_alike(x: Inputs, ours: Any, theirs: Any) -> bool:
    return _close(np.sort(ours.points, axis=0), np.sort(theirs, axis=0), 1e-5)


def _trimesh_welded(x: Inputs) -> int:
    mesh = x.soup.trimesh()
    mesh.merge_vertices()
    return len(mesh.vertices)


Peer = Callable[[Inputs], Any]
Check = Callable[[Inputs, Any, Any], bool]

# For each row: the check, then its peers. A row that is missing here has no peer.
PEERS: dict[str, tuple[Check, dict[str, Peer]]] = {
    "areas and normals": (
        lambda x, a, b: _close(a[0], b[0], 1e-5) and _close(a[1], b[1], 1e-5),
        {
            "libigl": lambda x: (igl.doublearea(x.v, x.f) / 2, igl.per_face_normals(x.v, x.f)),
            "trimesh": lambda x: ((m := x.trimesh()).area_faces, m.face_normals),
        },
    ),
    "volumes": (
        lambda x, a, b: _close(a, abs(b), 1e-5),
        {"libigl": lambda x: igl.volume(x.v, x.f)},
    ),
    "point normals": (
        lambda x, a, b: _close(a, b, 1e-2, 0.5),  # the peers weigh by area alone
        {
            "libigl": lambda x: igl.per_vertex_normals(x.v, x.f),
            "VTK": lambda x: _filtered(vtkFiltersCore.vtkTriangleMeshPointNormals, x.vtk())[
                "Normals"
            ],
        },
    ),
    "cell to point": (
        lambda x, a, b: _close(a, b, 1e-5),
        {
            "VTK": lambda x: _filtered(
                vtkFiltersCore.vtkCellDataToPointData, x.vtk(cell_data=x.case.cell_field)
            ).point_data["f"]
        },
    ),
    "point adjacency": (
        _same_lists,
        {"libigl": lambda x: igl.adjacency_matrix(x.f)},
    ),
    "cell adjacency": (
        _same_neighbours,
        {
            "libigl": lambda x: (
                igl.tet_tet_adjacency if x.is_volume else igl.triangle_triangle_adjacency
            )(x.f)[0]
        },
    ),
    "watertight": (
        lambda x, a, b: a == b,
        {"VTK": _vtk_is_watertight, "trimesh": lambda x: x.trimesh().is_watertight},
    ),
    "gradient": (
        lambda x, a, b: _close(a, b, 2e-2, 0.5),
        {
            "VTK": lambda x: _filtered(
                vtkFiltersGeneral.vtkGradientFilter, x.vtk(point_data=x.case.point_field)
            )["Gradients"]
        },
    ),
    "mean curvature": (
        lambda x, a, b: _close(a, b, 5e-2, 0.5),
        {
            "VTK": lambda x: _filtered(vtkFiltersGeneral.vtkCurvatures, x.vtk(), curvature_type=1)[
                "Mean_Curvature"
            ]
        },
    ),
    "20 smoothing steps": (partial(_moves_alike, 0.05), {"VTK": _vtk_smoothed}),  # not cotangent
    "20 uniform smoothing steps": (partial(_moves_alike, 1e-3), {"VTK": _vtk_smoothed}),
    "closest points": (
        lambda x, a, b: _close(a.distance**2, b, 1e-4),
        {
            "libigl": lambda x: igl.point_mesh_squared_distance(
                x.case.queries.double().numpy(), x.v, x.f
            )[0]
        },
    ),
    "rays": (lambda x, a, b: np.mean(a.cell.numpy() == b) > 0.999, {}),
    "weld soup": (
        lambda x, a, b: a.n_points == b,
        {
            "VTK": lambda x: (
                _filtered(vtkFiltersCore.vtkStaticCleanPolyData, x.soup.vtk()).n_points
            ),
            "trimesh": _trimesh_welded,
        },
    ),
    "Loop subdivision": (
        _subdivides_alike,
        {
            "libigl": lambda x: igl.loop(x.v, x.f)[0],
            "VTK": lambda x: _filtered(vtkFiltersModeling.vtkLoopSubdivisionFilter, x.vtk()).points,
        },
    ),
    "signed distance": (
        lambda x, a, b: (
            _close(abs(a), abs(b), 2e-2) and np.mean((a.numpy() < 0) == (b < 0)) > 0.999
        ),
        {"Warp": _warp_signed_distance, "libigl": _igl_signed_distance},
    ),
    "8 nearest": (lambda x, a, b: _close(a.distances, b, 1e-5, 1), {"SciPy": _scipy_nearest}),
    "orientation": (_winds_alike, {"VTK": _vtk_oriented}),
    "components": (
        lambda x, a, b: a.max() + 1 == b,
        {"SciPy": lambda x: connected_components(igl.adjacency_matrix(x.f), directed=False)[0]},
    ),
}
PEERS["area-weighted point normals"] = (
    lambda x, a, b: _close(a, b, 1e-3),
    dict(PEERS["point normals"][1]),
)
