"""A run's numbers, from a CSV or JSON file or a solver's history."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from meshdp.core import warn
from meshdp.core.fields import KeyPath, NonTensorData, Traits
from meshdp.core.files import Location, depends_on, naming, probe, read_range
from meshdp.errors import MeshFileError
from meshdp.io._domains.histories import TOTALS, History, history_in
from meshdp.io._domains.run_rows import Columns, is_about_runs, row_of
from meshdp.io._encodings import plain_bytes

ROWS = ("one", "last", "all", "run")
_MOST_BYTES, _MOST_HISTORY_BYTES, _MOST_DEPTH = 1 << 26, 1 << 29, 32
_CSV = ".csv", ".tsv", ".txt"
_DELIMITERS = ",;\t|"
_NUMBER = re.compile(
    r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|nan|inf(?:inity)?)", re.I | re.A
)
_ID = re.compile(r"0\d+|\d{16,}")  # as a number it would lose digits
_WITH_COMMA = re.compile(r"[-+]?\d*,\d+(?:e[-+]?\d+)?", re.I)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,. '’\u202f]\d{3})+([.,]\d+)?")
_Line = tuple[int, list[str]]


def read_tables(
    paths: list[Location], time: float | None = None, rows: str | None = None
) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Nested values by name. Numbers are float64, so that "30" and "30.5" are of one kind.

    OpenFOAM begins a history anew, in another time's folder, at each restart. Those are one table.
    """
    runs: dict[str, list[Location]] = {}
    for path in paths:
        is_restarted = path.suffix == ".dat" and _NUMBER.fullmatch(path.parent.name)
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
            values = _from_json(table.values(rows, time)) if isinstance(table, History) else table
        yield path, values


def run_values(path: Location, names: list[str], key: Any) -> dict[str, Any]:
    """One run's row. A result depends on that alone, and not on the other runs' rows."""
    depends_on(path, row_of_run, names, key)
    with naming(path):
        return _from_columns(*_run_columns(path, names, key))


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
    columns = _columns(_lines(text), may_be_pairs=False)
    return columns, _has_commas(columns)


def lists_runs(path: Location) -> bool:
    """Whether a table that runs share has a row for each, as opposed to values for all."""
    with naming(path):
        return path.suffix.lower() in _CSV and _lists_runs(_text_in(path))


@lru_cache(8)
def _lists_runs(text: str) -> bool:
    return history_in(text) is None and is_about_runs(_columns(_lines(text)))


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
        return _from_json(parsed_json(text))
    history = history_in(text)
    if history is None and suffix == ".dat":
        raise MeshFileError("a .dat table must be OpenFOAM's, with a header '# Time', or SU2's")
    if history and suffix != ".dat" and len(text) <= _MOST_BYTES:  # perhaps from a spreadsheet
        history = history if rows is None and history.names[0] != "Time" else None
    return history or _from_csv(text, rows or "one")


def known_traits(values: dict[str, Any], at: KeyPath = ()) -> dict[KeyPath, Traits]:
    """Those of the totals that tables of forces have."""
    found: dict[KeyPath, Traits] = {}
    for name, x in values.items():
        if isinstance(x, dict):
            found |= known_traits(x, (*at, name))
        elif name in TOTALS and isinstance(x, torch.Tensor) and x.shape[-1:] == (3,):
            found[*at, name] = TOTALS[name]
    return found


def parsed_json(text: str) -> dict[str, Any]:
    """One object, in which no key is repeated."""

    def unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for name in _repeated([name for name, _ in pairs]):
            raise MeshFileError(f"the key {name!r} is there twice")
        return dict(pairs)

    try:
        found = json.loads(text, object_pairs_hook=unrepeated)
    except MeshFileError:
        raise
    except (ValueError, RecursionError) as error:
        raise MeshFileError(f"not valid JSON: {error}") from None
    if isinstance(found, list) and len(found) == 1:  # a table's one record
        found = found[0]
    if not isinstance(found, dict):
        kind = f"list of {len(found)}" if isinstance(found, list) else "single value"
        raise MeshFileError(f"it must hold one JSON object of names and values, not a {kind}")
    return found


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _from_json(value: Any, path: tuple[str, ...] = ()) -> Any:
    name = repr("/".join(path))
    if len(path) > _MOST_DEPTH:
        raise MeshFileError(f"its objects are nested more than {_MOST_DEPTH} deep")
    if isinstance(value, dict):
        return {key: _from_json(x, (*path, key)) for key, x in value.items()}
    if isinstance(value, str):
        return value
    try:
        items = np.array(value, dtype=object)
        kinds = set(map(type, items.ravel()))
    except ValueError:
        kinds = {list}
    if kinds == {str}:
        return NonTensorData(value)
    if kinds == {int} and items.ndim == 0 and abs(value) > 1 << 53:
        return str(value)
    if kinds == {bool} or kinds <= {int, float, type(None)}:
        with suppress(OverflowError):  # null is how JSON's writers spell NaN
            return torch.from_numpy(items.astype(bool if kinds == {bool} else np.float64))
    fault = "is ragged: its lists differ in length" if list in kinds else "is no array of numbers"
    raise MeshFileError(f"{name} {fault}")


