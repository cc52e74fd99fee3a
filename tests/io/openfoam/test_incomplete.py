"""A run that lacks a file is refused with that file's name, and a sound one never is."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

import meshdp
from meshdp.errors import MeshFileError
from tests.harness import real_mesh
from tests.io.openfoam.test_contents import ASCII, put_field
from tests.io.openfoam.test_storage import WEIGHTS
from tools.foam_cases import Style, box, write_case

RANKS = np.arange(8) % 4


@contextmanager
def without(mode, case, pattern):
    """Hides the files or folders that match."""

    def move(source, target, paths):
        for path in sorted(paths):
            (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            path.rename(target / path.relative_to(source))

    aside = case.with_name("aside")
    mode.once(lambda: move(case, aside, case.glob(pattern)))
    yield
    mode.once(lambda: (move(aside, case, aside.glob(pattern)), shutil.rmtree(aside)))


def refused(mode, case, message, **options):
    with pytest.raises(MeshFileError, match=re.escape(message)):
        meshdp.read(case, mode.dm, **options)


def test_a_processor_that_lacks_a_file(mode, tmp_path):
    case = tmp_path / "case"
    mode.once(lambda: write_case(case, box((2, 2, 2)), times=(0,)))
    mode.once(lambda: write_case(case, box((2, 2, 2)), Style(packed=True), RANKS, times=(150,)))
    for pattern, missing in {
        "processor0/150/p.gz": "processor0/150/p is missing",
        "processor2/150/p.gz": "processor2/150/p is missing",
        "processor[03]/150/p.gz": "processor0/150/p is missing",
        "processor0/150": "processor0/150/U is missing",
        "processor[03]/150": "processor0/150 is missing",
        "processor0/*/*/*ProcAddressing.gz": "processor0/constant/polyMesh/pointProcAddressing, ",
        "processor1/*/*/cellProc*": "processor1/constant/polyMesh/cellProcAddressing is missing",
        "processor0/*/*/faces.gz": "processor0/constant/polyMesh/faces is missing",
        **{f"processor{k}": f"the folder processor{k} is missing" for k in (0, 1, 3)},
    }.items():
        with without(mode, case, pattern):
            refused(mode, case, missing)
    with without(mode, case, "processor0/150/p.gz"):
        assert list(meshdp.read(case, mode.dm, fields=["U"]).cell_data.keys()) == ["U"]
        refused(mode, case, "processor0/150/p is missing", fields=["p"], patches="roof")
    with without(mode, case, "processor3"), pytest.raises(MeshFileError, match="processor3 is"):
        meshdp.io.describe(case, mode.dm)
    with without(mode, case, "processor*/*/*/*ProcAddressing.gz"):
        mesh = meshdp.read(case, mode.dm)
        assert (mesh.n_points, mesh.n_cells) == (27, 8)
        mode.check(mesh.cell_data["p"], mode.full(mesh.cell_centroids) @ WEIGHTS + 150)


def test_a_file_that_is_empty_or_cut_short(mode, tmp_path):
    mode.once(lambda: write_case(tmp_path, box((2, 2, 2)), ranks=RANKS))
    for k, size, fault in (
        (0, 0, "is empty"),
        (2, 0, "is empty"),
        (0, 3, "is tr"),
        (3, -9, "is tr"),
    ):
        data = (file := tmp_path / f"processor{k}/1/p").read_bytes()
        mode.once(lambda: None)  # all ranks have read it
        mode.once(lambda f=file, x=data[:size]: f.write_bytes(x))
        refused(mode, tmp_path, f"processor{k}/1/p {fault}")
        mode.once(lambda f=file, x=data: f.write_bytes(x))


def run(folder, times, control="", model=None):
    """From each time's files, of which "*" is `uniform/time`. `T` and `k` are solved for."""
    write_case(folder, box((2, 1, 1)), ASCII, times=())
    (folder / "system/controlDict").write_text(f"functions {{ {control} }}")
    if model:
        text = f"simulationType RAS; RAS {{ RASModel {model}; }}"
        (folder / "constant/turbulenceProperties").write_text(text)
    for time, names in times.items():
        (folder / str(time)).mkdir()
        for name in names.split():
            path = folder / str(time) / {"*": "uniform/time"}.get(name, name)
            kind = "fixedValue" if name in ("T", "k", "epsilon") else "calculated"
            condition = f'boundaryField {{ ".*" {{ type {kind}; value uniform 1; }} }}'
            put_field(path, "volScalar", f"internalField uniform 1; {condition}")
            if name == "polyMesh/points":
                shutil.copy(folder / "constant" / name, path)
    return folder


