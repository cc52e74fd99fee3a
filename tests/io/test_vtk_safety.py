"""Bad files give one clear error on every rank."""

import gzip
import random
import re
import time
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest

import meshdp
from meshdp.errors import MeshFileError
from tests.io.grids import CUBE_FACES, UNIT_CUBE, grid, save

TRIANGLE = """<VTKFile type="UnstructuredGrid" header_type="UInt64" {top}><UnstructuredGrid>
<Piece NumberOfPoints="{n}" NumberOfCells="1">
<Points><DataArray type="Float32" NumberOfComponents="3" format="appended" offset="0"/></Points>
<Cells><DataArray type="Int32" Name="connectivity">{ids}</DataArray>
<DataArray type="Int32" Name="offsets">{end}</DataArray>
<DataArray type="UInt8" Name="types">{type}</DataArray></Cells>
<CellData><DataArray type="Float32" Name="p">{p}</DataArray></CellData>
</Piece></UnstructuredGrid><AppendedData encoding="raw">_"""
POINTS = np.eye(3, dtype="<f4").tobytes()


def header(*sizes):
    return np.array(sizes, "<u8").tobytes()


def triangle(data=header(36) + POINTS, **changes):
    values = {"top": "", "n": 3, "ids": "0 1 2", "end": 3, "type": 5, "p": "1"} | changes
    return TRIANGLE.format(**values).encode() + data + b"</AppendedData></VTKFile>"


def packed(plain, size, n=3):
    block = zlib.compress(plain)
    top = 'compressor="vtkZLibDataCompressor"'
    return triangle(header(1, size, 0, len(block)) + block, top=top, n=n)


def bad_files():
    zipped = 'compressor="vtkZLibDataCompressor"'
    return [
        (b"", "empty"),
        (b"solid a\n", "not VTK XML"),
        (b"<html></html>", "not a VTK XML"),
        ("<VTKFile/>".encode("utf-16"), "UTF-16"),
        (triangle()[:200], "truncated"),
        (triangle()[:-30], "truncated"),
        (b'<!DOCTYPE a [<!ENTITY e "x">]>' + triangle(), "DOCTYPE or entities"),
        (triangle(top='a="&e;"'), "undefined entity"),
        (b"<VTKFile>" + b"<a>" * 100, "nest"),
        (triangle(n=10**12), "has 9 values"),
        (triangle(n=-3), "not a count"),
        (triangle(header(12 * 10**12) + POINTS, n=10**12), "claims more than the file holds"),
        (triangle(header(10**15, 36, 0), top=zipped), "claims more than the file holds"),
        (packed(POINTS, 12 * 10**9, n=10**9), "claims more than its compressed blocks"),
        (packed(bytes(1 << 25), 36), "outgrows its stated size"),
        (packed(POINTS[:20], 36), "ends before its stated size"),
        (triangle(ids="0 1 3"), "point id 3 is out of range"),
        (triangle(ids="0 1 -1"), "point id -1 is out of range"),
        (triangle(ids="0 1 x"), "not a number"),
        (triangle(end=2**31 - 1), "has 3 values"),
        (triangle(type=12), "hexahedron, which needs 8"),
        (triangle(type=41), "unsupported VTK cell type 41"),
        (triangle(p="1 2"), "'p'.* has 2 values"),
    ]


def test_bad_files_are_refused_by_name_with_little_memory(mode, tmp_path):
    path = tmp_path / "a.vtu"
    for content in (triangle(), packed(POINTS, 36)):
        mode.once(lambda content=content: path.write_bytes(content))
        mode.check(meshdp.read(path, mode.dm).points, np.eye(3).tolist())
    cases = bad_files()
    tracemalloc.start()
    try:
        for content, message in cases:
            mode.once(lambda content=content: path.write_bytes(content))
            with pytest.raises(MeshFileError, match=message) as caught:
                meshdp.read(path, mode.dm)
            assert str(path) in str(caught.value)
        assert tracemalloc.get_traced_memory()[1] < 1 << 23
    finally:
        time.sleep(0.2)  # Python 3.11 crashes if a backend thread frees a tensor during `stop`
        tracemalloc.stop()


def test_bad_paths_and_arguments(mode, tmp_path):
    def write():
        (tmp_path / "cut.vtu.gz").write_bytes(gzip.compress(triangle())[:-20])
        (tmp_path / "a.xyz").write_text("1 2 3")
        (tmp_path / "folder.vtu").mkdir()
        index = '<VTKFile><PPolyData><Piece Source="loop.pvtp"/></PPolyData></VTKFile>'
        (tmp_path / "loop.pvtp").write_text(index)

    mode.once(write)
    for name, kind, message in [
        ("none.vtu", FileNotFoundError, "none.vtu: no such file"),
        ("cut.vtu.gz", OSError, "truncated"),
        ("a.xyz", ValueError, r"'\.xyz'.*\.vtu"),
        ("folder.vtu", OSError, "not a regular file"),
        ("loop.pvtp", ValueError, "expected a VTK PolyData"),
    ]:
        for call in (meshdp.read, meshdp.io.describe):
            with pytest.raises(kind, match=message) as caught:
                call(tmp_path / name, mode.dm)
            assert isinstance(caught.value, meshdp.MeshError)
    with pytest.raises(meshdp.MeshError, match="dtype must be"):
        meshdp.read(tmp_path / "a.vtu", mode.dm, dtype="float32")


def mutated(content, seed):
    chance, data = random.Random(seed), bytearray(content)
    at = chance.randrange(len(data))
    if seed % 4 == 0:
        data[at] = chance.randrange(256)
    elif seed % 4 == 1:
        del data[at : at + chance.choice([1, 7, len(data)])]
    else:
        found = chance.choice(list(re.finditer(rb"(?<=[ \"])\d+(?=[\s\"])|\0[\1-\x20]\0", content)))
        numbers = [b"0", b"1", b"3", b"7", b"12", b"-1", b"42", b"nan", b"9" * 12, b"9" * 30]
        data[found.start() : found.end()] = chance.choice(numbers) if found[0][0] else b"\0\xff\0"
    return bytes(data)


def test_mutations_give_a_mesh_or_a_mesh_error(mode, tmp_path):
    def originals():
        cells = [(12, range(8)), (42, CUBE_FACES), (14, range(5)), (7, range(4))]
        data = grid(UNIT_CUBE, cells)
        data.point_data["u"] = np.arange(8.0)
        data.field_data["names"] = ["a", "b"]
        variants = [("ascii",), ("raw",), ("raw", "ZLib"), ("inline", "LZ4"), ("base64", "LZMA")]
        found = [save(data, tmp_path / "a.vtu", *variant).read_bytes() for variant in variants]
        meshdp.write(meshdp.read(tmp_path / "a.vtu", manifold_dim=2), tmp_path / "b.vtp")
        return [*found, (tmp_path / "b.vtp").read_bytes()]

    contents, path, outcomes = mode.once(originals), tmp_path / "m.vtu", []
    first, count = {1: (0, 400), 2: (400, 60)}.get(mode.ranks, (500, 40))
    for seed in range(first, first + count):
        content = mutated(contents[seed // 4 % len(contents)], seed)
        mode.once(lambda content=content: path.write_bytes(content))
        try:
            with warnings.catch_warnings(action="ignore"):
                mesh = meshdp.read(path, mode.dm)
            outcomes.append(mesh.n_cells)
        except meshdp.MeshError as error:
            outcomes.append(str(error))
    mode.group.require_same(outcomes, "the outcomes")
    assert {type(outcome) for outcome in outcomes} == {int, str}
