"""Public CFD meshes, which live outside the project."""

import json
import os
from pathlib import Path

import pytest


def real_mesh(name):
    """The path of a real mesh. Skips the test unless MESHDP_REAL_MESHES names their folder."""
    folder = os.environ.get("MESHDP_REAL_MESHES")
    if not folder:
        pytest.skip("MESHDP_REAL_MESHES is not set")
    return Path(folder) / name


def facts(name):
    """A real mesh's known counts and measures."""
    return json.loads(real_mesh("facts.json").read_text())[name]
