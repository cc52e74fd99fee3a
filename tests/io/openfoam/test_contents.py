"""Times, regions, dictionaries and the conditions on patches."""

import math
import shutil

import numpy as np
import pytest
import torch

import meshdp
from meshdp.errors import MeshFileError, MeshKeyError, MeshValueError
from tests.cli.commands import command
from tests.io.openfoam.test_storage import WEIGHTS, whole
from tools.foam_cases import PATCHES, Style, box, write_case

ASCII = Style(False)


def put_field(path, kind, body):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(ASCII.header(f"{kind}Field") + body.encode())


def on(mesh, patch, name):
    return mesh.select_patches(patch).cell_data[name]


def test_times_and_a_moving_mesh(mode, tmp_path):
    def write():
        mesh = box((2, 2, 1))
        write_case(tmp_path, mesh, times=(0,))
        write_case(tmp_path, mesh, ranks=np.arange(4) // 2, times=(0, 0.5, 2, 10))
        for rank in range(2):
            moved = tmp_path / f"processor{rank}/2/polyMesh"
            moved.mkdir()
            points = mesh.points[6 * rank :][:12] + np.array([4.5e6 + 0.1098, 0, 0])
            (moved / "points").write_bytes(ASCII.header("vectorField") + ASCII.listed(points))
            (tmp_path / f"processor{rank}/11/uniform").mkdir(parents=True)

    mode.once(write)
    info = meshdp.io.describe(tmp_path, mode.dm)
    assert (info.n_cells, list(info.cell_data), info.patch_names) == (4, ["U", "p"], list(PATCHES))
    assert (info.times, info.regions, info.times[1]) == (
        [0, 0.5, 2, 10],
        [],
        0.5,
    )
    for asked, time, x in ((None, 10, 4500000.1098), (0, 0, 0), (np.float32(0.5), 0.5, 0)):
        mesh = whole(mode, tmp_path, time=asked)
        assert (float(mesh.global_data["TimeValue"]), float(mesh.bounds[0, 0])) == (time, x)
        mode.check(mesh.cell_data["p"], mode.full(mesh.cell_data["U"]) @ WEIGHTS + time)
    with pytest.raises(MeshValueError, match=r"no time 3: its times are 0, 0\.5, 2, 10"):
        whole(mode, tmp_path, time=3)
    assert command(mode, "info", tmp_path, "--header")["times"] == [0, 0.5, 2, 10]


def test_regions(mode, tmp_path):
    def add(region, shape):
        write_case(tmp_path / "made", box(shape))
        for folder in ("constant", "1"):
            (tmp_path / folder).mkdir(exist_ok=True)
            shutil.move(tmp_path / "made" / folder, tmp_path / folder / region)

    mode.once(lambda: add("fluid", (2, 1, 1)))
    assert whole(mode, tmp_path).cell_data["p"].shape == (2,)
    mode.once(lambda: (add("solid", (3, 1, 1)), write_case(tmp_path, box((5, 1, 1)), times=(0,))))
    with pytest.raises(MeshValueError, match="'region0', 'fluid', 'solid'; choose one"):
        whole(mode, tmp_path)
    with pytest.raises(MeshKeyError, match="no region 'air'"):
        whole(mode, tmp_path, region="air")
    assert [whole(mode, tmp_path, region=name).n_cells for name in ("solid", "region0")] == [3, 5]
    listed = command(mode, "info", tmp_path, "--header", "--region", "solid")
    assert (listed["n_cells"], listed["regions"]) == (3, ["region0", "fluid", "solid"])


MACROS = """
#include "include/start"
#includeIfPresent "absent"
#inputMode merge
internalField uniform $flow.inlet; // a comment (
fixed { type fixedValue; value uniform (-$speed ${speed} $:speed); }
boundaryField
{
    #includeEtc "caseDicts/setConstraintTypes"
    "(left|right|roof)" { type fixedValue; value $internalField; }
    "r.*" { $fixed; }
    wall { type slip; }
    lids { type uniformFixedValue; uniformValue constant (7 7 7); }
    floor { type noSlip; value uniform (9 9 9); }
    front { type codedFixedValue; code #{ system("touch ran"); } #}; }
    back { type fixedValue; value #calc "vector(1, 2, 3)"; }
}
"""


def test_macros_groups_and_patterns(mode, tmp_path):
    def write():
        write_case(tmp_path, box((2, 1, 1)), ASCII)
        put_field(tmp_path / "1/U", "volVector", MACROS)
        (tmp_path / "1/include").mkdir()
        (tmp_path / "1/include/start").write_text("speed 3;\r\nflow { inlet (1 2 $../speed); }")
        coded = "internalField #codeStream { code #{ os << 1; #}; }; boundaryField { }"
        put_field(tmp_path / "1/T", "volScalar", coded)
        put_field(tmp_path / "1/shift", "pointScalar", "internalField uniform 2; boundaryField {}")
        shutil.copy(tmp_path / "1/p", tmp_path / "1/p.orig")
        (tmp_path / "1/picture.png").write_bytes(b'\x89PNG"\0' * 50)

    mode.once(write)
    with pytest.warns(UserWarning, match="'T' needs #codeStream"):
        volume = whole(mode, tmp_path)
    assert sorted(volume.cell_data.keys()) == ["U", "p"]
    mode.check(volume.point_data["shift"], [2.0] * 12)
    with pytest.raises(MeshFileError, match="#codeStream"):
        whole(mode, tmp_path, fields=["T"])
    with pytest.raises(MeshFileError, match=r"'back' \(#calc\), 'front' \(codedFixedValue"):
        whole(mode, tmp_path, manifold_dim=2, fields=["U", "p"])
    expected = {"left": [1, 2, 3], "right": [-3, 3, 3], "roof": [7, 7, 7], "floor": [0, 0, 0]}
    surface = whole(mode, tmp_path, patches=list(expected), fields=["U", "p"])
    for patch, value in expected.items():
        mode.check(on(surface, patch, "U")[0], value)
    mode.check(on(surface, "left", "p"), [-0.5])
    lids = whole(mode, tmp_path, patches=["lids"], fields=[])
    mode.check(lids.cell_data["source_cell"], [6, 7, 8, 9])
    with pytest.raises(MeshKeyError, match="the groups 'lids', 'wall'"):
        whole(mode, tmp_path, patches="car", fields=[])


def test_implied_values(mode, tmp_path):
    """On a quarter of a ring, whose ends are cyclic, and on a wedge."""
    angle, tensor = 0.1, "(11 12 13 22 23 33)"

    def write():
        mesh = box((4, 1, 1), cyclic=True)
        turn, radius = mesh.points[:, 0] * math.pi / 8, 2 - mesh.points[:, 1]
        mesh.points[:, 0], mesh.points[:, 1] = radius * np.cos(turn), radius * np.sin(turn)
        write_case(tmp_path / "ring", mesh, ranks=np.arange(4) // 2)
        for rank in range(2):
            for name, kind, inside, condition in (
                ("U", "volVector", "(1 0 1)", "slip"),
                ("S", "volSymmTensor", tensor, "symmetry"),
                ("p", "volScalar", "1", "fixedGradient; gradient uniform 4"),
            ):
                body = f"internalField uniform {inside};"
                body += f'boundaryField {{ ".*" {{ type {condition}; }} }}'
                put_field(tmp_path / f"ring/processor{rank}/1/{name}", kind, body)
        mesh = box((1, 1, 1))
        mesh.points[:, 1] += 1
        mesh.points[:, 2] = (2 * mesh.points[:, 2] - 1) * mesh.points[:, 1] * math.tan(angle)
        mesh.patches[4:] = [(name, "type wedge;", 1) for name in PATCHES[4:]]
        write_case(tmp_path / "wedge", mesh)

    mode.once(write)
    ring = whole(mode, tmp_path / "ring", manifold_dim=2)
    mode.check(on(ring, "left", "U"), [[0.5, -0.5, 1]])
    mode.check(on(ring, "right", "U"), [[0.5, 0.5, 1]])
    mode.check(on(ring, "roof", "U"), [[1, 0, 0]] * 4)
    mode.check(on(ring, "roof", "S"), [[11, 22, 33, 12, 0, 0]] * 4)
    mode.check(on(ring, "roof", "p"), [3] * 4)
    mode.check(whole(mode, tmp_path / "ring").cell_data["S"][0], [11, 22, 33, 12, 23, 13])
    turned = [0.5, (math.cos(angle) - math.sin(angle)) / 2, (math.cos(angle) + math.sin(angle)) / 2]
    mode.check(whole(mode, tmp_path / "wedge", patches="roof").cell_data["U"][0], turned)


LAUGHS = "a0 1 1;" + "".join(f"a{n + 1} $a{n} $a{n} $a{n} $a{n};" for n in range(40))
FAULTS = {
    '#include "p"': "nest over 64",
    "a {" * 100: "nest over 64",
    "a { b { $a; } }": "its own dictionary",
    LAUGHS: "words and macros",
    "internalField nonuniform List<scalar> 99999999999(1 2);": "has 2 rows, but says 99999999999",
    "internalField nonuniform List<scalar> 99999999999{1}; boundaryField {}": "the mesh needs 2",
    "internalField nonuniform List<scalar> 2(1,5 2); boundaryField {}": "line 5: '1,5' is not a",
    "internalField uniform 1 boundaryField { }": "no ';'",
}


def test_limits_and_faults(mode, tmp_path):
    mode.once(lambda: write_case(tmp_path, box((2, 1, 1)), ASCII))
    for body, message in FAULTS.items():
        mode.once(lambda body=body: put_field(tmp_path / "1/p", "volScalar", body))
        with pytest.raises(MeshFileError, match=f"{message}.*fields="):
            whole(mode, tmp_path)
    assert whole(mode, tmp_path, fields=["U"]).n_cells == 2


def test_files_as_editors_save_them(tmp_path):
    write_case(tmp_path, box((2, 1, 1)), ASCII)
    expected = meshdp.read(tmp_path, manifold_dim=2, split=True)
    texts = {file: file.read_text() for file in tmp_path.rglob("*") if file.is_file()}
    for end, encoding in (("\r\n", "utf-8-sig"), ("\r", "utf-16"), (" // é (\n\t", "cp1252")):
        for file, text in texts.items():
            file.write_bytes(text.replace("\n", end).encode(encoding))
        found = meshdp.read(tmp_path, manifold_dim=2, split=True)
        assert torch.equal(found.cell_data["p"], expected.cell_data["p"])
        assert torch.equal(found.points[found.cells], expected.points[expected.cells])
