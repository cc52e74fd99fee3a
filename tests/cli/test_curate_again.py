"""A curated folder serves only results that still hold, and loses none."""

import gzip
import json
import os
import shutil
from contextlib import nullcontext

import h5py
import numpy as np
import pytest
import pyvista as pv

import meshdp
from meshdp import MeshError, datapipes, io
from meshdp.core.files import located
from tests.cli.commands import command
from tests.cli.test_curate import counts
from tests.harness.domains import channel
from tests.io.formats import solver_samples
from tools.foam_cases import box, write_case

DENSE = pytest.mark.ranks(0)


def wall(p):
    mesh = channel().boundaries["wall"]
    return mesh.with_data(cell_data={"p": mesh.cell_areas * 0 + p})


def served(out):
    return [path.name[:-4] for path in datapipes.MeshDataset(out).paths]


def mean(out):
    return float(datapipes.NormalizeMeshFields.load(out / "statistics.json").statistics["p"].mean)


def later(path):
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))


# Each writes a run, and gives it with the files that it only refers to, or would.
def ensight(top):
    solver_samples.ensight(top / "a.case")
    return "a.case", "p1", "geometry"


def multiblock(top):
    meshdp.write(channel(), top / "a.vtm")
    time = '<DataArray type="Float32" Name="t" NumberOfTuples="1" format="ascii">1</DataArray>'
    text = (top / "a.vtm").read_text()  # its own values are read through a temporary file
    (top / "a.vtm").write_text(
        text.replace("</VTKFile>", f"<FieldData>{time}</FieldData></VTKFile>")
    )
    return "a.vtm", next(top.glob("*/*.vtp"))


def blocks_that_vtk_reads(top):
    pv.MultiBlock([pv.ImageData(dimensions=(2, 2, 2))]).save(top / "a.vtm")
    return "a.vtm", next(top.glob("*/*.vti"))


def pieces(top):
    meshdp.write(wall(1), top / "a.pvtp")
    return "a.pvtp", next(top.rglob("*.vtp"))


def series(top):
    meshdp.write(wall(1), top / "step.vtp")
    (top / "a.series").write_text('{"files": [{"name": "step.vtp", "time": 1}]}')
    return "a.series", "step.vtp"


def fluent(top):
    (top / "a.cas.gz").write_bytes(gzip.compress(solver_samples.fluent()))
    (top / "a.dat").write_bytes(solver_samples.fluent_data())
    return "a.cas.gz", "a.dat"


def fluent_hdf(top):
    solver_samples.fluent_hdf(top / "a.cas.h5")
    return "a.cas.h5", "a.dat.h5"


def xdmf_with_a_link_in_hdf5(top):
    solver_samples.xdmf(top / "a.xdmf")
    start, _, rest = (top / "a.xdmf").read_text().rpartition('Format="XML">')
    (top / "a.xdmf").write_text(f'{start}Format="HDF">a.h5:/p{rest[rest.index("<") :]}')
    with h5py.File(top / "a.h5", "w") as first, h5py.File(top / "b.h5", "w") as second:
        first["p"], second["p"] = h5py.ExternalLink("b.h5", "p"), np.ones(1)
    return "a.xdmf", "a.h5", "b.h5"


def su2(top):
    (top / "mesh.su2").write_text(
        "NDIME= 2\nNELEM= 1\n5 0 1 2\nNPOIN= 3\n0 0\n1 0\n0 1\nNMARK= 0\n"
    )
    (top / "a.cfg").write_text("MESH_FILENAME= mesh.su2\nRESTART_FILENAME= flow.csv\n")
    (top / "flow.csv").write_text('"PointID","x","y","Pressure"\n0,0,0,1\n1,1,0,1\n2,0,1,1\n')
    return "a.cfg", "mesh.su2", "flow.csv"


def case_with_a_linked_mesh(top):
    write_case(top / "a", box((2, 1, 1)))
    (top / "a/constant").rename(top / "shared")
    (top / "a/constant").symlink_to("../shared")
    return "a", "shared/polyMesh/points"


def parts(top):
    meshdp.write(wall(1), top / "b.vtp")
    data = (top / "b.vtp").read_bytes()
    (top / "a.vtp.0.part").write_bytes(data[:99]), (top / "a.vtp.1.part").write_bytes(data[99:])
    return "a.vtp", "a.vtp.1.part"


