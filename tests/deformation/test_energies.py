import math

import pytest
import torch

from meshdp import MeshError, primitives
from meshdp.deformation import (
    closed_surface_volume_energy as volume,
    simplex_inversion_energy as inversion,
    simplex_strain_energy as strain,
    surface_bending_energy as bending,
)
from tests.calculus.meshes import (
    F64,
    blob,
    check_derivatives,
    faulty,
    loop,
    sheet,
    solid,
    tensor,
    wire,
    without_cells,
)
from tests.harness.shapes import mesh_of, random_normal
from tests.poly.meshes import ball, bricks


def test_energies_have_their_known_values(mode):
    for mesh in (wire(), sheet(), blob(), solid(), bricks(2)):
        d, size = mesh.n_manifold_dims, mesh.split().cell_areas.sum()
        grown = 2 * mesh.rotate(1.0, "z" if mesh.n_spatial_dims == 3 else None).points + 5
        found = strain(mode.shard(mesh), grown, lame_lambda=3, shear_modulus=0.5)
        mode.check(found, size * 1.5**2 * (0.5 * d + 1.5 * d * d))
        if mesh.codimension == 0:
            mirrored = mesh.points * tensor([-0.5, 1, 1])[:d]
            mode.check(inversion(mode.shard(mesh), mirrored), size * 0.6**2 / 2)
            assert inversion(mode.shard(mesh), grown) == 0
    for mesh in (loop(), blob().scale(1e-9), ball()):
        sharded, ratio = mode.shard(mesh), 2**mesh.n_spatial_dims
        found = volume(sharded, 2 * mesh.points, target_ratio=0.5)
        mode.check(found, mesh.split().enclosed_volume * (ratio - 0.5) ** 2 / 2)
        mode.check(
            bending(sharded, 3 * mesh.points.flip(1) * tensor([-1, 1, 1])[: mesh.n_spatial_dims]),
            0.0,
            1e-20,
            scale=1,
        )

    def folded(angle, cells):
        return mesh_of(
            [[0, 0, 0], [2, 0, 0], [1, 1, 0], [0, 3 * math.cos(angle), 3 * math.sin(angle)]], cells
        )

    for cells in ([[0, 1, 2], [1, 0, 3]], [[0, 1, 2], [3, 0, 1]]):
        found = bending(mode.shard(folded(2.8, cells)), folded(3.5, cells).points)
        mode.check(found, 2**2 / (1 + 3) * 0.7**2 / 2)
    corner = mesh_of([[0, 0], [1, 0], [4, 0]], [[0, 1], [1, 2]])
    mode.check(bending(mode.shard(corner), tensor([[0, 0], [1, 0], [1, 1]])), math.pi**2 / 32)

    for mesh in (faulty(), without_cells(0)):
        points = mode.leaf(torch.zeros_like(mesh.points))
        total = strain(mode.shard(mesh), points) + bending(mode.shard(mesh), points)
        mode.check(total, 0.5 if mesh.n_cells else 0.0)
        assert torch.autograd.grad(total, points)[0].isfinite().all()
    plane = mode.shard(primitives.plane(2, 2, **F64))
    for energy, message in ((volume, "has a boundary"), (inversion, "fill their space")):
        with pytest.raises(MeshError, match=message):
            energy(plane, plane.points)


@pytest.mark.ranks(0, 3)
def test_derivatives_in_both_shapes(mode):
    for energy, mesh in (
        (strain, sheet(2)),
        (inversion, solid(1)),
        (bending, blob(0)),
        (volume, blob(0)),
    ):
        moved = mesh.points + 0.5 * random_normal(*mesh.points.shape, seed=3)
        check_derivatives(mode, lambda m, x, f=energy: f(m, x)[None], mesh, moved)
