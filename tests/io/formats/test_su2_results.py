"""SU2's restart and surface files on their mesh, in a synthetic run of two triangles."""

import gzip
import random
import re

import numpy as np
import pytest

import meshdp
from meshdp.calculus import surface_forces
from meshdp.errors import MeshError
from tests.cli.commands import command
from tests.harness import real_mesh
from tests.io.formats.test_mutations import mutated

POINTS = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
MESH = """NDIME= 2\nNELEM= 2\n5 0 1 2\n5 0 2 3\nNPOIN= 4\n0 0\n1 0\n1 1\n0 1\nNMARK= 3
MARKER_TAG= far\nMARKER_ELEMS= 2\n3 0 1\n3 1 2
MARKER_TAG= lid\nMARKER_ELEMS= 1\n3 2 3\nMARKER_TAG= 0\nMARKER_ELEMS= 1\n3 3 0
"""
CONFIG = """% A synthetic run
SOLVER= EULER
MACH_NUMBER= 0.5 % so that the dynamic pressure is 17.5
FREESTREAM_PRESSURE = 100
MARKER_HEATFLUX= ( lid, \\
  0 )
MARKER_SYM= ( 0 )
MARKER_PLOTTING= ( lid )
MESH_FILENAME= square.su2
"""
SHEAR = "Skin_Friction_Coefficient"
NAMES = ["x", "y", "Density", "Momentum_x", "Momentum_y", "Energy", f"{SHEAR}_x", f"{SHEAR}_y"]


def rows(pressure=135.0, points=POINTS):
    """The density is 2, the velocity (3, 4), and the friction (1, 0)."""
    return np.hstack([points, np.tile([2, 6, 8, pressure / 0.4 + 25, 1, 0], (len(points), 1))])


def binary(values, order="<"):
    header = np.array([535532, *values.shape[::-1], 0, 0], f"{order}i4").tobytes()
    return header + np.array(NAMES, "S33").tobytes() + values.astype(f"{order}f8").tobytes()


def text(values, ids):
    lines = [",".join(f'"{name}"' for name in ["PointID", *NAMES])]
    lines += [", ".join([str(i), *(f"{x:.15e}" for x in values[i])]) for i in ids]
    return "\n".join([*lines, ""]).encode()


def write_run(folder, **changes):
    files = {"case.cfg": CONFIG.encode(), "square.su2": MESH.encode()}
    files |= {"restart.dat": binary(rows()), "restart.csv": text(rows(), range(4))}
    files |= {"surface.csv": text(rows(), [3, 2])}
    folder.mkdir(exist_ok=True)
    for name, data in (files | {k.replace("__", "."): x for k, x in changes.items()}).items():
        if data is not None:
            (folder / name).write_bytes(data)
    return folder


def test_each_file_gives_the_result_on_its_mesh(mode, tmp_path):
    packed = gzip.compress(binary(rows()))
    mode.once(lambda: write_run(tmp_path, solution__dat=binary(rows(), ">"), old__dat__gz=packed))
    for name in ("case.cfg", "restart.dat", "restart.csv", "solution.dat", "old.dat.gz"):
        volume = meshdp.read(tmp_path / name, mode.dm)
        mode.check(volume.integrate("Velocity"), [3, 4])
        mode.check(volume.point_data["Mach"], [5 / (1.4 * 135 / 2) ** 0.5] * 4)
        mode.check(volume.point_data["Temperature"], [135 / 2 / 287.058] * 4)
    run = meshdp.read_domain(tmp_path / "case.cfg", mode.dm)
    for wall in (meshdp.read(tmp_path / "surface.csv", mode.dm), run.boundaries["lid"]):
        assert (wall.n_points, wall.orientation) == (2, "into_fluid")
        mode.check(surface_forces(wall, "Pressure_Coefficient", SHEAR).force, [1, 2])
    for name in ("restart.dat", "square.su2"):
        markers = meshdp.read(tmp_path / name, mode.dm, manifold_dim=1)
        assert markers.patch_types == ["patch", "wall", "symmetry"]
    found = command(mode, "forces", tmp_path / "case.cfg", "--pressure", "Pressure")
    assert found["force"] == pytest.approx([0, 135])


def test_a_run_in_an_object_store(bucket, tmp_path):
    url = bucket.upload(write_run(tmp_path / "run"), "run")
    for name in ("case.cfg", "restart.dat", "surface.csv"):
        wall = meshdp.read(f"{url}/{name}", patches="lid")
        assert wall.point_data["Pressure"].tolist() == pytest.approx([135] * 2)


def test_what_is_known_without_the_runs_own_configuration(tmp_path):
    bare = write_run(tmp_path / "bare", case__cfg=None)
    assert "Pressure" not in meshdp.read(bare / "restart.dat").point_data
    wall = meshdp.read(bare / "surface.csv")
    assert (wall.patch_names, wall.patch_types) == (["lid"], [None])
    (bare / "square.su2").unlink()
    assert meshdp.read(bare / "restart.dat", manifold_dim=0).points.tolist() == POINTS.tolist()
    other = CONFIG.replace("0.5", "0.25").encode() + b"RESTART_FILENAME= slow"
    run = write_run(tmp_path, slow__cfg=other, slow__dat=binary(rows()), old__dat=binary(rows()))
    for name, expected in (("restart.dat", 2), ("slow.dat", 8)):
        found = meshdp.read(run / name).point_data["Pressure_Coefficient"]
        assert found.tolist() == pytest.approx([expected] * 4)
    assert "Pressure_Coefficient" not in meshdp.read(run / "old.dat").point_data


