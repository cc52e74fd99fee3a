"""Text files as people save them give the clean file's mesh, or an error that says why not."""

import re
from unittest import mock

import pytest

import meshdp
from meshdp.errors import MeshFileError
from meshdp.io._text import lines as _text
from tests.io.formats import samples
from tests.io.formats.samples import measure, put

FILES = {
    "stl": (samples.STL, 1.5, "# note"),
    "obj": (samples.OBJ, 2.5, "# C:\\notes\\"),
    "ply": (samples.PLY, 2.5, None),
    "su2": (samples.SU2, 2.5, "% note"),
    "msh": (samples.gmsh("4.1").decode(), 2.5, None),
    "vtk": (samples.VTK, 2.5, "# note"),
}


def spellings(suffix, text, comment):
    head, body = text[: text.index("1.5")], text[text.index("1.5") :]
    yield text.replace("\n", "\r\n").encode()
    yield text.encode("utf-8-sig")
    yield text.rstrip().encode()
    yield (head + re.sub(r"(?<=\d) ", " \t", body)).encode()
    yield (head + re.sub(r"(?<!\\)\n", "  \n\n", body)).encode()
    yield (head + re.sub(r"1\.5(e\+00)?", "0.15D+01", body)).encode()
    if comment:
        yield (head + body.replace("\n", f"\n{comment}\n", 1)).encode()
    if suffix != "ply":
        yield text.replace("\n", "\r").encode()
        yield text.encode("utf-16")


@pytest.mark.ranks(0, 2)
@pytest.mark.parametrize("suffix", FILES)
def test_spellings(mode, tmp_path, suffix):
    text, area, comment = FILES[suffix]
    clean = meshdp.read(put(mode, tmp_path / f"a.{suffix}", text), mode.dm)
    assert measure(clean) == area
    path = tmp_path / f"é [1].v2.{suffix.upper()}"
    for content in spellings(suffix, text, comment):
        mode.check_mesh(meshdp.read(put(mode, path, content), mode.dm), clean, tolerance=0)
    with mock.patch.object(_text, "_CHUNK", 7):
        mode.check_mesh(meshdp.read(put(mode, path, text), mode.dm), clean, tolerance=0)


FAULTS = [
    ("stl", "1.5 1.0", "1,5 1.0", r"line 6: '1,5' is not a number \(write decimals with a point"),
    ("stl", "   vertex 1.5 1.0 0.0\n", "", "line 6: a facet must have 3 vertices"),
    ("stl", "endsolid roof\n", "", "truncated"),
    ("stl", "  outer loop\n", "", "line 3: expected 'outer'"),
    ("stl", "solid roof\n f", "solid roof\n\0\0 f", "line 11: binary data"),
    ("obj", "4//1", "9//1", "line 8: vertex index 9 is out of range"),
    ("obj", "4//1", "0//1", "line 8: vertex indices start at 1"),
    ("obj", "-4/", "-6/", "line 11: a negative index"),
    ("obj", "l 1 2 5", "f 1 2", "line 13: too few vertices"),
    ("obj", "l 1 2 5", "f 1 - 2", "line 13: '-' is not an integer"),
    ("obj", "l 1 2 5", "f 1 /1 2", "line 13: '/1' is not an integer"),
    ("obj", "3.5 0.0", "- 0.0", "line 9: '-' is not a number"),
    ("obj", "l 1 2 5", "curv 0 1 1 2", "free-form"),
    ("obj", "3.5 0.0 0.0", "3.5 0.0", "line 9: expected 3 numbers"),
    ("ply", "vertex 5", "vertex 5000000000000", "can't hold"),
    ("ply", "3 1 4 2 20.0\n", "", "gives 2 'face' rows, but the file holds 1"),
    ("ply", "3 1 4 2", "9 1 4 2", "line 18: too few numbers"),
    ("ply", "3 1 4 2", "3 1 5 2", "point id 5 is out of range"),
    ("ply", "255", "256", "line 16: expected uint8"),
    ("ply", "uchar red", "colour red", "line 7: bad header line"),
    ("su2", "3 1 4\n", "", "line 16: MARKER_ELEMS= 2 is followed by 1 rows"),
    ("su2", "NMARK= 2", "NMARK= 3", "2 markers follow"),
    ("su2", "5 1 4 2", "6 1 4 2", "line 4: not an SU2 element type"),
    ("su2", "NDIME= 2", "NZONE= 2\nNDIME= 2", "NZONE= 2 is followed by 1"),
    ("msh", "4.1 0", "4.0 0", "format 4.0 is not supported"),
    ("msh", "$EndElements", "", "truncated"),
    ("msh", "3 20 5 30", "3 20 6 30", "tag 6"),
    ("msh", "2 2 0 5", "2 2 0 5000000000000", "holds less than it says"),
    ("msh", "2 3 2 1", "2 3 21 1", "type 21 is not supported"),
    ("vtk", "POINTS 5", "POINTS 5000000000", "can't hold POINTS"),
    ("vtk", samples.VTK[samples.VTK.index("CELL_TYPES") :], "", "before their CELL_TYPES"),
    ("vtk", "20.0\n", "", "truncated"),
    ("vtk", "3 1 4 2", "3 1 5 2", "point id 5 is out of range"),
]


def test_faults_are_named_on_every_rank(mode, tmp_path):
    for suffix, old, new, message in FAULTS:
        assert old in FILES[suffix][0]
        path = put(mode, tmp_path / f"a.{suffix}", FILES[suffix][0].replace(old, new, 1))
        with pytest.raises(MeshFileError, match=message) as caught:
            meshdp.read(path, mode.dm)
        assert str(path) in str(caught.value)
