"""Cases with many patches: their values, and that no tensor work is done for each."""

import random

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import meshdp
from meshdp.errors import MeshFileError
from meshdp.io._openfoam import boundary
from meshdp.io._openfoam.dictionaries import Dictionary, Parser, Patterns
from meshdp.io._openfoam.files import File
from meshdp.io._openfoam.lists import Table
from meshdp.io._openfoam.plain import PlainReader
from meshdp.io._openfoam.sources import Source
from tools.foam_cases import Style, tiled, write_case

FORMS = {
    "binary": {"style": Style(scalar=32, order=">", compact=False)},
    "ascii": {"style": Style(False)},
    "decomposed": {"ranks": np.random.default_rng(0).permutation(96) % 4},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_tile_has_its_own_values(mode, tmp_path, form):
    mode.once(lambda: write_case(tmp_path, tiled(12), **FORMS[form]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boundary, "_MOST_SKIPPED", 4)
        for names, tiles in (("tiles", range(12)), ("tile[1369]", (1, 3, 6, 9))):
            floor = meshdp.read(tmp_path, mode.dm, patches=names, dtype=torch.float64)
            mode.check(floor.cell_data["patch_id"], [4 + i for i in tiles for _ in range(4)])
            above = mode.full(floor.cell_centroids) + torch.tensor([0, 0, 0.5])
            mode.check(floor.cell_data["wallShearStress"], -above)
            mode.check(floor.cell_data["p"], above @ torch.tensor([1.0, 10, 100]).double() + 1)
            mode.check(floor.cell_data["k"], [2.0 - i % 2 for i in tiles for _ in range(4)])


class Calls(TorchFunctionMode):
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.count += 1
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("binary", [True, False])
def test_tensor_work_does_not_grow_with_the_patches(tmp_path, binary):
    counts = []
    for n in (100, 100, 1100):
        case = write_case(tmp_path / str(n), tiled(n), Style(binary))
        with Calls() as calls:
            assert meshdp.read(case, patches="tiles").n_cells == 4 * n
        counts.append(calls.count)
    assert counts[2] < counts[1] + 1000  # less than one call for each further patch


def parsed(path):
    def plain(x):
        if isinstance(x, Table):
            return x.rows(0, x.count).tolist()
        if isinstance(x, dict):
            return [(key, plain(value)) for key, value in x.items()]
        return [plain(word) for word in x] if isinstance(x, list) else x

    try:
        return plain(Parser(path.parent, path.parent).parse(File(Source(path, "p"))))
    except MeshFileError:
        return None


ENTRIES = [
    b"type zeroGradient;",
    b"value uniform (1 -2e-3 .5);",
    b"inGroups List<word> 2(wall a.b);",
    b"field grad(p);",
    b"field grad(p) ;",
    b"value $a.type;",
    b"$b;",
    b"// note\n",
    b"b { c 1; }",
    b'file "x;}";',
    b";",
]
FAULTY = b"value uniform (1;", b"type wall", b"v List<vector> 2((1 2 3));", b"v List<scalar> 1(1-);"


def test_small_dictionaries_are_read_as_word_by_word(tmp_path):
    rng, n_sound = random.Random(0), 0
    for trial in range(150):
        style = Style(binary=trial % 2 == 0)
        lists = [
            b"%s nonuniform List<%s> %s;" % (key, item, style.listed(np.full(shape, 1.5 + trial)))
            for key in (b"value", b"gradient")
            for item, shape in ((b"scalar", 3), (b"vector", (2, 3)), (b"scalar", 2000))
        ]
        choices = ENTRIES[: rng.choice([5, 99])] + lists + [rng.choice(FAULTY)] * (trial % 5 == 0)
        body = b"".join(
            b"%c\n{ %s }\n" % (rng.choice(b"abcde"), b" ".join(rng.choices(choices, k=k % 4)))
            for k in range(8)
        )
        (path := tmp_path / "p").write_bytes(style.header("dictionary") + body)
        quick = parsed(path)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(PlainReader, "dictionaries", lambda *_: ())
            assert quick == parsed(path)
        n_sound += quick is not None
    assert 50 < n_sound < 150


def test_an_edited_boundary_file_gives_the_same_patches(tmp_path):
    file = write_case(tmp_path, tiled(3)) / "constant/polyMesh/boundary"
    text = file.read_text()
    for old, new in (
        ("", ""),
        ("tile1", '"tile1"'),
        ("roof", "// lid\nroof"),
        ("nFaces 4;", "nFaces 4; // all\n"),
        ("type wall;", "kind wall; type $kind;"),
        ("inGroups List<word> 1(tiles); nFaces 4;", "nFaces 4; inGroups (tiles);"),
    ):
        file.write_text(text.replace(old, new))
        floor = meshdp.read(tmp_path, patches="tiles", fields=[])
        assert floor.cell_data["patch_id"].tolist() == [4] * 4 + [5] * 4 + [6] * 4
        assert (floor.patch_names[5], floor.patch_types[3:5]) == ("tile1", ["patch", "wall"])


def test_the_last_pattern_that_matches_wins():
    keys = ['"car.*"', '"cars?_a"', '"wall|car_b"', '"car_c{0,1}d"', '"ca+r_e"', "car_f"]
    patterns = Patterns(Dictionary(None, {key: i for i, key in enumerate(keys)}), "p")
    names = "car", "car_a", "car_b", "car_d", "caar_e", "car_f", "ca"
    assert [patterns.matching(name) for name in names] == [0, 1, 2, 3, 4, 0, None]