SHEAR = "wss { type wallShearStress; writeControl writeTime; }"
MEAN = "av { type fieldAverage; writeControl writeTime; fields (U { mean on; }); }"
MOVING = "* U p polyMesh/points"
HALF_WRITTEN = [
    ("3/p", {0: "U p", 3: "* U"}),
    ("3/U, 3/p", {0: "U p", 3: "*"}),
    ("3/T", {1: "* U p T", 2: "* U p T", 3: "* U p"}),
    ("3/T, 3/p", {2: "* U p T", 3: "U"}),
    ("3/k", {0: "U p k omega epsilon", 3: "* U p epsilon"}, "", "realizableKE"),
    ("3/wallShearStress", {2: "* U p wallShearStress", 3: "* U p"}, SHEAR),
    ("3/UMean", {2: "* U p UMean", 3: "* U p"}, MEAN),
    ("3/polyMesh/points", {1: MOVING, 2: MOVING, 3: "* U p"}),
]
SOUND = {
    "unused in 0": ({0: "U p k omega epsilon T p_rgh", 3: "* U p k omega"}, "", "kOmegaSST"),
    "mapped start": ({2: "U p T", 3: "* U p"},),
    "new model": ({2: "* U p k epsilon", 3: "* U p nuTilda"}, "", "SpalartAllmaras"),
    "own interval": ({1: "* U p", 2: "* U p T", 3: "* U p"},),
    "some between": ({1: "U", 2: "* U p", 3: "U"},),
    "function object alone": ({2: "* U p", 3: "Q"},),
    "mesher": ({0: "U p", 3: "cellLevel polyMesh/points"},),
    "moved before": ({1: "* polyMesh/points", 2: MOVING, 3: "* U p"},),
    "converged": ({2: "* U p wss", 3: "* U p"}, SHEAR.replace("writeTime", "timeStep")),
}


@pytest.mark.filterwarnings("error")
def test_a_last_time_that_is_half_written(tmp_path):
    for i, (missing, *case) in enumerate(HALF_WRITTEN):
        with pytest.raises(MeshFileError, match=f": {missing} (is|are) missing.*time="):
            meshdp.read(run(tmp_path / str(i), *case))
        assert "p" in meshdp.read(tmp_path / str(i), time=min(case[0])).cell_data
    assert meshdp.read(tmp_path / "2", fields=["p"]).global_data["TimeValue"] == 3
    for name, case in SOUND.items():
        assert meshdp.read(run(tmp_path / name, *case)).global_data["TimeValue"] == 3


def test_what_may_have_been_meant_is_a_warning(tmp_path):
    run(tmp_path, {0: "U p yPlus", 1: "* U p yPlus Q", 2: "* U p yPlus Q", 3: "* U p"})
    (tmp_path / "3/DONE").touch()
    with pytest.warns(UserWarning) as caught:
        assert sorted(meshdp.read(tmp_path).cell_data.keys()) == ["U", "p"]
    assert [str(x.message) for x in caught] == [
        "time 3 lacks 'Q', 'yPlus', which the times before it have",
        "3/DONE is empty, so it is left out",
    ]
    for data, fault in ((b"", "is empty"), (bytes(99), "is empty"), (b"/*", "is cut short")):
        (tmp_path / "2/Q").write_bytes(data)
        with pytest.raises(MeshFileError, match=f"2/Q {fault}"):
            meshdp.read(tmp_path, time=2)


@pytest.mark.parametrize("name", ["points", "faces", "owner", "neighbour", "boundary", "../../1/p"])
def test_the_file_of_another_mesh_is_blamed(tmp_path, name):
    case, other = (write_case(tmp_path / str(n), box((n, 2, 2))) for n in (3, 2))
    shutil.copy(other / "constant/polyMesh" / name, case / "constant/polyMesh" / name)
    blamed = name[6:] if "/" in name else f"constant/polyMesh/{name}"
    with pytest.raises(MeshFileError, match=f": {blamed} doesn't fit"):
        meshdp.read(case)


@pytest.mark.ranks(0, 3)
def test_a_real_case_without_a_field_or_its_addressing(mode, tmp_path):
    source, case = real_mesh("ahmed") / "decomposed", tmp_path / "case"
    mode.once(lambda: shutil.copytree(source, case))
    with without(mode, case, "processor0/150/p.gz"):
        refused(mode, case, "processor0/150/p is missing")
    with without(mode, case, "processor0/*/*/*ProcAddressing.gz"):
        refused(mode, case, "processor0/constant/polyMesh/cellProcAddressing are missing")
    with without(mode, case, "processor*/*/*/*ProcAddressing.gz"):
        mesh, whole = meshdp.read(case, mode.dm), meshdp.read(source, mode.dm)
    assert (mesh.n_points, mesh.n_cells) == (whole.n_points, whole.n_cells)
    mode.check(mesh.cell_areas / mesh.cell_data["V"], [1.0] * mesh.n_cells, 1e-7)
    mode.check(mesh.integrate("p"), whole.integrate("p"), 1e-12)


@pytest.mark.filterwarnings("error")
def test_a_time_to_start_from_needs_no_results_of_function_objects(tmp_path):
    solved = "* U p wallShearStress"
    case = run(tmp_path, {1: solved, 2: solved, 3: "U p"}, SHEAR)
    assert meshdp.read(case).global_data["TimeValue"] == 3
