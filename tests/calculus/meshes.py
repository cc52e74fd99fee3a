"""Irregular meshes, and a check of derivatives by finite differences."""

import math

import torch

from meshdp import Mesh, primitives
from tests.harness.shapes import random_normal, shuffled

F64 = {"dtype": torch.float64}


def tensor(values):
    return torch.tensor(values, **F64)


def jittered(mesh, amount, seed=0):
    """Shuffled, with its points moved at random."""
    noise = random_normal(*mesh.points.shape, seed=seed)
    return shuffled(Mesh(mesh.points + amount * noise, mesh.cells), seed)


def rotation(n_dims, seed=1):
    return torch.linalg.qr(random_normal(n_dims, n_dims, seed=seed)).Q


def embedded(mesh, n_dims):
    """Tilted into more dimensions, and the projector on the space that it spans."""
    basis = rotation(n_dims)[: mesh.n_spatial_dims]
    return Mesh(mesh.points @ basis, mesh.cells), basis.T @ basis


def sheet(n=4):
    return jittered(primitives.rectangle(n, n, **F64), 0.1 / n)


def solid(n=2):
    return jittered(primitives.tetrahedral_box(n, **F64), 0.08 / n)


def blob(subdivisions=1):
    return jittered(primitives.icosphere(subdivisions, **F64), 0.08 / 2**subdivisions)


def wire(n=9):
    return jittered(primitives.helix(n, turns=0.6, **F64), 0.03)


def loop(n=11):
    return jittered(primitives.circle(n, **F64), 0.03)


def faulty(dtype=torch.float64):
    """One good triangle, a collinear one, collapsed ones, a doubled point and an unused point."""
    points = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [2, 0, 0], [2, 0, 0], [5, 5, 5], [7, 7, 7]]
    cells = [[0, 1, 2], [0, 3, 1], [1, 3, 4], [1, 1, 2], [5, 5, 5]]
    return Mesh(torch.tensor(points, dtype=dtype), cells)


def without_cells(n_points):
    return Mesh(random_normal(n_points, 3), torch.zeros(0, 3, dtype=torch.int64))


def check_derivatives(mode, fn, mesh, field=None, second=False):
    """The slopes of `fn(mesh, field)`, along random moves of both, must be its differences'."""
    inputs = [mesh.points, torch.zeros(1, **F64) if field is None else field]
    moves = [random_normal(*x.shape, seed=5 + i) for i, x in enumerate(inputs)]
    template, step = mode.shard(mesh), 1e-6

    def evaluate(shift, with_slope):
        points, values = (mode.shard(x + shift * move) for x, move in zip(inputs, moves))
        leaves = [x.requires_grad_(with_slope) for x in (points, values)]
        out = fn(template.replace(points=points), values)
        loss = (out * random_normal(*out.shape, seed=9).to(mode.device)).sum()
        if not with_slope:
            return loss, None, None
        leaves = leaves[:1] if field is None else leaves
        return loss, along(torch.autograd.grad(loss, leaves, create_graph=second)), leaves

    def along(gradients):
        return sum((g * move.to(mode.device)).sum() for g, move in zip(gradients, moves))

    _, slope, leaves = evaluate(0, True)
    after, before = evaluate(step, second), evaluate(-step, second)
    assert math.isclose(slope.item(), (after[0] - before[0]).item() / (2 * step), rel_tol=1e-6)
    if second:
        bend = along(torch.autograd.grad(slope, leaves))
        assert math.isclose(bend.item(), (after[1] - before[1]).item() / (2 * step), rel_tol=1e-5)
