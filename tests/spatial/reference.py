"""Right answers for the spatial tests, from libigl, SciPy and brute force."""

from itertools import combinations

import igl
import numpy as np
import torch

from meshdp import primitives
from tests.harness.shapes import random_normal, shuffled


def bumpy_torus(n=24, dtype=torch.float64):
    """Closed, neither convex nor symmetric, and in random order."""
    mesh = primitives.torus(n_major=n, n_minor=n // 2, dtype=torch.float64)
    bumps = random_normal(mesh.n_points, 3, seed=1) * 0.4 / n
    return shuffled(mesh.replace(points=mesh.points + bumps)).to(dtype)


def around(mesh, n, seed=0):
    """Half spread through the widened bounding box, half near the cells at all distances."""
    generator = torch.Generator().manual_seed(seed)
    low, high = mesh.bounds.double()
    shape = n // 2, mesh.n_spatial_dims
    far = low + (high - low) * (torch.rand(shape, generator=generator).double() * 1.4 - 0.2)
    cells = mesh.cells[torch.randint(mesh.n_cells, (n // 2,), generator=generator)]
    weights = torch.rand(cells.shape, generator=generator).double().pow(4)[..., None]
    on = (mesh.points.double()[cells] * weights).sum(1) / weights.sum(1)
    reach = (high - low).norm() * 10 ** (-1.5 - 4 * torch.rand(n // 2, 1, generator=generator))
    return torch.cat([far, on + reach * random_normal(*shape, seed=seed)]).to(mesh.points.dtype)


def _arrays(mesh, queries):
    return queries.double().numpy(), mesh.points.double().numpy(), mesh.cells.clone().numpy()


def igl_signed_distance(mesh, queries):
    sign = igl.SIGNED_DISTANCE_TYPE_PSEUDONORMAL
    distance, _, point, _ = igl.signed_distance(*_arrays(mesh, queries), sign_type=sign)
    return torch.from_numpy(distance), torch.from_numpy(np.ascontiguousarray(point))


def igl_winding(mesh, queries):
    queries, points, cells = _arrays(mesh, queries)
    return torch.from_numpy(igl.winding_number(points, cells, queries))


def distances_to_cells(mesh, queries):
    """(n, M) for cells of any dimension: the nearest projection on a face that falls within it."""
    corners, queries = mesh.points.double()[mesh.cells], queries.double()
    best = torch.cdist(queries, mesh.points.double(), compute_mode="donot_use_mm_for_euclid_dist")
    best = best[:, mesh.cells].amin(2)
    for size in range(2, corners.shape[1] + 1):
        for first, *rest in combinations(range(corners.shape[1]), size):
            edges = corners[:, rest] - corners[:, first, None]
            targets = queries[:, None] - corners[:, first]
            steps = torch.einsum("nmd,mdk->nmk", targets, torch.linalg.pinv(edges))
            gaps = (targets - torch.einsum("nmk,mkd->nmd", steps, edges)).norm(dim=2)
            inside = (steps >= 0).all(2) & (steps.sum(2) <= 1)
            best = torch.where(inside, gaps.minimum(best), best)
    return best


def nearest_by_brute_force(points, queries, k):
    gaps = (queries.double()[:, None] - points.double()).square().sum(2)
    gaps, ids = gaps.sort(stable=True)
    return ids[:, :k], gaps[:, :k].sqrt()


def check_gradients(mode, fn, *inputs, second=False):
    """The sharded gradients of `fn`, which gives a tuple, against dense central differences."""

    def loss(*xs):
        outputs = [y for y in fn(*xs) if y.is_floating_point()]
        weights = [random_normal(*y.shape, seed=i).to(y.device) for i, y in enumerate(outputs)]
        return sum((y * w).sum() for y, w in zip(outputs, weights))

    def slope(*xs):
        xs = [x.requires_grad_() for x in xs]
        gradients = torch.autograd.grad(loss(*xs), xs, create_graph=True)
        return sum(g.square().sum() for g in gradients)

    for scalar in (loss, slope) if second else (loss,):
        leaves = [mode.leaf(x, variant=i) for i, x in enumerate(inputs)]
        gradients = torch.autograd.grad(scalar(*leaves), leaves)
        for i, gradient in enumerate(gradients):
            step = random_normal(*inputs[i].shape, seed=7)
            ends = [
                scalar(
                    *(
                        (x + (h * step if i == j else 0)).to(mode.device)
                        for j, x in enumerate(inputs)
                    )
                )
                for h in (1e-7, -1e-7)
            ]
            mode.check((mode.full(gradient) * step).sum(), (ends[0] - ends[1]) / 2e-7, 2e-5)
