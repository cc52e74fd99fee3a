"""Uniform refinement: linear for any simplex, Loop and butterfly for triangles."""

from meshdp.subdivision._subdivide import subdivide

__all__ = ["subdivide"]
