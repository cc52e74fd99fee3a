import math
from collections import Counter

import pytest
import torch

from meshdp import MeshError, primitives
from meshdp.calculus import surface_forces
from meshdp.primitives import _build

F64 = {"dtype": torch.float64}


def build(mode, name, *args, **options):
    generate = getattr(primitives, name)
    return generate(*args, **options, **F64, device=mode.device, device_mesh=mode.dm)


def facets(mesh):
    """For each facet, how many cells use it, and the sum of the orientations they give it."""
    uses, signs = Counter(), Counter()
    for cell in mesh.cells.tolist():
        for k in range(len(cell)):
            rest = cell[:k] + cell[k + 1 :]
            swaps = k + sum(a > b for i, a in enumerate(rest) for b in rest[i + 1 :])
            uses[tuple(sorted(rest))] += 1
            signs[tuple(sorted(rest))] += (-1) ** swaps
    return uses, signs


def polygon_area(n, radius=1):
    return n / 2 * radius**2 * math.sin(math.tau / n)


def test_each_rank_builds_the_dense_rows(mode):
    for name in primitives.__all__:
        dense = getattr(primitives, name)(**F64)
        chunk, _build._CHUNK_ROWS = _build._CHUNK_ROWS, 100
        try:
            mesh = build(mode, name)
        finally:
            _build._CHUNK_ROWS = chunk
        assert mesh.is_sharded == (mode.dm is not None)
        mode.check_mesh(mesh, dense)
    mode.check(build(mode, "line", 1).cells, [[0, 1]])  # fewer rows than ranks


@pytest.mark.parametrize(
    ("name", "args", "n_points", "n_cells", "n_boundary"),
    [
        ("line", (5,), 6, 5, 2),
        ("circle", (7,), 7, 7, 0),
        ("helix", (9,), 10, 9, 2),
        ("rectangle", (3, 2), 12, 12, 10),
        ("plane", (1, 1), 4, 2, 4),
        ("disk", (3,), 37, 54, 18),
        ("icosphere", (0,), 12, 20, 0),
        ("icosphere", (1,), 42, 80, 0),
        ("icosphere", (3,), 642, 1280, 0),
        ("uv_sphere", (1, 2, 4), 6, 8, 0),
        ("uv_sphere", (1, 5, 7), 30, 56, 0),
        ("cylinder", (1, 2, 5, 2), 17, 30, 0),
        ("torus", (1, 0.3, 5, 3), 15, 30, 0),
        ("box_surface", (), 8, 12, 0),
        ("box_surface", ((2, 3, 4),), 54, 104, 0),
        ("ahmed_body", (2,), 114, 224, 0),
        ("tetrahedral_box", ((1, 2, 3),), 24, 36, 44),
        ("tetrahedral_ball", (3,), 343, 1296, 432),
    ],
)
def test_topology_and_orientation(name, args, n_points, n_cells, n_boundary):
    mesh = getattr(primitives, name)(*args, **F64)
    assert (mesh.n_points, mesh.n_cells) == (n_points, n_cells)
    assert len(mesh.cells.unique()) == len(mesh.points.unique(dim=0)) == n_points
    uses, signs = facets(mesh)
    assert sum(n == 1 for n in uses.values()) == n_boundary
    assert all(n == 1 or (n == 2 and signs[facet] == 0) for facet, n in uses.items())
    corners = mesh.points[mesh.cells]
    if mesh.codimension == 0:
        assert (torch.linalg.det(corners[:, 1:] - corners[:, :1]) > 0).all()
    elif n_boundary == 0:
        assert torch.linalg.det(corners).sum() > 0


def test_the_mobius_strip_has_one_reversed_seam():
    uses, signs = facets(primitives.mobius_strip(n_around=9, n_across=3))
    assert sum(n == 1 for n in uses.values()) == 18
    assert sum(abs(sign) == 2 for sign in signs.values()) == 3


def test_exact_measures(mode):
    chord = 2 * math.sin(math.pi / 6)
    edge = 1 / math.sin(math.tau / 5)  # of the icosahedron in the unit sphere
    cases = [
        (("line", 7, (1, 1), (4, 5)), 5, None),
        (("circle", 6, 2), 12, None),
        (("helix", 12, 1, 3, 2), 12 * math.hypot(chord, 0.5), None),
        (("rectangle", 3, 4, (2, 5)), 10, None),
        (("plane", 3, 4, 3), 9, None),
        (("disk", 4, 2), polygon_area(24, 2), None),
        (("icosphere", 0), 5 * math.sqrt(3) * edge**2, 5 / 12 * (3 + math.sqrt(5)) * edge**3),
        (("uv_sphere", 1, 2, 4), 4 * math.sqrt(3), 4 / 3),
        (("cylinder", 1, 3, 6, 2), 18 + 2 * polygon_area(6), 3 * polygon_area(6)),
        (("box_surface", (2, 3, 1), (2, 3, 5)), 62, 30),
        (("tetrahedral_box", 2, (2, 3, 5)), 30, None),
    ]
    for call, measure, volume in cases:
        mesh = build(mode, *call)
        mode.check(mode.full(mesh.cell_areas).sum(), measure)
        if volume:
            mode.check(mesh.enclosed_volume, volume)
    torus = build(mode, "torus", 2, 0.5, 7, 6)
    mode.check(torus.enclosed_volume, 7 * math.sin(math.tau / 7) * 2 * polygon_area(6, 0.5))
    mode.check(build(mode, "cylinder", 1, 3, 6, capped=False).cell_areas.sum(), 18.0)
    rings = build(mode, "cylinder", 1, 3, 6, n_cap_rings=3)
    mode.check(rings.enclosed_volume, 3 * polygon_area(6))
    for flat in build(mode, "plane", 2, 3), build(mode, "disk", 2, n_spatial_dims=3):
        mode.check(flat.cell_normals, [[0.0, 0, 1]] * flat.n_cells)


