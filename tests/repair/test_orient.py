import torch

from meshdp import Mesh, primitives
from meshdp.repair import fix_orientation
from tests.harness.shapes import mesh_of, shuffled, tetrahedron_surface
from tests.repair.damage import bare, flipped, some

F64 = {"dtype": torch.float64}


def ball(radius, *centre):
    return primitives.icosphere(1, radius, **F64).translate(list(centre) or [0, 0, 0])


def scrambled(mesh, seed=0):
    return flipped(mesh, some(mesh.n_cells, 0.5, seed))


def restores(mode, mesh, damaged=None, **options):
    damaged = scrambled(mesh) if damaged is None else damaged
    fixed, report = fix_orientation(mode.shard(damaged), **options)
    mode.check(fixed.cells, mesh.cells)
    assert report.n_flipped_cells == (damaged.cells != mesh.cells).any(1).sum()
    return report


def test_sharp_creases_flip_nothing_and_inside_out_flips_all(mode):
    for mesh in (tetrahedron_surface().scale(1e-9), tetrahedron_surface().translate([1e9, 0, 0])):
        assert restores(mode, mesh, mesh).n_flipped_cells == 0
        assert restores(mode, mesh, flipped(mesh)).n_flipped_cells == 4
    report = restores(mode, shuffled(primitives.torus(n_major=12, n_minor=6)))
    assert (report.n_components, report.n_cavities, report.is_orientable) == (1, 0, True)


def test_an_open_surface_follows_its_area_and_not_its_cell_count(mode):
    points = [[0, 0, 0], [9, 0, 0], [0, 9, 0], [-1, 0, 0], [0, -1, 0]]
    fan = mesh_of(points, [[0, 2, 3], [0, 1, 2], [0, 3, 4]])
    restores(mode, fan, flipped(fan, [0, 2]))
    grid = primitives.plane(4, 3, **F64)
    restores(mode, grid, flipped(grid, slice(1, None, 2)))  # a tie goes to the lowest cell
    helix = primitives.helix(30)
    restores(mode, helix, flipped(helix, some(30, 0.3, 1)))


def test_cavities_face_inward(mode):
    parts = [ball(9), flipped(ball(5)), ball(2), flipped(ball(0.5, 6.5, 0, 0)), ball(1, 20, 0, 0)]
    parts += [ball(1, 5.2, 5.2, 5.2), ball(0.5, 7.5, 7.5, 7.5)]  # through the wall, and outside it
    mesh = shuffled(Mesh.merge(parts))
    report = restores(mode, mesh)
    assert (report.n_components, report.n_cavities) == (7, 2)
    assert restores(mode, Mesh.merge([ball(9), ball(5)]), nested=False).n_cavities == 0
    assert restores(mode, Mesh.merge([ball(1), ball(1)])).n_cavities == 0

    cube = bare(primitives.box_surface(1, 2, **F64).translate([-1, -1, -1]))
    touching = flipped(bare(primitives.box_surface(1, **F64)))
    assert restores(mode, Mesh.merge([cube, touching])).n_cavities == 1
    rings = [primitives.circle(9, 3, **F64), flipped(primitives.circle(7, 1, **F64))]
    assert restores(mode, Mesh.merge(rings)).n_cavities == 1


def test_solids_that_share_an_edge_are_each_closed(mode):
    box = bare(primitives.box_surface(1, **F64))
    mesh = Mesh.merge([box, box.translate([1, 1, 0])]).clean()
    assert restores(mode, mesh, flipped(mesh, slice(2, None))).n_components == 2


def test_sheets_that_end_on_each_other_turn_as_one_solid(mode):
    points = [[0, 0, 0], [2, 0, 0], [0, 2, 0], [0, 0, 3], [0, 0, -1]]
    halves = [[0, 1, 3], [1, 2, 3], [2, 0, 3], [1, 0, 4], [2, 1, 4], [0, 2, 4]]
    rooms = mesh_of(points, [*halves, [0, 1, 2]])  # with a wall between them
    assert restores(mode, rooms, rooms).n_components == 1
    restores(mode, rooms, flipped(rooms))


def test_a_mobius_strip_is_reported_and_left(mode):
    strip = scrambled(bare(primitives.mobius_strip(n_around=8, n_across=2, **F64)))
    mesh = Mesh.merge([strip, ball(1)])
    report = restores(mode, mesh, Mesh.merge([strip, flipped(ball(1))]))
    assert (report.n_nonorientable_components, report.is_orientable) == (1, False)


def test_cells_that_fill_their_space_become_positive(mode):
    for mesh in (primitives.tetrahedral_box(2), primitives.rectangle(3, 2)):
        restores(mode, mesh)
    outline = mesh_of([[0, 0], [1, 0], [1, 1], [0, 1]], [[1, 0], [2, 1], [2, 3], [0, 3]])
    mode.check(fix_orientation(mode.shard(outline))[0].enclosed_volume, 1.0)
