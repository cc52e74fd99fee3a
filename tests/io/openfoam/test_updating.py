"""Writing a time into a synthetic case. `tests/real_solvers` has OpenFOAM read such times."""

import errno
import os
import shutil
from contextlib import ExitStack, suppress
from unittest import mock

import numpy as np
import pytest
import torch

import meshdp
from meshdp import MeshError
from meshdp.calculus import face_flux
from meshdp.core.comm import SOLO
from meshdp.core.files import SharedFile, together
from meshdp.io import update_case
from tests.cli.commands import command
from tools.foam_cases import Style, box, write_case

pytestmark = pytest.mark.ranks(0, 3)

SHAPE, RANKS = (3, 2, 2), np.array([0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 1, 0])
FORMS = {
    "binary": {"style": Style(scalar=32, label=64, order=">")},
    "ascii": {"style": Style(False, packed=True)},
    "decomposed": {"ranks": RANKS, "style": Style(False)},
    "collated": {"ranks": np.arange(12) % 4, "collated": True},
}


def case_in(mode, folder, **options):
    return mode.once(lambda: write_case(folder / "case", box(SHAPE), **options))


def contents(folder):
    files = (x for x in folder.rglob("*") if x.is_file() or x.is_symlink())
    return {str(x.relative_to(folder)): x.read_bytes() for x in files}


@pytest.mark.parametrize("form", FORMS)
def test_a_time_comes_back_as_it_was_written(mode, tmp_path, form):
    case = case_in(mode, tmp_path, **FORMS[form])
    before, old = contents(case), meshdp.read(case, mode.dm, dtype=torch.float64)
    mesh = mode.shard(old.gather().repartition()).translate([0.5, 0, 0])
    mesh.cell_data["U"] = 2 * mesh.cell_centroids
    mesh.cell_data["R"] = mesh.cell_centroids[:, :1] * torch.arange(6, device=mode.device)
    mesh.face_data["phi"] = face_flux(mesh, "U", like=None)
    mesh.point_data["shift"] = mesh.points
    update_case(mesh, case, time=2.5, fields=["U", "R", "phi", "shift"], points=True)

    new = meshdp.read(case, mode.dm, fields=["U", "p", "R", "phi", "shift"], dtype=torch.float64)
    centres = old.cell_centroids + torch.tensor([0.5, 0, 0], device=old.device)
    mode.check(new.global_data["TimeValue"], [2.5])
    mode.check(new.cell_centroids, centres)
    mode.check(new.point_data["shift"], new.points)
    mode.check(new.cell_data["U"], 2 * centres)
    mode.check(new.cell_data["p"], old.cell_data["p"])
    mode.check(new.cell_data["R"], centres[:, :1] * torch.arange(6, device=old.device))
    mode.check(new.face_data["phi"], face_flux(new, 2 * centres))
    floor = meshdp.read(case, mode.dm, patches="floor", dtype=torch.float64)
    assert not floor.cell_data["U"].any()
    mode.check(floor.cell_data["R"][:, 1], floor.cell_centroids[:, 0])
    assert before.items() <= contents(case).items()


def test_a_seam_gets_the_values_of_the_cells_across_it(mode, tmp_path):
    case = mode.once(lambda: write_case(tmp_path, box((2, 1, 1)), Style(False), np.arange(2)))
    mode.once(lambda: write_case(case, box((2, 1, 1))))
    mesh = meshdp.read(case, mode.dm)
    mesh.cell_data["p"] = 10 * mesh.cell_centroids[:, 0]
    update_case(mesh, case, time=2)
    for name, value in (("processor0", 15), ("processor1", 5)):
        assert f"type processor; value nonuniform List<scalar> 1 ( {value}.0 )" in " ".join(
            (case / name / "2/p").read_text().split()
        )
    assert sorted(os.listdir(case / "2")) == ["U", "p"]  # both forms had the time before


START = """// The user's own words.
FoamFile { version 2.0; format ascii; class volScalarField; location "0"; object p; }
#include "include/start"
dimensions [0 2 -2 0 0 0 0];
internalField uniform $pressure;
boundaryField
{
    ".*" { type zeroGradient; }
    #include "include/left"
}
"""


def test_macros_includes_and_other_files_are_kept(mode, tmp_path):
    case = case_in(mode, tmp_path, times=(0,))
    files = {"p": START, "include/start": "pressure 7;", "notes": "", "uniform/time": ""}
    files["include/left"] = "left { type fixedValue; value $internalField; }"
    files["phi"] = START.replace("volScalar", "surfaceScalar").replace("object p", "object phi")
    files["U_0"] = files["phi_0"] = "old"

    def put():
        for name, text in files.items():
            (case / "0" / name).parent.mkdir(exist_ok=True)
            (case / "0" / name).write_text(text)

    mode.once(put)
    mesh = meshdp.read(case, mode.dm, fields=["U", "p"])
    for time, factor in ((1, 1), (0, 2), (0, 3)):
        mesh.cell_data["p"] = factor * mesh.cell_centroids[:, 1]
        update_case(mesh, case, time=time, overwrite=True)
        new = meshdp.read(case, mode.dm, time=time, fields="p")
        mode.check(new.cell_data["p"], mesh.cell_data["p"])
        mode.check(
            meshdp.read(case, time=time, patches="left", fields="p").cell_data["p"], [7.0] * 4
        )
        assert (case / f"{time}/p").read_text().startswith(START.replace('"0"', f'"{time}"')[:70])
        assert (case / f"{time}/p").read_text().count("nonuniform") == 1
    assert sorted(os.listdir(case / "1")) == ["U", "include", "notes", "p"]
    assert sorted(os.listdir(case / "0")) == ["U", "include", "notes", "p", "uniform"]


