import io
import math
import pickle

import numpy as np
import pytest
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.image import imread

import meshdp
from meshdp import Mesh, MeshError, primitives
from tests.harness.shapes import mesh_of, shuffled, square

F64 = {"dtype": torch.float64}
GRAY = {"cmap": "gray", "show_edges": False, "size": 50}


def middle(picture):
    height, width, _ = picture.pixels.shape
    return picture.pixels[height // 2, width // 2].tolist()


def coverage(picture):
    return picture.pixels[..., 3].sum() / 255


def test_the_picture_is_the_dense_one(mode):
    torus = shuffled(primitives.torus(n_major=12, n_minor=8, **F64))
    torus.point_data["x"], torus.cell_data["flow", "u"] = torus.points[:, 0], torus.cell_centroids
    cases = [
        (torus, {"field": "x"}),
        (torus, {"field": ("flow", "u"), "component": 1, "cut": "-y"}),
        (torus, {"color_by": "halo", "parts": 5}),
        (Mesh(torus.points, point_data=torus.point_data), {"field": "x"}),
        (primitives.ahmed_body(2), {"color_by": "patches"}),
        (shuffled(primitives.tetrahedral_ball(2)), {"color_by": "partition", "parts": 3}),
        (primitives.helix(20), {}),
        (primitives.disk(2), {"show_edges": True}),
    ]
    for mesh, options in cases:
        ours, dense = mode.shard(mesh).draw(size=60, **options), mesh.draw(size=60, **options)
        assert coverage(dense) > 50
        assert np.array_equal(ours.pixels, dense.pixels), options
        assert (ours.title, ours.legend, ours.colorbar) == (
            dense.title,
            dense.legend,
            dense.colorbar,
        )


def test_the_nearest_surface_wins_at_each_pixel(mode):
    """Two squares cross along x = 0.5, which sorting whole cells by depth can't draw."""
    rising = square()
    rising.points[:, 2] = rising.points[:, 0] - 0.5
    falling = rising.replace(points=rising.points * torch.tensor([1, 1, -1]))
    mesh = Mesh.merge([rising, falling])
    mesh = mode.shard(mesh.with_data(cell_data={"v": torch.tensor([1.0, 1, 0, 0])}))
    for view, up in (("z", "y"), ("-z", "y")):  # from below, x runs the other way
        red = mesh.draw("v", view=view, up=up, **GRAY).pixels[5:45, :, 0]
        assert red[:, 5:24].max() == 0 and red[:, 26:45].min() > 150
    twice = square().slice_cells(torch.tensor([0, 1, 0, 1]))
    twice.cell_data["v"] = torch.tensor([1.0, 1, 0, 0])
    assert middle(mode.shard(twice).draw("v", view="z", **GRAY)) == [255] * 4  # the lowest cell


def test_a_linear_field_has_the_colours_of_its_coordinates(mode):
    for scale, offset in ((1, 0), (1e-9, 0), (1, 1e9)):
        mesh = primitives.rectangle(3, 2, (2, 1), **F64)
        mesh.point_data["f"] = mesh.points[:, 0] + 2 * mesh.points[:, 1]
        mesh = mode.shard(mesh.replace(points=mesh.points * scale + offset))
        picture = mesh.draw("f", **GRAY)
        assert picture.colorbar == ("f", "gray", 0, 4)
        left, right, bottom, top = ((x - offset) / scale for x in picture.extent)
        height, width, _ = picture.pixels.shape
        x = left + (right - left) * (np.arange(width) + 0.5) / width
        y = top + (bottom - top) * (np.arange(height)[:, None] + 0.5) / height
        inside = (abs(x - 1) < 0.97) & (abs(y - 0.5) < 0.47)
        assert (picture.pixels[inside, 3] == 255).all()  # no gaps between cells
        assert abs(picture.pixels[..., 0] - 255 * (x + 2 * y) / 4)[inside].max() < 2
        assert coverage(picture) == pytest.approx(46 * 23, 0.02)


def test_a_volume_shows_its_boundary_and_a_cut_its_inside(mode):
    ball = primitives.tetrahedral_ball(4, **F64)
    ball = mode.shard(ball.with_data({"r": ball.points.norm(dim=1)}))
    whole = ball.draw("r", view="x", **GRAY)
    assert coverage(whole) == pytest.approx(math.pi * 23**2, 0.02)
    assert middle(whole)[0] > 220 and middle(ball.draw("r", view="x", cut="x", **GRAY))[0] < 15
    box, skin = mode.shard(primitives.tetrahedral_box(3)), primitives.box_surface(1)
    solid, hollow = (m.draw(**GRAY).pixels.astype(int) for m in (box, skin))
    assert abs(solid - hollow).max() <= 1


def test_curves_points_and_nothing(mode):
    ring = mode.shard(primitives.circle(40)).draw(size=100)
    assert coverage(ring) == pytest.approx(math.tau * 46 * 1.2, 0.05) and middle(ring)[3] == 0
    cloud = mesh_of(
        [[0, 0, 0], [0, 0, 1], [1, 1, 0], [-1, -1, 0]], point_data={"v": [0.0, 1, 0, 0]}
    )
    for view, is_bright in (("z", True), ("-z", False)):
        dot = middle(mode.shard(cloud).draw("v", view=view, cmap="gray", size=300))
        assert dot[3] == 255 and (dot[0] > 200) == is_bright
    assert coverage(mode.shard(primitives.line(3, (0,), (2,))).draw(size=50)) > 20
    assert coverage(mode.shard(mesh_of([[5, 5, 5]])).draw(size=200)) > 0
    empty = Mesh(torch.empty(0, 3), torch.empty(0, 3, dtype=torch.int64), {"v": torch.empty(0)})
    for options in ({}, {"field": "v"}, {"color_by": "halo"}, {"cut": "x"}):
        assert coverage(mode.shard(empty).draw(size=50, **options)) == 0


def test_field_ranges_and_labels(mode):
    data = {"u": [[3.0, 4], [3, 4]], "nan": [math.nan, math.inf], "n": [2, 6], "on": [True, False]}
    mesh = mode.shard(square(cell_data=data))
    options = {"view": "z", "size": 30, "show_edges": False}
    norm = mesh.draw("u", **options)
    assert norm.colorbar == ("|u|", "viridis", 2.5, 7.5)
    assert middle(norm) == pytest.approx(255 * np.array(colormaps["viridis"](0.5)), abs=1)
    assert mesh.draw("u", component=0, vmin=0, **options).colorbar == ("u[0]", "viridis", 0, 3)
    assert mesh.draw("n", **options).colorbar[2:] == (2, 6)
    assert mesh.draw("on", **options).colorbar[2:] == (0, 1)
    lost = mesh.draw("nan", **options)
    assert middle(lost) == [255, 0, 255, 255] and lost.legend[0][0] == "not finite"
    moving = mesh.replace(points=mesh.points.clone().requires_grad_())
    assert moving.draw(moving.cell_areas, **options).colorbar.label == "field"


def test_partition_halo_and_patches(mode):
    strip = primitives.rectangle(4, 1, (4, 1))  # 10 points and 8 cells
    mesh = mode.shard(strip, [4, 6], [4, 4])
    options = {"size": 50, "show_edges": False, "parts": 2 if mode.dm is None else None}
    picture = mesh.draw(color_by="partition", **options)
    assert [name for name, _ in picture.legend][:2] == ["rank 0: 4 cells", "rank 1: 4 cells"]
    for column, (_, color) in zip((10, 40), picture.legend):
        assert picture.pixels[8, column, :3] == pytest.approx(255 * np.array(color), abs=1)
    halo = mesh.draw(color_by="halo", **options)  # dense, the points split 5 and 5
    assert halo.title == "2 ghosts, 20.0% of the points"
    is_red = halo.pixels[8, :, 1] < 30
    assert is_red[15:24].all() and not is_red[3:12].any() and not is_red[38:47].any()

    named = square(cell_data={"patch_id": [2, -1]}, patch_names=["a", "b", "$c_$"])
    picture = mode.shard(named).draw(color_by="patches", size=30)
    assert [name for name, _ in picture.legend] == ["patch -1", "$c_$"]
    assert mode.once(picture._repr_png_).startswith(b"\x89PNG")


def test_only_the_image_is_sent(mode):
    mesh = primitives.torus(n_major=400, n_minor=50, device_mesh=mode.dm)
    with mode.sends_at_most(mesh.n_cells * 24 // 10):
        mesh.draw(size=16)


def test_files_notebooks_and_axes(mode, tmp_path):
    mesh, path = mode.shard(primitives.stokes_sphere(1)), tmp_path / "ball.PNG"
    picture = mesh.draw("pressure", size=60, path=path)
    written = path.read_bytes()
    assert imread(io.BytesIO(written)).shape[1] > 60  # with its colour bar
    with pytest.raises(FileExistsError):
        mesh.draw(size=60, path=path)
    assert path.read_bytes() == written == pickle.loads(pickle.dumps(picture))._repr_png_()
    mesh.draw(size=60, path=path, overwrite=True)
    assert path.read_bytes() != written and list(tmp_path.iterdir()) == [path]
    ax = Figure().add_subplot()
    mesh.draw(size=30, title="ball", ax=ax)
    assert len(ax.images) == 1 and ax.get_title() == "ball"


def test_bad_input(mode, tmp_path):
    mesh = mode.shard(square(cell_data={"p": [1.0, 2]}))
    for options, message in [
        ({"field": "q"}, "no field 'q'"),
        ({"field": "p", "component": 1}, "component 1"),
        ({"field": "p", "cmap": "plaid"}, "plaid"),
        ({"field": "p", "vmin": 3}, "vmin"),
        ({"field": "p", "color_by": "halo"}, "not both"),
        ({"color_by": "patches"}, "patch_id"),
        ({"color_by": "rank"}, "color_by"),
        ({"color_by": "halo", "parts": 0}, "parts"),
        ({"view": "top"}, "view"),
        ({"view": "z", "up": (0, 0, 2)}, "parallel"),
        ({"cut": (0, 0, 0)}, "zero"),
        ({"center": (0, math.nan)}, "center"),
        ({"size": 10**6}, "size"),
        ({"zoom": 0}, "zoom"),
        ({"path": tmp_path / "a.txt"}, "png"),
        ({"path": tmp_path / "no" / "a.png"}, "folder"),
    ]:
        with pytest.raises(MeshError, match=message):
            mesh.draw(**{"size": 20} | options)
    with pytest.raises(MeshError, match="1 of its points"):
        mode.shard(mesh_of([[0, 0], [0, math.inf]])).draw()
    with pytest.raises(MeshError, match="4 dimensions"):
        meshdp.visualization.draw(mode.shard(mesh_of([[0, 0, 0, 0]])))
