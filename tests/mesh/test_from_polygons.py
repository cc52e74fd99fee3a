import numpy as np
import pytest
import torch

from meshdp import Mesh
from meshdp.errors import MeshIndexError, MeshValueError

POINTS = torch.tensor([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [3, 0, 0]], dtype=torch.float64)


def test_mixed_cells_in_every_form(mode):
    padded, flat = torch.tensor([[0, 1, 2, 3], [1, 4, 2, -1]]), torch.tensor([0, 1, 2, 3, 1, 4, 2])
    forms = [
        ([[0, 1, 2, 3], [1, 4, 2]], None),
        (mode.shard(padded), None),
        (mode.shard(flat), mode.shard(torch.tensor([4, 3]))),
    ]
    for polygons, counts in forms:
        points, p = mode.leaf(POINTS), mode.leaf(torch.tensor([10.0, 20.0]).double())
        mesh = Mesh.from_polygons(points, polygons, cell_data={"flow": {"p": p}}, counts=counts)
        mode.check(mesh.cells, [[0, 1, 2], [0, 2, 3], [1, 4, 2]])
        mode.check(mesh.cell_data["flow", "p"], [10, 10, 20])
        mode.check(mesh.cell_data["source_cell"], [0, 0, 1])
        integral = (mesh.cell_data["flow", "p"] * mesh.cell_areas).sum()
        mode.check(integral, 30)
        integral.backward()
        mode.check(p.grad, [1, 1])
        mode.check(points.grad[4], [10, 0, 0])


def outlines():
    """Counter-clockwise outlines: a dart, collinear points, a comb, a bridged hole and stars."""
    yield [(0, 0), (2, 1), (4, 0), (2, 3)]
    yield [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1), (3, 2), (1.5, 1)]
    yield [
        (0, 0),
        (5, 0),
        (5, 3),
        (4, 3),
        (4, 1),
        (3, 1),
        (3, 3),
        (2, 3),
        (2, 1),
        (1, 1),
        (1, 3),
        (0, 3),
    ]
    yield [(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)]
    random = np.random.default_rng(0)
    for n in (5, 9, 40):
        angle = (np.arange(n) + random.uniform(0, 0.9, n)) * 2 * np.pi / n
        yield np.stack([np.cos(angle), np.sin(angle)], 1) * random.uniform(0.2, 1, (n, 1))


@pytest.mark.parametrize(("dtype", "scale"), [(torch.float32, 1e-9), (torch.float64, 1e9)])
def test_concave_polygons_keep_their_area_from_any_start(mode, dtype, scale):
    points, polygons, areas = [], [], []
    for outline in outlines():
        (x, y), ids = np.transpose(outline), np.arange(len(outline)) + len(points)
        polygons += [np.roll(ids, shift).tolist() for shift in range(len(ids))]
        areas += [(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2] * len(ids)
        points += list(outline)
    assert areas[0] == 4
    frame = torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64)).Q[:2]
    points = ((torch.tensor(np.array(points)) @ frame + 3) * scale).to(dtype)
    mesh = mode.full(Mesh.from_polygons(mode.shard(points), polygons)).to(torch.float64)
    assert mesh.n_cells == sum(len(polygon) - 2 for polygon in polygons)
    parts = mesh.cell_areas / scale**2
    assert np.allclose(np.bincount(mesh.cell_data["source_cell"], parts), areas, rtol=1e-4)
    assert parts.min() > 1e-6 and (mesh.cell_normals @ torch.linalg.cross(*frame)).min() > 0.99


def test_degenerate_and_bad_polygons(mode):
    points = mode.shard(POINTS[:, :2])
    mesh = Mesh.from_polygons(points, [[0, 1, 2, 3, 0], [0, 0, 1, 4], [0, 2, 1, 3], [1, 1, 1, 1]])
    assert mesh.n_cells == 9
    mode.check(mesh.cell_areas[:5].sum(), 1)
    assert Mesh.from_polygons(points, []).cells.shape == (0, 3)
    with pytest.raises(MeshValueError, match="polygon 1 has 2 points"):
        Mesh.from_polygons(points, [[0, 1, 2], [0, 1]])
    with pytest.raises(MeshIndexError, match="point id 5"):
        Mesh.from_polygons(points, [[0, 1, 2], [0, 1, 5]])
    with pytest.raises(MeshValueError, match="must have 1 rows"):
        Mesh.from_polygons(points, [[0, 1, 2, 3]], cell_data={"p": [1, 2]})
