"""Changing a mesh's manifold or spatial dimension."""

from meshdp.projections._coordinates import embed, project
from meshdp.projections._extrude import extrude

__all__ = ["embed", "extrude", "project"]
