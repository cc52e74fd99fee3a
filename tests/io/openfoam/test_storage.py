"""Every way to store a case gives one mesh, and each rank reads only its share."""

import json
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import meshdp
from meshdp.core.cells import cells_of
from meshdp.core.polytopes import cells_from_faces
from meshdp.core.rows import Layout, Ragged
from meshdp.errors import MeshFileError
from meshdp.io._openfoam import lists, sources
from meshdp.io._pieces import cells_of_faces
from tests.cli.commands import command
from tests.harness import real_mesh
from tests.io.formats.samples import measure
from tests.io.formats.test_mutations import ROUNDS, mutated
from tools.foam_cases import PATCHES, Style, box, write_case

WEIGHTS = torch.tensor([1.0, 10, 100], dtype=torch.float64)
RANKS = np.random.default_rng(0).permutation(24) % 4
STORED = {
    "ascii": {"style": Style(False)},
    "packed": {"style": Style(False, packed=True)},
    "wide": {"style": Style(label=64, scalar=32, order=">")},
    "unstated": {"style": Style(label=64, scalar=32, states_sizes=False)},
    "face lists": {"style": Style(compact=False, packed=True)},
    "decomposed": {"ranks": RANKS},
    "two": {"ranks": RANKS // 2, "style": Style(False, packed=True)},
    "collated": {"ranks": RANKS, "collated": True, "style": Style(label=64)},
    "collated ascii": {"ranks": RANKS, "collated": True, "style": Style(False)},
}


def whole(mode, path, **options):
    return meshdp.read(path, mode.dm, **options)


def same(one, other, tolerance=0.0):
    """On the fields that both have."""
    one, other = one.gather(), other.gather()
    for name, ids in cells_of(one).parts.items():
        assert torch.equal(ids, cells_of(other).parts[name])
    pairs = [(x, other.cell_data[k]) for k, x in one.cell_data.items() if k in other.cell_data]
    for a, b in [(one.points, other.points), *pairs]:
        assert (a - b).abs().max() <= tolerance * b.abs().max()


@pytest.mark.ranks(0, 3)
def test_all_forms_give_one_mesh(mode, tmp_path):
    def write():
        for name, options in {"plain": {}, **STORED}.items():
            write_case(tmp_path / name, box((4, 3, 2), cyclic=True), **options)

    mode.once(write)
    volume, surface = (whole(mode, tmp_path / "plain", manifold_dim=d) for d in (3, 2))
    assert (volume.n_points, surface.n_points, surface.patch_names) == (60, 54, list(PATCHES))
    mode.check(volume.cell_types, torch.full((24,), 12, dtype=torch.uint8))
    mode.check(volume.cell_data["U"], volume.cell_centroids)
    mode.check(volume.cell_data["p"], mode.full(volume.cell_centroids) @ WEIGHTS + 1)
    mode.check(surface.enclosed_volume, 24.0)
    mode.check(surface.select_patches(["left", "right"]).cell_data["U"][:, 0], [2.0] * 12)
    for name in STORED:
        same(whole(mode, tmp_path / name), volume)
        same(whole(mode, tmp_path / name, manifold_dim=2), surface)
    for options, dtype in (({}, torch.float64), ({"dtype": torch.float32}, torch.float32)):
        mesh = meshdp.read(tmp_path / "collated", mode.dm, **options)
        assert (mesh.n_cells, mesh.points.dtype, mesh.cell_data["p"].dtype) == (24, dtype, dtype)


def test_a_mesh_made_in_parallel_is_joined_by_its_seams(mode, tmp_path):
    def write():
        write_case(tmp_path, box((1, 1, 1)))  # the background mesh
        write_case(tmp_path, box((4, 3, 2), cyclic=True), ranks=RANKS, addressed=False)

    mode.once(write)
    volume, surface = whole(mode, tmp_path), whole(mode, tmp_path, patches="left")
    assert (volume.n_points, volume.get_boundary_mesh().n_cells, surface.n_cells) == (60, 52, 6)
    mode.check(volume.cell_data["U"], volume.cell_centroids)
    mode.check(surface.cell_data["U"], mode.full(surface.cell_centroids) + torch.tensor([2, 0, 0]))
    mode.once(lambda: shutil.rmtree(tmp_path / "processor3"))
    with pytest.raises(MeshFileError, match="processor3 is missing"):
        whole(mode, tmp_path)


@pytest.mark.ranks(0, 3)
def test_long_lists_are_read_in_runs(mode, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((lists, "_STEP"), (lists, "_FIRST_STEP"), (sources, "_HELD_WHOLE")):
            patch.setattr(module, name, 100)
        for name in ("packed", "face lists"):
            mode.once(lambda name=name: write_case(tmp_path / name, box((4, 3, 2)), **STORED[name]))
            mesh = whole(mode, tmp_path / name)
            mode.check(mesh.cell_data["U"], mesh.cell_centroids)


@pytest.mark.ranks(4)
def test_no_rank_reads_much_more_than_its_share(mode, tmp_path):
    def read_so_far():
        return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])

    for name, options in (("whole", {}), ("decomposed", {"ranks": np.arange(30**3) * 8 // 30**3})):
        folder = tmp_path / name
        mode.once(lambda f=folder, o=options: write_case(f, box((30, 30, 30)), **o))
        whole(mode, folder)
        before = read_so_far()
        assert whole(mode, folder).n_cells == 30**3
        size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        assert read_so_far() - before < 0.35 * size


def test_processors_are_read_in_threads_under_inference_mode(mode, tmp_path):
    ranks = np.arange(16**3) % 16
    mode.once(lambda: write_case(tmp_path, box((16, 16, 16)), ranks=ranks))
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        with torch.inference_mode():
            mesh = whole(mode, tmp_path)
            mode.check(mesh.cell_data["U"], mesh.cell_centroids)
    finally:
        torch.set_num_threads(threads)


def test_a_thin_layer_far_from_the_origin_keeps_its_volume(mode, tmp_path):
    case = box((2, 3, 3))
    case.points[:, 0] = np.array([30, 30 + 1e-6, 31])[case.points[:, 0].astype(int)]
    mode.once(lambda: write_case(tmp_path / "case", case))
    mode.check(whole(mode, tmp_path / "case").cell_areas[:9], [1e-6] * 9, 1e-8)


def test_a_quad_and_four_triangles_are_not_always_a_pyramid():
    pyramid = [[3, 2, 1, 0], [0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]]
    folded = [[2, 1, 0, 3], [0, 1, 4], [1, 2, 4], [2, 0, 4], [0, 2, 3]]
    for sides, kind in ((pyramid, 14), (folded, 42)):
        faces = Ragged(torch.tensor([4, 3, 3, 3, 3]), torch.tensor(np.concatenate(sides)))
        owner = torch.zeros(5, dtype=torch.int64)
        assert cells_from_faces(faces, owner, owner - 1, Layout.dense(1)).types.tolist() == [kind]


def test_the_kernel_for_hexahedra_agrees_with_the_general_rule():
    rng = np.random.default_rng(1)
    for trial in range(20):
        mesh = box((3, 2, 2))
        order = rng.permutation(len(mesh.faces))
        turns = (np.arange(4) + rng.integers(4, size=(len(order), 1))) % 4
        quads = np.take_along_axis(mesh.faces[order], turns, 1)
        if trial % 2:  # a collapsed edge, or a stray point, makes some cells no hexahedra
            quads[quads == quads[0, 0]] = quads[0, 1] if trial % 4 == 1 else quads[5, 0]
        inner = np.append(mesh.neighbour, [-1] * (len(order) - len(mesh.neighbour)))
        owner, neighbour = (torch.tensor(x[order]).long() for x in (mesh.owner, inner))
        faces = Ragged(torch.full((len(order),), 4), torch.tensor(quads.ravel()).long())
        ours = cells_of_faces(faces, owner, neighbour, 12)
        theirs = cells_from_faces(faces, owner, neighbour, Layout.dense(12))
        assert torch.equal(ours.types, theirs.types)
        assert ours.corners.values.tolist() == theirs.corners.values.tolist()
        mixed = torch.tensor(rng.permutation(len(order)))
        keys = mixed << 40 if trial % 3 == 0 else mixed.int()
        ours = cells_of_faces(faces.take(mixed), owner[mixed], neighbour[mixed], 12, keys)
        assert ours.corners.values.tolist() == theirs.corners.values.tolist()
        assert ours.faces.values.tolist() == theirs.faces.values.tolist()


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", ["ascii", "wide", "face lists", "two", "collated"])
def test_mutations(tmp_path, name):
    rng, refused = random.Random(name), 0
    options = STORED[name] | ({"ranks": np.arange(4) % 2} if "ranks" in STORED[name] else {})
    write_case(tmp_path, box((2, 2, 1), cyclic=name == "collated"), **options)
    files = sorted(f for f in tmp_path.rglob("*") if f.is_file() and f.parent.name != "system")
    for trial in range(40 * ROUNDS):
        data = (file := rng.choice(files)).read_bytes()
        is_cut = trial % 8 == 0
        file.write_bytes(data[: rng.randrange(len(data) - 12)] if is_cut else mutated(data, rng))
        try:
            for dim in (3, 2):
                mesh = meshdp.read(tmp_path, split=False, manifold_dim=dim)
                assert int(cells_of(mesh).own.ids().max()) < mesh.n_points
            assert not is_cut
        except meshdp.MeshError as error:
            assert "\n" not in str(error)
            refused += 1
        file.write_bytes(data)
    assert refused


@pytest.mark.ranks(0, 3)
def test_a_real_case_has_the_solvers_answers(mode):
    folder = real_mesh("ahmed")
    known, mesh = json.loads((folder / "answers.json").read_text()), whole(mode, folder / "case")
    assert (mesh.n_points, mesh.n_cells) == (known["n_points"], known["n_cells"])
    fields, is_inner = mesh.cell_data, ~meshdp.boundaries.get_boundary_cells(mesh)
    mode.check(mesh.cell_areas / fields["V"], torch.ones(mesh.n_cells), 1e-9)
    mode.check(mesh.cell_centroids, fields["C"], 1e-9)
    mode.check(mesh.gradient("p", "gauss")[is_inner], fields["grad(p)"][is_inner], 1e-9)
    same(whole(mode, folder / "collated"), mesh)
    same(whole(mode, folder / "decomposed"), mesh, 1e-11)

    scales = "--speed", 40, "--area", 0.112, "--length", 1.044, "--center", 0.5, 0, 0
    shear = "--pressure", "p", "--shear", "wallShearStress"
    found = command(mode, "forces", folder / "case", "--patches", "carGroup", *shear, *scales)
    assert found["force"] == pytest.approx(known["car_force"], rel=1e-6)
    assert found["moment"] == pytest.approx(known["car_moment"], rel=1e-6)
    assert found["patches"]["car_slant"]["force"] == pytest.approx(known["car_slant_force"], 1e-6)
    ours = [found["coefficients"][name] for name in ("drag", "lift", "pitch")]
    assert ours == pytest.approx([known["Cd"], known["Cl"], known["CmPitch"]], rel=1e-6)
    found = command(mode, "forces", folder / "decomposed", "--patches", "car_*", "--pressure", "p")
    assert found["force"] == pytest.approx(known["car_pressure_force"], rel=1e-6)

    car = whole(mode, folder / "case", patches="car_*")
    for name in ("ensight/case.case", "fluent.msh.gz", "vtk/case.vtm.series"):
        volume, walls = whole(mode, folder / name), whole(mode, folder / name, patches="car_*")
        assert float(volume.cell_areas.sum()) == pytest.approx(known["volume"], rel=1e-6)
        assert (walls.patch_names, walls.n_points) == (car.patch_names, car.n_points)
        assert measure(walls) == pytest.approx(measure(car), rel=1e-6)
        if "fluent" not in name:
            mode.check(walls.integrate("p"), car.integrate("p"), 1e-6)
            assert float(volume.global_data["TimeValue"]) == 150
    sampled = whole(mode, folder / "sampled/car.vtp")
    assert measure(sampled) == pytest.approx(measure(car), rel=1e-6)
    assert sorted(whole(mode, folder / "sampled/y0.vtp").point_data.keys()) == ["U", "p"]
