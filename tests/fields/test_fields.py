"""Aggregation, and conversions between cells and points."""

import pytest
import torch

from meshdp import MeshError, primitives
from meshdp.fields import scatter_aggregate
from tests.harness.shapes import mesh_of, random_normal, shuffled, square


def test_an_exchange_with_empty_ranks(mode):
    mesh = mode.shard(square(cell_data={"p": torch.tensor([0.0, 6.0])}), [2, 2, 0], [2, 0, 0])
    p = mesh.cell_data["p"].requires_grad_()
    converted = mesh.cell_data_to_point_data()
    mode.check(converted.point_data["p"], [3.0, 0, 3, 6])
    mode.check(torch.autograd.grad(converted.point_data["p"].sum(), p)[0], [2.0, 2.0])
    assert "p" in converted.cell_data and "p" not in mesh.point_data


def test_integer_fields_labels_and_ids(mode):
    cell_data = {"k": [1, 4], "zone": torch.tensor([9, 2], dtype=torch.int16), "patch_id": [0, 1]}
    mesh = mode.shard(square(cell_data=cell_data)).with_kinds({"k": "scalar"})
    points = mesh.cell_data_to_point_data().point_data
    assert (points["k"].dtype, points["zone"].dtype) == (torch.float64, torch.int16)
    mode.check(points["k"], [2.5, 1, 2.5, 4])
    mode.check(points["zone"], [2, 9, 2, 2])
    assert "patch_id" not in points
    mesh = mode.shard(
        square(point_data={"label": [1, 1, 7, 7], "tie": [5, 4, 3, 2], "k": [0, 1, 3, 3]})
    )
    cells = (
        mesh.with_kinds({"k": "scalar", "tie": "scalar"})
        .point_data_to_cell_data(labels=["tie"])
        .cell_data
    )
    mode.check(cells["label"], [1, 7])
    mode.check(cells["tie"], [3, 2])
    mode.check(cells["k"], [4 / 3, 2])


def test_area_weights_and_unused_points(mode):
    points = [[0, 0], [1, 0], [0, 1], [-3, 0], [9, 9], [2, 0]]
    dense = mesh_of(points, [[0, 1, 2], [0, 2, 3], [0, 1, 5]], cell_data={"p": [4.0, 8.0, 5.0]})
    converted = mode.shard(dense).cell_data_to_point_data(weighting="area")
    mode.check(converted.point_data["p"], [7.0, 4, 7, 8, 0, 5])


def _some_cells(name):
    """A mesh, and a matrix with a 1 for each point of each cell."""
    mesh = {
        "segments": primitives.circle(7).scale([1.0, 3.0]),
        "tetrahedra": shuffled(primitives.tetrahedral_box(2)),
        "hexahedra": primitives.hexahedral_box(3),
    }[name]
    lists = mesh.get_cell_to_points_adjacency().to_list()
    return mesh, torch.tensor([[p in row for row in lists] for p in range(mesh.n_points)]).double()


@pytest.mark.parametrize("name", ["segments", "tetrahedra", "hexahedra"])
def test_fields_of_any_width_and_dtype_are_averaged_both_ways(mode, name):
    mesh, touches = _some_cells(name)
    to_points, to_cells = (x / x.sum(1, keepdim=True) for x in (touches, touches.T))
    dtypes = [torch.float64, torch.float32, torch.bfloat16, torch.complex64]
    for shape, dtype in zip([(), (2,), (3,), (4,), (0,), (7,), (3, 3), (5,)], dtypes * 2):
        for group, matrix in (("cell_data", to_points), ("point_data", to_cells)):
            x = random_normal(matrix.shape[1], *shape).to(dtype)
            x = x * (1 + 2j) if dtype.is_complex else x
            given, wide = mode.shard(mesh.with_data(**{group: {"x": x}})), torch.complex128
            if group == "cell_data":
                found = given.cell_data_to_point_data().point_data["x"]
            else:
                found = given.point_data_to_cell_data().cell_data["x"]
            assert found.dtype == dtype
            expected = torch.tensordot(matrix.to(wide), x.to(wide), 1)
            mode.check(found, expected if dtype.is_complex else expected.real)


