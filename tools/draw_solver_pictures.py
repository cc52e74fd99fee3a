"""Draws the pictures of docs/solvers.md and docs/deformation.md, from synthetic shapes."""

from pathlib import Path

import torch

from meshdp import primitives
from meshdp.solvers import geodesic_distance

FOLDER = Path(__file__).parents[1] / "docs" / "pictures"


def main():
    small = {"size": 420, "overwrite": True}
    torus = primitives.torus(n_major=240, n_minor=100)
    torus.point_data["distance"] = (geodesic_distance(torus, [15_025]) * 5).floor() / 5
    torus.draw("distance", path=FOLDER / "geodesics.png", show_edges=False, **small)

    controls = torch.zeros(4, 2, 2, 3)
    controls[1, ..., 2], controls[2, ..., 2] = 1.5, -1.5
    bar = primitives.box_surface((24, 4, 4), (4, 0.7, 0.7)).free_form_deform(controls)
    bar.draw(path=FOLDER / "lattice.png", view=(-0.4, -1.5, 0.6), **small)


if __name__ == "__main__":
    main()
