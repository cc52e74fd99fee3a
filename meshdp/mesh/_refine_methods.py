"""Mesh's methods that add points and cells."""

from meshdp import subdivision
from meshdp.transformations import _pad


class RefineMethods:
    subdivide = subdivision.subdivide
    pad = _pad.pad
    pad_to_next_power = _pad.pad_to_next_power