WRITERS = [ensight, multiblock, blocks_that_vtk_reads, pieces, series, fluent, fluent_hdf, su2]
WRITERS += [xdmf_with_a_link_in_hdf5, case_with_a_linked_mesh, parts]


@DENSE
@pytest.mark.parametrize("write", WRITERS)
def test_a_run_is_made_again_when_a_file_that_it_refers_to_changes(mode, tmp_path, write):
    (top := tmp_path / "runs").mkdir()
    run, *files = write(top)
    argv = "curate", top / run, tmp_path / "out", "--no-point-fields", "--normalize"
    assert counts(command(mode, *argv)) == [1, 0, 0]
    (top / "notes.txt").write_text("of no run")
    assert counts(command(mode, *argv)) == [0, 1, 0]
    for file in files:
        later(top / file)
        assert counts(command(mode, *argv)) == [1, 0, 0], file


@pytest.mark.ranks(0, 2)
def test_links_and_a_layouts_files_outside_the_run(mode, tmp_path):
    top, out = tmp_path / "runs", tmp_path / "out"

    def write():
        (top / "run_1").mkdir(parents=True)
        for p in (1, 2):
            meshdp.write(wall(p), top / f"{p}.vtp")
            os.utime(top / f"{p}.vtp", (5, 5))
        (top / "run_1/wall.vtp").symlink_to("../1.vtp")
        (top / "flow.csv").write_text("speed\n30\n")
        (top / "all.csv").write_text("run,cd\n1,0.25\n2,0.5\n")
        layout = {"boundaries": "*.vtp", "global_data": "../*.csv"}
        (top / "layout.json").write_text(json.dumps(layout))

    def after(change):
        mode.once(change)
        return counts(command(mode, "curate", top, out, "--layout", top / "layout.json"))[0]

    def relink():
        (top / "run_1/wall.vtp").unlink(), (top / "run_1/wall.vtp").symlink_to("../2.vtp")

    assert after(write) == 1 and mean(out) == 1
    assert after(relink) == 1 and mean(out) == 2
    assert after(lambda: (top / "all.csv").write_text("run,cd\n3,1\n1,0.25\n")) == 0
    assert after(lambda: (top / "all.csv").write_text("run,cd\n3,1\n1,0.75\n")) == 1
    assert after(lambda: (top / "flow.csv").write_text("speed\n40.\n")) == 1
    assert after(lambda: (top / "more.csv").write_text("rho\n2\n")) == 1
    values = meshdp.read(out / "run_1.mdp").global_data
    assert [float(values[key]) for key in ("cd", "speed", "rho")] == [0.75, 40, 2]


@pytest.mark.ranks(0, 2)
def test_deleted_and_failing_runs_are_set_aside_and_come_back(mode, tmp_path):
    top, out, away = tmp_path / "runs", tmp_path / "out", tmp_path / "away"

    def after(change, source=top, *flags):
        mode.once(change)
        result = command(mode, "curate", source, out, *flags)
        return mode.once(lambda: (counts(result), "".join(served(out)), mean(out)))

    def write():
        top.mkdir(), away.mkdir()
        for p, name in enumerate("abc"):
            meshdp.write(wall(p), top / f"{name}.vtp")

    assert after(write) == ([3, 0, 0], "abc", 1)
    assert after(lambda: None, top / "a*") == ([0, 1, 0], "abc", 1)
    remove = lambda: (top / "c.vtp").rename(away / "c.vtp") and None  # noqa: E731
    assert after(remove) == ([0, 2, 0], "ab", 0.5)
    assert after(lambda: None, top, "--keep-deleted") == ([0, 2, 0], "abc", 1)
    assert after(lambda: None, top / "a*") == ([0, 1, 0], "ab", 0.5)
    assert after(lambda: (away / "c.vtp").rename(top / "c.vtp")) == ([0, 3, 0], "abc", 1)
    assert after(lambda: (top / "a.vtp").write_text("<")) == ([0, 2, 1], "bc", 1.5)
    assert after(lambda: later(top / "b.vtp"), top / "c*") == ([0, 1, 0], "c", 2)
    assert counts(command(mode, "curate", top, out, "--fields", "q", "--overwrite")) == [0, 0, 3]
    assert not list(out.glob("[!.]*"))
    assert after(lambda: top.rename(away / "runs"), away / "runs") == ([1, 1, 1], "bc", 1.5)


