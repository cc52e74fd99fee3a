"""A run's numbers, as people and programs save them."""

import math
import random

import pytest

from meshdp import MeshError
from meshdp.io._domains.tables import read_table

RIGHT = {"Cd": 0.3125, "Cl": -0.04}


def values(tmp_path, text, name="a.csv", encoding="utf-8", **options):
    (tmp_path / name).write_bytes(text.encode(encoding))
    found = read_table(tmp_path / name, **options)
    return {key: x.tolist() if hasattr(x, "tolist") else x for key, x in found.items()}


@pytest.mark.parametrize(
    "text",
    [
        "Cd, Cl\r\n 0.3125, -4e-2\r\n\r\n",
        '\ufeff"Cd";"Cl"\n0,3125;−0,04\n;\n',
        "sep=;\nCd;Cl;\n0.3125;-0.04;\n",
        "Forces\n\nCd\tCl\n3.125D-01\t-.04",
        "# made by savetxt\n# Cd,Cl\n3.125e-01,-4.0e-02\n",
        ",Cd,Cl\n0,0.3125,-0.04\n",
        "name,value\nCd,0.3125\nCl,-0.04\n",
        "Cd,0.3125\nCl,-0.04\n",
    ],
)
def test_spellings_of_one_table(tmp_path, text):
    assert values(tmp_path, text) == RIGHT
    assert values(tmp_path, text.lstrip("\ufeff"), encoding="utf-16") == RIGHT


def test_text_vectors_and_histories(tmp_path):
    found = values(tmp_path, "id,U,note,n\n007,(30 0 0),Fließheck,12\n", encoding="cp1252")
    assert found == {"id": "007", "U": [30, 0, 0], "note": "Fließheck", "n": 12.0}
    assert values(tmp_path, "Cd\n0.5\n0.25\n", rows="last") == {"Cd": 0.25}
    assert values(tmp_path, "t,Cd\n1,0.5\n2,0.25\n", rows="all") == {"t": [1, 2], "Cd": [0.5, 0.25]}
    with pytest.warns(UserWarning, match="'Cl' of a table has no value"):
        assert math.isnan(values(tmp_path, "Cd,Cl\n1,\n")["Cl"])
    found = values(tmp_path, '[{"U": [30, 0.5], "ok": true, "tags": ["a"], "v": "1"}]', "a.json")
    assert found == {"U": [30, 0.5], "ok": True, "tags": ["a"], "v": "1"}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.csv", "Cd,Cl\n0,31,0,04\n", "ragged: line 1 has 2 columns, but line 2 has 4"),
        ("a.csv", "Cd,Cl,Cs\n1,2\n", "ragged: line 1 has 3 columns, but line 2 has 2"),
        ("a.csv", "Cd,Cl\n1,2\n3,4\n", "ambiguous: it has 2 rows"),
        ("a.csv", "Cd,Cd\n1,2\n", "'Cd' is there twice"),
        ("a.csv", "Re;Cd\n1,234;2\n", "line 2: 'Re' is 1,234, whose separators are ambiguous"),
        ("a.csv", "Re;Cd\n1.234;0,3\n", "line 2: 'Re' is 1.234, whose separators are ambiguous"),
        ("a.csv", "1,2\n", "must be the header"),
        ("a.csv", "Cd,Cl\n", "no row of values"),
        ("a.csv", "\n", "empty"),
        ("a.txt", "Cd Cl\n1 2\n", "set apart by spaces"),
        ("a.json", '{"a": {"U": [[1, 2], [3]]}}', "'a/U' is ragged"),
        ("a.json", '{"a": 1, "a": 2}', "'a' is there twice"),
        ("a.json", '[{"a": 1}, {"a": 2}]', "not a list of 2"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.xlsx", "", "must be a .csv"),
    ],
    ids=lambda x: x[:20],
)
def test_faults_are_named(tmp_path, name, text, words):
    with pytest.raises(MeshError, match=f"{name}: .*{words}"):
        values(tmp_path, text, name)


@pytest.mark.filterwarnings("ignore:.*has no value")
def test_any_text_gives_values_or_a_message(tmp_path):
    draw, outcomes = random.Random(0), set()
    words = [*',,,;\t\n\n\n"# ()-.', "Cd", "U", "value", "1", "0,5", "2e3", "sep="]
    for _ in range(400):
        text, rows = "".join(draw.choices(words, k=draw.randrange(12))), draw.choice(["one", "all"])
        try:
            outcomes.add(type(values(tmp_path, text, rows=rows)))
        except MeshError:
            outcomes.add(MeshError)
    assert outcomes == {dict, MeshError}
