import pytest
import torch
from pyvista import examples

import meshdp
from meshdp import Mesh, PolyMesh, primitives
from meshdp.repair import (
    clean_mesh,
    fill_holes,
    fix_orientation,
    merge_points,
    remove_degenerate_cells,
    remove_duplicate_cells,
    repair_mesh,
)
from tests.cli.commands import command, saved
from tests.repair.damage import (
    as_dense,
    changes,
    check_geometry,
    generator,
    loops_of,
    rewound,
    some,
    with_geometry,
    without,
)

F64 = {"dtype": torch.float64}


def polygons(points, loops, **data):
    return PolyMesh.from_polygons(torch.tensor(points, **F64), loops, **data)


def cube(n=1):
    box = primitives.hexahedral_box(n, **F64)
    return box.translate(-box.points.amin(0))


def shell(n=1):
    return cube(n).get_boundary_mesh().clean()


def test_polygons_lose_their_repeated_corners(mode):
    points = [[0, 0], [1, 0], [1, 1], [0, 1], [1, 1], [1, 0], [2, 0], [2, 1], [0, 0]]
    loops = [[0, 1, 2, 4, 3], [1, 6, 2, 4], [1, 2, 4, 5], [1, 6, 5, 7], [2, 3, 8, 5], [3, 2, 1, 0]]
    mesh = polygons(points, [*loops, [6, 7, 2, 3, 4]], cell_data={"p": torch.arange(7.0)})
    cleaned, report = as_dense(mode, clean_mesh, mesh)
    assert loops_of(cleaned) == [[0, 1, 2, 3], [1, 4, 2], [4, 5, 2]]
    mode.check(cleaned.cell_types, [9, 5, 5])
    mode.check(cleaned.cell_data["p"], [0, 1, 6])
    mode.check(report.cell_map, [0, 1, -1, -1, -1, -1, 2])
    assert changes(report) == {
        "n_merged_points": 3,
        "n_collapsed_cells": 2,
        "n_duplicate_cells": 1,
        "n_opposite_pairs": 1,
    }
    merged, _ = merge_points(mode.shard(mesh))
    mode.check(merged.cell_types, [9, 5, 9, 9, 9, 9, 5])
    kept = remove_duplicate_cells(merged.slice_cells([0, 4, 5]), opposite_duplicates="keep")
    mode.check(kept[1].cell_map, [0, -1, 1])


def test_a_collapsed_hexahedron_keeps_what_is_left(mode):
    x, y, z = cube().points.unbind(1)
    shapes = [(x * (1 - z), y, z), (x * (1 - z), y * (1 - z), z), (x, y, z * (1 - x * y))]
    shapes += [(x * (1 - y) * (1 - z), y * (1 - z), z), (x, y, 0 * z), (x, 0 * y, 0 * z)]
    cells = [cube().replace(points=torch.stack(p, 1) + 2 * i) for i, p in enumerate(shapes)]
    cleaned, report = as_dense(mode, clean_mesh, with_geometry(Mesh.merge(cells)))
    mode.check(cleaned.cell_types, [13, 14, 42, 10])
    mode.check(cleaned.cell_areas[[0, 1, 3]], [1 / 2, 1 / 3, 1 / 6])
    assert 2 / 3 < cleaned.cell_areas[2] < 5 / 6  # its top is warped
    assert report.n_collapsed_cells == 2 and cleaned.validate().is_valid
    check_geometry(mode, cleaned)


@pytest.mark.parametrize("build", [primitives.hexahedral_box, primitives.polyhedral_box])
@pytest.mark.ranks(0, 3)
def test_a_volume_stays_whole_as_its_edges_collapse(mode, build):
    box = build(4, **F64)
    edges, points = box.to_edge_graph().cells, box.points.clone()
    is_inner = ~meshdp.boundaries.get_boundary_vertices(box)
    edges = edges[is_inner[edges].all(1)]
    for a, b in edges[torch.randperm(len(edges), generator=generator(0))[:8]].tolist():
        points[(points == points[a]).all(1)] = points[b].clone()
    cleaned, report = as_dense(mode, clean_mesh, box.replace(points=points))
    assert report.n_merged_points == len(points) - len(points.unique(dim=0)) > 4
    mode.check(cleaned.cell_areas.sum(), 1.0)
    mode.check(cleaned.get_boundary_mesh().cell_areas.sum(), 6.0)
    assert changes(clean_mesh(cleaned)[1]) == {}


@pytest.mark.ranks(0, 3)
def test_inverted_and_doubled_cells_that_fill_their_space(mode):
    grid = polygons([[0, 0], [1, 0], [1, 1], [0, 1], [2, 0]], [[0, 1, 2, 3], [1, 4, 2]])
    for whole in (grid, cube(2), primitives.polyhedral_box(2, **F64)):
        mesh = Mesh.merge(
            [whole.slice_cells([0]).flip_normals(), whole.slice_cells(slice(1, None))]
        )
        fixed, report = as_dense(mode, repair_mesh, Mesh.merge([mesh, whole]))
        assert (report.n_flipped_cells, report.n_opposite_pairs) == (1, 1)
        assert report.n_duplicate_cells == whole.n_cells - 1
        mode.check_mesh(fixed, whole)


