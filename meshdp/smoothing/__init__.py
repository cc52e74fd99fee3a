"""Laplacian, Taubin and implicit smoothing of points, and smoothing of fields."""

from meshdp.smoothing._implicit import smooth_implicit
from meshdp.smoothing._smooth import smooth_field, smooth_laplacian, smooth_taubin

__all__ = ["smooth_field", "smooth_implicit", "smooth_laplacian", "smooth_taubin"]
