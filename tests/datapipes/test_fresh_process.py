"""The loader's thread and the caller's both load kernels for the first time."""

import os

import pytest

import meshdp
from meshdp import primitives
from tests.cli.test_process import start

pytestmark = pytest.mark.slow

PROGRAM = """
import sys
from meshdp.datapipes import MeshDataset, MeshLoader
print([round(float(mesh.cell_areas.sum())) for mesh in MeshLoader(MeshDataset(sys.argv[1]))])
"""


def test_binary_and_ascii_files_in_one_data_set(tmp_path):
    for i, binary in enumerate([True, False]):
        meshdp.write(primitives.box_surface(4), tmp_path / f"{i}.stl", binary=binary)
    for _ in range(int(os.environ.get("MESHDP_TRIALS", 2))):
        out, errors = start("-c", PROGRAM, str(tmp_path)).communicate()
        assert out == "[6, 6]\n", errors
