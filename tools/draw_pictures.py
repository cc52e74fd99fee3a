"""Draws the pictures of the README and the docs, from synthetic meshes."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from PIL import Image

from meshdp import cutting, primitives, remeshing
from meshdp.solvers import geodesic_distance

FOLDER = Path(__file__).parents[1] / "docs" / "images"
STYLE = {"size": 500, "view": (1, -1.3, 1.1)}


def save(figure: Figure, name: str) -> None:
    figure.savefig(FOLDER / name, dpi=90)
    Image.open(FOLDER / name).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        FOLDER / name, optimize=True
    )


def panels() -> tuple[Figure, list]:
    figure = Figure((11, 2.7), layout="constrained")
    return figure, list(figure.subplots(1, 4))


def draw_cuts() -> None:
    figure, axes = panels()
    box = primitives.polyhedral_box(7)
    box.cell_data["height"] = box.cell_centroids[:, 2]
    part = cutting.clip(box, (0.6, 0.4, 0.6), (1, -0.6, 0.8))
    part.draw("height", ax=axes[0], title="clip of polyhedra", show_edges=True, **STYLE)

    box = primitives.hexahedral_box(24)
    turns = 7 * box.points
    box.point_data["height"] = box.points[:, 2]
    gyroid = cutting.contour(box, (turns.sin() * turns.roll(1, 1).cos()).sum(1), 0)
    gyroid.draw("height", ax=axes[1], title="contour", show_edges=False, **STYLE)

    half = cutting.clip(primitives.torus(n_major=36, n_minor=14), (0, 0, 0.05), "z", cap=True)
    half.draw(ax=axes[2], title="clip with a cap", show_edges=True, **STYLE)

    line = cutting.polylines(cutting.section(primitives.wing(), (0, 0.3, 0), "y")).cell_data
    axes[3].plot(line["arc_length"], line["p"])
    axes[3].set(title="section, as a polyline", xlabel="arc length", ylabel="pressure")
    save(figure, "cutting.png")


def draw_levels() -> None:
    figure, axes = panels()
    body = primitives.ahmed_body(14)
    for ax, mesh in zip(axes, (body, remeshing.decimate(body, body.n_cells // 20))):
        style = STYLE | {"view": (-1, -1.3, 0.9)}
        mesh.draw(ax=ax, title=f"{mesh.n_cells:,} triangles", show_edges=True, **style)
    disk = primitives.disk(24)
    (level,) = remeshing.coarsen(disk, 0.05)
    shades = torch.rand(level.mesh.n_points, generator=torch.Generator().manual_seed(0))
    axes[2].scatter(*disk.points.T[:2], c=shades[level.cluster], s=9, cmap="tab20")
    axes[2].set(title=f"{disk.n_points:,} points in clusters", aspect="equal")
    axes[2].axis("off")
    level.mesh.draw(ax=axes[3], title=f"a graph of {level.mesh.n_points}", size=500)
    save(figure, "remeshing.png")


def draw_wing() -> None:
    figure = Figure((11, 3), layout="constrained")
    axes = figure.subplots(1, 3, width_ratios=(1.25, 1.1, 1))
    air, wall = primitives.wing_flow(112, 1, 0.14), primitives.wing(160, 40, 0.14, span=1.5)
    near = air.cell_centroids - torch.tensor([0.45, 0, 0])
    air = air.slice_cells((near.abs() < torch.tensor([1.2, 1, 1])).all(1))
    look = {"view": "-y", "center": (0.45, 0.5, -0.02), "zoom": 1.6, "size": 600}
    look |= {"show_edges": True, "cmap": "coolwarm", "vmin": -0.5, "vmax": 0.5}
    air.draw("p", ax=axes[0], title="Finite-volume cells, kept whole", **look)
    look = {"size": 600, "view": (-1, -1.3, 1.1), "show_edges": False}
    wall.repartition().draw(
        color_by="partition", parts=4, ax=axes[1], title="Shared by 4 ranks", **look
    )
    cut = cutting.section(wall, (0, 0.31, 0), "y")
    for name in wall.patch_names:
        side = cut.select_patches(name)
        x, order = side.cell_centroids[:, 0].sort()
        axes[2].plot(x, 2 * side.cell_data["p"][order], label=name)
    axes[2].set(title="Pressure along a section", xlabel="x", ylabel="Cp")
    axes[2].invert_yaxis()
    axes[2].legend()
    save(figure, "wing.png")


def draw_solves() -> None:
    small = {"size": 420, "overwrite": True}
    torus = primitives.torus(n_major=240, n_minor=100)
    torus.point_data["distance"] = (geodesic_distance(torus, [15_025]) * 5).floor() / 5
    torus.draw("distance", path=FOLDER / "geodesics.png", show_edges=False, **small)

    controls = torch.zeros(4, 2, 2, 3)
    controls[1, ..., 2], controls[2, ..., 2] = 1.5, -1.5
    bar = primitives.box_surface((24, 4, 4), (4, 0.7, 0.7)).free_form_deform(controls)
    bar.draw(path=FOLDER / "lattice.png", view=(-0.4, -1.5, 0.6), **small)


if __name__ == "__main__":
    draw_wing()
    draw_cuts()
    draw_levels()
    draw_solves()
