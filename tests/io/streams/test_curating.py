"""`prep` and `curate` of meshes that stay on the disk."""

import json
import shutil
import tarfile
from unittest import mock

import pytest
import torch

import meshdp
from meshdp import datapipes, primitives, spatial
from meshdp.cli._curate import curate
from meshdp.cli._prep import prep
from meshdp.errors import MeshFileError, MeshMemoryError, MeshOSError
from meshdp.io._streams import room, runs as streamed_runs, workshop
from meshdp.io._streams.workshop import Workshop
from tests.io.streams.files import SHAPES, small_tiles, with_fields, write_inline

LAYOUT = {"interior": "volume.vtu", "boundaries": {"body": "body.vtp"}}


def steps_taken():
    return mock.patch.object(Workshop, "_append", autospec=True, side_effect=Workshop._append)


@pytest.mark.parametrize(
    ("shape", "source", "target"),
    [
        ("polyhedra", "inline.vtu", "b.mdp"),
        ("polyhedra", "a.mdp", "b.vtu"),
        ("tetrahedra", "a.vtu", "b.mdp"),
        ("polygons", "a.vtp", "b.vtp"),
        ("triangles", "a.vtp", "b.mdp"),
    ],
)
def test_a_streamed_mesh_has_the_bits_of_one_in_memory(mode, tmp_path, shape, source, target):
    mesh, path = with_fields(SHAPES[shape]()), tmp_path / source
    mode.once(lambda: (write_inline if "inline" in source else meshdp.write)(mesh, path))
    said = mode.once(lambda: prep(path, tmp_path / "whole.mdp"))
    with small_tiles(), steps_taken() as steps:
        found = prep(path, tmp_path / target, mode.dm)
    assert steps.called and found["measure"] == pytest.approx(said["measure"], 1e-12)
    assert [found[key] for key in said][2:3] == [mesh.n_cells]
    ours = meshdp.read(tmp_path / target, mode.dm)
    mode.check_mesh(ours, meshdp.read(tmp_path / "whole.mdp"), tolerance=0)
    mode.check(ours.restore_order().cell_data["areas"], mesh.cell_areas)
    assert not [x for x in tmp_path.iterdir() if x.name.startswith(".")]


def write_run(folder):
    folder.mkdir(parents=True)
    volume = with_fields(primitives.hexahedral_box(6))
    body = primitives.polygon_sphere(2).scale(0.2).translate([0.1, 0.1, 0.1])
    write_inline(volume, folder / "volume.vtu")
    meshdp.write(body.with_data(cell_data={"p": body.cell_areas}), folder / "body.vtp")


@pytest.mark.parametrize("options", [{}, {"point_fields": False, "dtype": "float64"}])
def test_a_run_gets_centroids_volumes_and_distances_to_its_wall(mode, tmp_path, options):
    runs = tmp_path / "runs"
    mode.once(lambda: write_run(runs / "run_1"))
    curate(runs, tmp_path / "whole", mode.dm, layout=LAYOUT, **options)
    with small_tiles():
        said = curate(runs, tmp_path / "streamed", mode.dm, layout=LAYOUT, **options)
    assert said["n_cells"] == 216 + 162 and not said["failed"]
    ours, whole = (meshdp.read(tmp_path / x / "run_1.mdp") for x in ("streamed", "whole"))
    mode.check_domain(ours, whole, tolerance=0 if mode.device.type == "cpu" else 1e-6)
    inside, cells = ours.interior, ours.interior.cell_data
    mode.check(cells["centroids"], inside.cell_centroids)
    mode.check(cells["areas"], inside.cell_areas)
    near = spatial.closest_points(ours.boundaries["body"], inside.cell_centroids).distance
    mode.check(cells["wall_distance"], near, 2e-3)  # the warped faces are split in another way
    mode.check(datapipes.ComputeCellCentroids()(inside).cell_data["centroids"], cells["centroids"])
    saved = [
        json.loads((tmp_path / x / "statistics.json").read_text()) for x in ("streamed", "whole")
    ]
    first, second = (
        datapipes.NormalizeMeshFields.load(tmp_path / x / "statistics.json")(inside)
        for x in ("streamed", "whole")
    )
    assert "wall_distance" not in str(saved) and "centroids" not in str(saved)
    mode.check(first.cell_data["p"], second.cell_data["p"], 1e-6)


def test_a_cloud_of_the_points_is_streamed_too(mode, tmp_path):
    runs, layout = tmp_path / "runs", LAYOUT | {"interior": {"path": "v*", "manifold_dim": 0}}
    mode.once(lambda: write_run(runs / "run_1"))
    options = {"layout": layout, "fields": ["T"]}
    curate(runs, tmp_path / "whole", mode.dm, **options)
    with small_tiles():
        curate(runs, tmp_path / "streamed", mode.dm, **options)
    ours, whole = (meshdp.read(tmp_path / x / "run_1.mdp") for x in ("streamed", "whole"))
    mode.check_domain(ours, whole, tolerance=0 if mode.device.type == "cpu" else 1e-6)
    assert (ours.interior.n_points, ours.interior.n_cells) == (343, 0)
    assert ours.interior.point_data["wall_distance"].min() > 0


def test_a_streamed_cloud_is_written_as_vtk(mode, tmp_path):
    mesh, path = with_fields(primitives.hexahedral_box(6)), tmp_path / "a.vtu"
    mode.once(lambda: write_inline(mesh, path))
    options = {"manifold_dim": 0, "fields": ["T"]}
    prep(path, tmp_path / "whole.vtp", mode.dm, **options)
    with small_tiles():
        prep(path, tmp_path / "streamed.vtp", mode.dm, **options)
    mode.check_mesh(*(meshdp.read(tmp_path / f"{x}.vtp") for x in ("streamed", "whole")), 0)


