"""A subsample stands for its whole mesh, and a batch keeps its samples apart."""

import pytest
import torch

import meshdp
from meshdp import Mesh, MeshError, calculus, datapipes as dp, primitives, sampling, spatial
from meshdp.calculus import surface_forces
from tests.cli.commands import saved
from tests.record.meshes import F64, as_openfoam, stokes, with_geometry


def test_integrals_and_forces_estimate_the_wholes(mode, tmp_path):
    whole = with_geometry(as_openfoam(stokes(3)))
    whole.cell_data["one"] = torch.ones(whole.n_cells, **F64)
    area, force = whole.cell_areas.sum(), surface_forces(whole, "p", "wallShearStress").force
    path, wall = saved(mode, whole, tmp_path / "a.mdp"), mode.shard(whole)
    quarter = dp.SubsampleMesh(320, weight_key="w", seed=0)(wall)
    meshdp.write(quarter, tmp_path / "b.vtp")
    keys = ["one", "p", "wallShearStress"]
    for sample in [
        quarter,
        meshdp.read(tmp_path / "b.vtp", mode.dm, fields=keys),
        meshdp.read(path, mode.dm, subsample=320, seed=0, fields=keys),
        dp.SubsampleMesh(200, seed=1)(quarter),
        dp.ToCellCentroids()(quarter),
        dp.ComputeKNNGraph(3)(dp.ToCellCentroids()(quarter)),
        dp.SubsampleMesh(n_points=320, seed=0)(wall.cell_data_to_point_data(True)),
        sampling.sample_surface(wall, 320, 0),
    ]:
        mode.check(sample.integrate("one"), area, 0.02)
        mode.check(surface_forces(sample, "p", "wallShearStress").force, force, 0.1)
    mode.check(quarter.integrate_flux("centroids"), -area, 0.02)
    mode.check(quarter.scale(2).integrate("one"), 4 * quarter.integrate("one"))
    with pytest.raises(MeshError, match="lost its field 'w'"):
        dp.DropMeshFields(cell_data=["w"])(quarter).integrate("one")


def test_a_whole_meshs_own_weight_does_not_count(mode):
    mesh = primitives.plane(2, 2, **F64)
    mesh = mode.shard(mesh.with_data(cell_data={"weight": torch.full((8,), 3.0, **F64)}))
    mode.check(mesh.repartition().integrate("weight"), 3.0)


def test_a_derivative_that_would_be_wrong_raises(mode):
    mesh = primitives.tetrahedral_box(3, **F64)
    mesh = mode.shard(mesh.with_data({"u": mesh.points[:, 0]}, {"v": mesh.cell_centroids[:, 0]}))
    sample, edges = dp.SubsampleMesh(40)(mesh), spatial.knn_graph(mesh.points, 6).T.contiguous()
    for call in [
        lambda: sample.gradient("v"),
        lambda: dp.ComputeSurfaceNormals("point_data")(dp.SubsampleMesh(9)(stokes(1))),
        lambda: sample.laplacian("u"),
        lambda: sample.compute_point_derivatives(),
        lambda: dp.ComputeKNNGraph(6)(mesh).gradient("u"),
        lambda: Mesh(mesh.points, edges, mesh.point_data).gradient("u"),
        lambda: mesh.subdivide().gradient("v"),
        lambda: mesh.subdivide().repartition().gradient("v"),
    ]:
        with pytest.raises(MeshError, match="compute it first"):
            call()
    fine = mesh.subdivide()
    mode.check(fine.gradient(fine.cell_centroids[:, 0])[:, 0], [1.0] * fine.n_cells)
    mode.check(dp.SubsampleMesh(1000)(mesh).gradient("v")[:, 0], [1.0] * mesh.n_cells)


def overlapping(mode):
    bodies = stokes(1), stokes(1, radius=1.1, speed=2.0).translate([0.1, 0, 0])
    return [mode.shard(body) for body in bodies]


