"""Mesh's calculus methods."""

from meshdp import calculus, curvature


class CalculusMethods:
    gradient = calculus.gradient
    divergence = calculus.divergence
    curl = calculus.curl
    laplacian = calculus.laplacian
    compute_point_derivatives = calculus.compute_point_derivatives
    compute_cell_derivatives = calculus.compute_cell_derivatives
    integrate = calculus.integrate
    integrate_flux = calculus.integrate_flux

    gaussian_curvature_vertices = property(curvature.gaussian_curvature_vertices)
    gaussian_curvature_cells = property(curvature.gaussian_curvature_cells)
    mean_curvature_vertices = property(curvature.mean_curvature_vertices)