def test_a_small_mesh_is_read_whole_unless_the_limit_is_near(mode, tmp_path):
    mesh, path = with_fields(primitives.hexahedral_box(6)), tmp_path / "a.vtu"
    mode.once(lambda: write_inline(mesh, path))
    with small_tiles(quicker_whole=room.QUICKER_WHOLE), steps_taken() as steps:
        prep(path, tmp_path / "whole.mdp", mode.dm)
        assert not steps.called
        prep(path, tmp_path / "streamed.mdp", mode.dm, memory=room._AT_REST + 150_000)
        assert steps.called
    ours, whole = (meshdp.read(tmp_path / f"{x}.mdp") for x in ("streamed", "whole"))
    mode.check_mesh(ours, whole, tolerance=0 if mode.device.type == "cpu" else 1e-6)


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_a_killed_job_goes_on_unless_its_source_has_changed(mode, tmp_path):
    mesh, path = with_fields(primitives.hexahedral_box(6)), tmp_path / "a.vtu"
    mode.once(lambda: write_inline(mesh, path))

    def rounds(target, killed_after=None):
        def counting(*arguments):
            if steps.call_count == killed_after:
                raise Killed
            return append(*arguments)

        append = Workshop._append
        with small_tiles(), steps_taken() as steps, mock.patch.object(workshop, "PATIENCE", 0):
            steps.side_effect = counting
            prep(path, tmp_path / target, mode.dm)
        return steps.call_count

    n_rounds = rounds("a.mdp")
    for kill in (2, n_rounds // 2, n_rounds):
        with pytest.raises(Killed):
            rounds(f"{kill}.mdp", kill)
        assert rounds(f"{kill}.mdp") == n_rounds - kill + 1
        mode.check_mesh(*(meshdp.read(tmp_path / f"{x}.mdp") for x in (kill, "a")), tolerance=0)
    with pytest.raises(Killed):
        rounds("b.mdp", n_rounds - 1)
    mode.once(lambda: write_inline(mesh.scale(2.0), path))
    assert rounds("b.mdp") == n_rounds
    mode.check(meshdp.read(tmp_path / "b.mdp").cell_data["areas"].sum(), 8 * mesh.cell_areas.sum())
    assert not [x for x in tmp_path.iterdir() if x.name.startswith(".")]


def test_too_little_room_and_a_damaged_file_are_refused_and_leave_nothing(mode, tmp_path):
    mesh, path = with_fields(primitives.hexahedral_box(6)), tmp_path / "a.vtu"
    mode.once(lambda: write_inline(mesh, path))
    full = mock.patch.object(shutil, "disk_usage", return_value=mock.Mock(free=1000))
    with small_tiles(), steps_taken() as steps:
        with pytest.raises(MeshMemoryError, match=r"may use 0\.1 GB: raise --memory"):
            prep(path, tmp_path / "b.mdp", mode.dm, memory=10**8)
        with pytest.raises(MeshMemoryError, match="must be read whole"):
            prep(path, tmp_path / "b.mdp", mode.dm, memory=10**8, split=True)
        with full, pytest.raises(MeshOSError, match="the work needs about"):
            prep(path, tmp_path / "b.mdp", mode.dm)
        assert not steps.called
        text = path.read_text()
        at = text.index("</DataArray>", text.index('Name="connectivity"')) - 40
        mode.once(lambda: path.write_text(text[:at] + "f39/f39/" + text[at + 8 :]))
        with pytest.raises(MeshFileError, match=r"a\.vtu.* is out of range for 343 points"):
            prep(path, tmp_path / "b.mdp", mode.dm)
    assert mode.once(lambda: [x.name for x in tmp_path.iterdir()]) == ["a.vtu"]


def test_a_column_gives_any_rows_through_small_windows(tmp_path):
    rows = torch.arange(30_000.0).view(-1, 3)
    rows.numpy().tofile(tmp_path / "rows")
    column = workshop.Column(tmp_path / "rows", torch.float32, (10_000, 3))
    ids = torch.randint(10_000, (500,), generator=torch.Generator().manual_seed(0))
    with mock.patch("meshdp.io._streams.columns._WINDOW_BYTES", 5000):
        assert torch.equal(column.take(ids), rows[ids])


@pytest.mark.parametrize("form", ["parts", "archive"])
def test_a_file_in_parts_or_in_an_archive_is_streamed(mode, tmp_path, form):
    mesh, plain = with_fields(primitives.hexahedral_box(6)), tmp_path / "plain.vtu"

    def publish():
        write_inline(mesh, plain)
        data = plain.read_bytes()
        if form == "archive":
            with tarfile.open(tmp_path / "a.vtu.tgz", "w:gz") as archive:
                archive.add(plain, "a.vtu")
        for nth, at in enumerate(range(0, len(data), 9999) if form == "parts" else ()):
            (tmp_path / f"a.vtu.{nth:02}.part").write_bytes(data[at : at + 9999])

    mode.once(publish)
    source = tmp_path / ("a.vtu" if form == "parts" else "a.vtu.tgz")
    with small_tiles(), steps_taken() as steps, mock.patch.object(streamed_runs, "_SMALL_PACK", 0):
        prep(source, tmp_path / "b.mdp", mode.dm)
    assert steps.called
    found = meshdp.read(tmp_path / "b.mdp", mode.dm).restore_order()
    mode.check(found.cell_data["centroids"], mesh.cell_centroids)
    mode.check(found.cell_data["p"], mesh.cell_data["p"], 0)
