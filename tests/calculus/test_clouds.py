"""Gradients on a point cloud, and its fields on a mesh."""

from unittest import mock

import pytest
import torch

from meshdp import Mesh, MeshError, datapipes, primitives
from meshdp.core.simplices import unit
from meshdp.sampling import sample_surface, transfer_fields
from tests.harness.shapes import random_normal

F64 = {"dtype": torch.float64}
SLOPE = torch.tensor([1.0, -2.0, 0.5], **F64)
NAN = float("nan")


def lattice(*axes):
    """From a count and a spacing for each axis, in shuffled order."""
    points = torch.cartesian_prod(*(torch.arange(n, **F64) * h for n, h in axes))
    return points[random_normal(len(points)).argsort()]


def cloud_with(mode, points, **fields):
    return mode.shard(Mesh(points, point_data=fields))


SOLIDS = {
    "random": lambda: random_normal(300, 3),
    "few": lambda: random_normal(4, 3),
    "copies": lambda: random_normal(30, 3).repeat(25, 1),
    "wall layer": lambda: lattice((7, 1), (20, 1e-3), (6, 1)),
    "sheets": lambda: lattice((9, 1), (9, 1), (5, 4)),
    "two thick": lambda: lattice((14, 1), (14, 1), (2, 1)),
    "stretched in 2D": lambda: lattice((50, 1e-4), (6, 1)),
    "tiny": lambda: random_normal(100, 3) * 1e-30,
    "in 4D": lambda: random_normal(60, 4),
}


@pytest.mark.parametrize("name", SOLIDS)
def test_a_linear_field_is_exact_in_a_solid(mode, name):
    points = SOLIDS[name]()
    matrix = random_normal(n := points.shape[1], n, seed=1)
    cloud = cloud_with(mode, points, u=points @ matrix)
    mode.check(cloud.gradient("u"), matrix.expand(len(points), n, n), 1e-9)
    mode.check(cloud.divergence("u"), matrix.trace().expand(len(points)), 1e-9)


def test_on_a_surface_or_a_curve_it_is_tangent(mode):
    axes = torch.linalg.qr(random_normal(3, 3))[0]
    for n_dims in (1, 2):
        points = (random_normal(200, n_dims) @ axes[:n_dims] + 3).float()
        found = cloud_with(mode, points, u=points.double() @ SLOPE).gradient("u")
        mode.check(found, (axes[:n_dims] @ SLOPE @ axes[:n_dims]).expand(200, 3), 1e-2)

    points = primitives.icosphere(3, **F64).points
    sphere = cloud_with(mode, points, u=points @ SLOPE)
    mode.check(sphere.gradient("u"), SLOPE - points * (points @ SLOPE)[:, None], 0.05)
    mode.check(sphere.gradient("u", gradient_type="extrinsic"), SLOPE.expand_as(points), 1e-9)


def test_a_thin_plate_s_other_skin_is_no_tangent(mode):
    """Its rows are 20 times as far apart as its skins, so the nearest points form a section."""
    points = lattice((40, 0.01), (7, 0.4), (2, 0.02))
    jump = 5.0 * (points[:, 2] > 0)
    found = mode.full(cloud_with(mode, points, u=points @ SLOPE + jump).gradient("u"))
    is_inner = ((points[:, :2] > 0.05) & (points[:, :2] < torch.tensor([0.35, 2.3]))).all(1)
    mode.check(found[is_inner], torch.tensor([1.0, -2, 0]).expand(int(is_inner.sum()), 3), 1e-9)


def test_samples_of_a_batch_stay_apart_and_a_subsample_is_taken(mode):
    clouds = [cloud_with(mode, x := random_normal(40, 3, seed=i), u=i * x @ SLOPE) for i in (1, 2)]
    batch = datapipes.collate_meshes(clouds)
    mode.check(batch.gradient("u"), torch.cat([SLOPE.expand(40, 3), 2 * SLOPE.expand(40, 3)]))
    drawn = sample_surface(mode.shard(primitives.plane(3, 3, **F64)), 50, 0)
    found = drawn.gradient(drawn.points[:, 0] - drawn.points[:, 1])
    mode.check(found[:, :2], [[1.0, -1.0]] * 50)
    mode.check(cloud_with(mode, SLOPE[None], u=SLOPE[:1]).gradient("u"), [[0.0] * 3])
    assert cloud_with(mode, SLOPE[None][:0], u=SLOPE[:0]).gradient("u").shape == (0, 3)
    with pytest.raises(MeshError, match="finite"):
        cloud_with(mode, SLOPE.expand(5, 3) * NAN, u=torch.ones(5)).gradient("u")


def test_runs_of_rows_change_no_bit(mode):
    points = unit(random_normal(100, 3))
    fields = {"u": points.sin().prod(1)}
    expected = Mesh(points, point_data=fields).gradient("u")
    with (
        mock.patch("meshdp.calculus._cloud_stencil.PAIRS", 4096),
        mock.patch("meshdp.calculus._cloud.RUN", 400),
    ):
        mode.check(cloud_with(mode, points, **fields).gradient("u"), expected, 1e-14)


