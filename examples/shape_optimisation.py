"""Lower a closed body's drag at fixed volume, by gradients that flow through sharded meshes.

A lattice fills a wind tunnel, and moves both the body and the volume mesh round it. Penalties hold
the body's volume, keep it smooth, and keep the cells from inverting. The flow, along +x, is a toy
model: Newton's impact pressure on the faces that meet it, and uniform skin friction. The first
favours a slender body and the second a round one. Without a file the body is a synthetic sphere.
"""

import argparse

import torch

import meshdp
from meshdp import deformation, primitives, spatial

FRICTION = 0.02
FREE_CONTROLS = (6, 3, 3)  # inside a layer of fixed ones, which keeps the tunnel's walls still
TUNNEL = (3.5, 2.5, 2.5)  # times the body's longest side
VOLUME, BENDING, INVERSION = 100.0, 0.02, 100.0  # the weights of the penalties


def drag(mesh):
    """Over the dynamic pressure. A sphere has (1 + 4 FRICTION) times its frontal area."""
    facing = (-mesh.cell_normals[:, 0]).clamp(min=0)
    return mesh.integrate(2 * facing**3 + FRICTION, data_source="cells")


def air_round(body, n_cells):
    """Tetrahedra that fill the tunnel, without those whose centre is in the body."""
    low, high = body.bounds
    sides = [float((high - low).max()) * factor for factor in TUNNEL]
    counts = [round(n_cells * factor / TUNNEL[0]) for factor in TUNNEL]
    box = primitives.tetrahedral_box(counts, sides, dtype=low.dtype, device_mesh=body.device_mesh)
    box = box.translate((low + high) / 2 - box.bounds.mean(0))
    return box.slice_cells(spatial.winding_number(body, box.cell_centroids) < 0.5).clean()


def run(dm, file=None, steps=60, subdivisions=4, output=None, picture=None, n_cells=20):
    """Runs on every rank. `design` is a plain tensor, and gets the dense gradient on each."""
    if file is None:
        body = primitives.icosphere(subdivisions, dtype=torch.float64, device_mesh=dm)
    else:
        body = meshdp.read(file, dm, fields=[], dtype=torch.float64)
    body = body.repartition()
    volume = body.enclosed_volume
    if not (body.is_watertight() and volume > 0):
        raise ValueError("the surface must be closed and face outward: try `meshdp repair`")
    air = air_round(body, n_cells)
    origin, extent = deformation.lattice_box(air)
    design = origin.new_zeros(*FREE_CONTROLS, 3).requires_grad_()

    def moved(mesh):
        controls = torch.nn.functional.pad(design * extent, (0, 0, 1, 1, 1, 1, 1, 1))
        return mesh.free_form_deform(controls, origin=origin, extent=extent)

    optimizer = torch.optim.Adam([design], lr=0.02, eps=1e-4)  # ignores gradients that are noise
    history = []
    for _ in range(steps):
        optimizer.zero_grad()
        shape = moved(body)
        history.append(drag(shape))
        swelling = deformation.closed_surface_volume_energy(body, shape.points)
        crushing = deformation.simplex_inversion_energy(
            air, moved(air).points, minimum_jacobian=0.3
        )
        bending = deformation.surface_bending_energy(body, shape.points)
        penalty = (VOLUME * swelling + INVERSION * crushing) / volume + BENDING * bending
        (history[-1].log() + penalty).backward()  # no term depends on the mesh's units
        optimizer.step()

    for _ in range(4):  # the penalty leaves the volume a little off, and Newton's method ends that
        excess = moved(body).enclosed_volume - volume
        (slope,) = torch.autograd.grad(excess, design)
        with torch.no_grad():
            design -= excess * slope / slope.square().sum()

    design.requires_grad_(False)
    final = moved(body)
    if output:
        meshdp.write(final, output)
    if picture:
        final.draw(path=picture, overwrite=True)
    return {
        "drag": [value.item() for value in (*history, drag(final))],
        "volume": [volume.item(), final.enclosed_volume.item()],
        "n_inverted_cells": moved(air).validate().n_inverted_cells,
        "n_crossings": final.validate(self_intersections=True).n_self_intersections,
    }


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a closed surface")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--subdivisions", type=int, default=4, help="of the synthetic sphere")
    parser.add_argument("--cells", type=int, default=20, help="along the tunnel")
    parser.add_argument("--output", metavar="MESH", help="write the new shape here")
    parser.add_argument("--picture", metavar="PNG", help="draw the new shape here")
    parser.add_argument("--ranks", type=int, default=2)
    args = parser.parse_args(argv)
    inputs = args.file, args.steps, args.subdivisions, args.output, args.picture, args.cells
    result = run(None, *inputs) if args.ranks == 1 else meshdp.launch(run, args.ranks, *inputs)

    for step in sorted({*range(0, args.steps, 10), args.steps}):
        print(f"step {step:4}  drag {result['drag'][step]:.6g}")
    print("volume {:.6g} before, {:.6g} after".format(*result["volume"]))
    print("{n_inverted_cells} inverted cells, {n_crossings} pairs that cross".format(**result))
    return result


if __name__ == "__main__":
    main()
