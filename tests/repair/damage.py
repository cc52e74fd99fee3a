"""Ways to damage a dense mesh, and measures of a repaired one that don't use meshdp."""

import torch
import trimesh

from meshdp import Mesh


def generator(seed):
    return torch.Generator().manual_seed(seed)


def exploded(mesh):
    """Every cell on points of its own."""
    ids = mesh.cells.reshape(-1)
    cells = torch.arange(len(ids)).view(mesh.cells.shape)
    return mesh.replace(points=mesh.points[ids], cells=cells, point_data=mesh.point_data[ids])


def flipped(mesh, mask=slice(None)):
    cells = mesh.cells.clone()
    cells[mask, -2:] = cells[mask, -2:].flip(1)
    return mesh.replace(cells=cells)


def some(n, share, seed):
    """A mask of exactly that share of n rows."""
    return torch.randperm(n, generator=generator(seed)) < round(n * share)


def without(mesh, cells):
    keep = torch.ones(mesh.n_cells, dtype=torch.bool)
    keep[cells] = False
    return mesh.slice_cells(keep)


def bare(mesh):
    return Mesh(mesh.points, mesh.cells)


def as_trimesh(mesh):
    return trimesh.Trimesh(mesh.points.detach().numpy(), mesh.cells.numpy(), process=False)


def changes(report):
    """The counts that are not zero, bar those that only describe the result."""
    states = ("n_components", "n_cavities", "n_nonorientable_components", "n_open_holes")
    return {name: n for name, n in report.counts().items() if n and name not in states}


def as_dense(mode, function, mesh, *args, **options):
    """Run a repair in this mode, check it against the dense run, and return dense results."""
    result, report = function(mode.shard(mesh), *args, **options)
    if mode.dm is None:
        return mode.full(result), report
    expected, dense = function(mesh, *args, **options)
    mode.check_mesh(result, expected)
    mode.check(report.point_map, dense.point_map)
    mode.check(report.cell_map, dense.cell_map)
    assert report.counts() == dense.counts()
    return expected, dense
