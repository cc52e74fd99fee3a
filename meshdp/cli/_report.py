"""A command's result, a nested dict, as text or as JSON."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

_INLINE_WIDTH = 76
# How the library's advice reads on the command line.
_AS_FLAGS = {
    "overwrite=True": "--overwrite",
    'convention="openfoam"': "--convention openfoam",
    'convention="body"': "--convention body",
    "repair.repair_mesh": "'meshdp repair'",
    "patches=": "--patches",
    "fields=": "--fields",
    "nested=False": "--no-nested",
    "manifold_dim=": "--manifold-dim ",
    "region=": "--region",
    "layout=": "--layout",
    "interior=False": "--no-interior",
    "time=": "--time",
}


class Table(dict[str, dict[str, Any]]):
    """Rows by name. The text has only the columns that are `shown`, to fit a terminal."""

    def __init__(self, rows: dict[str, dict[str, Any]], shown: Iterable[str]) -> None:
        super().__init__(rows)
        self.shown = list(dict.fromkeys(shown))


def one_line(message: object) -> str:
    text = " ".join(line.strip() for line in str(message).splitlines())
    for advice, flag in _AS_FLAGS.items():
        text = text.replace(advice, flag)
    return text


def _plain(value: Any, finite: bool = False) -> Any:
    if isinstance(value, Table) and not finite:
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(x, finite) for key, x in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(x, finite) for x in value]
    return None if finite and isinstance(value, float) and not math.isfinite(value) else value


def as_json(result: dict[str, Any]) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(_plain(result, finite=True))


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value + 0:.7g}"
    if isinstance(value, dict):
        return ", ".join(f"{key} {_shown(x)}" for key, x in value.items() if x != []) or "none"
    if isinstance(value, list) and all(isinstance(x, str) for x in value):
        return ", ".join(map(_shown, value)) or "none"
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    text = "none" if value is None else str(value)
    return text if text.isprintable() else repr(text)  # names come from files


def _table_lines(table: Table, indent: str) -> Iterator[str]:
    rows = [["", *table.shown]]
    rows += [[name, *(row.get(x, "") for x in table.shown)] for name, row in table.items()]
    texts = [[f"{x + 0:.4g}" if isinstance(x, float) else _shown(x) for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts)]
    for row in texts:
        yield indent + "  ".join(map(str.ljust, row, widths)).rstrip()


def _lines(entries: dict[str, Any], indent: str) -> Iterator[str]:
    width = max(len(_shown(key)) for key in entries)
    is_wide = any(len(_shown(value)) > _INLINE_WIDTH for value in entries.values())
    for key, value in entries.items():
        if isinstance(value, Table) and value:
            yield indent + _shown(key)
            yield from _table_lines(value, indent + "  ")
        elif isinstance(value, dict) and value and (is_wide or not indent):
            yield indent + _shown(key)
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{_shown(key):{width}}  {_shown(value)}"


def as_text(result: dict[str, Any]) -> str:
    """One entry a line, under the names that the JSON has."""
    return "\n".join(_lines(_plain(result), ""))
