"""Forces and moments without their units."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.calculus._forces import SurfaceForces
from meshdp.core import checked_number
from meshdp.core.cells import unit_axis
from meshdp.core.simplices import in_3d
from meshdp.errors import MeshTypeError, MeshValueError


class ForceCoefficients(NamedTuple):
    """Scalars, or (B,) for a batch. Moments are right-handed about the drag, side and lift axes."""

    drag: Tensor
    side: Tensor
    lift: Tensor
    roll: Tensor
    pitch: Tensor
    yaw: Tensor


def force_coefficients(
    forces: SurfaceForces,
    *,
    speed: Any,
    reference_area: Any,
    reference_length: Any,
    density: Any = 1,
    drag_axis: Any = "x",
    lift_axis: Any = "z",
) -> ForceCoefficients:
    """Forces over `density * speed² / 2 * reference_area`, and moments over the length too.

    Parameters
    ----------
    forces : SurfaceForces
    density : number
        1 for a kinematic pressure, as OpenFOAM's incompressible solvers write.
    drag_axis, lift_axis : "x", "-z" and so on, or vectors
        At right angles. The side axis is lift × drag. In 2D the default lift is along y, and the
        area is a length.
    """
    if not isinstance(forces, SurfaceForces):
        raise MeshTypeError(f"forces must come from surface_forces, got {type(forces).__name__}")
    scales = {
        "speed": speed,
        "reference_area": reference_area,
        "reference_length": reference_length,
        "density": density,
    }
    for name, x in scales.items():
        if not checked_number(x.detach() if isinstance(x, Tensor) else x, name) > 0:
            raise MeshValueError(f"{name} must be positive, got {x}")
    force, moment = forces.force.double(), forces.moment.double()
    if force.shape[-1] == 2:
        force, moment = in_3d(force), in_3d(moment[..., None]).flip(-1)
        lift_axis = "y" if isinstance(lift_axis, str) and lift_axis == "z" else lift_axis
    drag, lift = unit_axis(drag_axis, "drag_axis", force), unit_axis(lift_axis, "lift_axis", force)
    if (drag @ lift).abs() > 1e-3:
        raise MeshValueError("drag_axis and lift_axis must be at right angles")
    axes, load = (
        torch.stack([drag, torch.linalg.cross(lift, drag), lift]),
        density * speed**2 * reference_area / 2,
    )
    found = torch.cat([force @ axes.T / load, moment @ axes.T / (load * reference_length)], -1)
    return ForceCoefficients(*found.to(forces.force.dtype).unbind(-1))
