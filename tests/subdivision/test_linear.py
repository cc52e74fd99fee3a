import pytest
import torch

import meshdp
from meshdp import Mesh, MeshError, primitives
from meshdp.projections import extrude
from tests.harness import real_mesh
from tests.harness.shapes import mesh_of, random_normal, shuffled, square, tetrahedron_surface
from tests.poly.meshes import polygons_2d
from tests.projections.meshes import facet_uses, grid, signed_volumes, with_fields
from tests.record.meshes import check_geometry, with_geometry


def test_numbering_and_fields(mode):
    dense = with_fields(square())
    dense.point_data["z"] = torch.tensor([0, 2j, 4, 6])
    dense.point_data["half"] = torch.tensor([0, 2, 4, 6], dtype=torch.bfloat16)
    fine = mode.shard(dense, [2, 2], [2]).subdivide()
    low, high = [0, 0, 0, 0, 1, 1, 2, 2, 3], [0, 1, 2, 3, 1, 2, 2, 3, 3]
    mode.check(fine.points, (dense.points[low] + dense.points[high]) / 2)
    mode.check(fine.cells[:4], [[0, 1, 2], [1, 4, 5], [2, 5, 6], [5, 2, 1]])
    mode.check(fine.cell_normals, [[0.0, 0, 1]] * 8)
    mode.check(fine.point_data["source_point"], [0, -1, -1, -1, 1, -1, 2, -1, 3])
    for key in [("flow", "T"), ("flow", "p"), "z", "half"]:
        x = dense.point_data[key]
        assert fine.point_data[key].dtype == x.dtype
        mode.check(fine.point_data[key], (x[low] + x[high]) / 2)
    mode.check(fine.point_data["label"], [i % 3 for i in low])
    mode.check(fine.point_data["wall"], [i % 2 == 0 for i in low])
    mode.check(fine.cell_data["q"], dense.cell_data["q"].repeat_interleave(4))
    assert fine.patch_names == dense.patch_names and "mach" in fine.global_data
    if mode.dm:
        assert fine.cells.shard_sizes == (8, 0, 0)[: mode.ranks]
        assert max(fine.points.shard_sizes) - min(fine.points.shard_sizes) <= 1
    mode.check_mesh(mode.shard(dense).subdivide(2), fine.subdivide())


def test_a_tetrahedron_has_eight_positive_children(mode):
    mesh = mode.shard(Mesh(tetrahedron_surface().points, [[0, 1, 2, 3]]))
    mode.check(signed_volumes(mode.full(mesh.subdivide())), [0.5] * 8)
    fine = mode.full(mesh.subdivide(3))
    mode.check(signed_volumes(fine), [4 / 512] * 512)
    corners = fine.points[fine.cells]
    shapes = ((corners[:, None] - corners[:, :, None]) ** 2).sum(3).flatten(1).sort(1).values
    assert len(shapes.unique(dim=0)) <= 3


def test_any_simplex_conforms_and_keeps_its_orientation(mode):
    line = primitives.line(3, (0,), (1,), dtype=torch.float64)
    box = extrude(grid(1), [0, 0, 1])
    for d, dense in enumerate([line, grid(3), box, extrude(box, [0, 0, 0, 1])], 1):
        dense = shuffled(dense, d)
        dense.cells[::2, :2] = dense.cells[::2, :2].flip(1)
        fine = mode.full(mode.shard(dense, variant=d).subdivide())
        mode.check_mesh(fine, dense.subdivide())
        mode.check(signed_volumes(fine), signed_volumes(dense).repeat_interleave(2**d) / 2**d)
        before, after = (list(facet_uses(mesh).values()) for mesh in (dense, fine))
        assert max(after) == 2 and after.count(1) == before.count(1) * 2 ** (d - 1)
        assert len(fine.points.unique(dim=0)) == fine.n_points


