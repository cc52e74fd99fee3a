"""The .mdp format: round trips, ranged reads, damage, and the committed version 1 file."""

import json
import random
import shutil
import zlib
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from tensordict import NonTensorData

from meshdp import Mesh
from meshdp.core.files import locations
from meshdp.errors import (
    MeshFileError,
    MeshFileNotFoundError,
    MeshKeyError,
    MeshTypeError,
    MeshValueError,
)
from meshdp.io import _shares
from meshdp.io._stores import arrays as _arrays
from tests.harness.shapes import random_normal, square, tetrahedron_surface

VERSION_1 = Path(__file__).with_name("version1.mdp")


@contextmanager
def small_blocks():
    with (
        mock.patch.object(_arrays, "BLOCK_BYTES", 100),
        mock.patch.object(_shares, "_SLAB_BYTES", 250),
    ):
        yield


def cloud(n=101):
    cells = torch.arange(3 * n).reshape(n, 3) * 7 % n
    point_data = {"u": random_normal(n, 3, seed=1), "wall": {"p": torch.arange(n), "t": cells > 9}}
    cell_data = {"patch_id": torch.arange(n) % 2, "q": random_normal(n, seed=2).float()}
    return Mesh(random_normal(n, 3), cells, point_data, cell_data, patch_names=["a", "b"])


def manifest_of(path):
    return json.loads((path / "manifest.json").read_text())


def edit_manifest(path, old, new):
    """Change the manifest's text, and give it the right checksum."""
    body = (path / "manifest.json").read_bytes().split(b"\n", 1)[1]
    assert old in body
    body = body.replace(old, new)
    first = b'{"format": "mdp", "version": 1, "crc32": "%08x",\n' % zlib.crc32(body)
    (path / "manifest.json").write_bytes(first + body)


def version_1_mesh():
    """What version1.mdp holds. Neither may ever change."""
    values = torch.tensor([0.0, 1.0, 2.0, 64.0])
    names = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32"
    names += " float64 complex64 complex128"
    by_dtype = {name: values.to(getattr(torch, name)) for name in names.split()}
    return tetrahedron_surface(
        point_data={"dtypes": by_dtype, "τ/wall [Pa].x": torch.arange(24.0).reshape(4, 2, 3)},
        cell_data={"patch_id": torch.tensor([0, 0, 2, 2]), "empty": {}, "none": torch.ones(4, 0)},
        global_data={
            "Re": torch.tensor(1e6),
            "case": {"name": "é\n", "tags": NonTensorData(["a", "b"])},
        },
        patch_names=["inlet", "unused", "wall 1"],
    )


def test_version_1_opens(mode):
    mesh = Mesh.load(VERSION_1, mode.dm)
    mode.check_mesh(mesh, version_1_mesh(), tolerance=0)
    assert mesh.global_data["case", "name"] == "é\n"
    assert mesh.global_data["case", "tags"] == ["a", "b"]
    assert "empty" in mesh.cell_data
    assert mesh.is_sharded == (mode.dm is not None)


def test_round_trips(mode, tmp_path):
    names = {name: torch.arange(4) for name in ("../x", "shape", "array", "value", " ", "a", "A")}
    meshes = [
        version_1_mesh(),
        square(point_data=names, cell_data={"strided": torch.arange(12.0).reshape(6, 2).T}),
        Mesh(torch.rand(5, 2)),
        Mesh(torch.zeros(0, 3), torch.zeros(0, 4, dtype=torch.int64), {"p": torch.zeros(0, 2)}),
    ]
    for mesh in meshes:
        mode.shard(mesh).save(tmp_path / "é [1].mdp", overwrite=True)
        mode.check_mesh(Mesh.load(str(tmp_path / "é [1].mdp"), mode.dm), mesh, tolerance=0)


def test_assigned_fields_gradients_and_text(mode, tmp_path):
    mesh = mode.shard(square())
    mesh.points.requires_grad_()
    mesh.point_data["plain"] = torch.arange(4, device=mode.device)
    mesh.point_data["fp8"] = torch.arange(4.0, device=mode.device).to(torch.float8_e5m2)
    mesh.global_data["meta"] = NonTensorData({"steps": [1, 2.5, None]})
    mesh.save(tmp_path / "a.mdp")
    loaded = Mesh.load(tmp_path / "a.mdp", mode.dm, dtype=torch.float32)
    assert loaded.points.dtype == torch.float32 and not loaded.points.requires_grad
    mode.check(loaded.point_data["plain"], [0, 1, 2, 3])
    mode.check(loaded.point_data["fp8"], [0, 1, 2, 3])
    assert loaded.global_data["meta"] == {"steps": [1, 2.5, None]}
    mesh.global_data["meta"] = NonTensorData({1, 2})
    with pytest.raises(MeshTypeError, match=r"global_data\['meta'\]"):
        mesh.save(tmp_path / "b.mdp")
    with pytest.raises(MeshValueError, match=r"meshdp\.write"):
        mesh.save(tmp_path / "b.vtu")


