"""Lower a closed body's drag at fixed volume, by gradients that flow through a sharded mesh.

The flow, along +x, is a toy model: Newton's impact pressure on the faces that meet it, and uniform
skin friction. The first favours a slender body and the second a round one. Without a file the
start is a synthetic sphere.
"""

import argparse

import torch

import meshdp
from meshdp import primitives

FRICTION = 0.02
DEGREE = 4


def drag(mesh):
    """Over the dynamic pressure. A sphere has (1 + 4 FRICTION) times its frontal area."""
    facing = (-mesh.cell_normals[:, 0]).clamp(min=0)
    return ((2 * facing**3 + FRICTION) * mesh.cell_areas).sum()


def deformed(mesh, design):
    """Widen each section across x by a polynomial's exponential, which can't fold the surface."""
    low, high = mesh.bounds
    middle = (low + high) / 2
    offset = mesh.points - middle
    along = 2 * offset[:, :1] / (high - low)[0]  # from -1 to 1
    widening = sum(weight * along**power for power, weight in enumerate(design)).exp()
    points = torch.cat([offset[:, :1], offset[:, 1:] * widening], 1)
    ratio = mesh.enclosed_volume / mesh.replace(points=points).enclosed_volume
    return mesh.replace(points=middle + points * ratio ** (1 / mesh.n_spatial_dims))


def run(dm, file=None, steps=60, subdivisions=4, output=None, picture=None):
    """Runs on every rank. `design` is a plain tensor, and gets the dense gradient on each."""
    if file is None:
        start = primitives.icosphere(subdivisions, dtype=torch.float64, device_mesh=dm)
    else:
        start = meshdp.read(file, dm, fields=[], dtype=torch.float64)
    start = start.repartition()
    if not start.enclosed_volume > 0:
        raise ValueError("the surface must be closed and face outward: try `meshdp repair`")

    design = start.bounds.new_zeros(DEGREE + 1).requires_grad_()
    optimizer = torch.optim.Adam([design], lr=0.05)
    history = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = drag(deformed(start, design))
        loss.log().backward()  # the logarithm makes the steps independent of the mesh's units
        optimizer.step()
        history.append(loss.item())

    final = deformed(start, design.detach())
    if output:
        meshdp.write(final, output)
    if picture:
        final.draw(path=picture, overwrite=True)
    return {
        "drag": [*history, drag(final).item()],
        "volume": [start.enclosed_volume.item(), final.enclosed_volume.item()],
    }


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a closed surface")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--subdivisions", type=int, default=4, help="of the synthetic sphere")
    parser.add_argument("--output", metavar="MESH", help="write the new shape here")
    parser.add_argument("--picture", metavar="PNG", help="draw the new shape here")
    parser.add_argument("--ranks", type=int, default=2)
    args = parser.parse_args(argv)
    inputs = args.file, args.steps, args.subdivisions, args.output, args.picture
    result = run(None, *inputs) if args.ranks == 1 else meshdp.launch(run, args.ranks, *inputs)

    for step in sorted({*range(0, args.steps, 10), args.steps}):
        print(f"step {step:4}  drag {result['drag'][step]:.6g}")
    print("volume {:.6g} before, {:.6g} after".format(*result["volume"]))
    return result


if __name__ == "__main__":
    main()
