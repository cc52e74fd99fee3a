"""Rebuild the catalogue: the samples, their exact answers and the gallery.

The answers come from formulas, never from the meshes, so they can test any mesh library.
"""

import argparse
import json
from itertools import pairwise
from math import cos, hypot, pi, radians, sin, tau
from pathlib import Path

import torch

import meshdp
from meshdp import primitives


def polygon_area(n, radius=1):
    return n / 2 * radius**2 * sin(tau / n)


def revolved(profile, n):
    """Area and volume when a chain of (r, z), from top to bottom, is swept in n steps."""
    area = volume = 0
    for (r, z), (s, w) in pairwise(profile):
        area += n * (r + s) * sin(pi / n) * hypot((r - s) * cos(pi / n), z - w)
        volume += polygon_area(n) * (z - w) * (r * r + r * s + s * s) / 3
    return {"measure": area, "enclosed_volume": volume}


def ahmed_volume():
    length, width, height, r, slant = 1.044, 0.389, 0.288, 0.1, radians(25)
    rounding = 2 * (width + height) * r**2 * (1 - pi / 4) - 4 * r**3 * (5 / 3 - pi / 2)
    return length * width * height - rounding - width * 0.222**2 * sin(slant) * cos(slant) / 2


def shape(arguments, n_points, n_cells, euler, n_boundary_facets, exact=None, smooth=None):
    return {
        "arguments": arguments,
        "n_points": n_points,
        "n_cells": n_cells,
        "euler_characteristic": euler,
        "n_boundary_facets": n_boundary_facets,
        "exact": exact or {},
        "smooth": smooth or {},
    }


def closed(area, volume):
    return {"measure": area, "enclosed_volume": volume}


SPHERE = closed(4 * pi, 4 * pi / 3)
MERIDIAN = [(sin(pi * k / 16), cos(pi * k / 16)) for k in range(17)]
TUBE = [(1 + 0.3 * cos(tau * k / 18), -0.3 * sin(tau * k / 18)) for k in range(19)]

# fmt: off
CATALOGUE = {
    "line": shape({"n": 10}, 11, 10, 1, 2, {"measure": 1}),
    "circle": shape(
        {"n": 64}, 64, 64, 0, 0, closed(128 * sin(pi / 64), polygon_area(64)), closed(tau, pi)),
    "helix": shape(
        {"n": 128}, 129, 128, 1, 2,
        {"measure": hypot(256 * sin(3 * pi / 128), 1.5)}, {"measure": 3 * hypot(tau, 0.5)}),
    "rectangle": shape({"nx": 12, "ny": 8, "size": [3, 2]}, 117, 192, 1, 40, {"measure": 6}),
    "disk": shape({"n_rings": 8}, 217, 384, 1, 48, {"measure": polygon_area(48)}, {"measure": pi}),
    "plane": shape({"nx": 10, "ny": 10}, 121, 200, 1, 40, {"measure": 1}),
    "icosphere": shape({"subdivisions": 3}, 642, 1280, 2, 0, None, SPHERE),
    "uv_sphere": shape(
        {"n_theta": 16, "n_phi": 32}, 482, 960, 2, 0, revolved(MERIDIAN, 32), SPHERE),
    "torus": shape(
        {"n_major": 48, "n_minor": 18}, 864, 1728, 0, 0,
        revolved(TUBE, 48), closed(4 * pi**2 * 0.3, 2 * pi**2 * 0.3**2)),
    "cylinder": shape(
        {"n_around": 32, "n_along": 8}, 290, 576, 2, 0,
        revolved([(0, 1), (1, 1), (1, -1), (0, -1)], 32), closed(6 * pi, tau)),
    "mobius_strip": shape({"n_around": 48, "n_across": 4}, 240, 384, 0, 96),
    "box_surface": shape({"n": [6, 4, 2], "size": [3, 2, 1]}, 90, 176, 2, 0, closed(22, 6)),
    "tetrahedral_box": shape({"n": 4}, 125, 384, 1, 192, {"measure": 1}),
    "tetrahedral_ball": shape({"n": 5}, 1331, 6000, 1, 1200, None, {"measure": 4 * pi / 3}),
    "ahmed_body": shape({"n": 12}, 3194, 6384, 2, 0, None, {"enclosed_volume": ahmed_volume()}),
    "stokes_sphere": shape({"subdivisions": 4}, 2562, 5120, 2, 0, None, SPHERE | {"drag": 6 * pi}),
    "polygon_sphere": shape({"subdivisions": 3}, 1280, 642, 2, 0, None, SPHERE),
    "hexahedral_box": shape({"n": 4}, 125, 64, 1, 96, {"measure": 1}),
    "polyhedral_box": shape({"n": 4}, 225, 72, 1, 160, {"measure": 1}),
    "wing": shape({"n": 48, "n_span": 4}, 240, 192, 0, 96),
    "wing_flow": shape({"n": 36, "n_span": 2}, 1404, 864, 0, 1008),
}
# fmt: on

LOOKS = {
    "ahmed_body": {"color_by": "patches", "view": (1, -1.5, 0.8)},
    "stokes_sphere": {"field": "pressure", "cmap": "coolwarm", "view": (-0.5, -1.5, 0.6)},
    "wing": {"field": "p", "cmap": "coolwarm"},
    "wing_flow": {"field": "p", "cmap": "coolwarm"},
    "tetrahedral_ball": {"cut": "-y"},
}


def generate(name):
    return getattr(primitives, name)(**CATALOGUE[name]["arguments"], dtype=torch.float64)


def draw_gallery(path):
    from matplotlib.figure import Figure

    figure = Figure((14, 6.5), dpi=100, layout="constrained")
    axes = figure.subplots(3, 7, subplot_kw={"frame_on": False, "xticks": [], "yticks": []})
    for name, ax in zip(CATALOGUE, axes.flat):
        edges = name not in ("ahmed_body", "stokes_sphere")
        picture = generate(name).draw(size=400, show_edges=edges, **LOOKS.get(name, {}))
        ax.imshow(picture.pixels)
        ax.set_title(name)
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    folder = parser.parse_args(argv).folder
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    for name in CATALOGUE:
        sample = folder / "samples" / f"{name}.vtu"
        meshdp.write(generate(name), sample, overwrite=True, compress=True)
    (folder / "answers.json").write_text(json.dumps(CATALOGUE, indent=1) + "\n")
    draw_gallery(folder / "gallery.png")


if __name__ == "__main__":
    main()
