"""Runs one test body dense and on several real ranks. docs/testing.md describes it."""

from tests.harness.mode import Mode
from tests.harness.real_meshes import facts, real_mesh

__all__ = ["Mode", "facts", "real_mesh"]
