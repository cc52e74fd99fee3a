"""Numbers in text files are read to the bit as Python reads them."""

import itertools
from decimal import Decimal, localcontext

import numpy as np
import pytest

from meshdp.errors import MeshFileError
from meshdp.io._text.lines import Text
from meshdp.io._text.scanning import scan_numbers


def check_floats(words):
    """Returns the share that the kernel read without NumPy's help."""
    text = Text(" ".join(words).encode())
    expected = np.array([float(word.lower().replace("d", "e")) for word in words])
    assert text.numbers(np.arange(len(words))).tobytes() == expected.tobytes()
    return scan_numbers(text.data, text.starts, float, b"")[1].mean()


@pytest.mark.parametrize("style", ["%r", "%.18e", "%+.9G", "%.17g", "%024.15e"])
def test_random_floats(style):
    random = np.random.default_rng(0)
    values = random.normal(size=40000) * 10.0 ** random.integers(-220, 220, 40000)
    assert check_floats([style % x for x in values.tolist()]) > 0.99


def test_floats_at_and_beside_ties():
    random = np.random.default_rng(1)
    values = random.uniform(1, 2, 6000) * 2.0 ** random.integers(-60, 66, 6000)
    with localcontext(prec=200):
        ties = [(Decimal(x) + Decimal(np.nextafter(x, np.inf))) / 2 for x in values.tolist()]
    check_floats([f"{tie:.{n}e}" for tie in ties for n in (16, 17, 18, 19, 30)])


def test_extreme_floats():
    check_floats(["0", "-0.0", "5e-324", "1.7976931348623157e308", "1e400", "-1e-400", "0e9999"])
    check_floats(["1e251", "1e-250", "9" * 19, "9" * 20, "0." + "0" * 300 + "1", "1e65537", "1D+2"])


def test_integers():
    words = ["0", "-7", "+12", "007", "9" * 18, str(2**63 - 1), "5/6/7", "-3//1"]
    found = Text(" ".join(words).encode()).numbers(np.arange(len(words)), np.int64, b"/")
    assert found.tolist() == [int(word.partition("/")[0]) for word in words]


@pytest.mark.parametrize(("dtype", "parse"), [(float, float), (np.int64, int)])
def test_every_short_spelling_is_read_or_refused_as_by_python(dtype, parse):
    words = ["".join(w) for n in range(1, 5) for w in itertools.product("01.e-+x", repeat=n)]
    text = Text(" ".join(words).encode())
    for token, word in enumerate(words):
        try:
            expected = parse(word)
        except ValueError:
            with pytest.raises(MeshFileError, match="is not a"):
                text.numbers(np.array([token]), dtype)
        else:
            assert text.numbers(np.array([token]), dtype).tolist() == [expected]
