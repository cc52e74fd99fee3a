"""Synthetic meshes with known answers.

Closed surfaces face outward, and planar and volume cells are positively oriented. Every generator
computes in float64 and takes three keywords:

dtype : torch.dtype, optional
    Of the points and fields. By default, torch's default dtype.
device : torch.device or str, optional
    By default, the DeviceMesh's device, or torch's default device.
device_mesh : DeviceMesh, optional
    Shard the mesh evenly. Each rank computes only its own rows, which equal the dense mesh's.
"""

from meshdp.primitives._boxes import ahmed_body, box_surface
from meshdp.primitives._bricks import hexahedral_box, polyhedral_box
from meshdp.primitives._curves import circle, helix, line
from meshdp.primitives._planar import disk, plane, rectangle
from meshdp.primitives._revolved import cylinder, mobius_strip, torus, uv_sphere
from meshdp.primitives._spheres import icosphere, polygon_sphere, stokes_sphere
from meshdp.primitives._volumes import tetrahedral_ball, tetrahedral_box
from meshdp.primitives._wing import wing, wing_flow

__all__ = [
    "ahmed_body",
    "box_surface",
    "circle",
    "cylinder",
    "disk",
    "helix",
    "hexahedral_box",
    "icosphere",
    "line",
    "mobius_strip",
    "plane",
    "polygon_sphere",
    "polyhedral_box",
    "rectangle",
    "stokes_sphere",
    "tetrahedral_ball",
    "tetrahedral_box",
    "torus",
    "uv_sphere",
    "wing",
    "wing_flow",
]
