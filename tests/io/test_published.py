"""Synthetic files in the forms of published data sets: in parts, in archives, and with tables."""

import gzip
import io
import json
import os
import re
import tarfile
from itertools import pairwise
from pathlib import Path

import pytest
import torch

import meshdp
from meshdp import MeshError, datapipes
from meshdp.core.files import located, read_range, read_ranges
from meshdp.io import to_pyvista
from meshdp.io._opening import joined, unpack
from tests.cli.commands import command
from tests.harness.domains import channel


def volume_bytes(folder):
    """In inline base64."""
    to_pyvista(channel().interior).save(folder / "plain.vtu", compression=None)
    data = (folder / "plain.vtu").read_bytes()
    (folder / "plain.vtu").unlink()
    return data


def in_parts(path, data, n=3):
    for nth, (start, stop) in enumerate(pairwise(len(data) * i // n for i in range(n + 1))):
        path.with_name(f"{path.name}.{nth:02}.part").write_bytes(data[start:stop])


def archive(members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as file:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            file.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def test_parts_are_one_file_by_any_of_its_names(mode, tmp_path):
    def write():
        (run := tmp_path / "runs" / "run_1").mkdir(parents=True)
        in_parts(run / "volume_1.vtu", data := volume_bytes(tmp_path), 12)
        (tmp_path / "whole.vtu").write_bytes(data)
        meshdp.write(meshdp.read(tmp_path / "whole.vtu"), tmp_path / "raw.vtu")
        in_parts(tmp_path / "appended.vtu", (tmp_path / "raw.vtu").read_bytes(), 7)
        in_parts(tmp_path / "packed.vtu.tgz", archive({"a.vtu": data}))

    mode.once(write)
    run, whole = tmp_path / "runs" / "run_1", meshdp.read(tmp_path / "whole.vtu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tempfile.TemporaryDirectory", None)  # no copy is made
        for path in (run / "volume_1.vtu", run / "volume_1.vtu.10.part", tmp_path / "appended.vtu"):
            mode.check_mesh(meshdp.read(path, mode.dm), whole)
    mode.check_mesh(meshdp.read(tmp_path / "packed.vtu.tgz", mode.dm), whole)
    assert meshdp.io.describe(run / "volume_1.vtu", mode.dm).n_cells == 16
    for pattern in ("volume_*.vtu", "volume_1.vtu", "volume_*", "*.part"):
        domain = meshdp.read_domain(run, mode.dm, layout={"interior": pattern})
        mode.check_mesh(domain.interior, whole)
    for source in (run, tmp_path / "runs/*/*.vtu", run / "*", [run / "volume_1.vtu"]):
        assert datapipes.MeshDataset(source, (), mode.dm).paths == [run / "volume_1.vtu"]
    for source in (run, run / "volume_1.vtu.03.part"):
        assert command(mode, "curate", source, tmp_path / "out")["n_cells"] == 16
    assert [x.name for x in (tmp_path / "out").glob("*.mdp")] == ["volume_1.mdp"]


def test_any_ranges_of_parts_on_a_disk_and_in_a_store(tmp_path, bucket):
    data = os.urandom(90) + b"</VTKFile>"
    for folder in (tmp_path, located(bucket / "runs")):
        in_parts(folder / "a.vtu", data)
        file = joined(folder / "a.vtu")
        spans = [(0, 5), (30, 3), (33, 0), (33, 40), (99, 1)]
        read_ranges(file, ranges := [(at, memoryview(bytearray(n))) for at, n in spans])
        assert [bytes(x) for _, x in ranges] == [data[at : at + n] for at, n in spans]
        assert read_range(file, 20, 500) == data[20:] and file.open().read() == data
        with pytest.raises(MeshError, match="truncated"):
            read_ranges(file, [(99, memoryview(bytearray(2)))])
        assert datapipes.MeshDataset(folder / "*.vtu").paths == [folder / "a.vtu"]


@pytest.mark.parametrize("name", ["a.vtu", "a.vtu.gz"])
def test_a_missing_part_is_named(mode, tmp_path, name):
    def write(lost):
        data = volume_bytes(tmp_path)
        in_parts(tmp_path / name, gzip.compress(data) if name.endswith("gz") else data)
        (tmp_path / lost).unlink()

    for nth in range(3):
        lost = f"{name}.{nth:02}.part"
        mode.once(lambda lost=lost: write(lost))
        with pytest.raises(MeshError, match=f"{lost} is missing"):
            meshdp.read(tmp_path / name, mode.dm)


def test_an_archive_of_one_mesh(mode, tmp_path):
    names = "a.vtu.tgz", "b.VTU.tar.gz", "c.tar.gz"

    def write():
        others = {"._a.vtu": b"a Mac's", "README": b"", "link.vtu": "README", "force.csv": b"cd\n1"}
        packed = archive(others | {"../out/a.vtu": volume_bytes(tmp_path)})
        (tmp_path / "in").mkdir()
        for name in names:
            (tmp_path / "in" / name).write_bytes(packed)

    mode.once(write)
    for name in names:
        mesh = meshdp.read(tmp_path / "in" / name, mode.dm)
        mode.check(mesh.cell_data["p"], channel().interior.cell_data["p"])
    assert os.listdir(tmp_path) == ["in"]
    assert len(datapipes.MeshDataset(tmp_path / "in", (), mode.dm)) == 2
    assert command(mode, "curate", tmp_path / "in/*gz", tmp_path / "curated")["n_cells"] == 48
    assert sorted(x.stem for x in (tmp_path / "curated").glob("*.mdp")) == ["a", "b", "c"]


def test_bad_archives_name_the_cause_and_leave_nothing(tmp_path):
    data, path = volume_bytes(tmp_path), tmp_path / "a.vtu.tgz"
    sound = archive({"a.vtu": data})
    for packed, cause in (
        (archive({"README": b"", "a.vtu": "README"}), r"no mesh file, only 'README', .* link"),
        (archive({"a.vtu": data, "b.vtu": data}), "several meshes, such as 'a.vtu' and 'b.vtu'"),
        (archive({"a.stl": data}), "one .vtu, but has 'a.stl'"),
        (archive({"a.vtu": b""}), "empty"),
        (gzip.compress(data), "no tar archive"),
        (sound[:-99], "truncated"),
        (sound[:-8] + bytes(4) + sound[-4:], "damaged: CRC"),
    ):
        path.write_bytes(packed)
        with pytest.raises(MeshError, match=cause):
            unpack(path, tmp_path / "plain.vtu")
        assert os.listdir(tmp_path) == [path.name]
    with pytest.raises(MeshError, match="can't write"):
        meshdp.write(channel().interior, path, overwrite=True)


FORCES = "run, cd, cl\n1, 0.25, 0\n2, 0.5, 0\n12, 0.75, 0\n"
DESIGNS = "Experiment,cd\nE_S_WW_WM_001,0.25\nF_S_WW_WM_001.stl,0.5\n"
ANGLES = "GeoID,AoA,cd\nLHC004,6,0.25\nLHC006,4,0.5\nLHC006,6.0,0.75\n"


@pytest.mark.parametrize(
    ("table", "run", "key", "answer"),
    [
        (FORCES, "run_12/wall.vtp", None, 0.75),
        (FORCES, "batch_1/boundary_002.vtp.gz", None, 0.5),
        (FORCES, "run_3/wall.vtp", None, "no row is of the run"),
        (FORCES, "batch_1/boundary_3.vtp", None, "no row is of the run 'boundary_3'"),
        (FORCES, "geo_1_aoa_2.vtp", None, "no row"),
        (FORCES + "2,1,1\n", "run_2.vtp", None, "lines 3, 5 are all of the run 'run_2'"),
        ("run;cd\n1;0,250\n2;0,5\n", "run_1.vtp", None, 0.25),
        ("step,cd\n1,0.25\n2,0.5\n", "run_1.vtp", None, "no row"),
        ("run,cd\n1,0.25\n", "run_2.vtp", None, "no row"),
        (DESIGNS, "F_S_WW_WM_001.vtp", None, 0.5),
        (DESIGNS, "N_S_WW_WM_001.vtp", None, "no row"),
        (DESIGNS, "N_S_WW_WM_001.vtp", "Experiment", "no row"),
        (DESIGNS, "N_S_WW_WM_001.vtp", "ID", "no column 'ID'"),
        (ANGLES, "geo_LHC006_AoA_4.vtp", ["GeoID", "AoA"], 0.5),
        (ANGLES, "geo_LHC006_AoA_6.vtp", ["GeoID", "AoA"], 0.75),
        (ANGLES, "geo_LHC004_AoA_10.vtp", "GeoID", 0.25),
        (ANGLES, "geo_LHC006_AoA_4.vtp", "GeoID", "lines 3, 4"),
    ],
)
def test_a_runs_row(tmp_path, table, run, key, answer):
    (tmp_path / run).parent.mkdir(exist_ok=True)
    meshdp.write(channel().boundaries["wall"], tmp_path / run)
    (tmp_path / "all.csv").write_text(table)
    tables = {"path": tmp_path / "all.csv", "key": key}
    dataset = datapipes.MeshDataset([tmp_path / run], tables=tables)
    if isinstance(answer, str):
        with pytest.raises(MeshError, match=f"all.csv: .*{answer}"):
            dataset[0]
    else:
        assert dataset[0].global_data["cd"] == answer


def test_tables_are_joined_to_folders_and_to_lone_files(mode, tmp_path):
    top, layout = tmp_path / "runs", {"boundaries": {"car": "*.vtp"}, "global_data": "../*_all.csv"}

    def write():
        for number in (2, 3, 12):
            (top / f"run_{number}").mkdir(parents=True)
            meshdp.write(channel().boundaries["wall"], top / f"run_{number}/boundary_{number}.vtp")
        (top / "force_mom_all.csv").write_text(FORCES)
        (top / "geo_parameters_all.csv").write_text("Run,length\n12,4\n3,5\n2,6\n")
        (tmp_path / "layout.json").write_text(json.dumps(layout))

    mode.once(write)
    tables = sorted(top.glob("*.csv"))
    for source, options, flags in (
        (top, {"layout": layout}, ["--layout", tmp_path / "layout.json"]),
        (top / "*/*.vtp", {"tables": tables}, ["--tables", *tables]),
    ):
        out = tmp_path / flags[0].strip("-")
        [fault] = command(mode, "curate", source, out, *flags)["failed"].values()
        assert "force_mom_all.csv: no row" in fault
        raw = datapipes.MeshDataset(source, (), mode.dm, dtype=torch.float32, **options)
        for dataset in (datapipes.MeshDataset(out, (), mode.dm, dtype=torch.float32), raw):
            batch = datapipes.collate_meshes([dataset[0], dataset[-1]]).global_data
            assert batch["cd"].tolist() == [0.5, 0.75] and batch["length"].tolist() == [6, 4]
            assert batch["cd"].dtype == torch.float32
        with pytest.raises(MeshError, match="no row"):
            list(datapipes.MeshLoader(raw))


APART = {
    "U": [f"velocity{axis}avg" for axis in "xyz"],
    "cf": [f"cf{axis}avg" for axis in "xyz"],
    "tau": [f"AVG(TAU_WALL({axis}))" for axis in range(3)],
    "R": [f"reynoldsstress{axes}" for axes in ("xx", "yy", "zz", "xy", "yz", "xz")],
}


def test_vectors_that_are_stored_as_scalars_turn_and_are_normalized_as_whole_ones(mode, tmp_path):
    wall, generator = channel().boundaries["wall"], torch.Generator().manual_seed(0)
    whole = {k: torch.randn(8, len(x), generator=generator).double() for k, x in APART.items()}
    whole["U"][:, 2] *= 1e-9  # round-off, which must not be scaled up

    def write():
        apart = {name: x for k, names in APART.items() for name, x in zip(names, whole[k].T)}
        for name, fields in (("apart", apart), ("whole", whole)):
            meshdp.write(wall.with_data(cell_data=fields), tmp_path / f"{name}.vtp")

    def curated(name):
        command(mode, "curate", tmp_path / f"{name}.vtp", tmp_path / name)
        statistics = datapipes.NormalizeMeshFields.load(tmp_path / name / "statistics.json")
        return meshdp.read(tmp_path / name / f"{name}.mdp", mode.dm), statistics

    mode.once(write)
    (apart, normalize), (mesh, theirs) = curated("apart"), curated("whole")
    stack, turn = datapipes.StackFields(APART), datapipes.RotateMesh(0.7, "y")
    right, joined = theirs(turn(mesh)), normalize.stacked(APART)
    for ours in (stack(normalize(turn(apart))), joined(turn(stack(apart)))):
        for key in APART:
            mode.check(ours.cell_data[key], mode.full(right.cell_data[key]))
    mode.check(joined.inverse(ours).cell_data["U"], mode.full(turn(mesh).cell_data["U"]))
    scale = datapipes.NonDimensionalize(speed=2)
    for ours in (scale(stack(apart)), stack(scale(apart))):
        for key, unit in (("U", 2), ("tau", 2), ("cf", 1)):
            mode.check(ours.cell_data[key], mode.full(mesh.cell_data[key]) / unit)
    with pytest.raises(MeshError, match="in the order 'reynoldsstressxx', 'reynoldsstressyy'"):
        datapipes.StackFields({"R": sorted(APART["R"])})(apart)


@pytest.mark.ranks(0)
def test_the_documented_layouts(mode, tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/published-data.md").read_text()
    wall, volume = to_pyvista(channel().boundaries["wall"]), volume_bytes(tmp_path)
    wall.save(tmp_path / "wall.vtp")
    wall.cell_data_to_point_data().cast_to_unstructured_grid().save(tmp_path / "wall.vtu")
    vtp, vtu = ((tmp_path / f"wall.{end}").read_bytes() for end in ("vtp", "vtu"))
    tables = {"../force_mom_all.csv": FORCES.encode(), "../geo_parameters_all.csv": b"run,a\n2,1"}
    name = "geo_LHC001_AoA_4"
    drivaer = {"volume_2.vtu.00.part": volume[:999], "volume_2.vtu.01.part": volume[999:]}
    drivaer |= {"boundary_2.vtp": vtp, "geo_ref_2.csv": b"area\n2"}
    hilift = {f"{x}_{name}.csv": b"cd\n0.5" for x in ("force_mom", "geo_values", "ref_values")}
    for part, data in (("volume", volume), ("boundary", vtu)):
        hilift[f"{part}_{name}.vtu.tgz"] = archive({f"{part}_{name}.vtu": data})
    runs = [
        ("run_2", drivaer | tables, "cd"),
        ("run_2", {"volume_2.vtu": volume, "boundary_2.vtp": vtp} | tables, "cd"),
        ("run_2", {"volume_2.vtu": volume, "boundary_2.vtu": vtu} | tables, "cd"),
        (name, hilift, ("forces", "cd")),
    ]
    layouts = re.findall(r"```json\n(.*?)```", page, re.S)
    for nth, (layout, (run, files, key)) in enumerate(zip(layouts, runs, strict=True)):
        (folder := tmp_path / str(nth) / run).mkdir(parents=True)
        for file, data in (files | {"layout.json": layout.encode()}).items():
            (folder / file).write_bytes(data)
        out = folder.parent / "curated"
        command(mode, "curate", f"{folder}*", out, "--layout", folder / "layout.json")
        [domain] = datapipes.MeshLoader(datapipes.MeshDataset(out))
        assert [part.n_cells for _, part in domain.all_meshes()] == [16, 8]
        assert domain.global_data[key] == 0.5
    wall.cell_data_to_point_data().save(tmp_path / "F_D_WM_WW_3549.vtk")
    (tmp_path / "cd.csv").write_text("ID,Drag_Value\nF_D_WM_WW_3549,0.25\nF_D_WM_WW_0001,0.5\n")
    command(
        mode, "curate", tmp_path / "**/*.vtk", tmp_path / "out", "--tables", tmp_path / "cd.csv"
    )
    assert datapipes.MeshDataset(tmp_path / "out")[0].global_data["Drag_Value"] == 0.25
