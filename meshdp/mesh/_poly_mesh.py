"""The PolyMesh class."""

from typing import Any

from meshdp.core.cells import KINDS, PolytopeMesh
from meshdp.mesh import _building
from meshdp.mesh._members import Members


class PolyMesh(Members, PolytopeMesh):
    """A solver's own cells, with nested data: polygons in 2D or 3D, or polyhedra.

    Get one from `read(path, split=False)`, `PolyMesh.from_polygons` or `PolyMesh.from_faces`. Its
    members are those of `Mesh`, and follow the finite-volume rules. Cells may be of mixed types,
    concave or warped. `split()` gives simplices, for the algorithms that need those.
    """

    from_polygons: Any = classmethod(_building.polygon_mesh)  # type: ignore[arg-type]
    from_faces: Any = classmethod(_building.from_faces)  # type: ignore[arg-type]


KINDS[True] = PolyMesh
