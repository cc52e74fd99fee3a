"""Mesh's calculus methods."""

from meshdp import calculus


class CalculusMethods:
    integrate = calculus.integrate
    integrate_flux = calculus.integrate_flux
