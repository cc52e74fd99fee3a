"""Bytes and time to draw a subsample from a large synthetic `.mdp`, against reading it all. Linux.

The meshes are hexahedra and triangles in the order of `repartition()`, as `prep` stores them, with
a scalar and a vector on each cell. One process reads them from the page cache. Times are the median
over the seeds, and bytes the most of any seed.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import meshdp
from benchmarks.measure import bytes_read, print_table, seconds
from meshdp import primitives
from meshdp.datapipes import SubsampleMesh

MESHES = {
    "hexahedra": lambda n: primitives.hexahedral_box(round(n ** (1 / 3))),
    "triangles": lambda n: primitives.plane(*[round((n / 2) ** 0.5)] * 2),
}


def store(mesh, path):
    mesh = mesh.repartition()
    centres = mesh.cell_centroids
    mesh.cell_data.update({"p": centres[:, 0] ** 2, "U": centres})
    mesh.save(path)
    return mesh.n_cells


def measured(call):
    before = bytes_read()
    return seconds(call), bytes_read() - before


def compare(path, split, n, n_seeds):
    """The seconds and bytes of a subsample, and the seconds of the two whole reads."""
    read = partial(meshdp.read, path, split=split)

    def read_then_subsample(seed):
        return SubsampleMesh(n, seed=seed)(read())

    SubsampleMesh(9)(read(subsample=n))  # loads the kernels
    times, sizes = zip(*(measured(partial(read, subsample=n, seed=s)) for s in range(n_seeds)))
    slow = [seconds(partial(read_then_subsample, seed)) for seed in range(3)]
    whole = [seconds(read) for _ in range(3)]
    return statistics.median(times), max(sizes), statistics.median(slow), statistics.median(whole)


def run(scale, repeats, targets):
    table, n_kept = [], int(200e3 * scale)
    for kind, make in MESHES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "mesh.mdp")
            n_cells = store(make(20e6 * scale), path)
            size = sum(file.stat().st_size for file in path.iterdir())
            fast, read, slow, whole = compare(path, kind == "triangles", n_kept, repeats)
        share = targets.figure(f"{read / size:.1%}", read < 0.05 * size, f"{kind}, bytes drawn")
        ratio = targets.figure(f"{slow / fast:.1f}", slow >= 10 * fast, f"{kind}, drawing")
        times = (f"{x:.3f}" for x in (fast, whole, slow))
        table.append([kind, f"{n_cells:,}", f"{size / 1e6:.0f}", share, *times, ratio])
    times = "subsample=, s", "read, s", "read and SubsampleMesh, s"
    header = "mesh", "cells", "MB", "bytes read", *times, "times as fast"
    print_table(f"Drawing {n_kept:,} cells", header, table)