STEPS = [
    dp.ComputeKNNGraph(4),
    dp.ComputeRadiusGraph(0.7),
    dp.VoxelDownsample(0.8),
    dp.SampleFarthestPoints(5),
    dp.CenterMesh(),
    dp.DecimateMesh(20),
    dp.NonDimensionalize(speed="speed", length="radius"),
]


@pytest.mark.parametrize("step", STEPS, ids=lambda x: type(x).__name__)
def test_a_transform_of_a_batch_is_that_of_each_sample(mode, step):
    samples = overlapping(mode)
    expected = dp.collate_meshes([step(sample) for sample in samples])
    mode.check_mesh(step(dp.collate_meshes(samples)), expected)


def test_nothing_joins_the_samples_of_a_batch(mode, tmp_path):
    samples = overlapping(mode)
    meshdp.write(dp.collate_meshes(samples), tmp_path / "a.mdp")
    batch = meshdp.read(tmp_path / "a.mdp", mode.dm)
    for sample, taken in zip(samples, dp.unbatch(batch)):
        mode.check_mesh(taken, sample)
    loads = surface_forces(batch, "pressure", "shear")
    each = [surface_forces(sample, "pressure", "shear") for sample in samples]
    mode.check(loads.force, torch.stack([x.force for x in each]))
    found = calculus.force_coefficients(loads, speed=1, reference_area=2, reference_length=1)
    mode.check(found.drag, loads.force[:, 0])
    mode.check(batch.integrate("shear"), torch.stack([x.integrate("shear") for x in samples]))
    mode.check(dp.SubsampleMesh(10, seed=0)(batch).cell_data["batch"], [0] * 10 + [1] * 10)
    graph = spatial.knn_graph(batch.points, 4, batch=batch.point_data["batch"])
    mode.check(graph.T, dp.ComputeKNNGraph(4)(batch).cells)
    mode.check(dp.NormalizeMeshFields("speed").fit(batch)(batch).global_data["speed"], [-1.0, 1])
    with pytest.raises(MeshError, match="unbatch"):
        spatial.closest_points(batch, batch.points)


def test_a_batch_of_domains_has_its_distances_by_sample(mode):
    def domain(size):
        cloud = Mesh(torch.tensor([[0.5, 0.5, 3]], **F64))
        return mode.shard(
            meshdp.DomainMesh(cloud, {"wall": primitives.box_surface(1, size, **F64)})
        )

    batch = dp.ComputeSDF()(dp.collate_meshes([domain(1), domain(2)]))
    mode.check(batch.interior.point_data["sdf"], [2.0, 1])


def test_a_surface_of_its_own_is_refused_after_a_random_motion():
    with pytest.raises(MeshError, match="put it first"):
        dp.Compose([dp.RandomRotateMesh(), dp.CenterMesh(), dp.ComputeSDF([stokes(0)])])


def test_a_subsample_keeps_the_normals_of_its_points_and_makes_none(mode):
    whole = dp.ComputeSurfaceNormals("point_data")(mode.shard(primitives.icosphere(2)))
    part = dp.SubsampleMesh(40, seed=0)(whole)
    expected = mode.full(whole.point_normals)[mode.full(part.point_data["source_point"])]
    for moved in (part.replace(points=part.points + 1), part.displace(part.points * 0 + 1)):
        mode.check(moved.point_data["normals"], expected)
    with pytest.raises(MeshError, match="point normals would be wrong on a subsample"):
        _ = part.point_normals


def test_merged_clouds_keep_their_patches(mode):
    body = mode.shard(primitives.ahmed_body(2))
    names = body.patch_names
    clouds = [
        sampling.sample_surface(x, 50, 0) for x in (body, body.replace(patch_names=names[::-1]))
    ]
    merged, ids = Mesh.merge(clouds), mode.full(clouds[0].point_data["patch_id"]).long()
    assert merged.patch_names == names
    mode.check(merged.point_data["patch_id"], torch.cat([ids, len(names) - 1 - ids]))
