"""Drawing a subsample from a `.mdp`: its bytes, its time, and the error of its integrals. Linux.

The meshes are in the order of `repartition()`, as `prep` stores them, with a scalar and a vector on
each cell. The car is under `MESHDP_REAL_MESHES`, and the others are synthetic. One process reads
them from the page cache, again and again, as a loader does.
"""

import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch

import meshdp
from benchmarks.measure import bytes_read, print_table, seconds
from meshdp import primitives

N_SEEDS, SHARE = 40, 0.02


def meshes(n):
    if folder := os.environ.get("MESHDP_REAL_MESHES"):
        yield "the DrivAer body", meshdp.read(Path(folder, "openfoam_drivaer_body.obj.gz"))
    yield "hexahedra", primitives.hexahedral_box(round(n ** (1 / 3)))
    yield "triangles", primitives.plane(*[round((n / 2) ** 0.5)] * 2)


def store(mesh, dealt, plain):
    """Gives the terms of the scalar's integral."""
    mesh = mesh.repartition()
    centres = mesh.cell_centroids
    mesh.cell_data.update({"p": (3 * centres[:, 0]).cos() + centres[:, 1], "U": centres})
    mesh.save(dealt)
    meshdp.write(mesh, plain, for_sampling=False)
    return (mesh.cell_areas * mesh.cell_data["p"]).double()


def draw(path, n, seed):
    """The seconds, the bytes, and the sample's integral."""
    before, found = bytes_read(), []
    time = seconds(lambda: found.append(meshdp.read(path, subsample=n, seed=seed)))
    return time, bytes_read() - before, float(found[0].integrate("p"))


def run(scale, repeats, targets):
    table = []
    for name, mesh in meshes(10e6 * scale):
        with tempfile.TemporaryDirectory() as folder:
            paths = Path(folder, "dealt.mdp"), Path(folder, "plain.mdp")
            terms = store(mesh, *paths)
            size, plain = (sum(file.stat().st_size for file in x.iterdir()) for x in paths)
            n = round(SHARE * len(terms))
            times, sizes, sums = zip(*[draw(paths[0], n, seed) for seed in range(N_SEEDS + 1)][1:])
            whole = statistics.median(seconds(partial(meshdp.read, paths[0])) for _ in range(3))
        error = (torch.tensor(sums, dtype=terms.dtype) - terms.sum()).square().mean().sqrt()
        error /= terms.std() * len(terms) * ((1 - SHARE) / n) ** 0.5
        table.append(
            [
                f"{name}, {len(terms):,} cells",
                targets.figure(f"{size / plain:.2f}", size <= 2 * plain, f"{name}, the store"),
                targets.figure(f"{max(sizes) / size:.1%}", max(sizes) <= size / 10, name),
                targets.figure(f"{error:.2f}", error <= 1, f"{name}, a sample's error"),
                f"{statistics.median(times):.3f}",
                f"{whole:.3f}",
            ]
        )
    header = "mesh", "size, of a plain store's", "bytes read", "error, of a uniform sample's"
    print_table(f"Drawing {SHARE:.0%} of the cells", [*header, "s", "whole, s"], table)