@pytest.mark.parametrize("name", ["segments", "tetrahedra", "hexahedra"])
@pytest.mark.parametrize("weighting", ["unweighted", "inverse_distance"])
def test_values_at_points_have_first_and_second_derivatives(mode, name, weighting):
    mesh, weights = _some_cells(name)
    if weighting == "inverse_distance":
        weights = weights / torch.cdist(mesh.points.double(), mesh.cell_centroids.double())
    matrix, values = weights / weights.sum(1, keepdim=True), random_normal(mesh.n_cells, 3).double()

    def derivatives(x, convert):
        y = convert(x)
        (first,) = torch.autograd.grad(y.pow(3).sum(), x, create_graph=True)
        return y, first, *torch.autograd.grad(first.square().sum(), x)

    def convert(x):
        given = mode.shard(mesh).with_data(cell_data={"x": x})
        return given.cell_data_to_point_data(weighting=weighting).point_data["x"]

    expected = derivatives(values.clone().requires_grad_(), matrix.matmul)
    for ours, theirs in zip(derivatives(mode.leaf(values), convert), expected):
        mode.check(ours, theirs, tolerance=1e-6)


def test_conversions_match_vtk(mode):
    dense = shuffled(primitives.icosphere(2, dtype=torch.float64))
    dense = dense.with_data({"u": random_normal(162, 3)}, {"p": random_normal(320)})
    import pyvista

    surface = pyvista.PolyData.from_regular_faces(dense.points.numpy(), dense.cells.numpy())
    surface["u"], surface["p"] = dense.point_data["u"].numpy(), dense.cell_data["p"].numpy()
    mesh = mode.shard(dense)
    mode.check(mesh.cell_data_to_point_data().point_data["p"], surface.ctp()["p"].tolist())
    mode.check(mesh.point_data_to_cell_data().cell_data["u"], surface.ptc()["u"].tolist())


def test_aggregations(mode):
    src = mode.leaf(torch.tensor([1.0, -2.0, 9.0, -4.0, 5.0]))
    index, like = mode.shard(torch.tensor([3, 0, 3, 0, 2])), mode.shard(torch.zeros(4, 7))
    weights = mode.shard(torch.tensor([3.0, 1, 1, 1, 0]))
    expected = {
        "mean": [-3, 0, 5, 5],
        "sum": [-6, 0, 5, 10],
        "min": [-4, 0, 5, 1],
        "max": [-2, 0, 5, 9],
    }
    for how, values in expected.items():
        mode.check(scatter_aggregate(src, index, like, aggregation=how), values)
    weighted = scatter_aggregate(src, index, like, weights)
    mode.check(weighted, [-3, 0, 0, 3])
    mode.check(torch.autograd.grad(weighted.sum(), src)[0], [0.75, 0.5, 0.25, 0.5, 0])
    mode.check(scatter_aggregate(src.long() + 2**60, index, like, None, "sum")[2], 2**60 + 5)
    mode.check(scatter_aggregate(src, index, torch.zeros(4, device=mode.device)), expected["mean"])


def test_float32_sums_accumulate_in_float64(mode):
    terms = mode.shard(torch.cat([torch.ones(1), torch.full((100_000,), 1e-8)]))
    index, like = torch.zeros_like(terms, dtype=torch.int64), mode.shard(torch.zeros(1))
    total = scatter_aggregate(terms, index, like, aggregation="sum")
    assert total.dtype == torch.float32
    mode.check(total, [1.001])


def test_bad_input(mode):
    mesh = mode.shard(square(point_data={"p": [0.0] * 4}, cell_data={"p": [0.0] * 2}))
    ids = mesh.cells[:, 2]
    refused = {
        "already has 'p'": mesh.cell_data_to_point_data,
        "no field 'q'": lambda: mesh.point_data_to_cell_data(True, labels=["q"]),
        "weighting": lambda: mesh.cell_data_to_point_data(True, weighting="volume"),
        "index 3 is out of range": lambda: scatter_aggregate(ids, ids, mesh.points[:3]),
        "one entry for each row": lambda: scatter_aggregate(mesh.points, ids, mesh.points),
        "median": lambda: scatter_aggregate(ids, ids, mesh.points, aggregation="median"),
    }
    for text, attempt in refused.items():
        with pytest.raises(MeshError, match=text):
            attempt()
