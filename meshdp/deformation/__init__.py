"""Moving a mesh's points by a few controls or a field, and the energies that keep it sound."""

from meshdp.deformation._energies import (
    closed_surface_volume_energy,
    simplex_inversion_energy,
    simplex_strain_energy,
    surface_bending_energy,
)
from meshdp.deformation._lattice import LatticeBox, free_form_deform, lattice_box, lattice_points
from meshdp.deformation._radial import morph, radial_basis_function_deform
from meshdp.deformation._surface import shrinkwrap, sobolev_deform

__all__ = [
    "LatticeBox",
    "closed_surface_volume_energy",
    "free_form_deform",
    "lattice_box",
    "lattice_points",
    "morph",
    "radial_basis_function_deform",
    "shrinkwrap",
    "simplex_inversion_energy",
    "simplex_strain_energy",
    "sobolev_deform",
    "surface_bending_energy",
]
