import igl
import numpy as np
import pytest
import torch

import meshdp
from meshdp import Mesh, MeshError, primitives
from meshdp.solvers import geodesic_distance
from tests.calculus.meshes import F64, blob, check_derivatives, faulty, sheet, solid, without_cells
from tests.harness import real_mesh
from tests.harness.shapes import shuffled
from tests.poly.meshes import polygons_2d


def exact(mesh, sources):
    none, every = np.zeros(0, np.int64), np.arange(mesh.n_points)
    arrays = mesh.points.numpy(), mesh.cells.numpy(), np.array(sources), none, every, none
    return torch.from_numpy(igl.exact_geodesic(*arrays))


def test_flat_cells_give_straight_lines(mode):
    shear = torch.tensor([[1, 3], [0, 0.2]], **F64)
    obtuse = shuffled(primitives.rectangle(6, 6, **F64)).transform(shear)
    for mesh in (obtuse, obtuse.scale(1e-9), shuffled(primitives.tetrahedral_box(3, **F64))):
        expected = (mesh.points - mesh.points[3]).norm(dim=1)
        mode.check(geodesic_distance(mode.shard(mesh), [3]), expected, 1e-7)
    for mesh in (sheet(), solid(3)):
        x = mesh.points[:, 0]
        x[x < x.min() + 0.15] = x.min()
        found = mode.full(geodesic_distance(mode.shard(mesh), mode.shard(x == x.min())))
        mode.check(found, x - x.min(), 0.02)
    ring, steps = primitives.circle(8), torch.tensor([0.0, 1, 2, 2, 1, 0, 1, 1])
    found = geodesic_distance(mode.shard(ring), [0, -3])
    assert found.dtype == torch.float32
    mode.check(found, steps * ring.cell_areas[0])
    cells = polygons_2d()
    mode.check(geodesic_distance(mode.shard(cells), 0), cells.points.norm(dim=1), 1e-7)


def test_curved_surfaces_and_parts_out_of_reach(mode):
    mesh = blob(3)
    both = mode.shard(Mesh.merge([mesh, blob(0)]))
    found, expected = mode.full(geodesic_distance(both, [7, 300])), exact(mesh, [7, 300])
    mode.check(found, torch.cat([expected, torch.full((12,), torch.inf)]), 0.02)
    assert (found[:-12] - expected).abs().mean() < 0.004 * expected.mean()
    assert geodesic_distance(both, []).isinf().all()
    mode.check(geodesic_distance(mode.shard(without_cells(2)), [1]), [torch.inf, 0])
    mode.check(geodesic_distance(mode.shard(without_cells(0)), []), torch.zeros(0))
    dirty = mode.shard(faulty())
    dirty.points.requires_grad_()
    found = geodesic_distance(dirty, [0])
    mode.check(found, [0, 1, 1, 2, 2, torch.inf, torch.inf], 1e-7)
    assert torch.autograd.grad(found.sum(), dirty.points)[0].isfinite().all()
    with pytest.raises(MeshError, match="not a point cloud"):
        geodesic_distance(both.to_point_cloud(), [0])


@pytest.mark.ranks(0, 3)
def test_gradients_flow_back_along_the_rays(mode):
    for mesh, sources in ((blob(2).scale([3, 1, 1]), [4]), (solid(), [0, 1, 2, 3, 4, 5])):
        check_derivatives(mode, lambda m, _, at=sources: geodesic_distance(m, at), mesh)


@pytest.mark.ranks(0)
def test_the_aircraft(mode):
    mesh = meshdp.read(real_mesh("cfd_su2_aircraft_surface.vtu"), fields=[], **F64)
    near = mesh.slice_points(mesh.points[:, 0] < mesh.points[:, 0].quantile(0.15)).clean()
    found, expected = mode.full(geodesic_distance(mode.shard(near), [0])), exact(near, [0])
    is_reached = found.isfinite()
    assert is_reached.sum() > 1000
    assert (found - expected)[is_reached].abs().mean() < 0.01 * expected[is_reached].mean()
