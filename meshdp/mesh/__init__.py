"""The kinds of mesh: points, cells and nested data, dense or sharded."""

from meshdp.mesh._domain_mesh import DomainMesh
from meshdp.mesh._mesh import Mesh
from meshdp.mesh._poly_mesh import PolyMesh

__all__ = ["DomainMesh", "Mesh", "PolyMesh"]