def test_what_a_solver_cannot_start_from_is_refused(mode, tmp_path):
    case = case_in(mode, tmp_path, ranks=RANKS, times=(1, 3))
    before, mesh = contents(case), meshdp.read(case, mode.dm)
    data, last = mesh.cell_data, mesh.cell_centroids.sum(1) == 5.5

    def having(name, values):
        return mesh.with_data(cell_data={name: values}), {"fields": [name]}

    turned = mesh.gather().with_data(cell_data={"source_cell": torch.arange(12).flip(0)})
    for words, (given, options) in {
        "NaN or infinite": having("p", data["p"].masked_fill(last, torch.nan)),
        "needs 3 components": having("U", data["p"]),
        "needs 1, 3, 6 or 9": having("q", data["U"][:, :2]),
        "named 'a; #calc'": having("a; #calc", data["p"]),
        "named '../U'": having("../U", data["p"]),
        "named 'U_0'": having("U_0", data["U"]),
        "aren't nested": having(("a", "b"), data["p"]),
        "no field 'T'": (mesh, {"fields": "T"}),
        "none of the mesh's fields": (mesh.with_data(cell_data={}), {}),
        "subsample": (meshdp.read(case, mode.dm, subsample=11, seed=0), {}),
        "and the case 12 cells": (mesh.split(), {}),
        "another order": (mode.shard(turned), {}),
        "pass points=True": (mesh.scale(2.0), {}),
        "time 3 would get these points": (mesh, {"points": True, "time": 2}),
        "pass overwrite=True": (mesh, {"time": 3}),
        "needs time=": (mesh, {"time": None}),
    }.items():
        with pytest.raises(MeshError, match=words):
            update_case(given, case, **{"time": 4} | options)
    with pytest.raises(MeshError, match="neither an OpenFOAM case"):
        meshdp.write(mesh, tmp_path / "a.vtu")
        update_case(mesh, tmp_path / "a.vtu", time=1)

    def full(self, position, chunks):
        self._failure = OSError(errno.ENOSPC, "No space left on device")
        return position

    with ExitStack() as stack, pytest.raises(MeshError, match="No space left"):
        if (
            mode.rank == mode.group.size // 2
        ):  # of three, only this one and the last have a processor
            stack.enter_context(mock.patch.object(SharedFile, "_write", full))
        update_case(mesh, case, time=3, overwrite=True)
    assert contents(case) == before and not list(case.glob(".*"))


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("time", [1, 2])
def test_a_kill_at_any_step_leaves_the_old_time_or_the_new(tmp_path, time, can_exchange):
    """A copy of the case is made before each step of the commit, as a kill would leave it."""
    case, copies = write_case(tmp_path / "case", box(SHAPE), ranks=RANKS), []
    mesh = meshdp.read(case)
    old, new = mesh.cell_data["p"], -mesh.cell_data["p"]
    mesh.cell_data["p"] = new

    def copying(step):
        def call(*args, **options):
            if None not in copies and not options.get("dir_fd"):
                copies.append(None)
                copies[-1] = shutil.copytree(case, tmp_path / str(len(copies)), symlinks=True)
            return step(*args, **options)

        return call

    with ExitStack() as stack:
        for name in ("rename", "replace", "symlink", "unlink"):
            stack.enter_context(mock.patch(f"os.{name}", copying(getattr(os, name))))
        swap = copying(together.exchanged) if can_exchange else lambda *_: False
        stack.enter_context(mock.patch.object(together, "exchanged", swap))
        update_case(mesh, case, time=time, overwrite=True)

    def is_new(copy):
        found = meshdp.read(copy, time=meshdp.io.describe(copy).times[-1] if time == 2 else 1)
        assert torch.equal(found.cell_data["p"], old) or torch.equal(found.cell_data["p"], new)
        return torch.equal(found.cell_data["p"], new)

    seen = []
    for copy in copies:
        seen += [is_new(copy)] if can_exchange else []
        next_write = together.staged_together(copy, [copy / "other"], SOLO, False)
        with suppress(KeyError), next_write:  # which tidies up, even if it fails
            raise KeyError
        assert not any(x.is_symlink() or x.name[0] == "." for x in copy.rglob("*"))
        seen.append(is_new(copy))
    assert seen == sorted(seen) and not seen[0] and seen[-1] and len(copies) > 5


def test_the_command_writes_a_files_fields(mode, tmp_path):
    case = case_in(mode, tmp_path)
    mesh = meshdp.read(case, mode.dm).repartition()
    mesh.cell_data["p"], mesh.cell_data["U"] = mesh.cell_centroids[:, 0], -mesh.cell_centroids
    meshdp.write(mesh.to(torch.float32), tmp_path / "a.vtu")
    said = command(mode, "update-case", tmp_path / "a.vtu", case, "--time", 5, "--fields", "p")
    assert (said["time"], said["n_cells"]) == (5, 12)
    new = meshdp.read(case, mode.dm)
    mode.check(new.cell_data["p"], new.cell_centroids[:, 0])
    mode.check(new.cell_data["U"], new.cell_centroids)
