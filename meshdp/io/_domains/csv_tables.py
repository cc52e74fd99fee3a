"""Parsing a table of text, with any delimiter and either decimal mark."""

import csv
import io
import math
import re
from contextlib import suppress
from typing import Any

from meshdp.core import warn
from meshdp.errors import MeshFileError
from meshdp.io._domains.json_tables import from_json, repeated_names
from meshdp.io._domains.run_rows import Columns

_DELIMITERS = ",;\t|"


NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|nan|inf(?:inity)?)", re.I | re.A)


_ID = re.compile(r"0\d+|\d{16,}")  # as a number it would lose digits


_WITH_COMMA = re.compile(r"[-+]?\d*,\d+(?:e[-+]?\d+)?", re.I)


_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,. '’\u202f]\d{3})+([.,]\d+)?")


_Line = tuple[int, list[str]]


def csv_lines(text: str) -> list[_Line]:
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
    return any(form.fullmatch(cell) for form in (NUMBER, _WITH_COMMA, _GROUPED))


def _value(cell: str, line: int, name: str, has_commas: bool) -> Any:
    """A float, a list of them, or text. `has_commas` says that the table has decimal commas."""
    where, plain = f"line {line}: {name!r}", cell.replace("\u2212", "-")
    if not cell:
        warn(f"{where} of a table has no value, so it is NaN")
        return math.nan
    if _GROUPED.fullmatch(plain) and not (_WITH_COMMA if has_commas else NUMBER).fullmatch(plain):
        raise MeshFileError(
            f"{where} is {cell}, whose separators are ambiguous: write it with a decimal point, "
            "and with no separator between thousands"
        )
    if _WITH_COMMA.fullmatch(plain) or (NUMBER.fullmatch(plain) and not _ID.fullmatch(plain)):
        return float(plain.lower().replace(",", ".").replace("d", "e"))
    words = re.split(r"[\s,]+", plain[1:-1].strip()) if plain[0] + plain[-1] in ("()", "[]") else []
    if len(words) > 1 and not has_commas and all(map(NUMBER.fullmatch, words)):
        return [float(word.lower().replace("d", "e")) for word in words]
    return cell


def csv_columns(lines: list[_Line], may_be_pairs: bool = True) -> dict[str, list[tuple[int, str]]]:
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
    for name in repeated_names([name for name, _ in columns]):
        raise MeshFileError(f"the table is ambiguous: the name {name!r} is there twice")
    if not columns or not columns[0][1]:
        raise MeshFileError("the table has a header, but no row of values")
    return dict(columns)


def from_csv(text: str, rows: str) -> dict[str, Any]:
    lines = csv_lines(text)
    columns = csv_columns(lines)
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
    return from_columns(columns, rows, has_decimal_commas(columns))


def has_decimal_commas(columns: Columns) -> bool:
    cells = (cell for column in columns.values() for _, cell in column)
    return any(_WITH_COMMA.fullmatch(x) and not _GROUPED.fullmatch(x) for x in cells)


def from_columns(columns: Columns, rows: str, has_commas: bool) -> dict[str, Any]:
    found = {}
    for name, column in columns.items():
        column = column if rows == "all" else column[-1:]
        values = [_value(cell, line, name, has_commas) for line, cell in column]
        if len({isinstance(x, str) for x in values}) > 1:
            line, cell = next(pair for pair, x in zip(column, values) if isinstance(x, str))
            raise MeshFileError(f"line {line}: {name!r} is {cell!r}, in a column of numbers")
        found[name] = from_json(values if rows == "all" else values[0], (name,))
    return found