def _lines(text: str) -> list[_Line]:
    """The rows that hold something, each with its line's number."""
    lines, delimiter = text.split("\n"), ","
    is_comment = [line.lstrip().startswith("#") for line in lines]
    if stated := re.fullmatch(r"sep=(.)", lines[0].strip('"')):  # Excel's
        is_comment[0] = True
    filled = [x for x, skip in zip(lines, is_comment) if not skip and set(x) & set(_DELIMITERS)]
    with suppress(csv.Error):  # a lone column has none
        delimiter = (
            stated[1] if stated else csv.Sniffer().sniff("".join(filled[:1]), _DELIMITERS).delimiter
        )

    def parsed(rows: list[str]) -> list[_Line]:
        source = io.StringIO("\n".join(rows))
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
        try:
            found = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise MeshFileError(f"line {reader.line_num} is not CSV: {error}") from None
        return [(number, cells) for number, cells in found if any(cells)]

    found = parsed(["" if skip else line for line, skip in zip(lines, is_comment)])
    if found and _is_number(found[0][1][0]):  # NumPy writes its header as a comment
        found[:0] = parsed([line.lstrip("# ") for line in lines[: found[0][0] - 1]])[-1:]
    start = next((i for i, (_, cells) in enumerate(found) if any(cells[1:])), 0)
    is_titled = len(found) > start + 1 and not any(map(_is_number, found[start][1]))
    return found[start:] if is_titled else found


def _is_number(cell: str) -> bool:
    cell = cell.replace("\u2212", "-")
    return any(form.fullmatch(cell) for form in (_NUMBER, _WITH_COMMA, _GROUPED))


def _value(cell: str, line: int, name: str, has_commas: bool) -> Any:
    """A float, a list of them, or text. `has_commas` says that the table has decimal commas."""
    where, plain = f"line {line}: {name!r}", cell.replace("\u2212", "-")
    if not cell:
        warn(f"{where} of a table has no value, so it is NaN")
        return math.nan
    if _GROUPED.fullmatch(plain) and not (_WITH_COMMA if has_commas else _NUMBER).fullmatch(plain):
        raise MeshFileError(
            f"{where} is {cell}, whose separators are ambiguous: write it with a decimal point, "
            "and with no separator between thousands"
        )
    if _WITH_COMMA.fullmatch(plain) or (_NUMBER.fullmatch(plain) and not _ID.fullmatch(plain)):
        return float(plain.lower().replace(",", ".").replace("d", "e"))
    words = re.split(r"[\s,]+", plain[1:-1].strip()) if plain[0] + plain[-1] in ("()", "[]") else []
    if len(words) > 1 and not has_commas and all(map(_NUMBER.fullmatch, words)):
        return [float(word.lower().replace("d", "e")) for word in words]
    return cell


def _columns(lines: list[_Line], may_be_pairs: bool = True) -> dict[str, list[tuple[int, str]]]:
    """Each name's cells with their lines, from a header and rows, or from names beside values."""
    if not lines:
        raise MeshFileError("the table is empty")
    (first, header), width = lines[0], len(lines[0][1])
    for number, cells in lines:
        if any(cells[width:]) or any(header[len(cells) :]):
            raise MeshFileError(
                f"the table is ragged: line {first} has {width} columns, but line {number} has "
                f"{len(cells)}. Each row needs a value for each name; and "
                "numbers with decimal commas need ';' between them"
            )
    used = [i for i in range(width) if any(cells[i : i + 1] > [""] for _, cells in lines)]
    if len(used) > 1 and not header[used[0]] and all(x[used[0]].isdigit() for _, x in lines[1:]):
        del used[0]  # the row numbers that pandas and R write
    lines = [(number, [(cells + [""] * width)[i] for i in used]) for number, cells in lines]
    header = lines[0][1]
    has_names = len(used) == 2 and all(x[0] and not _is_number(x[0]) for _, x in lines)
    if (
        may_be_pairs
        and has_names
        and (_is_number(header[1]) or header[1].lower() in ("value", "values"))
    ):
        lines = lines[not _is_number(header[1]) :]
        columns = [(name, [(number, cell)]) for number, (name, cell) in lines]
    elif not all(header) or any(map(_is_number, header)):
        fault = "a number" if all(header) else "a column with no name"
        raise MeshFileError(f"line {first} must be the header, but it has {fault}")
    else:
        columns = [(x, [(n, cells[i]) for n, cells in lines[1:]]) for i, x in enumerate(header)]
    for name in _repeated([name for name, _ in columns]):
        raise MeshFileError(f"the table is ambiguous: the name {name!r} is there twice")
    if not columns or not columns[0][1]:
        raise MeshFileError("the table has a header, but no row of values")
    return dict(columns)


def _from_csv(text: str, rows: str) -> dict[str, Any]:
    lines = _lines(text)
    columns = _columns(lines)
    if (
        len(columns) == 1
        and len(words := lines[-1][1][0].split()) > 1
        and all(map(_is_number, words))
    ):
        raise MeshFileError("its columns are set apart by spaces; use commas, ';' or tabs")
    if rows == "one" and (count := len(next(iter(columns.values())))) > 1:
        raise MeshFileError(
            f"the table is ambiguous: it has {count} rows, and a run's numbers are one. In the "
            'layout, write {"path": ..., "rows": "last"} for the last, or "all" for whole columns. '
            '"run" finds the run\'s own row. Names beside their values need the header '
            '"name,value", or none'
        )
    return _from_columns(columns, rows, _has_commas(columns))


def _has_commas(columns: Columns) -> bool:
    cells = (cell for column in columns.values() for _, cell in column)
    return any(_WITH_COMMA.fullmatch(x) and not _GROUPED.fullmatch(x) for x in cells)


def _from_columns(columns: Columns, rows: str, has_commas: bool) -> dict[str, Any]:
    found = {}
    for name, column in columns.items():
        column = column if rows == "all" else column[-1:]
        values = [_value(cell, line, name, has_commas) for line, cell in column]
        if len({isinstance(x, str) for x in values}) > 1:
            line, cell = next(pair for pair, x in zip(column, values) if isinstance(x, str))
            raise MeshFileError(f"line {line}: {name!r} is {cell!r}, in a column of numbers")
        found[name] = _from_json(values if rows == "all" else values[0], (name,))
    return found
