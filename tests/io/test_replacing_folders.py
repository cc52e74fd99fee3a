"""Overwriting a folder on a file system that can't swap two names."""

import os
import shutil
from unittest import mock

import pytest

import meshdp
from meshdp import primitives
from meshdp.core.files import commit
from meshdp.errors import MeshFileExistsError


def test_a_write_that_stops_between_its_renames_loses_nothing(tmp_path):
    (folder := tmp_path / "live").mkdir()
    old, path, rename = primitives.box_surface(1), folder / "a.pmsh", os.rename
    meshdp.write(old, path)

    def interrupted(source, target):
        if target == path and not str(source).endswith(".old"):
            shutil.copytree(folder, tmp_path / "killed")
            raise KeyboardInterrupt
        rename(source, target)

    no_swap = mock.patch.object(commit, "exchanged", return_value=False)
    with no_swap, mock.patch.object(os, "rename", interrupted), pytest.raises(KeyboardInterrupt):
        meshdp.write(primitives.box_surface(2), path, overwrite=True)
    assert meshdp.read(path).n_cells == old.n_cells

    path = tmp_path / "killed" / "a.pmsh"
    assert not path.exists()
    with pytest.raises(MeshFileExistsError):
        meshdp.write(primitives.box_surface(3), path)
    assert meshdp.read(path).n_cells == old.n_cells
