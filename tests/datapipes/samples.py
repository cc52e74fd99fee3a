"""A small synthetic data set on disk."""

import torch

from tests.harness.shapes import random_normal
from tests.projections.meshes import grid


def sample(i):
    """Meshes of three sizes. `global_data["number"]` is i."""
    mesh = grid(1 + i % 3, seed=i)
    return mesh.replace(
        point_data={"x": mesh.points.clone(), "p": 1e6 + i + random_normal(mesh.n_points, seed=i)},
        cell_data={"wall": {"shear": random_normal(mesh.n_cells, 2, seed=i) * 3 + 1}},
        global_data={"number": torch.tensor(i), "mach": torch.tensor(0.1 * i), "name": f"run {i}"},
    )


def write_samples(mode, folder, n):
    mode.once(lambda: [sample(i).save(folder / f"run_{5 * i}.mdp") for i in range(n)])
    return [sample(i) for i in range(n)]


def numbers(batches):
    return [batch.global_data["number"].tolist() for batch in batches]
