"""Several times in one mesh: reading, operations, stores and windows."""

import math

import numpy as np
import pytest
import torch

import meshdp
from meshdp import MeshError, calculus, datapipes, primitives
from meshdp.io import read_domain, update_case
from meshdp.sampling import sample_data_at_points
from tests.cli.commands import command
from tests.harness.real_meshes import real_mesh
from tools.foam_cases import box, write_case

pytestmark = pytest.mark.ranks(0, 3)

TIMES = [1.0, 2, 3]  # as many as a vector has components


def run_in(mode, folder, times=(1, 2, 3), **options):
    """p is x + 10 y + 100 z + t, and U is the place."""
    return mode.once(lambda: write_case(folder / "run", box((3, 2, 2)), times=times, **options))


def check_each(mode, mesh, path, fn, axis=1, **options):
    steps = [meshdp.read(path, mode.dm, time=t, **options) for t in mesh.global_data["TimeValue"]]
    mode.check(fn(mesh), torch.stack([fn(x) for x in steps], axis))


@pytest.mark.parametrize("ranks", [None, np.arange(12) % 2], ids=["whole", "decomposed"])
def test_operations_take_each_time(mode, tmp_path, ranks):
    run = run_in(mode, tmp_path, ranks=ranks)
    mesh, times = meshdp.read(run, mode.dm, time="all"), torch.tensor(TIMES)
    centres = mode.full(mesh.cell_centroids)
    mode.check(mesh.global_data["TimeValue"], TIMES)
    mode.check(
        mesh.cell_data["p"], centres[:, :1] + 10 * centres[:, 1:2] + 100 * centres[:, 2:] + times
    )
    assert (mesh.kind_of("p"), mesh.kind_of("U")) == ("scalar", "vector")
    assert "displacement" not in mesh.point_data
    turned = mesh.rotate(math.pi / 2, "z")
    mode.check(turned.cell_data["U"], turned.cell_centroids[:, None].expand(-1, 3, -1))
    mode.check(turned.cell_data["p"], mesh.cell_data["p"])
    mode.check(turned.global_data["TimeValue"], TIMES)
    check_each(mode, mesh, run, lambda x: x.rotate(1.0, "x").repartition().gradient("U"))
    check_each(mode, mesh, run, lambda x: x.gradient(2 * x.cell_data["p"], like="p"))
    if ranks is None:
        check_each(
            mode, mesh, run, lambda x: x.compute_cell_derivatives("p").cell_data["p_gradient"]
        )
        check_each(mode, mesh, run, lambda x: x.divergence(calculus.face_flux(x, "U")))
        check_each(mode, mesh, run, lambda x: x.cell_data_to_point_data().point_data["U"])
        check_each(mode, mesh, run, lambda x: x.get_boundary_mesh().cell_data["U"])
    mode.check(mesh.integrate("p"), [12 * (111.5 + t) for t in TIMES])
    mode.check(sample_data_at_points(mesh, [[0.5, 0.5, 0.5]])["p"], [[55.5 + t for t in TIMES]])
    floor = meshdp.read(run, mode.dm, time=[3, 1], patches="floor")
    lift = calculus.surface_forces(floor, "p").force[:, 2]
    mode.check(lift, [-6 * (61.5 + t) for t in (3, 1)])


def test_a_mesh_that_moves_has_a_displacement(mode, tmp_path):
    run = run_in(mode, tmp_path, times=(1,))
    first = meshdp.read(run, mode.dm)
    update_case(first.scale(2.0), run, time=2, fields=[], points=True)
    update_case(first.scale(3.0), run, time=3, fields=[], points=True)
    mesh = meshdp.read(run, mode.dm, time="all")
    growth = torch.tensor([[0.0], [1], [2]], device=mesh.device)
    mode.check(mesh.points, first.points)
    mode.check(mesh.point_data["displacement"], first.points[:, None] * growth)
    mode.check(mesh.scale(0.5).integrate("p"), [12 * 112.5 * (t / 2) ** 3 for t in TIMES])
    mode.check(sample_data_at_points(mesh, [[2.5, 0.5, 0.5]])["p"], [[58.5, 57.5, 56.5]])
    still = meshdp.sampling.transfer_fields(mesh, first.with_data({}, {}))
    mode.check(sample_data_at_points(still, [[2.5, 0.5, 0.5]])["p"][:, 0], [58.5])
    for name in ("a.pvd", "a.mdp", "a.vtu"):
        meshdp.write(mesh, tmp_path / name)
        later = meshdp.read(tmp_path / name, mode.dm, time=[2, 3])
        mode.check(later.points, 2 * first.points)
        mode.check(later.point_data["displacement"][:, 1], first.points)
        mode.check(meshdp.read(tmp_path / name, mode.dm, time=3).cell_areas, [27.0] * 12)
        whole = meshdp.read(tmp_path / name, mode.dm, time="all")
        mode.check(whole.cell_data["U"], mesh.cell_data["U"])
    stored = meshdp.read(tmp_path / "a.mdp", mode.dm, time=[2, 3])
    check_each(mode, stored, run, lambda x: x.gradient("U"))