def test_the_times_of_a_moving_mesh(tmp_path):
    more = "TIME_DOMAIN= YES\nTIME_STEP= 0.5\nGRID_MOVEMENT= RIGID_MOTION"
    steps = {f"restart_{i:05}__dat": binary(rows(i, POINTS + i)) for i in (1, 4)}
    write_run(tmp_path, case__cfg=(CONFIG + more).encode(), **steps)
    assert meshdp.io.describe(tmp_path / "case.cfg").times == [0.5, 2]
    for name, time, i in (
        ("case.cfg", None, 4),
        ("case.cfg", 0.5, 1),
        ("restart_00001.dat", None, 1),
    ):
        mesh = meshdp.read(tmp_path / name, time=time)
        found = mesh.global_data["TimeValue"], mesh.points[0, 0], mesh.point_data["Pressure"][0]
        assert [float(x) for x in found] == pytest.approx([i / 2, i, i])


def test_a_zone_has_its_own_restart(tmp_path):
    mesh = f"NZONE= 2\nIZONE= 1\n{MESH}IZONE= 2\n{MESH.replace('lid', 'top')}"
    files = {"a__cfg": b"SOLVER= EULER", "b__cfg": b"MARKER_EULER= (top)\nMACH_NUMBER= 1"}
    files |= {"case__cfg": f"{CONFIG}CONFIG_LIST= (a.cfg, b.cfg)".encode()}
    write_run(tmp_path, square__su2=mesh.encode(), restart_1__dat=binary(rows()), **files)
    wall = meshdp.read(tmp_path / "restart_1.dat", patches="top")
    assert wall.point_data["Pressure_Coefficient"].tolist() == pytest.approx([0.5] * 2)
    with pytest.raises(MeshError, match=r"2 zones.*restart_0\.dat"):
        meshdp.read(tmp_path / "case.cfg")


def test_a_flat_wall_is_a_boundary(tmp_path):
    mesh = "NDIME= 3\nNELEM= 1\n10 0 1 2 3\nNPOIN= 4\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n"
    (tmp_path / "a.su2").write_text(mesh + "NMARK= 1\nMARKER_TAG= plate\nMARKER_ELEMS= 1\n5 0 2 1")
    (tmp_path / "a.csv").write_text("PointID,x,y,z,Pressure\n0,0,0,0,4\n1,1,0,0,4\n2,0,1,0,4\n")
    plate = meshdp.read_domain(tmp_path / "a.csv").boundaries["plate"]
    assert surface_forces(plate, "Pressure").force.tolist() == [0, 0, -2]


FAULTS = [
    ("case.cfg", {"restart__dat": None, "restart__csv": None}, "restart.dat is missing"),
    ("restart.dat", {"square__su2": None}, "square.su2, which case.cfg names, is missing"),
    ("restart.dat", {"square__su2": None, "case__cfg": None}, "no .cfg or .su2 beside it"),
    ("restart.dat", {"square__su2": MESH[:-6].encode()}, "square.su2: line"),
    ("case.cfg", {"restart__dat": binary(rows())[:-8]}, "restart.dat: it is cut short"),
    ("restart.dat", {"restart__dat": binary(rows(points=POINTS[::-1]))}, "another mesh than squ"),
    ("restart.csv", {"restart__csv": text(rows(), range(3))}, "it is cut short"),
    ("restart.csv", {"restart__csv": text(rows(), range(4))[:-40]}, "line 5: the row is cut short"),
    ("surface.csv", {"surface__csv": text(rows(), [2])}, "it is cut short"),
    ("history.csv", {"history__csv": b"Iter,CD\n1,2\n"}, "through a layout's global_data"),
    ("setup.cfg", {"setup__cfg": b"[tool]\nname = a"}, "no configuration of SU2"),
]


@pytest.mark.ranks(0, 3)
def test_the_file_at_fault_is_named(mode, tmp_path):
    mode.once(lambda: [write_run(tmp_path / str(i), **x[1]) for i, x in enumerate(FAULTS)])
    for i, (name, _, words) in enumerate(FAULTS):
        with pytest.raises(MeshError, match=re.escape(words)):
            meshdp.read(tmp_path / str(i) / name, mode.dm)
    assert meshdp.read(tmp_path / "0/case.cfg", mode.dm, fields=[]).n_cells == 2


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_mutations(tmp_path):
    rng, outcomes, files = random.Random(0), set(), sorted(write_run(tmp_path).iterdir())
    for _ in range(150):
        data = (file := rng.choice(files)).read_bytes()
        file.write_bytes(mutated(data, rng))
        try:
            name = file.name if file.suffix == ".csv" else rng.choice(["case.cfg", "surface.csv"])
            outcomes.add(meshdp.read(tmp_path / name).n_points > 0)
        except MeshError:
            outcomes.add(None)
        file.write_bytes(data)
    assert outcomes == {True, None}


@pytest.mark.ranks(0, 3)
def test_a_real_run_has_the_solvers_answers(mode):
    run = real_mesh("su2_euler")
    volume, known = (meshdp.read(run / x, mode.dm) for x in ("case.cfg", "vol_solution.vtu"))
    for name in ("Density", "Pressure", "Temperature", "Mach", "Pressure_Coefficient"):
        mode.check(volume.point_data[name], known.point_data[name].double(), 1e-6)
    for name in ("restart.dat", "surface.csv"):
        wall = meshdp.read(run / name, mode.dm, patches="airfoil")
        mode.check(surface_forces(wall, "Pressure_Coefficient").force, [0.013464, 0.321903], 1e-5)
