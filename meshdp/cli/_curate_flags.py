"""The arguments of `meshdp curate`."""

from typing import Any

from meshdp.cli._values import size


def add_preparing_flags(add: Any) -> None:
    """Those that `prep` has too."""
    add(
        "--memory",
        type=size,
        metavar="SIZE",
        help="the most that each process may hold, as in 4GB (default: a share of what is free)",
    )
    add(
        "--walls",
        nargs="*",
        metavar="NAME",
        help="the boundaries that a volume's wall_distance is to (default: those of type wall)",
    )
    add(
        "--labels",
        nargs="+",
        default=(),
        metavar="KEY",
        help="cell fields that take the commonest value at a point, and not the mean",
    )


def add_curate_command(commands: Any, mesh_writer: Any) -> None:
    summary = "prep every run of a data set, and write its normalisation statistics"
    inputs = "RUNS", "a folder of runs, or a glob pattern for them"
    add = mesh_writer(
        commands, "curate", summary, inputs, "the folder for the results"
    ).add_argument
    add("--layout", metavar="FILE", help="JSON that names the files in each run's folder")
    add("--tables", nargs="+", metavar="FILE", help="CSV files that have a row for each run")
    add(
        "--keep-deleted",
        action="store_true",
        help="keep serving the results of runs that have been deleted, as to free their disk",
    )
    add("--no-interior", dest="interior", action="store_false", help="keep only the boundaries")
    add(
        "--no-point-fields",
        dest="point_fields",
        action="store_false",
        help="add no fields to the points: no copies of the cell fields, areas or normals",
    )
    add_preparing_flags(add)
    add(
        "--normalize",
        nargs="*",
        metavar="KEY",
        help="the fields that get statistics (default: all float fields that every run has)",
    )
    add(
        "--normalize-parts",
        nargs="+",
        metavar="NAME",
        help="the parts of each run that the statistics are of (default: all)",
    )
