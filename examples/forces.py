"""Forces on a sharded surface, in total and for each patch.

Without a file it uses a synthetic case: the Ahmed body at rest in water, where the pressure must
add up to the weight of the water that the body displaces.
"""

import argparse

import torch

import meshdp
from meshdp import primitives
from meshdp.calculus import surface_forces

WATER_WEIGHT = 1000 * 9.81  # N/m³


def submerged_body(dm, n):
    mesh = primitives.ahmed_body(n, dtype=torch.float64, device_mesh=dm)
    depth = 1 - mesh.points[:, 2]  # sharded like the points
    mesh.point_data["pressure"] = WATER_WEIGHT * depth
    return mesh


def run(dm, file=None, pressure="pressure", shear=None, on=None, n=24, picture=None):
    """Runs on every rank. Sums over the mesh are plain values, the same on all of them."""
    if file is None:
        mesh = submerged_body(dm, n)
    else:
        mesh = meshdp.read(file, dm, fields=[key for key in (pressure, shear) if key])
    mesh = mesh.repartition()
    with meshdp.traffic() as traffic:
        loads = surface_forces(mesh, pressure, shear, data_source=on)
    if picture:
        mesh.draw(pressure, data_source=on, path=picture, overwrite=True)
    return {
        "force": loads.force.tolist(),
        "moment": loads.moment.tolist(),
        "patches": dict(zip(mesh.patch_names, loads.patch_force.tolist())),
        "volume": float(mesh.enclosed_volume),
        "n_cells": mesh.n_cells,
        "bytes_sent": traffic.bytes_sent,
    }


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a surface with a pressure field")
    parser.add_argument("--pressure", default="pressure", metavar="KEY")
    parser.add_argument("--shear", metavar="KEY")
    parser.add_argument("--on", choices=["points", "cells"], help="if a field is on both")
    parser.add_argument("--n", type=int, default=24, help="the synthetic body's resolution")
    parser.add_argument("--picture", metavar="PNG", help="draw the pressure here")
    parser.add_argument("--ranks", type=int, default=2)
    args = parser.parse_args(argv)
    inputs = args.file, args.pressure, args.shear, args.on, args.n, args.picture
    result = run(None, *inputs) if args.ranks == 1 else meshdp.launch(run, args.ranks, *inputs)

    print(f"{result['n_cells']:,} cells; rank 0 sent {result['bytes_sent']:,} bytes to sum them")
    for name, force in [*result["patches"].items(), ("total force", result["force"])]:
        print(f"{name:20}", *(f"{x:12.5g}" for x in force))
    if args.file is None:
        print(f"The displaced water weighs {WATER_WEIGHT * result['volume']:.5g} N")
    return result


if __name__ == "__main__":
    main()
