"""The `python` blocks of a docs page run, in order, as one script."""

import contextlib
import re
from pathlib import Path

import pytest

from tools import write_api_reference

ROOT = Path(__file__).parents[1]


def script_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.ranks(2)
@pytest.mark.parametrize("page", [p for p in PAGES if script_of(p)], ids=lambda page: page.stem)
def test_page_runs(mode, page, tmp_path):
    with contextlib.chdir(tmp_path):
        exec(compile(script_of(page), str(page), "exec"), {"__name__": "docs"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], name


def test_the_api_reference_is_current():
    assert write_api_reference.PAGE.read_text() == write_api_reference.reference()
