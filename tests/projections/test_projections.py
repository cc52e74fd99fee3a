import pytest
import torch

from meshdp import MeshError, primitives
from meshdp.projections import embed, extrude, project
from tests.harness.shapes import mesh_of, random_normal
from tests.poly.meshes import polygons_2d
from tests.projections.meshes import facet_uses, grid, signed_volumes, with_fields
from tests.record.meshes import check_geometry, with_geometry


def test_extruded_triangles_conform_and_are_positive(mode):
    dense = with_fields(grid(3))
    dense.cells[::3] = dense.cells[::3].flip(1)
    for vector in ([0.3, 0.1, 2.0], [0.0, 0.0, -2.0]):
        result = mode.full(extrude(mode.shard(dense), vector))
        mode.check_mesh(result, extrude(dense, vector))
        mode.check(signed_volumes(result), torch.full((54,), 2 / 54, dtype=torch.float64))
        uses = list(facet_uses(result).values())
        assert max(uses) == 2 and uses.count(1) == 2 * 18 + 2 * 12
        mode.check(result.cell_data["q"], dense.cell_data["q"].repeat_interleave(3))
        mode.check(result.point_data["flow", "T"][16:, :2, :2], dense.point_data["flow", "T"])
        mode.check(result.points[:16, :2], dense.points)
    four = mode.full(extrude(mode.shard(result), [0, 0, 0, 3]))
    assert (signed_volumes(four) > 0).all()
    mode.check(signed_volumes(four).sum(), 6.0)


def test_extruded_curves_and_clouds(mode):
    loop = mesh_of([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1], [1, 2], [2, 3], [3, 0]])
    tube = extrude(mode.shard(loop), (0, 0, 1))
    outward = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 1, 0], [-1, 0, 0]]).double()
    mode.check(tube.cell_normals, outward.repeat_interleave(2, 0))
    rim = extrude(mode.shard(loop.with_data({"out": loop.points - 0.5})), "out")
    mode.check(signed_volumes(mode.full(rim)), [0.5, 0.25] * 4)
    hairs = extrude(mode.shard(mesh_of([[0, 0], [1, 0]])), [3, 4])
    mode.check(hairs.cells, [[0, 2], [1, 3]])
    mode.check(hairs.cell_areas, [5.0, 5.0])
    empty = extrude(mode.shard(grid(1).slice_points([])), [0, 0, 1])
    assert empty.cells.shape == (0, 4) and empty.points.shape == (0, 3)


def test_extrude_gradients(mode):
    mesh = mode.shard(grid(2))
    vector = torch.tensor([0.5, 0, 2], dtype=torch.float64, device=mode.device).requires_grad_()
    q = mode.leaf(torch.ones(8, dtype=torch.float64))
    result = extrude(mesh.with_data(cell_data={"q": q}), vector)
    (result.cell_areas * result.cell_data["q"]).sum().backward()
    mode.check(vector.grad, [0.0, 0.0, 1.0])
    mode.check(q.grad, [0.25] * 8)


def test_embed_and_project(mode):
    dense = with_fields(grid(2))
    dense.point_data["u"] = random_normal(9, 2)
    mesh = mode.shard(dense)
    mesh.points = points = mode.leaf(dense.points)
    up = embed(mesh, 4, insert_at=1, transform_point_data=["u", ("flow", "T")])
    mode.check(up.points[:, [0, 3]], dense.points)
    mode.check(up.cell_areas, dense.cell_areas)
    assert up.point_data["flow", "T"].shape == (9, 4, 4)
    down = project(up, keep_dims=[0, 3], transform_point_data=True)
    mode.check_mesh(down, dense)
    mode.check_mesh(project(embed(mesh, 3), 2), dense)
    mode.check(embed(mesh, 3).cell_normals, [[0.0, 0, 1]] * 8)
    (down.points**2).sum().backward()
    mode.check(points.grad, 2 * dense.points)


def test_bad_requests(mode):
    mesh = mode.shard(grid(1))
    for call, words in [
        (lambda: extrude(mesh, [0, 1]), "at least 3 components"),
        (lambda: extrude(mesh, [0, 0, 0]), "not zero"),
        (lambda: extrude(mesh, "up"), "no field 'up'"),
        (lambda: embed(mesh, 1), "at least 2"),
        (lambda: embed(mesh, 3, insert_at=3), "insert_at"),
        (lambda: project(mesh, 1), "at least 2"),
        (lambda: project(mesh, 3), "use embed"),
        (lambda: project(mesh, keep_dims=[0, 0]), "different axes"),
    ]:
        with pytest.raises(MeshError, match=words):
            call()


def test_polygons_and_the_record(mode):
    solid = extrude(mode.shard(with_geometry(polygons_2d())), [0, 0, 2])
    mode.check(solid.cell_data["areas"].sum(), 24.0)
    check_geometry(mode, solid)
    circle = with_geometry(primitives.circle(8, dtype=torch.float64))
    for height, side in ((1, "into_fluid"), (-1, "out_of_fluid")):
        tube = extrude(mode.shard(circle.replace(orientation="into_fluid")), [0, 0, height])
        assert tube.orientation == side
        assert ((tube.cell_normals * tube.cell_centroids).sum(1) * height > 0).all()
        check_geometry(mode, tube)


def test_polygons_on_uneven_shards_are_swept_along_their_own_vectors(mode):
    ball = primitives.polygon_sphere(1, dtype=torch.float64)
    ball = ball.with_data({"v": 0.1 * ball.points})
    shell = extrude(mode.shard(ball, [10, ball.n_points - 10, 0]), "v")
    mode.check(shell.cells, extrude(ball, "v").cells)
    mode.check(shell.cell_areas.sum(), (1.1**3 - 1) * ball.split().enclosed_volume, 1e-2)
