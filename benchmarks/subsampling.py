"""Bytes and time to draw a subsample from a large synthetic `.mdp`, against reading it all. Linux.

    python -m benchmarks.subsampling --cells 20e6 --keep 200e3

The meshes are hexahedra and triangles in the order of `repartition()`, as `prep` stores them, with
a scalar and a vector on each cell. One process reads them from the page cache. Times are the median
over the seeds, and bytes the most of any seed. With `--folder` the stores are kept for another run.
"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

import meshdp
from benchmarks.measure import Targets, bytes_read, print_table, seconds
from meshdp import primitives
from meshdp.datapipes import SubsampleMesh

MESHES = {
    "hexahedra": lambda n: primitives.hexahedral_box(round(n ** (1 / 3))),
    "triangles": lambda n: primitives.plane(*[round((n / 2) ** 0.5)] * 2),
}


def stored(kind, n_cells, path):
    if not path.exists():
        mesh = MESHES[kind](n_cells).repartition()
        centres = mesh.cell_centroids
        mesh.cell_data.update({"p": centres[:, 0] ** 2, "U": centres})
        mesh.save(path)
    return path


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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=float, default=20e6)
    parser.add_argument("--keep", type=float, default=200e3)
    parser.add_argument("--seeds", type=int, default=9)
    parser.add_argument("--meshes", nargs="+", choices=list(MESHES), default=list(MESHES))
    parser.add_argument("--folder", type=Path, help="where the stores are kept")
    args, table, targets = parser.parse_args(), [], Targets()
    with tempfile.TemporaryDirectory() as temporary:
        for kind in args.meshes:
            path = Path(args.folder or temporary, f"{kind}_{args.cells:.0f}.mdp")
            info = meshdp.io.describe(stored(kind, args.cells, path))
            size = sum(file.stat().st_size for file in path.iterdir())
            fast, read, slow, whole = compare(path, kind == "triangles", int(args.keep), args.seeds)
            share = targets.figure(f"{read / size:.1%}", read < 0.05 * size, f"{kind}, bytes")
            ratio = targets.figure(f"{slow / fast:.1f}", slow >= 10 * fast, f"{kind}, speed")
            times = (f"{x:.3f}" for x in (fast, whole, slow))
            table.append([kind, f"{info.n_cells:,}", f"{size / 1e6:.0f}", share, *times, ratio])
    times = "subsample=, s", "read, s", "read and SubsampleMesh, s"
    header = "mesh", "cells", "MB", "bytes read", *times, "times as fast"
    print_table(f"{args.keep:,.0f} cells, on {torch.get_num_threads()} threads", header, table)
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
