import pytest
import torch

from meshdp import Mesh, MeshError, primitives
from meshdp.sampling import find_containing_cells, transfer_fields
from tests.harness.shapes import random_normal, shuffled, square
from tests.projections.meshes import grid, with_fields

NAN = float("nan")
SLOPE = torch.tensor([1.0, -2.0, 3.0], dtype=torch.float64)


def test_cell_fields_and_misses(mode):
    data = {"p": torch.tensor([10.0, 20.0]), "n": torch.tensor([1, 4]), "patch_id": [0, 1]}
    dense = square(cell_data=data, point_data={"k": torch.tensor([1, 1, 7, 7])})
    queries = [[0.75, 0.25, 0], [0.25, 0.75, 0], [0.5, 0.5, 0], [0.2, 0.9, 1], [NAN, 0, 0]]
    queries = torch.tensor(queries, dtype=torch.float64)
    mesh = mode.shard(dense)
    for source, points in [
        (mesh, queries),
        (mesh, mode.shard(queries)),
        (dense, mode.shard(queries)),
    ]:
        found = source.to(mode.device).sample_data_at_points(points.to(mode.device))
        assert type(found["p"]) is type(points) and found["p"].dtype == torch.float32
        mode.check(found["p"], [10, 20, 10, NAN, NAN])
        mode.check(found["n"], [1, 4, 1, NAN, NAN])
        mode.check(found["patch_id"], [0, 1, 0, -1, -1])
    points = mode.shard(queries)
    mode.check(find_containing_cells(mesh, points).cell, [0, 1, 0, -1, -1])
    near = mesh.sample_data_at_points(points, keys=["p"], project_onto_nearest_cell=True)
    assert list(near.keys()) == ["p"]
    mode.check(near["p"], [10, 20, 10, 20, NAN])
    mode.check(mesh.sample_data_at_points(points)["k"], [1, 7, 1, NAN, NAN])
    mesh = mesh.with_kinds({"k": "scalar"})
    mode.check(mesh.sample_data_at_points(points, "points")["k"], [2.5, 5.5, 4, NAN, NAN])
    mode.check(mesh.sample_data_at_points(points, "points", labels=["k"])["k"], [1, 7, 1, NAN, NAN])
    mode.check(mesh.slice_cells([]).sample_data_at_points(points)["p"], [NAN] * 5)
    assert mesh.sample_data_at_points(points[:0])["p"].shape == (0,)
    assert mesh.sample_data_at_points(points[:, None])["p"].shape == (5, 1)
    with pytest.raises(MeshError, match="no field 'pp'"):
        mesh.sample_data_at_points(points, keys=["pp"])
    with pytest.raises(MeshError, match="data_source"):
        mesh.sample_data_at_points(points, "faces")


def test_linear_fields_are_exact_and_differentiable(mode):
    dense = shuffled(primitives.tetrahedral_box(2, dtype=torch.float64))
    queries = random_normal(40, 3) * 0.4 + 0.5
    inside = ((queries > 0) & (queries < 1)).all(1)
    u, points = mode.leaf(dense.points @ SLOPE), mode.leaf(queries)
    found = mode.shard(dense).with_data({"a": {"u": u}}).sample_data_at_points(points, "points")
    mode.check(found["a", "u"], torch.where(inside, queries @ SLOPE, NAN))
    found["a", "u"].nan_to_num().sum().backward()
    mode.check(points.grad, inside[:, None] * SLOPE)
    mode.check(mode.full(u.grad) @ dense.points, queries[inside].sum(0))


def test_transfer_between_differently_sharded_meshes(mode):
    coarse, fine = with_fields(grid(2)), grid(4, seed=1)
    coarse.point_data["u"] = coarse.points @ SLOPE[:2]
    coarse.cell_data["centroid"] = coarse.cell_centroids
    expected = transfer_fields(coarse, fine, labels=["label"])
    mode.check(expected.point_data["u"], fine.points @ SLOPE[:2])
    mode.check(expected.cell_data["centroid"].mean(0), [0.5, 0.5])
    assert (expected.cell_data["centroid"] - fine.cell_centroids).abs().max() < 0.17
    assert "patch_id" not in expected.cell_data
    assert expected.point_data["label"].dtype == torch.uint16
    source, target = mode.shard(coarse), mode.shard(fine, variant=1)
    for pair in [(source, target), (coarse, target), (source, fine)]:
        pair = [mesh.to(mode.device) for mesh in pair]
        mode.check_mesh(transfer_fields(*pair, labels=["label"]), expected)

    probes = mode.shard(Mesh(torch.tensor([[0.4, 0.1], [3.0, 0.0]], dtype=torch.float64)))
    probed = transfer_fields(source, probes, keys=["u", "centroid"]).point_data
    mode.check(probed["u"], [0.2, 1.0])
    mode.check(probed["centroid"][0], [1 / 3, 1 / 6])
    mode.check(transfer_fields(source, probes, max_dist=1).point_data["u"], [0.2, NAN])
    cloud = Mesh(source.points, point_data=source.point_data)
    mode.check(transfer_fields(cloud, probes).point_data["u"], [0.2, 1.0])
    for call, words in [
        (lambda: transfer_fields(source, source), "already has"),
        (lambda: transfer_fields(source, target, keys=["uu"]), "no field 'uu'"),
        (lambda: transfer_fields(source.slice_points([]), target), "empty"),
        (lambda: transfer_fields(source, probes.translate([NAN, 0])), "finite"),
    ]:
        with pytest.raises(MeshError, match=words):
            call()