def test_files_are_npy_and_the_same_for_any_split(mode, tmp_path):
    mesh = cloud()
    with small_blocks():
        mode.shard(mesh).save(tmp_path / "a.mdp")
    manifest = manifest_of(tmp_path / "a.mdp")
    field = manifest["point_data"]["wall"]["group"]["t"]["array"]
    pairs = (manifest["points"], mesh.points), (field, mesh.point_data["wall", "t"])
    for entry, expected in (*pairs, (manifest["cells"], mesh.cells)):
        file = tmp_path / "a.mdp" / entry["file"]
        assert np.load(file).tolist() == expected.tolist()
        data = file.read_bytes()
        blocks = [data[i : i + 100] for i in range(0, len(data), 100)]
        assert entry["crc32"] == "".join(f"{zlib.crc32(block):08x}" for block in blocks)
    mode.check_mesh(Mesh.load(tmp_path / "a.mdp", mode.dm), mesh, tolerance=0)


def test_only_own_rows_of_chosen_fields_are_read(mode, tmp_path):
    mesh, path = cloud(3000), tmp_path / "a.mdp"
    with small_blocks():
        mode.shard(mesh).save(path)
    with mock.patch.object(locations, "_fill", wraps=locations._fill) as fill:
        with mode.sends_at_most(20_000):
            loaded = Mesh.load(path, mode.dm, fields=[("wall", "p")])
        read = sum(len(call.args[2]) for call in fill.call_args_list)
    assert read <= 3000 * (24 + 12 + 8 + 8) / mode.ranks + 4 * 230
    assert list(loaded.point_data.keys(True, True)) == [("wall", "p")]
    assert list(loaded.cell_data.keys()) == ["patch_id"]
    assert set(Mesh.load(path, mode.dm, fields="wall").point_data["wall"].keys()) == {"p", "t"}
    assert Mesh.load(path, mode.dm, fields=[]).point_data.is_empty()
    with pytest.raises(MeshKeyError, match=r"no field 'v'.*'u'"):
        Mesh.load(path, mode.dm, fields=["v"])


def test_any_damage_is_detected(mode, tmp_path):
    path = tmp_path / "a.mdp"
    with small_blocks():
        mode.shard(cloud(30)).save(path)
    rng = random.Random(0)
    for file in sorted(path.iterdir()):
        data = mode.once(file.read_bytes)
        flips = [0, len(data) - 1, rng.randrange(len(data)), rng.randrange(len(data))]
        damaged = [data[:i] + bytes([data[i] ^ 1 << i % 8]) + data[i + 1 :] for i in flips]
        for content in [*damaged, data[:-1], data + b" ", b""]:
            mode.once(lambda file=file, content=content: file.write_bytes(content))
            with pytest.raises(MeshFileError, match=r"damaged|truncated"):
                Mesh.load(path, mode.dm)
        mode.once(file.unlink)
        with pytest.raises(MeshFileError, match=r"missing|no manifest"):
            Mesh.load(path, mode.dm)
        mode.once(lambda file=file, data=data: file.write_bytes(data))
    with pytest.raises(MeshFileNotFoundError):
        Mesh.load(tmp_path / "b.mdp", mode.dm)


def test_versions_and_line_ends(mode, tmp_path):
    path = tmp_path / "a.mdp"
    mode.once(lambda: shutil.copytree(VERSION_1, path))
    text = (VERSION_1 / "manifest.json").read_bytes()
    mode.once(lambda: (path / "manifest.json").write_bytes(text.replace(b"\n", b"\r\n")))
    assert Mesh.load(path, mode.dm).n_cells == 4
    newer = text.replace(b'"version": 1', b'"version": 99')
    mode.once(lambda: (path / "manifest.json").write_bytes(newer))
    with pytest.raises(MeshFileError, match=r"version 99.*upgrade"):
        Mesh.load(path, mode.dm)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"file": "', b'"file": "../', "file name"),
        (b"   4,", b"   4000000000000,", "checksums"),
        (b'"float64"', b'"object"', "unknown dtype"),
        (b'"patch_names"', b'"names"', "lacks 'patch_names'"),
    ],
)
def test_a_manifest_is_checked_beyond_its_checksum(tmp_path, old, new, message):
    path = shutil.copytree(VERSION_1, tmp_path / "a.mdp")
    edit_manifest(path, old, new)
    with pytest.raises(MeshFileError, match=message):
        Mesh.load(path)
