"""`meshdp curate`."""

import json

import pytest
import torch

import meshdp
from meshdp import MeshError, datapipes, io
from meshdp.cli import main
from tests.cli.commands import command
from tests.harness.domains import LAYOUT, channel, write_run
from tools.foam_cases import box, write_case

COUNTS = "n_curated", "n_done_before", "n_failed"


def counts(result):
    return [result[key] for key in COUNTS]


@pytest.mark.ranks(0, 2)
def test_bad_runs_are_skipped_and_a_second_job_does_what_is_left(mode, tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "out"

    def write():
        for speed in (1.0, 2.5, 4.0, float("nan")):
            write_run(runs / f"u_{speed}", speed)
        (runs / "u_nan" / "flow.json").write_text("{}")
        (runs / "u_2.5" / "force_1.csv").write_text("Cd,Cl\n1\n")
        (tmp_path / "layout.json").write_text(json.dumps(LAYOUT))

    mode.once(write)
    argv = "curate", runs, out, "--layout", tmp_path / "layout.json", "--no-split"
    first = command(mode, *argv)
    assert counts(first) == [2, 0, 2] and first["normalized"] == ["U", "p", "shear"]
    assert "ragged" in first["failed"]["u_2.5"] and "'U' of 'interior'" in first["failed"]["u_nan"]
    mode.once(lambda: (runs / "u_2.5" / "force_1.csv").write_text("Cd\n1\n"))
    assert counts(command(mode, *argv)) == [1, 2, 1]

    dataset = datapipes.MeshDataset(out, (), mode.dm, split=False)
    assert [path.name for path in dataset.paths] == ["u_1.0.mdp", "u_2.5.mdp", "u_4.0.mdp"]
    normalize = datapipes.NormalizeMeshFields.load(out / "statistics.json")
    mode.check(normalize.statistics["U"].mean, [2.5, 0, 0])
    mode.check(normalize.statistics["U"].std, [1.5**0.5, *[(2.5**2 + 1.5) ** 0.5] * 2])
    run = normalize(dataset[1]).restore_order()
    mode.check(run.interior.point_data["U"].abs().max(), 0.0, scale=1)
    mode.check(run.boundaries["wall"].points, channel().boundaries["wall"].points)
    mode.check(run.boundaries["wall"].cell_data["areas"], [0.25] * 8)

    again = command(mode, *argv, "--normalize", "p", "--normalize-parts", "wall")
    assert counts(again) == [1, 3, 0] and again["normalized"] == ["p"]
    normalize = datapipes.NormalizeMeshFields.load(out / "statistics.json")
    mode.check(normalize.statistics["p"].mean, 1.0)
    with pytest.raises(MeshError, match="was curated with split False, not True"):
        command(mode, *argv[:-1], "--split")


def test_an_interrupted_job_resumes_and_leaves_others_files(tmp_path, monkeypatch, capsys):
    runs, out, write = tmp_path / "runs", tmp_path / "out", io.write
    write_case(runs / "aoa_2.5", box((2, 1, 1)))
    for name in "bcd":
        meshdp.write(channel().boundaries["wall"], runs / f"{name}.vtp")
    out.mkdir()
    channel().interior.save(out / "d.mdp")

    def interrupted(mesh, path, **options):
        write(mesh, path, **options)
        if path.name == "c.mdp":
            raise KeyboardInterrupt

    argv = ["curate", str(runs), str(out), "--json", "--normalize", "p"]
    with monkeypatch.context() as patch:
        patch.setattr("meshdp.io._streams.runs.write", interrupted)
        assert main(argv) == 130
    assert main(argv) == 1
    printed = capsys.readouterr()
    assert counts(json.loads(printed.out)) == [1, 2, 1]
    assert "skipping d:" in printed.err and "pass --overwrite" in printed.err
    assert meshdp.read(out / "d.mdp").n_manifold_dims == 3
    assert main([*argv, "--overwrite"]) == 0
    assert counts(json.loads(capsys.readouterr().out)) == [1, 3, 0]
    assert isinstance(meshdp.read(out / "aoa_2.5.mdp"), meshdp.DomainMesh)
    assert torch.equal(
        meshdp.read(out / "d.mdp").cell_data["areas"].sum(), torch.tensor(2.0).double()
    )
    meshdp.write(channel().boundaries["wall"], runs / "b.ply")
    for words, said in ((argv, "would both become b.mdp"), (argv[:2] + argv[1:2], "of their own")):
        assert main(words) == 1 and said in capsys.readouterr().err


def test_a_damaged_file_that_one_rank_reads_is_skipped_by_all(mode, tmp_path):
    def write():
        (tmp_path / "runs").mkdir()
        for name, face in (("a", "1 2 3"), ("b", "1 2 x"), ("c", "3 2 1")):
            (tmp_path / "runs" / f"{name}.obj").write_text(f"v 0 0 0\nv 1 0 0\nv 0 1 0\nf {face}\n")

    mode.once(write)
    result = command(mode, "curate", tmp_path / "runs", tmp_path / "out")
    assert counts(result) == [2, 0, 1] and "b.obj" in result["failed"]["b"]
