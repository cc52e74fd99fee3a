"""The arguments of the commands that cut and reduce a mesh."""

from collections.abc import Callable
from typing import Any

from meshdp.cli._values import count, direction, number

_POLYLINES = "put the segments of a surface's cut in order, and add 'line' and 'arc_length'"


def add_cutting_commands(commands: Any, mesh_writer: Callable[[Any, str, str], Any]) -> None:
    """`mesh_writer(commands, name, summary)` adds a command with IN and OUT, and returns it."""
    add = mesh_writer(commands, "section", "cut a mesh with a plane").add_argument
    add("--normal", type=direction, default="x", metavar="DIR", help="x (default), -y, 1,1,0, ...")
    add(
        "--origin",
        type=number,
        nargs="+",
        metavar="X",
        help="a point of the plane (default: the middle of the bounding box)",
    )
    add("--polylines", action="store_true", help=_POLYLINES)

    add = mesh_writer(commands, "contour", "extract an isosurface or isolines").add_argument
    add("--field", required=True, metavar="KEY", help="a vector gives its norm")
    add("--value", required=True, type=number, metavar="V", help="the level")
    add("--component", type=count(0), metavar="I", help="use this component of the field")
    add("--on", choices=["points", "cells"], help="default: points, for a field that is on both")
    add("--polylines", action="store_true", help=_POLYLINES)

    add = mesh_writer(commands, "decimate", "reduce a surface to fewer triangles").add_argument
    add("--cells", required=True, type=count(1), metavar="N", help="how many to keep")
    for name, what in (
        ("boundaries", "let boundaries coarsen"),
        ("patches", "ignore their borders"),
    ):
        add(f"--no-preserve-{name}", dest=f"preserve_{name}", action="store_false", help=what)
