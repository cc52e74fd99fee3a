"""Aggregating fields, and converting them between cells and points."""

from meshdp.fields._aggregate import scatter_aggregate
from meshdp.fields._convert import cell_data_to_point_data, point_data_to_cell_data

__all__ = ["cell_data_to_point_data", "point_data_to_cell_data", "scatter_aggregate"]
