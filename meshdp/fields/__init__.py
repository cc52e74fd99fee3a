"""Aggregating fields, and converting them between cells and points."""

from meshdp.fields._aggregate import scatter_aggregate
from meshdp.fields._convert import cell_data_to_point_data, point_data_to_cell_data
from meshdp.fields._sources import is_copied_to_pieces as is_copied_to_pieces

__all__ = ["cell_data_to_point_data", "point_data_to_cell_data", "scatter_aggregate"]
