"""No code may assume that a mesh is on the default device, or that its tensors are contiguous.

The default is made "meta" here, so a tensor that is created without `device=` has no values, and
using it fails as a CPU tensor would beside a mesh on a GPU.
"""

import pytest
import torch

from meshdp import (
    Mesh,
    boundaries,
    calculus,
    datapipes,
    neighbors,
    primitives,
    projections,
    repair,
    sampling,
    smoothing,
    spatial,
)
from meshdp.testing._compare import _flattened

CALLS = {
    "geometry": lambda m: (
        m.cell_areas,
        m.point_normals,
        m.point_areas,
        m.enclosed_volume,
        m.bounds,
    ),
    "fields": lambda m: m.point_data_to_cell_data(labels=["p"]).cell_data_to_point_data(True),
    "transforms": lambda m: m.rotate(1, [1, 2, 3]).scale(-2).translate([1, 0, 0]).pad(64, 128),
    "parts": lambda m: Mesh.merge(
        [m.slice_points([3, 1, 2]), m.slice_cells(slice(9))]
    ).repartition(),
    "polygons": lambda m: Mesh.from_polygons(m.points, [[0, 1, 2, 3], [4, 5, 6]]),
    "neighbours": lambda m: (
        m.get_cell_to_cells_adjacency(),
        neighbors.k_ring(m, 2),
        neighbors.connected_components(m),
        m.get_facet_mesh(),
        m.to_dual_graph(),
    ),
    "boundaries": lambda m: (
        m.get_boundary_mesh(),
        m.is_manifold(),
        boundaries.feature_edges(m, 5),
    ),
    "validation": lambda m: (
        m.quality_metrics,
        m.validate(),
        m.local_patch().owned(m.local_patch().mesh.points),
    ),
    "calculus": lambda m: (
        m.gradient("p"),
        m.gradient("p", "dec"),
        m.gradient(m.cell_areas),
        m.laplacian("p"),
        m.curl(m.points),
        m.integrate("p"),
        calculus.surface_forces(m, "p"),
    ),
    "curvature": lambda m: (m.mean_curvature_vertices, m.gaussian_curvature_cells),
    "smoothing": lambda m: (smoothing.smooth_laplacian(m, 2), smoothing.smooth_taubin(m, 2)),
    "queries": lambda m: (
        spatial.signed_distance_field(m, m.points * 1.1),
        spatial.winding_number(m, m.points / 2),
        spatial.intersect_rays(m, m.points * 2, -m.points),
        spatial.knn(m.points, m.cell_centroids, 3),
        spatial.radius_search(m.points, m.points, 0.7),
    ),
    "sampling": lambda m: (
        sampling.sample_surface(m, 9, 0),
        sampling.transfer_fields(m, m.scale(2).with_data({})),
        m.sample_random_points_on_cells(seed=1),
    ),
    "repair": lambda m: repair.repair_mesh(Mesh.merge([m, m]), 1e-3),
    "refining": lambda m: (
        *(m.subdivide(1, name) for name in ("linear", "loop", "butterfly")),
        projections.extrude(m, [0, 0, 1]),
    ),
    "datapipes": lambda m: datapipes.Compose(
        [datapipes.CenterMesh(), datapipes.RandomRotateMesh(), datapipes.SubsampleMesh(n_cells=9)]
    )(m),
}


@pytest.mark.ranks(0, 2)
@pytest.mark.parametrize("name", CALLS)
def test_results_stay_on_the_meshs_device(mode, name):
    dense = primitives.icosphere(1, dtype=torch.float64).slice_cells(slice(1, None))
    dense.point_data["p"] = dense.points[:, 0].round()
    torch.manual_seed(0)
    expected = dict(_flattened(CALLS[name](mode.shard(dense.clone())), name))
    mesh = mode.shard(dense)
    torch.manual_seed(0)
    with torch.device("meta"):
        result = CALLS[name](mesh)
    for key, actual in _flattened(result, name):
        assert actual.device == expected[key].device, key
        mode.check(actual, expected[key], same_bits=key != "queries[1]")  # the winding number


@pytest.mark.ranks(0)
@pytest.mark.parametrize("name", CALLS)
def test_strided_inputs_give_the_same_results(mode, name):
    dense = mode.shard(primitives.icosphere(1, dtype=torch.float64).slice_cells(slice(1, None)))
    dense.point_data["p"] = dense.points[:, 0].round()
    strided = dense._map(lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]])
    strided.cells = dense.cells.T.contiguous().T
    assert not (strided.points.is_contiguous() or strided.cells.is_contiguous())
    results = []
    for mesh in (dense, strided):
        torch.manual_seed(0)
        results.append(dict(_flattened(CALLS[name](mesh), name)))
    for key, expected in results[0].items():
        mode.check(results[1][key], expected)