def test_a_curved_solid_is_turned_too():
    cell = meshdp.io.from_pyvista(examples.cells.QuadraticHexahedron())
    mirrored = cell.replace(points=-cell.points)
    fixed, report = fix_orientation(mirrored)
    assert report.n_flipped_cells == 1 and fix_orientation(fixed)[1].n_flipped_cells == 0
    assert fixed.cell_areas.item() == pytest.approx(cell.cell_areas.item())


def test_thin_cells_go_by_their_height(mode):
    heights = [1, 2e-3, 5e-4, 0]
    solids = Mesh.merge([cube().scale([3, h or 1, 2]) for h in heights[:3]])
    points = [p for h in heights for p in ([0, 0], [1, 0], [3, 0], [3, h], [0, h])]
    for mesh in (solids, polygons(points, torch.arange(20).view(4, 5))):
        mesh = mode.shard(mesh)
        mode.check(remove_degenerate_cells(mesh)[1].cell_map, [0, 1, 2, -1][: mesh.n_cells])
        mode.check(remove_degenerate_cells(mesh, 1e-3)[1].cell_map, [0, 1, -1, -1][: mesh.n_cells])


def test_flat_polygons_go_without_opening_the_surface(mode):
    """On the cube's edge from 0 to 1, one face has the points 8 and 9, and the other has 10."""
    points = [[x, y, z] for z in (0, 4) for y in (0, 4) for x in (0, 4)]
    points += [[1, 0, 0], [3, 0, 0], [2, 0, 0]]
    faces = [[0, 8, 9, 1, 5, 4], [0, 2, 3, 1, 10], [4, 5, 7, 6], [2, 6, 7, 3], [0, 4, 6, 2]]
    mesh = polygons(points, [[1, 9, 8, 0], *faces, [1, 3, 7, 5], [0, 10, 1]])
    repaired, report = as_dense(mode, repair_mesh, with_geometry(mesh))
    assert changes(report) == {"n_degenerate_cells": 2}
    assert loops_of(repaired)[:2] == [[0, 8, 10, 9, 1, 5, 4], [0, 2, 3, 1, 9, 10, 8]]
    assert repaired.is_watertight()
    mode.check(repaired.enclosed_volume, 64.0)
    check_geometry(mode, repaired)


@pytest.mark.ranks(0, 3)
def test_a_damaged_polygon_surface_gets_its_cells_back(mode):
    for seed, whole in enumerate([shell(3), primitives.polygon_sphere(1, **F64)]):
        whole.cell_data = {"id": torch.arange(whole.n_cells)}
        left = without(whole, [4])
        soup = with_geometry(rewound(left, some(left.n_cells, 0.5, seed), soup=True))
        repaired, report = as_dense(mode, repair_mesh, soup)
        assert type(repaired) is PolyMesh and repaired.is_watertight()
        assert (report.n_filled_holes, report.n_flipped_cells) == (1, round(left.n_cells / 2))
        mode.check(repaired.cell_types[: left.n_cells], left.cell_types)
        mode.check(repaired.cell_normals[mode.full(report.cell_map)], left.cell_normals)
        mode.check(repaired.enclosed_volume, whole.enclosed_volume)
        beside = whole.get_cell_to_cells_adjacency().to_list()[4]
        mode.check(repaired.cell_data["id"][left.n_cells :].unique(), [min(beside)])
        check_geometry(mode, repaired)
        assert changes(repair_mesh(repaired)[1]) == {}


def test_holes_in_a_plane_of_quads(mode):
    ids = torch.arange(16).view(4, 4)
    quads = torch.stack([ids[:-1, :-1], ids[1:, :-1], ids[1:, 1:], ids[:-1, 1:]], 2).view(9, 4)
    grid = polygons(torch.cartesian_prod(*[torch.arange(4)] * 2).tolist(), quads)
    filled, report = as_dense(mode, fill_holes, without(grid, [4]), None)
    assert (report.n_filled_holes, report.n_open_holes) == (1, 1)
    mode.check(filled.cell_areas, [1] * 8 + [0.25] * 4)


@pytest.mark.ranks(0, 3)
def test_polygon_bodies_that_touch_or_nest(mode):
    box = shell()
    joined, report = as_dense(mode, clean_mesh, Mesh.merge([box, box.translate([1, 0, 0])]))
    assert (joined.n_cells, report.n_opposite_pairs, joined.is_watertight()) == (10, 1, True)

    void = box.translate([1, 1, 1]).flip_normals()
    mesh = Mesh.merge([box.scale(3), void, box.scale(3).translate([3, 3, 0])]).clean()
    fixed, report = as_dense(mode, fix_orientation, rewound(mesh, some(18, 0.5, 1)))
    assert loops_of(fixed) == loops_of(mesh)
    assert (report.n_components, report.n_cavities) == (3, 1)


@pytest.mark.ranks(0, 3)
def test_the_command_keeps_polygons(mode, tmp_path):
    path = saved(mode, rewound(shell(), [1, 0, 0, 1, 0, 0], soup=True), tmp_path / "soup.vtp")
    found = command(mode, "repair", path, tmp_path / "box.vtp")
    assert (found["n_points"], found["n_cells"], found["n_flipped_cells"]) == (8, 6, 2)
    mode.check(meshdp.read(tmp_path / "box.vtp").enclosed_volume, 1.0)
