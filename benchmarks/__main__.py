"""Prints Markdown tables, with missed targets in bold, and exits with 1 if there are any."""

import argparse
import compileall
import sys
from importlib import import_module

import meshdp
from benchmarks import halos, pipeline, scaling
from benchmarks.measure import Targets
from benchmarks.operations import shuffled, surface, volume

MODULES = (
    "start_up",
    "backward",
    "solver_cells",
    "openfoam",
    "conditions",
    "updating",
    "cgns",
    "many_patches",
    "prep",
    "streaming",
    "subsampling",
    "loading",
    "cutting",
    "solvers",
    "two_ranks",
)
PARTS = (
    "grid",
    "shuffled",
    "volume",
    "reading",
    *MODULES,
    "ranks",
    "growth",
    "memory",
    "pipeline",
    "halos",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("files", nargs="*", help="compare with the peers on these meshes instead")
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="all of them by default")
    parser.add_argument("--only", nargs="+", default=[], help="rows whose names hold these words")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", default="cpu", help="cuda runs the GPU's tables instead")
    args = parser.parse_args()
    compileall.compile_dir(meshdp.__path__[0], quiet=1)  # as pip does when it installs
    if args.device != "cpu":
        import_module("benchmarks.gpu").run(args.device, args.scale, args.repeats, args.only)
        return 0
    peers = import_module("benchmarks.peers")
    parts, targets = args.parts or (() if args.files else PARTS), Targets()
    n_cells, options = int(1e6 * args.scale), (args.repeats, args.only)

    for file in args.files:
        mesh = meshdp.read(file, split=True)
        peers.compare(file, mesh, *options)
        halos.count(file, mesh)
    if "grid" in parts:
        peers.compare("Surface in grid order", surface(n_cells), *options, targets)
    if "shuffled" in parts:
        peers.compare("Shuffled surface", shuffled(surface(n_cells)), *options)
    if "volume" in parts:
        peers.compare("Tetrahedra", volume(n_cells), *options)
    if "reading" in parts:
        peers.compare_reading(surface(n_cells), args.repeats)
    for name in MODULES:
        if name in parts:
            import_module(f"benchmarks.{name}").run(args.scale, args.repeats, targets)
    scaling.run(parts, args.scale, args.only, targets)
    if "pipeline" in parts:
        pipeline.run(100 * n_cells, targets)
    if "halos" in parts:
        halos.count("surface", surface(4 * n_cells))
        halos.count("tetrahedra", volume(4 * n_cells))

    print("\nTargets missed:" if targets.missed else "\nNo target was missed.")
    for target in targets.missed:
        print(f"- {target}")
    return bool(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
