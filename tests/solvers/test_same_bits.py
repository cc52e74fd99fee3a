import pytest
import torch

from meshdp import deformation
from meshdp.solvers import geodesic_distance, solve_poisson
from tests.calculus.meshes import blob
from tests.harness.shapes import random_normal


@pytest.mark.ranks(0, 3)
def test_gradients_obey_eulers_identity_with_the_same_bits(mode):
    """Each result is homogeneous in the points and the controls, so the slopes give it back."""
    dense = blob(3)
    for degree, operation in (
        (3, lambda m, c: solve_poisson(m, m.points)),
        (1, lambda m, c: geodesic_distance(m, [0])),
        (1, lambda m, c: m.free_form_deform(c.view(3, 2, 2, 3)).points),
        (1, lambda m, c: m.morph(c[:6], c[6:], radius=c.abs().max()).points),
        (1, lambda m, c: m.radial_basis_function_deform(c[:6], c[6:]).points),
        (2, lambda m, c: deformation.simplex_strain_energy(m, m.points.roll(1, 1).abs())),
        (3, lambda m, c: deformation.closed_surface_volume_energy(m, 2 * m.points)),
    ):
        mesh = mode.shard(dense).replace(points=mode.leaf(dense.points))
        controls = random_normal(12, 3).to(mode.device).requires_grad_()
        result = operation(mesh, controls)
        seeds = random_normal(*result.shape, 1, seed=2)[..., 0].to(mode.device)
        found = torch.autograd.grad(result, [mesh.points, controls], seeds, allow_unused=True)
        along = 0
        for gradient, x in zip(found, (mesh.points, controls)):
            if gradient is not None:
                mode.check(gradient, gradient)  # for its bits
                along += (mode.full(gradient) * mode.full(x)).sum()
        mode.check(along, degree * (mode.full(result) * seeds.cpu()).sum(), 1e-7)
