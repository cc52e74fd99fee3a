"""Integrals, forces and derivatives of fields on a mesh."""

from meshdp.calculus._cell_stencils import (
    facet_stencil as facet_stencil,
    side_stencil as side_stencil,
)
from meshdp.calculus._cloud import cloud_gradient as cloud_gradient, stencil_boxes as stencil_boxes
from meshdp.calculus._coefficients import ForceCoefficients, force_coefficients
from meshdp.calculus._derivatives import (
    compute_cell_derivatives,
    compute_point_derivatives,
    curl,
    divergence,
    gradient,
    q_criterion,
)
from meshdp.calculus._face_values import (
    cell_steps as cell_steps,
    face_field as face_field,
    face_flux,
    far_cells as far_cells,
    interpolate_to_faces,
    nearness as nearness,
    outflows as outflows,
    with_rim_rows as with_rim_rows,
)
from meshdp.calculus._forces import SurfaceForces, surface_forces
from meshdp.calculus._forms import exterior_derivative, hodge_star, simplices
from meshdp.calculus._integrals import integrate, integrate_flux
from meshdp.calculus._iteration import (
    MOST_ITERATIONS as MOST_ITERATIONS,
    conjugate_gradients as conjugate_gradients,
)
from meshdp.calculus._laplacian import laplacian, require_neighbours as require_neighbours
from meshdp.calculus._sides import enclosed_sign as enclosed_sign
from meshdp.core import released_as

__all__ = [
    "ForceCoefficients",
    "SurfaceForces",
    "compute_cell_derivatives",
    "compute_point_derivatives",
    "curl",
    "divergence",
    "exterior_derivative",
    "face_flux",
    "force_coefficients",
    "gradient",
    "hodge_star",
    "integrate",
    "integrate_flux",
    "interpolate_to_faces",
    "laplacian",
    "q_criterion",
    "simplices",
    "surface_forces",
]

released_as("meshdp.calculus._derivatives", laplacian)