def test_times_that_do_not_fit_are_named(mode, tmp_path):
    def write():
        for time, n in ((1, 3), (2, 3), (5, 4)):
            mesh = primitives.circle(n)
            mesh.point_data.update(
                {"p": mesh.points[:, 0]} | ({"q": mesh.points} if time > 1 else {})
            )
            mesh.global_data.update({"drag": torch.ones(())} if time == 2 else {})
            meshdp.write(mesh, tmp_path / f"{time}.vtp")
        files = "".join(f'<DataSet timestep="{t}" file="{t}.vtp"/>' for t in (1, 2, 5))
        (tmp_path / "a.pvd").write_text(f"<VTKFile><Collection>{files}</Collection></VTKFile>")

    mode.once(write)
    with pytest.warns(UserWarning, match="not all of these times have") as told:
        assert meshdp.read(tmp_path / "a.pvd", mode.dm, time=[1, 2]).point_data["p"].shape == (3, 2)
    assert all(any(name in str(x.message) for x in told) for name in ("'q'", "'drag'"))
    for name, time, words in [
        ("a.pvd", "all", "time 5 has other cells than time 1"),
        ("a.pvd", [1, 3], "no time 3"),
        ("a.pvd", [], "at least one"),
        ("a.pvd", "last", "or 'all'"),
        ("1.vtp", "all", "has no times"),
    ]:
        with pytest.raises(MeshError, match=words):
            meshdp.read(tmp_path / name, mode.dm, time=time)


def test_a_window_reads_only_its_own_times(mode, tmp_path):
    run, out = run_in(mode, tmp_path, times=(1, 2, 3, 4, 5)), tmp_path / "out"
    assert [x[1] for x in datapipes.MeshDataset([run], window=2, stride=3).windows] == [
        [1, 2],
        [4, 5],
    ]
    assert command(mode, "curate", run, out, "--time", "all")["n_curated"] == 1
    normalize = datapipes.NormalizeMeshFields.load(out / "statistics.json")
    assert normalize.statistics["U"].mean.shape == (3,)
    dataset = datapipes.MeshDataset(out, (), mode.dm, window=3)
    assert len(dataset) == 3
    expected = read_domain(run, mode.dm, time=[3, 4, 5]).interior
    inside = dataset[2].interior.restore_order()
    mode.check(inside.cell_data["p"], expected.cell_data["p"])
    mode.check(inside.gradient("U"), expected.gradient("U"))
    samples = datapipes.MeshDataset(out, [normalize], mode.dm, window=3, subsample=2)
    batch = next(iter(datapipes.MeshLoader(samples, batch_size=2)))
    mode.check(batch.global_data["TimeValue"], [[1.0, 2, 3], [2, 3, 4]])
    assert batch.interior.cell_data["U"].shape == (4, 3, 3)
    assert batch.interior.integrate("p").shape == (2, 3)

    def lose_the_first_time():
        text = (out / "run.mdp/manifest.json").read_text()
        for part in text.split('"times"')[1:]:
            if '"shape": []' not in part[:200]:
                (out / "run.mdp" / part.split('"')[3]).unlink()

    mode.once(lose_the_first_time)
    mode.check(dataset[2].interior.restore_order().cell_data["p"], expected.cell_data["p"])
    with pytest.raises(MeshError, match="missing"):
        dataset[0]


def test_the_cavity_gives_its_probes_history(mode):
    case = real_mesh("cavity")
    text = (case / "postProcessing/pr/0/U").read_text().replace("(", " ").replace(")", " ")
    table = np.loadtxt(text.splitlines())
    mesh = meshdp.read(case, mode.dm, time="all", fields=["U", "p"])
    times = mesh.global_data["TimeValue"][1:].cpu().numpy()
    rows = np.abs(table[:, :1] - times).argmin(0)
    found = sample_data_at_points(mesh, [[0.0512, 0.0712, 0.005]])["U"][0]
    mode.check(found[1:], table[rows, 1:4], 1e-5, scale=1)
    assert len(times) == 20 and len(datapipes.MeshDataset([case], window=3)) == 19