@pytest.mark.parametrize("on_sphere", [False, True])
def test_derivatives_match_finite_differences(mode, on_sphere):
    points, queries = random_normal(300, 3), random_normal(40, 3, seed=1)
    points, queries = (unit(points), 1.2 * unit(queries)) if on_sphere else (points, queries)
    inputs = points, points.sin(), queries

    def loss(x, u, q):
        cloud = Mesh(x, point_data={"u": u})
        moved = transfer_fields(cloud, Mesh(q)).point_data["u"]
        return mode.full(cloud.gradient("u")).sin().sum() + mode.full(moved).sin().sum()

    leaves = [mode.leaf(x, variant=i // 2) for i, x in enumerate(inputs)]
    for nth, pull in enumerate(torch.autograd.grad(loss(*leaves), leaves)):
        mode.check(pull, pull)  # the same bits in every mode
        if mode.dm is None:
            way = 1e-8 * random_normal(*pull.shape, seed=2)
            up, down = (
                loss(*inputs[:nth], inputs[nth] + step, *inputs[nth + 1 :]) for step in (way, -way)
            )
            mode.check((pull.cpu() * way).sum(), (up - down) / 2, 1e-4, same_bits=False)


def test_a_prediction_reaches_cells_or_points(mode):
    points = random_normal(500, 3).sigmoid() * 2 - 0.5
    fields = {"u": points @ SLOPE, "shock": (points[:, 0] > 0.5).double()}
    fields |= {"zone": 7 * (points[:, 1] > 0.5), "named": 3.0 * (points[:, 2] > 0.5)}
    dense, box = Mesh(points, point_data=fields), primitives.polyhedral_box(3, **F64)
    shards = mode.shard(dense), mode.shard(box, variant=1)
    for pair in (shards, (dense.to(mode.device), shards[1]), (shards[0], box.to(mode.device))):
        on_cells = transfer_fields(*pair, data_target="cells", labels=["named"]).cell_data
        on_points = transfer_fields(*pair, labels=["named"]).point_data
        for found, places in ((on_cells, box.cell_centroids), (on_points, box.points)):
            mode.check(found["u"], places @ SLOPE)
            mode.check(found["shock"], found["shock"].clamp(0, 1), 0)
            nearest = torch.cdist(places, points).argmin(1)
            for key in ("zone", "named"):
                assert found[key].dtype == fields[key].dtype
                mode.check(found[key], fields[key][nearest], 0)
    with pytest.raises(MeshError, match="point cloud"):
        transfer_fields(shards[0], shards[0], data_target="cells")


def test_own_points_far_ones_and_gaps(mode):
    points = lattice((12, 0.1), (12, 0.1), (1, 1)).float()
    noise = random_normal(144, 2).float()
    holed = points[:, 0].masked_fill(points.sum(1) == 0, NAN)
    cloud = cloud_with(mode, points, noise=noise, x=holed, wave=noise[:, 0] * 1j)
    same = transfer_fields(cloud, mode.shard(Mesh(points), variant=1)).point_data
    for key in ("noise", "x", "wave"):
        mode.check(same[key], cloud.point_data[key], 0)
    queries = torch.tensor([[0.83, 0.9, 50], [90, 0.9, 0], [0.12, 0, 0], [0.01, 0, 0], [NAN, 0, 0]])
    found = transfer_fields(cloud, mode.shard(Mesh(queries)), max_dist=100).point_data["x"]
    mode.check(found, [0.8, 1.1, 0.1, NAN, NAN])


def test_a_curved_surface_is_not_left_along_its_normal_slope(mode):
    points, places = primitives.icosphere(3, **F64).points, unit(random_normal(100, 3))
    cloud = cloud_with(mode, points, u=points @ SLOPE, square=points[:, 0] ** 2)
    on_it = transfer_fields(cloud, mode.shard(Mesh(places))).point_data
    is_between = (places @ SLOPE).abs() < 0.99 * SLOPE.norm()
    mode.check(mode.full(on_it["u"])[is_between], (places @ SLOPE)[is_between], 1e-9)
    off_it = transfer_fields(cloud, mode.shard(Mesh(9 * places))).point_data
    mode.check(off_it["square"], points[(places @ points.T).argmax(1), 0] ** 2, 0.01)


def test_all_fields_of_a_mesh_go_to_the_rows_that_are_named(mode):
    source, target = (mode.shard(primitives.tetrahedral_box(n, **F64)) for n in (2, 3))
    source = source.with_data({"p": source.points[:, 0]}, {"p": source.cell_areas * 0 + 4})
    source = source.with_data(cell_data={**source.cell_data, "V": source.cell_areas})
    found = transfer_fields(source.with_kinds({"V": "measure"}), target, data_target="cells")
    assert not found.point_data.keys()
    mode.check(found.cell_data["p"], target.cell_centroids[:, 0])
    mode.check(found.cell_data["cell_data", "p"], [4.0] * target.n_cells)
    mode.check(found.cell_data["V"], target.cell_areas)
