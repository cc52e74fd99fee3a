"""Every format keeps a whole mesh, whoever else writes it and whenever a writer is killed."""

import os
import random
import time

import pytest
import torch

import meshdp
from meshdp import MeshError, primitives
from meshdp.errors import MeshFileExistsError

pytestmark = pytest.mark.slow

TRIALS = int(os.environ.get("MESHDP_TRIALS", 10))
TRIALS_OF_MANY_FILES = int(os.environ.get("MESHDP_TRIALS", 4))
STORES = ["mdp", "pmsh", "pdmsh", "zarr"]
VTK = ["vtp", "vtu", "pvtp", "pvtu", "vtk", "vtkhdf", "vtp.gz", "vtm"]
FORMATS = [*STORES, *VTK, "stl", "ply", "obj"]


def version(k, suffix=""):
    mesh = primitives.box_surface(k + 1, size=k + 1.0)
    return meshdp.DomainMesh(mesh) if suffix in ("pdmsh", "vtm") else mesh


def version_at(path):
    mesh = meshdp.read(path)
    mesh = getattr(mesh, "interior", mesh)
    k = round((mesh.n_cells / 12) ** 0.5) - 1
    assert mesh.cell_areas.sum() == pytest.approx(6 * (k + 1) ** 2) and torch.equal(
        mesh.bounds.float(), version(k).bounds
    )
    return k


@pytest.mark.ranks(2)
@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("overwrite", [False, True])
def test_two_jobs_write_one_path(mode, tmp_path, suffix, overwrite):
    """Each rank is a job of its own, with a dense mesh."""
    mesh, chance = version(mode.rank, suffix), random.Random(mode.rank)
    trials = TRIALS_OF_MANY_FILES if suffix in ("pdmsh", "zarr", "vtm") else TRIALS
    for trial in range(trials):
        path = tmp_path / f"{trial // 2 if overwrite else trial}.{suffix}"
        mode.group.barrier()
        time.sleep(chance.random() * 0.004)
        try:
            meshdp.write(mesh, path, overwrite=overwrite)
            has_written = True
        except MeshError as error:
            assert "another process" in str(error) or isinstance(error, MeshFileExistsError)
            has_written = False
        writers = mode.group.all_gather_objects(has_written)
        assert sum(writers) == 1 or (overwrite and all(writers))
        assert writers[mode.once(lambda path=path: version_at(path))]
    n_outputs = -(-trials // 2) if overwrite else trials
    assert len(os.listdir(tmp_path)) == n_outputs * (1 + suffix.startswith(("pv", "vtm")))


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_damaged_output_can_be_overwritten(tmp_path, suffix):
    meshdp.write(version(0, suffix), path := tmp_path / f"a.{suffix}")
    for file in [file for file in tmp_path.rglob("*") if file.is_file()]:
        file.write_bytes(file.read_bytes()[:20])
    meshdp.write(version(1, suffix), path, overwrite=True)
    assert version_at(path) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("suffix", ["mdp", "pmsh", "zarr", "pvtu", "stl"])
def test_a_kill_at_any_rename_leaves_nothing_for_good(tmp_path, suffix):
    path, meshes = tmp_path / f"a.{suffix}", [version(0, suffix), version(1, suffix)]
    for fatal in range(100):
        meshdp.write(meshes[0], path, overwrite=True)
        assert len(os.listdir(tmp_path)) == 1 + suffix.startswith(("pv", "vtm"))
        if (child := os.fork()) == 0:
            try:
                torch.set_num_threads(1)
                _die_at_move(fatal)
                meshdp.write(meshes[1], path, overwrite=True)
                os._exit(0)
            finally:
                os._exit(2)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 1) and version_at(path) in (1 - status, 1)
        if status == 0:
            break
    assert 0 < fatal < 99


def _die_at_move(fatal):
    count = iter(range(10**6))

    def counted(move):
        return lambda *args, **kwargs: (
            os._exit(1) if next(count) == fatal else move(*args, **kwargs)
        )

    os.rename, os.replace, os.rmdir = map(counted, (os.rename, os.replace, os.rmdir))