@DENSE
def test_results_stay_while_their_disk_is_away(mode, tmp_path):
    first, second, disk, out = (tmp_path / name for name in ("first", "second", "disk", "out"))
    for p, folder in enumerate((first, second, disk)):
        folder.mkdir()
        meshdp.write(wall(p), folder / f"{folder.name}.vtp")
    (second / "linked.vtp").symlink_to(disk / "disk.vtp")
    command(mode, "curate", first, out), command(mode, "curate", second, out)
    for folder in (first, disk):  # as its mount point is left
        folder.rename(f"{folder}_away"), folder.mkdir()
    with pytest.raises(MeshError, match="no mesh files"):
        command(mode, "curate", first, out)
    assert "out of reach" in command(mode, "curate", second, out)["failed"]["linked"]
    assert served(out) == ["first", "linked", "second"] and mean(out) == 1
    (disk / "other").touch()  # so the disk is there, and the link's target is not
    assert counts(command(mode, "curate", second, out)) == [0, 1, 1]
    assert served(out) == ["first", "second"] and mean(out) == 0.5


@DENSE
def test_an_interrupted_job_leaves_nothing_stale(mode, tmp_path):
    (top := tmp_path / "runs").mkdir()
    for name in "ab":
        meshdp.write(wall(1), top / f"{name}.vtp")
    command(mode, "curate", top, out := tmp_path / "out")
    later(top / "a.vtp"), later(top / "b.vtp")

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(io, "missing_results", interrupt)
        command(mode, "curate", top, out)
    assert not list(out.glob("[!.]*"))


@DENSE
@pytest.mark.slow
def test_in_an_object_store(mode, bucket):
    top, out = bucket / "runs", bucket / "out"
    for name in "ab":
        meshdp.write(wall(1), f"{top}/{name}.vtp")
    argv = "curate", top, out, "--no-point-fields"
    assert counts(command(mode, *argv)) == [2, 0, 0]
    meshdp.write(wall(2), f"{top}/a.vtp", overwrite=True)  # of the same size
    data = (file := located(f"{top}/b.vtp")).read_bytes()
    file.unlink()
    assert counts(command(mode, *argv)) == [1, 0, 0]
    assert served(out) == ["a"] and mean(located(out)) == 2
    file.write_bytes(data)
    assert counts(command(mode, *argv)) == [0, 2, 0] and mean(located(out)) == 1.5
    assert meshdp.read(f"{out}/b.mdp").n_cells == 8


@pytest.mark.ranks(0, 2)
def test_unsolved_and_half_written_runs_are_left_out(mode, tmp_path):
    top, out = tmp_path / "runs", tmp_path / "out"

    def write():
        for name, times in {"good": (0, 1), "start": (0,), "half": (0, 1), "bare": (0,)}.items():
            write_case(top / name, box((2, 1, 1)), times=times)
        (top / "half/1/U").unlink(), shutil.rmtree(top / "bare/0")
        (top / "alone.cas").write_bytes(solver_samples.fluent())
        (tmp_path / "layout.json").write_text('{"domain": "."}')

    mode.once(write)
    failed = command(mode, "curate", top, out)["failed"]
    causes = {"start": "only the time 0", "half": "half written", "bare": "no results"}
    assert failed.keys() == {*causes, "alone"} and "alone.dat" in failed["alone"]
    assert all(cause in failed[name] for name, cause in causes.items())
    assert served(out) == ["good"]
    for layout in (None, "auto", tmp_path / "layout.json"):
        with pytest.warns(match="is left out") if mode.dm is None else nullcontext():
            paths = datapipes.MeshDataset(top, (), mode.dm, layout=layout).paths
        assert paths == [top / "good"]
    with pytest.raises(MeshError, match="only the time 0"):
        datapipes.MeshDataset([top / "good", top / "start"], (), mode.dm)
    assert datapipes.MeshDataset([top / "start"], (), mode.dm, time=0)[0].n_cells == 2

    mode.once(lambda: shutil.copytree(top / "good/1", top / "good/2") and None)
    assert counts(command(mode, "curate", top / "good", out)) == [1, 0, 0]
    assert float(meshdp.read(out / "good.mdp").global_data["TimeValue"]) == 2
    mode.once(lambda: (top / "good/2/U").write_bytes((top / "good/1/U").read_bytes()[:300]))
    assert counts(command(mode, "curate", top / "good", out)) == [0, 0, 1]
    assert not (out / "good.mdp").exists()
