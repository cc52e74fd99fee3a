"""Aggregating fields, converting them between cells and points, and keeping them up to date."""

from meshdp.fields._aggregate import scatter_aggregate
from meshdp.fields._components import component_sets as component_sets
from meshdp.fields._convert import cell_data_to_point_data, point_data_to_cell_data
from meshdp.fields._following import (
    ROW_GROUPS as ROW_GROUPS,
    as_cloud as as_cloud,
    borrowed_fields as borrowed_fields,
    cannot_follow as cannot_follow,
    carried as carried,
    carried_to_cloud as carried_to_cloud,
    density_of as density_of,
    followed as followed,
    growth as growth,
    has_shapes as has_shapes,
    measure_dim as measure_dim,
    own_geometry as own_geometry,
    remade as remade,
    require_slope_free as require_slope_free,
    sizes_of as sizes_of,
    with_fewer_cells as with_fewer_cells,
    with_own_geometry as with_own_geometry,
    with_points as with_points,
    with_weights as with_weights,
)
from meshdp.fields._quantities import quantity_named as quantity_named
from meshdp.fields._replace import replace as replace, with_openfoam_shear as with_openfoam_shear
from meshdp.fields._sources import is_copied_to_pieces as is_copied_to_pieces
from meshdp.fields._times import (
    at_time as at_time,
    is_moving as is_moving,
    over_times as over_times,
    stacked_times as stacked_times,
)
from meshdp.fields._unrecorded import (
    inferred_record as inferred_record,
    with_inferred_record as with_inferred_record,
)

__all__ = ["cell_data_to_point_data", "point_data_to_cell_data", "scatter_aggregate"]