@pytest.mark.parametrize("filter", ["linear", "loop", "butterfly"])
def test_collapsed_cells_unused_points_and_empty_meshes(mode, filter):
    clean = shuffled(primitives.icosphere(0, dtype=torch.float64))
    expected = clean.subdivide(1, filter)
    a, b, _ = clean.cells[0].tolist()
    dirty = clean.pad(14, 22)
    dirty.cells[-1] = torch.tensor([a, b, a])
    fine = mode.shard(dirty).subdivide(1, filter)
    mode.check(fine.points[:-2], expected.points)
    mode.check(fine.cells[:80], expected.cells)
    mode.check(fine.cells[80:84], [[43] * 3] * 4)
    mode.check(fine.cell_areas[80:], [0.0] * 8)
    empty = mode.shard(clean.slice_cells([])).subdivide(3, filter)
    assert (empty.n_points, empty.cells.shape) == (12, (0, 3))
    mode.check(mode.shard(clean).subdivide(0, filter).cells, clean.cells)


def test_field_gradients(mode):
    u, q = mode.leaf(random_normal(4)), mode.leaf(random_normal(2, 2))
    fine = mode.shard(square(), [2, 2], [2]).with_data({"u": u}, {"q": q}).subdivide()
    (fine.point_data["u"].sum() + fine.cell_data["q"].sum()).backward()
    mode.check(u.grad, [2.5, 2, 2.5, 2])
    mode.check(q.grad, [[4.0, 4.0]] * 2)


def test_refusals(mode):
    mesh = mode.shard(square())
    with pytest.raises(MemoryError, match=r"2,199,023,255,552 cells and needs about .* GB"):
        mesh.subdivide(20)
    for call, words in [
        (lambda: mesh.subdivide(10**9), r"2 x 2\^2000000000 cells"),
        (lambda: mesh.subdivide(6, max_bytes=10**5), "8,192 cells"),
        (lambda: mesh.subdivide(16, max_bytes=10**15), "more ranks"),
        (lambda: mesh.subdivide(-1), "levels"),
        (lambda: mesh.subdivide(1, "sqrt3"), "sqrt3"),
        (lambda: mode.shard(mesh_of([[0], [1]], [[0, 1]])).subdivide(1, "loop"), "triangles"),
    ]:
        with pytest.raises(MeshError, match=words):
            call()
    assert mesh.subdivide(6, max_bytes=10**6).n_cells == 8192


@pytest.mark.ranks(4)
def test_drivaer_keeps_small_halos(mode):
    body = meshdp.read(real_mesh("openfoam_drivaer_body.obj.gz"), mode.dm, dtype=torch.float32)
    fine = body.repartition().subdivide(2)
    assert fine.n_cells == 16 * 250962
    assert max(fine.points.shard_sizes) - min(fine.points.shard_sizes) <= 1
    n_local = meshdp.Halo(fine.cells, fine.points).n_rows
    assert mode.group.sum(n_local) / fine.n_points - 1 < 0.02


def test_polytopes_give_simplices_with_fresh_geometry(mode):
    for dense in map(
        with_geometry, (polygons_2d(), primitives.polyhedral_box(2, dtype=torch.float64))
    ):
        fine = mode.shard(dense).subdivide()
        check_geometry(mode, fine)
        fine = mode.full(fine)
        assert fine.cells.shape[1] == dense.n_manifold_dims + 1
        mode.check(fine.cell_data["source_cell"].bincount(fine.cell_areas), dense.cell_areas)
        mode.check(fine.points[fine.point_data["source_point"] >= 0], dense.points)
    sphere = with_geometry(primitives.polygon_sphere(2, dtype=torch.float64))
    smooth = mode.shard(sphere.replace(orientation="into_fluid")).subdivide(1, "butterfly")
    check_geometry(mode, smooth)
    assert smooth.orientation == "into_fluid" and (smooth.points.norm(dim=1) - 1).abs().max() < 0.02
    graph = mode.shard(sphere).to_edge_graph().subdivide()
    mode.check(graph.point_data["areas"].sum(), sphere.point_areas.sum())


def test_integer_amounts_blend_to_float64(mode):
    line = primitives.line(1).with_data({"n": torch.tensor([0, 2**24 + 1])})
    found = mode.shard(line.with_kinds({"n": "scalar"})).subdivide().point_data["n"]
    mode.check(mode.full(found).sort().values, [0, 2**23 + 0.5, 2**24 + 1], 0)
