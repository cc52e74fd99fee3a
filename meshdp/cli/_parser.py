"""The commands' arguments. Each command's own are the keywords of its function."""

import argparse
import re
from typing import Any, NoReturn

from meshdp import __version__
from meshdp.cli._curate_flags import add_curate_command, add_preparing_flags
from meshdp.cli._cutting_flags import add_cutting_commands
from meshdp.cli._values import count, direction, number


class UsageError(Exception):
    """The arguments don't parse."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-([xyz]$|\.?\d)")  # values, not flags

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


def area(text: str) -> float | str:
    return text if text == "frontal" else number(text)


def time_or_all(text: str) -> float | str:
    return text if text == "all" else number(text)


def _command(
    commands: Any,
    name: str,
    summary: str,
    output: str | None = None,
    source: tuple[str, str] | None = None,
) -> Any:
    parser = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:])
    shown, what = source or ("IN" if output else "FILE", "a mesh file")
    parser.add_argument("source", metavar=shown, help=what)
    common = parser.add_argument_group("options of every command")
    if output:
        parser.add_argument("target", metavar="OUT", help=output)
        parser.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")
    common.add_argument(
        "--manifold-dim",
        type=count(0),
        metavar="D",
        help="which cells to read from a file that mixes dimensions (default: the highest)",
    )
    common.add_argument(
        "--split",
        action=argparse.BooleanOptionalAction,
        default=False,
        help="split polygons and polyhedra into triangles and tetrahedra (default: keep them)",
    )
    common.add_argument(
        "--only-patches",
        *([] if name == "render" else ["--patches"]),  # which there colours by patch
        dest="patches",
        nargs="+",
        metavar="NAME",
        help="keep only these patches; * and ? match",
    )
    takes_all = name in ("convert", "prep", "curate")
    common.add_argument(
        "--time",
        type=time_or_all if takes_all else number,
        metavar="T",
        help=f"one of the file's times{', or all' * takes_all} (default: the last)",
    )
    common.add_argument("--region", metavar="NAME", help="one of an OpenFOAM case's regions")
    _add_running(common)
    return parser


def _add_running(common: Any) -> None:
    common.add_argument("--ranks", type=count(1), metavar="N", help="run on N local processes")
    common.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    common.add_argument(
        "--timeout",
        type=number,
        default=600.0,
        metavar="SECONDS",
        help="how long a rank waits for the others (default: 600)",
    )
    common.add_argument("--json", action="store_true", help="print one JSON object")
    common.add_argument("--traceback", action="store_true", help="show where an error arose")


def _mesh_writer(
    commands: Any,
    name: str,
    summary: str,
    source: tuple[str, str] | None = None,
    output: str = "the mesh to write; its extension gives the format",
) -> Any:
    parser = _command(commands, name, summary, output, source)
    parser.add_argument("--fields", nargs="*", metavar="KEY", help="keep only these fields")
    parser.add_argument("--dtype", choices=["float32", "float64"], help="default: the file's")
    return parser


def _add_info(commands: Any) -> None:
    parser = _command(commands, "info", "show a mesh's fields, size, topology, quality and faults")
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument(
        "--header", action="store_true", help="only list counts, fields, patches, times and regions"
    )
    depth.add_argument("--ranges", action="store_true", help="read the fields, to show their range")
    parser.add_argument(
        "--self-intersections", action="store_true", help="also look for cells that cross"
    )


def _add_prep(commands: Any) -> None:
    summary = "repartition a mesh, add normals and areas, and convert cell fields to points"
    add_preparing_flags(_mesh_writer(commands, "prep", summary).add_argument)


def _add_forces(commands: Any) -> None:
    add = _command(commands, "forces", "integrate pressure and shear over the walls").add_argument
    _add_loads(add, is_required=True)


def _add_score(commands: Any) -> None:
    source = "PREDICTED", "a mesh file, or a folder or glob pattern of runs"
    parser = _command(commands, "score", "compare predictions with the truth", source=source)
    add = parser.add_argument
    add("truth", metavar="TRUTH", help="likewise; runs are paired by their names")
    add("--fields", nargs="+", metavar="KEY", help="default: all that both have")
    add("--layout", metavar="FILE", help="JSON that names the files in each true run's folder")
    add("--no-interior", dest="interior", action="store_false", help="score only the boundaries")
    add("--csv", metavar="FILE", help="write a row for each run")
    add("--plot", metavar="FILE", help="draw predicted against true: .png, .jpg, .pdf or .svg")
    add("--overwrite", action="store_true", help="replace those files if they exist")
    _add_loads(parser.add_argument_group("forces and coefficients").add_argument, is_required=False)


def _add_loads(add: Any, is_required: bool) -> None:
    add("--pressure", required=is_required, metavar="KEY", help="a scalar field")
    add("--shear", metavar="KEY", help="a vector field: the wall's shear stress")
    add(
        "--on",
        choices=["points", "cells"],
        help="for a field that is on both (default: the solver's)",
    )
    add("--reference-pressure", type=number, default=0.0, metavar="P", help="default: 0")
    add("--center", type=number, nargs="+", metavar="X", help="of moments (default: the origin)")
    add("--speed", type=number, metavar="U", help="with --area and --length, gives coefficients")
    add("--area", type=area, metavar="A", help="the reference area, or 'frontal' to measure it")
    add("--length", type=number, metavar="L", help="the reference length")
    add("--density", type=number, default=1.0, metavar="RHO", help="default: 1")
    add("--drag-axis", type=direction, default="x", metavar="DIR", help="default: x")
    add("--lift-axis", type=direction, default="z", metavar="DIR", help="default: z")
    add(
        "--convention",
        choices=["body", "openfoam"],
        help="body: normals point into the fluid, and shear acts on the wall; openfoam: the "
        "opposite of both (default: as the file says)",
    )


def _add_repair(commands: Any) -> None:
    summary = "merge points, remove bad cells, fill small holes and orient"
    add = _mesh_writer(commands, "repair", summary).add_argument
    add(
        "--tolerance",
        type=number,
        metavar="LENGTH",
        help="merge points this close (default: 1e-12 of the bounding diagonal)",
    )
    add("--max-hole-edges", type=count(0), default=10, metavar="N", help="default: 10")
    add(
        "--opposite-duplicates",
        choices=["remove", "keep"],
        help="the second sides of baffles (default: keep those that can carry a load)",
    )
    add("--no-nested", dest="nested", action="store_false", help="turn cavities outward too")


def _add_update(commands: Any) -> None:
    summary = "write a mesh's fields into a solver's case, to start the solver from them"
    parser = commands.add_parser("update-case", help=summary, description=summary.capitalize())
    add = parser.add_argument
    add("source", metavar="IN", help="a mesh file with the case's cells")
    add("case", metavar="CASE", help="an OpenFOAM case, or SU2's .cfg")
    add("--time", type=number, metavar="T", help="the time to write")
    add("--fields", nargs="*", metavar="NAME", help="default: those that the case has")
    add("--points", action="store_true", help="write the points too, which may have moved")
    add("--overwrite", action="store_true", help="replace those fields if the time exists")
    add("--region", metavar="NAME", help="one of an OpenFOAM case's regions")
    _add_running(parser.add_argument_group("options of every command"))


def _add_render(commands: Any) -> None:
    parser = _command(commands, "render", "draw a mesh", "the picture: .png, .jpg, .pdf or .svg")
    color, add = parser.add_mutually_exclusive_group().add_argument, parser.add_argument
    color("--field", metavar="KEY", help="colour by a field; vectors show their norm")
    for name, what in (
        ("patches", "patch"),
        ("partition", "rank"),
        ("halo", "rank, and mark the cells that use ghost points"),
    ):
        color(
            f"--{name}", dest="color_by", action="store_const", const=name, help=f"colour by {what}"
        )
    add("--on", choices=["points", "cells"], help="default: points, for a field that is on both")
    add("--component", type=int, metavar="I", help="show this component of the field")
    add("--parts", type=count(1), metavar="N", help="show the split over N ranks, not this run's")
    add("--repartition", action="store_true", help="reorder the mesh first, as prep does")
    add("--cmap", default="viridis", metavar="NAME", help="a matplotlib colormap")
    add("--vmin", type=number, metavar="V", help="the value of the lowest colour")
    add("--vmax", type=number, metavar="V", help="the value of the highest colour")
    add("--edges", dest="show_edges", action=argparse.BooleanOptionalAction, help="default: if few")
    add("--view", type=direction, metavar="DIR", help="look from here: x, -y, 1,1,0 and so on")
    add("--up", type=direction, metavar="DIR", help="the direction that points up")
    add("--cut", type=direction, metavar="DIR", help="hide the cells on this side of the center")
    add("--center", type=number, nargs="+", metavar="X", help="of the picture and the cut")
    add("--zoom", type=number, default=1.0, metavar="F", help="magnify by this factor")
    add("--size", type=count(1), default=1000, metavar="PIXELS", help="default: 1000")
    add("--title", metavar="TEXT", help="a line above the picture")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="meshdp",
        description="Mesh geometry on one process, on --ranks N, or under 'torchrun -m meshdp'.",
    )
    parser.add_argument("--version", action="version", version=f"meshdp {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    _add_info(commands)
    _add_prep(commands)
    add_curate_command(commands, _mesh_writer)
    _mesh_writer(commands, "convert", "write a mesh in another format")
    _add_update(commands)
    _add_forces(commands)
    _add_score(commands)
    _add_repair(commands)
    _add_render(commands)
    add_cutting_commands(commands, _mesh_writer)
    summary = "compile every kernel into the cache, ahead of a job"
    _add_running(commands.add_parser("compile", help=summary, description=summary.capitalize()))
    return parser
