"""The Mesh: points, cells and nested data, dense or sharded."""

from meshdp.mesh._mesh import Mesh

__all__ = ["Mesh"]
