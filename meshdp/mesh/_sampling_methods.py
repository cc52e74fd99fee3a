"""Mesh's sampling methods."""

from meshdp import sampling


class SamplingMethods:
    sample_data_at_points = sampling.sample_data_at_points
    sample_random_points_on_cells = sampling.sample_random_points_on_cells
