"""Integrals, forces and derivatives of fields on a mesh."""

from meshdp.calculus._forces import SurfaceForces, surface_forces
from meshdp.calculus._integrals import integrate, integrate_flux

__all__ = ["SurfaceForces", "integrate", "integrate_flux", "surface_forces"]
