"""Mesh's data, checks and cache, and moving it between ranks."""

import copy
import pickle

import numpy as np
import pytest
import torch

import meshdp
from meshdp import Mesh, MeshError, ShardTensor, primitives
from meshdp.core.cells import corner_halo, point_layout
from tests.harness import real_mesh
from tests.harness.shapes import TETRAHEDRON_AREA, shuffled, square, tetrahedron_surface

DTYPES = (torch.bool, torch.int16, torch.uint32, torch.bfloat16, torch.complex64, torch.float64)


def rich():
    """A mesh with nested fields of many dtypes and shapes."""
    mesh = shuffled(primitives.icosphere(1, dtype=torch.float64))

    def fields(n):
        values = torch.arange(n * 6).view(n, 2, 3) % 7
        return {"by type": {str(t): values.to(t) for t in DTYPES}, "nothing": torch.zeros(n, 0)}

    cell_data = fields(mesh.n_cells) | {"patch_id": torch.arange(mesh.n_cells) % 2}
    return Mesh(
        mesh.points,
        mesh.cells,
        fields(mesh.n_points),
        cell_data,
        {"Re": 1e6},
        patch_names=["a", "b"],
    )


def test_fields_survive_every_move(mode):
    dense = rich()
    mesh = mode.shard(dense)
    assert mesh.is_sharded == (mode.dm is not None)
    assert (mesh.n_points, mesh.n_cells, mesh.n_manifold_dims, mesh.codimension) == (42, 80, 2, 1)
    for twin in (
        mesh,
        mesh.rebalance(),
        mesh.clone(),
        pickle.loads(pickle.dumps(mesh)),
        copy.deepcopy(mesh),
    ):
        mode.check_mesh(twin, dense)
    assert point_layout(mesh.rebalance()).sizes == (42 // mode.ranks,) * mode.ranks
    only_first = mesh.gather(dst=0)
    assert only_first.n_cells == 80 if mode.rank == 0 else only_first is None
    single = mesh.to(torch.float32)
    assert (
        single.points.dtype == single.cell_data["by type", "torch.float64"].dtype == torch.float32
    )
    assert single.cell_data["by type", "torch.int16"].dtype == torch.int16
    mode.check_mesh(mesh.repartition(), dense.repartition())
    mode.check_mesh(mesh.slice_points(slice(3, None)), dense.slice_points(slice(3, None)))
    mode.check_mesh(Mesh.merge([mesh, mesh]), Mesh.merge([dense, dense]))
    mode.check_mesh(mesh.cell_data_to_point_data(True), dense.cell_data_to_point_data(True))
    mode.check_mesh(mesh.point_data_to_cell_data(True), dense.point_data_to_cell_data(True))


def test_repr_is_local_and_lists_fields(mode):
    mesh = mode.shard(
        square(cell_data={"flow": {"u": torch.zeros(2, 3)}}, global_data={"name": "x"})
    )
    with meshdp.traffic() as sent:
        text = repr(mesh)
    assert sent.rounds == 0
    assert "n_points=4, n_cells=2, triangles in 3D" in text and "('flow', 'u'): float32[3]" in text
    assert mesh.translate([1, 0, 0]).global_data["name"] == "x"


def test_arrays_lists_and_point_clouds(mode):
    cloud = mode.shard(
        Mesh(np.arange(6.0, dtype=">f8").reshape(3, 2)[::-1], point_data={"k": [1, 2, 3]})
    )
    assert (cloud.n_cells, cloud.n_manifold_dims, cloud.points.dtype) == (0, 0, torch.float64)
    mode.check(cloud.bounds, [[0.0, 1], [4, 5]])
    mode.check(cloud.repartition().point_data["k"], [3, 2, 1])
    assert not cloud.with_data(point_data={}).point_data.keys()


def test_bad_input_raises_on_every_rank(mode):
    mesh = mode.shard(square())
    refused = {
        "point id 4 is out of range": lambda: Mesh(mesh.points, mesh.cells + 1),
        "point id -1": lambda: mesh.replace(cells=mesh.cells - 1),
        "point id 3": lambda: mesh.replace(points=mesh.points[:3]),
        r"cell_data\['p'\] must have 2 rows": lambda: mesh.with_data(
            cell_data={"p": torch.ones(3)}
        ),
        r"shape \(N, D\)": lambda: Mesh(mesh.points[:, 0]),
        "must be integers": lambda: Mesh(mesh.points, mesh.cells.float()),
        "floating point": lambda: Mesh(mesh.points.long()),
        "from_polygons": lambda: Mesh(mesh.points[:, :1], mesh.cells),
        "patch_names": lambda: mesh.replace(patch_names="wing"),
    }
    for text, attempt in refused.items():
        with pytest.raises(MeshError, match=text):
            attempt()


@pytest.mark.ranks(2, 3)
def test_building_from_pieces(mode):
    pieces = [square(point_data={"r": [r] * 4}).translate([r, 0, 0]) for r in range(mode.ranks)]
    pieces[1] = pieces[1].slice_points([])
    mode.check_mesh(
        Mesh.from_local(pieces[mode.rank], mode.dm), Mesh.merge(pieces), same_bits=False
    )
    with pytest.raises(ValueError, match=r"disagree on point_data\['0'\]"):
        Mesh.from_local(square(point_data={str(mode.rank): [0] * 4}), mode.dm)
    with pytest.raises(ValueError, match="disagree on points"):
        square(torch.float32 if mode.rank else torch.float64).shard(mode.dm)
    points = ShardTensor.from_local(torch.zeros(2, 3, device=mode.device), mode.dm)
    with pytest.raises(ValueError, match="no such key"):
        Mesh(points, point_data={"u": points} if mode.rank else {})


def test_the_cache_is_never_stale(mode):
    mesh = mode.shard(tetrahedron_surface())
    if mode.device.type == "cpu":  # a GPU makes them again
        assert mesh.cell_areas is mesh.cell_areas is mesh.with_data(cell_data={}).cell_areas
    assert corner_halo(mesh) is corner_halo(mesh.scale(2))

    def check_area(factor):
        mode.check(mesh.cell_areas.sum(), factor * TETRAHEDRON_AREA)

    mesh.points *= 2
    check_area(4)
    mesh.points[:, :].mul_(0.5)
    check_area(1)
    mesh.points = mesh.points * 3
    check_area(9)
    mesh.cell_areas.zero_()
    check_area(9)
    mode.check(mesh.enclosed_volume, 108.0)
    mesh.cells[:, [1, 2]] = mesh.cells[:, [2, 1]]
    mode.check(mesh.enclosed_volume, -108.0)
    mesh.cells[0, 0] = 9
    with pytest.raises(IndexError, match="9"):
        check_area(9)


def test_the_cache_holds_no_graph_or_inference_tensor(mode):
    with torch.inference_mode():
        mesh = mode.shard(tetrahedron_surface())
        mode.check(mesh.cell_areas.sum(), TETRAHEDRON_AREA)
        mesh.points.mul_(2)
        mode.check(mesh.cell_areas.sum(), 4 * TETRAHEDRON_AREA)
    mesh = mode.shard(tetrahedron_surface())
    with torch.inference_mode():
        mode.check(mesh.point_areas.sum(), TETRAHEDRON_AREA)
    mesh.points.requires_grad_()
    for _ in range(2):
        mesh.point_areas.sum().backward()
    mode.check(
        (mesh.points.grad * mesh.points).sum(), 4 * TETRAHEDRON_AREA
    )  # Euler's theorem, twice


def test_repartition_keeps_the_mesh_and_follows_a_hilbert_curve(mode):
    dense = shuffled(primitives.rectangle(7, 7, 7, dtype=torch.float64))
    mesh = mode.shard(dense)
    mesh.points.requires_grad_()
    ordered = mesh.repartition()
    source_point, source_cell = ordered.point_data["source_point"], ordered.cell_data["source_cell"]
    mode.check(ordered.points, mesh.points[source_point])
    mode.check(source_point[ordered.cells], mesh.cells[source_cell])
    mode.check(ordered.points.diff(dim=0).abs().sum(1), torch.ones(63))
    mode.check_mesh(ordered.repartition(), dense.detach().repartition())
    mode.check(torch.autograd.grad(ordered.points.square().sum(), mesh.points)[0], 2 * dense.points)


@pytest.mark.ranks(4)
def test_a_warm_gather_on_a_real_body_sends_little(mode):
    mesh = meshdp.read(real_mesh("openfoam_drivaer_body.obj.gz"), mode.dm).repartition()
    mesh.points[mesh.cells]
    with mode.sends_at_most(0.03 * mesh.points.numel() * mesh.points.element_size()):
        corners = mesh.points[mesh.cells]
    mode.check(corners.mean(1), mesh.cell_centroids)