def test_round_shapes_converge(mode):
    sphere, ball = build(mode, "icosphere", 4, 2), build(mode, "tetrahedral_ball", 6, 2)
    mode.check(sphere.points.norm(dim=1), [2.0] * 2562)
    mode.check(mode.full(sphere.cell_areas).sum(), 16 * math.pi, 1.3e-3)
    assert sphere.cell_areas.max() / sphere.cell_areas.min() < 1.31
    mode.check(mode.full(ball.cell_areas).sum(), 32 / 3 * math.pi, 1e-2)


def test_ahmed_body(mode):
    mesh, (cos, sin) = build(mode, "ahmed_body", 16, 0.5), (math.cos(0.5), math.sin(0.5))
    mode.check(mesh.points.amin(0), [0, -0.1945, 0.05])
    mode.check(mesh.points.amax(0), [1.044, 0.1945, 0.338])
    assert mesh.patch_names == ["nose", "body", "slant", "base"]
    area = [(mesh.cell_areas * (mesh.cell_data["patch_id"] == k)).sum() for k in (2, 3)]
    mode.check(torch.stack(area), [0.222 * 0.389, (0.288 - 0.222 * sin) * 0.389])
    rounding = 2 * (0.389 + 0.288) * 0.1**2 * (1 - math.pi / 4) - 0.4e-2 * (5 / 3 - math.pi / 2)
    volume = 1.044 * 0.389 * 0.288 - rounding - 0.389 * 0.222**2 * sin * cos / 2
    mode.check(mesh.enclosed_volume, volume, 1e-3)


def test_stokes_drag_is_a_third_pressure(mode):
    mesh, drag = build(mode, "stokes_sphere", 4, 0.5, 3, 2), 6 * math.pi * 3
    area = mesh.cell_areas[:, None]
    pressure = -mode.full(mesh.cell_data["pressure"][:, None] * mesh.cell_normals * area).sum(0)
    mode.check(pressure, [drag / 3, 0, 0], 2e-3)
    mode.check(mode.full(mesh.cell_data["shear"] * area).sum(0), [2 * drag / 3, 0, 0], 2e-3)
    mesh = build(mode, "stokes_sphere", 1, 0.5, 3, 2, data_source="points")
    traction = mesh.point_data["shear"] - mesh.point_data["pressure"][:, None] * mesh.points * 2
    mode.check(traction, [[18.0, 0, 0]] * 42)


def test_float32_is_rounded_float64():
    for name in primitives.__all__:
        single, double = getattr(primitives, name)(), getattr(primitives, name)(**F64)
        assert torch.equal(single.points, double.points.float())


def test_bad_arguments(mode):
    for call, message in [
        (("circle", 2), "n must be at least 3"),
        (("plane", 2.5, 2), "nx must be an integer"),
        (("plane", 2, 2, (1, 2, 3)), "size must be one number or 2"),
        (("icosphere", 1, -1), "radius must be positive"),
        (("icosphere", 1, math.nan), "radius must be finite"),
        (("torus", 1, 2), "less than major_radius"),
        (("line", 2, (0, 0), (1, 1, 1)), "end must be"),
        (("ahmed_body", 4, 25), "radians"),
        (("line", 10**17), "don't fit in memory"),
    ]:
        with pytest.raises(MeshError, match=message):
            build(mode, *call)
    with pytest.raises(MeshError, match="floating-point"):
        primitives.torus(dtype=torch.int64)


def test_the_wing_has_the_lift_of_kutta_and_joukowski(mode):
    given = {"angle": 0.2, "thickness": 0.13, "speed": 3, "span": 2}
    given |= {"dtype": torch.float64, "device_mesh": mode.dm}
    wall, air = primitives.wing(512, 2, **given), primitives.wing_flow(96, 2, **given)
    chord = 2 + 1.2 + 1 / 1.2  # for a circle of radius 1.1
    lift = 8 * math.pi * 1.1 * math.sin(0.2) / chord * 3**2 / 2 * 2
    mode.check(surface_forces(wall, "p").force, [0, 0, lift], 1e-3)
    mode.check(
        wall.select_patches("upper").cell_areas.sum(), wall.integrate(1 + 0 * wall.cell_areas) / 2
    )

    assert air.validate().is_valid
    velocity, slopes = mode.full(air.cell_data["U"]), mode.full(air.gradient("U"))
    mode.check(air.cell_data["p"], (3**2 - velocity.square().sum(1)) / 2)
    size = slopes.norm(dim=(1, 2))
    assert ((slopes[:, 0, 0] + slopes[:, 2, 2]).abs() / size).median() < 0.02
    assert ((slopes[:, 0, 2] - slopes[:, 2, 0]).abs() / size).median() < 0.02
