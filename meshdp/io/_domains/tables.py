"""A run's numbers, from a CSV or JSON file or a solver's history."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import torch

from meshdp.core.fields import KeyPath, Traits
from meshdp.core.files import Location, depends_on, naming, probe, read_range
from meshdp.errors import MeshFileError
from meshdp.io._domains.csv_tables import (
    NUMBER,
    csv_columns,
    csv_lines,
    from_columns,
    from_csv,
    has_decimal_commas,
)
from meshdp.io._domains.histories import TOTALS, History, history_in
from meshdp.io._domains.json_tables import from_json, parsed_json
from meshdp.io._domains.run_rows import is_about_runs, row_of
from meshdp.io._encodings import plain_bytes

ROWS = ("one", "last", "all", "run")
_MOST_BYTES, _MOST_HISTORY_BYTES = 1 << 26, 1 << 29
_CSV = ".csv", ".tsv", ".txt"


def read_tables(
    paths: list[Location], time: float | None = None, rows: str | None = None
) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Nested values by name. Numbers are float64, so that "30" and "30.5" are of one kind.

    OpenFOAM begins a history anew, in another time's folder, at each restart. Those are one table.
    """
    runs: dict[str, list[Location]] = {}
    for path in paths:
        is_restarted = path.suffix == ".dat" and NUMBER.fullmatch(path.parent.name)
        key = f"{path.parent.parent}/*/{path.name}" if is_restarted else str(path)
        runs.setdefault(key, []).append(path)
    for run in runs.values():
        table: Any = None
        for path in sorted(run, key=lambda x: float(x.parent.name)) if run[1:] else run:
            with naming(path):
                found = _table_in(path, rows)
                if table and not (isinstance(table, History) and isinstance(found, History)):
                    raise MeshFileError("several tables have its name; match only one")
                table = table.continued_by(found) if table else found
        with naming(path):
            values = from_json(table.values(rows, time)) if isinstance(table, History) else table
        yield path, values


def run_values(path: Location, names: list[str], key: Any) -> dict[str, Any]:
    """One run's row. A result depends on that alone, and not on the other runs' rows."""
    depends_on(path, row_of_run, names, key)
    with naming(path):
        return from_columns(*_run_columns(path, names, key))


@probe
def row_of_run(path: Location, names: list[str], key: Any) -> Any:
    columns, _, has_commas = _run_columns(path, names, key)
    return [(name, cell) for name, [(_, cell)] in columns.items()], has_commas


def _run_columns(path: Location, names: list[str], key: Any) -> tuple[dict, str, bool]:
    if path.suffix.lower() not in _CSV:
        raise MeshFileError("a table with a row for each run must be a .csv, .tsv or .txt file")
    columns, has_commas = _of_runs(_text_in(path))
    row = row_of(columns, names, key)
    return {name: cells[row : row + 1] for name, cells in columns.items()}, "one", has_commas


@lru_cache(8)
def _of_runs(text: str) -> tuple[dict[str, list[tuple[int, str]]], bool]:
    """Kept, as each sample of a data set asks for it."""
    columns = csv_columns(csv_lines(text), may_be_pairs=False)
    return columns, has_decimal_commas(columns)


def lists_runs(path: Location) -> bool:
    """Whether a table that runs share has a row for each, as opposed to values for all."""
    with naming(path):
        return path.suffix.lower() in _CSV and _lists_runs(_text_in(path))


@lru_cache(8)
def _lists_runs(text: str) -> bool:
    return history_in(text) is None and is_about_runs(csv_columns(csv_lines(text)))


def _text_in(path: Location) -> str:
    suffix, size = path.suffix.lower(), path.stat().st_size
    if suffix not in (*_CSV, ".json", ".dat"):
        raise MeshFileError("global data must be a .csv, .tsv, .txt, .json or .dat file")
    most = _MOST_BYTES
    if size > most and history_in(plain_bytes(read_range(path, 0, 1 << 16)).decode()):
        most = _MOST_HISTORY_BYTES
    if size > most:
        raise MeshFileError(f"it is over {most >> 20} MB, too large for a run's numbers")
    return plain_bytes(path.read_bytes()).decode()


def _table_in(path: Location, rows: str | None) -> History | dict[str, Any]:
    depends_on(path)
    suffix, text = path.suffix.lower(), _text_in(path)
    if suffix == ".json":
        return from_json(parsed_json(text))
    history = history_in(text)
    if history is None and suffix == ".dat":
        raise MeshFileError("a .dat table must be OpenFOAM's, with a header '# Time', or SU2's")
    if history and suffix != ".dat" and len(text) <= _MOST_BYTES:  # perhaps from a spreadsheet
        history = history if rows is None and history.names[0] != "Time" else None
    return history or from_csv(text, rows or "one")


def known_traits(values: dict[str, Any], at: KeyPath = ()) -> dict[KeyPath, Traits]:
    """Those of the totals that tables of forces have."""
    found: dict[KeyPath, Traits] = {}
    for name, x in values.items():
        if isinstance(x, dict):
            found |= known_traits(x, (*at, name))
        elif name in TOTALS and isinstance(x, torch.Tensor) and x.shape[-1:] == (3,):
            found[*at, name] = TOTALS[name]
    return found
