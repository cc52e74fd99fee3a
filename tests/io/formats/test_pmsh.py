"""`.pmsh`, with TensorDict itself as the oracle."""

import pytest
import torch
from tensordict import NonTensorData, TensorDict, tensorclass

import meshdp
from meshdp import Mesh
from meshdp.errors import MeshFileError, MeshKeyError
from meshdp.io import describe
from tests.harness.shapes import random_normal
from tests.io.formats.samples import bytes_read, rich_mesh

PARTS = "points", "cells", "point_data", "cell_data", "global_data"


@tensorclass
class Stored:
    points: torch.Tensor
    cells: torch.Tensor
    point_data: TensorDict
    cell_data: TensorDict
    global_data: TensorDict


def test_reads_what_tensordict_writes(mode, tmp_path):
    dense = rich_mesh().replace(patch_names=[])
    parts = {name: getattr(dense, name) for name in PARTS}
    for index, stored in enumerate((Stored(**parts), TensorDict(parts | {"_cache": {"a": 1}}))):
        path = tmp_path / f"{index}.pmsh"
        mode.once(lambda stored=stored, path=path: stored.memmap(path) is None)
        mesh = meshdp.read(path, mode.dm)
        mode.check_mesh(mesh, dense, tolerance=0)
        assert (mesh.global_data["case"], mesh.global_data["tags"]) == ("é 1", ["a"])
    assert describe(path).point_data["τ/wall [Pa].x"] == (torch.float64, (2, 3))
    with pytest.raises(MeshKeyError, match="'half'"):
        meshdp.read(path, mode.dm, fields=["nothing"])


def test_tensordict_reads_what_is_written(mode, tmp_path):
    dense, path = rich_mesh(), tmp_path / "a.pmsh"
    meshdp.write(mode.shard(Mesh(torch.rand(3, 5))), path)
    assert meshdp.read(path, mode.dm).points.shape == (3, 5)
    meshdp.write(mode.shard(dense), path, overwrite=True)
    mode.check_mesh(meshdp.read(path, mode.dm), dense, tolerance=0)
    theirs = TensorDict.load_memmap(path / "_tensordict").clone()
    names = theirs["global_data", "patch_names"]
    mode.check_mesh(Mesh(*(theirs[name] for name in PARTS), patch_names=names), dense, tolerance=0)


def test_ranged_reads_and_damage(mode, tmp_path):
    path = tmp_path / "a.pmsh"
    meshdp.write(mode.shard(Mesh(random_normal(3000, 3), None, {"u": torch.ones(3000, 9)})), path)
    with bytes_read() as sizes:
        meshdp.read(path, mode.dm, fields=[])
    assert 0 < sum(sizes) < 3000 * 24 / mode.ranks + 1000
    file = path / "_tensordict" / "point_data" / "u.memmap"
    for damage, message in (
        (lambda: file.write_bytes(b"x"), "truncated"),
        (file.unlink, "missing"),
    ):
        mode.once(damage)
        with pytest.raises(MeshFileError, match=f"u.memmap is {message}"):
            meshdp.read(path, mode.dm)


def test_pickles_are_never_opened(tmp_path):
    data = {"points": torch.zeros(2, 3), "global_data": {"odd": NonTensorData({1, 2})}}
    TensorDict(data).memmap(tmp_path / "a.pmsh")
    with pytest.warns(UserWarning, match="odd is pickled"):
        assert meshdp.read(tmp_path / "a.pmsh").global_data.is_empty()
