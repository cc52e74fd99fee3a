"""Sections, isosurfaces and clipping, of curves, surfaces and volumes."""

from meshdp.cutting._clip import clip, clip_by_field
from meshdp.cutting._contour import contour, section
from meshdp.cutting._polylines import polylines

__all__ = ["clip", "clip_by_field", "contour", "polylines", "section"]
