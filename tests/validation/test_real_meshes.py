import pytest

import meshdp
from meshdp.boundaries import get_boundary_edges
from meshdp.repair import merge_points
from meshdp.validation import topology_summary
from tests.harness import facts, real_mesh

SURFACES = [
    "cfd_su2_aircraft_surface.vtu",
    "openfoam_drivaer_body.obj.gz",
    "openfoam_motorBike.obj.gz",
    "openfoam_DTC_hull.stl.gz",
    "openfoam_flange.stl.gz",
    "openfoam_terrain_utm.stl.gz",
    "trimesh_angle_block_solid_header.STL",
    "trimesh_multibody.stl",
]


@pytest.mark.ranks(0, 3)
@pytest.mark.parametrize("name", SURFACES)
def test_counts_of_real_surfaces(mode, name):
    known = facts(name)
    mesh, _ = merge_points(meshdp.read(real_mesh(name), mode.dm), 0)
    found = topology_summary(mesh)
    assert found.n_boundary_facets == len(get_boundary_edges(mesh)) == known["boundary_edges"]
    assert found.n_nonmanifold_facets == known["nonmanifold_edges"]
    assert found.n_misoriented_facets == known["misoriented_edges"]
    assert found.n_duplicate_cells == known["duplicate_cells"]
    assert found.n_components == known["components"]
    assert found.is_watertight == (known["boundary_edges"] + known["nonmanifold_edges"] == 0)


@pytest.mark.ranks(4)
def test_point_adjacency_of_a_car_sends_little(mode):
    mesh = meshdp.read(real_mesh("openfoam_drivaer_body.obj.gz"), mode.dm).repartition()
    with mode.sends_at_most(0.1 * mesh.n_cells * 3 * 8):
        adjacency = mesh.get_point_to_points_adjacency()
    assert int(adjacency.counts.min()) >= 2
    assert adjacency.n_total_neighbors == 2 * mesh.to_edge_graph().n_cells
