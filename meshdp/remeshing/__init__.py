"""Coarse versions of a mesh: fewer triangles, and levels of a graph."""

from meshdp.remeshing._coarsen import Level, coarsen
from meshdp.remeshing._decimate import decimate

__all__ = ["Level", "coarsen", "decimate"]
