"""Mesh's sampling methods."""

from meshdp import sampling


class SamplingMethods:
    sample_random_points_on_cells = sampling.sample_random_points_on_cells
