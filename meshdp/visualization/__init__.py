"""Pictures of dense and sharded meshes. They need no display and no OpenGL."""

from meshdp.visualization._draw import draw
from meshdp.visualization._picture import Picture, check_output as check_output, literal as literal

__all__ = ["Picture", "draw"]
