"""Poisson solves beside pyamg, and geodesics beside potpourri3d, on synthetic tori.

Every time includes the set-up. pyamg is given its matrix, while ours starts from the bare mesh.
"""

from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from benchmarks.measure import first_seconds, prepared_call, print_table
from meshdp import Mesh, primitives
from meshdp.solvers import geodesic_distance, solve_poisson
from meshdp.solvers._operands import wide_mesh
from meshdp.solvers._system import _last_system


def torus(n_points):
    n_minor = max(round((n_points / 2.5) ** 0.5), 4)
    return primitives.torus(1, 0.4, round(n_points / n_minor), n_minor, dtype=torch.float64)


def fresh(mesh):
    return Mesh(mesh.points.clone(), mesh.cells.clone())


def problem(mesh):
    """A source, and the fixed points."""
    x, y, z = mesh.points.unbind(1)
    return (3 * x).sin() + y * z, x > 1.39


def poisson(mesh):
    source, fixed = problem(mesh := fresh(mesh))
    u = solve_poisson(mesh, source, fixed=fixed)
    return u, _last_system(wide_mesh(mesh, "a solve"))[0].inverse.n_iterations


def pyamg_call(mesh, expected):
    import igl
    import pyamg

    source, fixed = problem(mesh)
    free = ~fixed.numpy()
    matrix = (-igl.cotmatrix(mesh.points.numpy(), mesh.cells.numpy())).tocsr()[free][:, free]
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    load = (mesh.point_areas * source).numpy()[free]

    def solve():
        u = pyamg.smoothed_aggregation_solver(matrix).solve(load, tol=1e-8, accel="cg")
        assert np.abs(u - expected.numpy()[free]).max() < 1e-6 * np.abs(u).max()

    return solve


def geodesics(mesh):
    return geodesic_distance(fresh(mesh), [0])


def heat_method(mesh):
    import potpourri3d

    return potpourri3d.compute_distance(mesh.points.numpy(), mesh.cells.numpy(), 0)


def run(scale, repeats, targets):
    poisson(torus(1000)), geodesics(torus(1000))
    rows, counts = [], []
    for size in (6e4, 2.5e5, 1e6):
        mesh = torus(size * scale)
        counts.append(poisson(mesh)[1])
        count = targets.figure(str(counts[-1]), counts[-1] < 2 * counts[0], "Poisson iterations")
        rows.append([f"{mesh.n_points:,}", count])
    print_table("Iterations of a Poisson solve", ["points", "iterations"], rows)

    mesh, rows = torus(5e5 * scale), []
    for name, ours, peer, prepare, factor in (
        ("Poisson", poisson, "pyamg", partial(pyamg_call, mesh, poisson(mesh)[0]), 1),
        ("geodesics", geodesics, "potpourri3d", partial(partial, heat_method, mesh), 3),
    ):
        ours(mesh)  # compiles the kernels
        (time,), beside = (
            first_seconds([partial(ours, mesh)], min(repeats, 3)),
            ["not installed", ""],
        )
        if find_spec(peer):
            theirs = prepared_call(prepare).seconds
            is_met = theirs >= factor * time
            beside = [f"{theirs:.2f}", targets.figure(f"{theirs / time:.1f}", is_met, name)]
        rows.append([name, f"{time:.2f}", peer, *beside])
    header = ["solve", "meshdp, s", "peer", "peer, s", "times as fast"]
    print_table(f"Solves on {mesh.n_points:,} points", header, rows)
