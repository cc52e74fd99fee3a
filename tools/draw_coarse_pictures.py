"""Draw the pictures of docs/cutting.md and docs/remeshing.md, from synthetic meshes."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from PIL import Image

from meshdp import cutting, primitives, remeshing

FOLDER = Path(__file__).parents[1] / "docs" / "images"
STYLE = {"size": 500, "view": (1, -1.3, 1.1)}


def save(figure: Figure, name: str) -> None:
    FOLDER.mkdir(exist_ok=True)
    figure.savefig(FOLDER / name, dpi=90)
    Image.open(FOLDER / name).convert("RGB").quantize(128).save(FOLDER / name, optimize=True)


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

    sphere = primitives.stokes_sphere(3, data_source="points")
    line = cutting.polylines(cutting.section(sphere, (0, 0, 0.2), "z")).point_data
    axes[3].plot(line["arc_length"], line["pressure"])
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


if __name__ == "__main__":
    draw_cuts()
    draw_levels()
