"""Removing cells with no length, area or volume."""

from meshdp.core.cells import B, ranks_of, require_one_mesh
from meshdp.core.tensor import row_ids
from meshdp.geometry import degenerate_cells
from meshdp.repair._merge import checked_tolerance
from meshdp.repair._reports import DegenerateReport
from meshdp.transformations import keep_cells


def remove_degenerate_cells(mesh: B, tolerance: float | None = None) -> tuple[B, DegenerateReport]:
    """Remove the cells that have no length, area or volume. All points stay.

    Parameters
    ----------
    tolerance : float, optional
        A cell goes if its smallest height is at most this length. That of a polygon or polyhedron
        is its extent across its largest side. The default, in every dtype, is float64's rounding of
        the cell's coordinates, so slivers that have any area stay.

    Notes
    -----
    A flat cell inside a surface leaves a slit. `repair_mesh` mends those instead.
    """
    require_one_mesh(mesh, "remove_degenerate_cells")
    tolerance = checked_tolerance(tolerance, ranks_of(mesh))
    flat = degenerate_cells(mesh, tolerance)
    result, cell_map = keep_cells(mesh, ~flat)
    return result, DegenerateReport(
        point_map=row_ids(mesh.points),
        cell_map=cell_map,
        n_degenerate_cells=mesh.n_cells - result.n_cells,
    )
