"""A layout: which of a run's files is which part, and which hold its numbers."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from meshdp.core import require_choice
from meshdp.core.cells import INTERIOR
from meshdp.core.files import Location, located, naming, split_pattern
from meshdp.errors import MeshFileError, MeshFileNotFoundError, MeshTypeError, MeshValueError
from meshdp.io._domains.json_tables import parsed_json
from meshdp.io._domains.run_rows import names_of_run
from meshdp.io._domains.tables import ROWS, lists_runs, read_tables, run_values
from meshdp.io._encodings import plain_bytes
from meshdp.io._formats import FORMATS, is_bare_archive, suffix_of
from meshdp.io._opening import files_matching, is_there
from meshdp.io._packed import plain_name

_READING = ("manifold_dim", "patches", "time", "region")
_OPTIONS = {
    "domain": _READING,
    INTERIOR: _READING,
    "boundaries": _READING,
    "global_data": ("rows", "key"),
}
_MOST_LISTED = 4


class Entry(NamedTuple):
    """A glob pattern, the name that the layout gives it, if any, and how to read its files."""

    name: str | None
    pattern: str
    options: dict[str, Any]


def _is_one_entry(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike)) or (isinstance(value, Mapping) and "path" in value)


def _entry(key: str, name: str | None, value: Any) -> Entry:
    options = dict(value) if isinstance(value, Mapping) else {"path": value}
    pattern = options.pop("path", None)
    if not isinstance(pattern, (str, os.PathLike)) or not os.fspath(pattern):
        raise MeshTypeError(
            f'the layout\'s {name or key!r} must be a glob pattern, or a dict with a "path"; '
            f"got {value!r:.80}"
        )
    for option in options:
        require_choice(option, f"an option of the layout's {name or key!r}", _OPTIONS[key])
    require_choice(options.get("rows", "one"), "rows", ROWS)
    if (columns := options.get("key")) is not None:
        listed = columns if isinstance(columns, (list, tuple)) else [columns]
        if not listed or not all(isinstance(x, str) for x in listed):
            raise MeshTypeError(f'a table\'s "key" must name columns, got {columns!r:.80}')
        require_choice(options.setdefault("rows", "run"), 'rows, beside a "key"', ["run"])
    return Entry(name, os.fspath(pattern), options)


def entries(layout: Mapping[str, Any], key: str) -> list[Entry]:
    """Those under one of a layout's keys. A name may have a list of them."""
    value = layout.get(key)
    if value is None:
        return []
    if key in ("domain", INTERIOR):
        return [_entry(key, None, value)]
    named: Any = value if isinstance(value, Mapping) and not _is_one_entry(value) else {None: value}
    return [
        _entry(key, name, each)
        for name, listed in named.items()
        for each in (listed if isinstance(listed, (list, tuple)) else [listed])
    ]


def checked_layout(layout: Any) -> dict[str, Any]:
    """From a dict, or from the path of one in JSON."""
    if not isinstance(layout, Mapping):
        with naming(path := located(layout)):
            return checked_layout(parsed_json(plain_bytes(path.read_bytes()).decode()))
    for key in layout:
        require_choice(key, "a layout's key", _OPTIONS)
    found = {key: entries(layout, key) for key in _OPTIONS}
    if not (found["domain"] or found[INTERIOR] or found["boundaries"]):
        raise MeshValueError('a layout needs an "interior", "boundaries" or a "domain"')
    if found["domain"] and found[INTERIOR]:
        raise MeshValueError('a layout has a "domain" or an "interior", not both')
    return dict(layout)


def files_of(folder: Location, entry: Entry) -> list[Location]:
    """At least one, in sorted order. A file's own name need not be a valid pattern."""
    pattern = entry.pattern.replace("\\", "/")
    is_whole = pattern.startswith(("/", "~")) or "://" in pattern
    exact = located(pattern) if is_whole else folder / pattern
    if not re.search(r"[*?]", pattern) and is_there(exact):
        return [exact]
    if found := files_matching(*split_pattern(exact) if is_whole else (folder, pattern)):
        return found
    if not folder.is_dir():
        raise MeshFileNotFoundError(f"{folder} is no folder, in which a layout could find files")
    raise MeshFileNotFoundError(f"{folder}: no file matches the layout's {entry.pattern!r}")


def one_file_of(folder: Location, entry: Entry) -> Location:
    if len(found := files_of(folder, entry)) > 1:
        names = ", ".join(path.name for path in found[:_MOST_LISTED])
        raise MeshFileError(
            f"{folder}: the layout's {entry.pattern!r} must match one file, but matches "
            f"{len(found)}: {names}{', ...' * (len(found) > _MOST_LISTED)}"
        )
    return found[0]


def stem_of(path: Location) -> str:
    """Without the endings of its format, of packing and of parts."""
    if path.is_dir():
        return path.stem
    name = plain_name(path.name)
    return (
        name if is_bare_archive(path.name) else Path(re.sub(r"(?i)\.(h5|series)$", "", name)).stem
    )


def boundary_files(folder: Location, layout: Mapping) -> dict[str, list[tuple[Location, dict]]]:
    """Each boundary's files, with their options. A file with no name is named by its stem."""
    found: dict[str, list[tuple[Location, dict]]] = {}
    for entry in entries(layout, "boundaries"):
        for path in files_of(folder, entry):
            files = found.setdefault(name := entry.name or stem_of(path), [])
            if files and entry.name is None and files[0][0] != path:
                raise MeshFileError(f"both {files[0][0]} and {path} would be the boundary {name!r}")
            files += [(path, entry.options)] * ((path, entry.options) not in files)
    return found


def global_values(
    folder: Location, layout: Mapping, time: float | None, run: Location | None = None
) -> dict[str, Any]:
    """The tables' values. Those of a named entry are a group of that name.

    `run` is given if it isn't the folder. A table outside the run may have a row for each run.
    """
    values: dict[str, Any] = {}
    origins: dict[tuple, Location] = {}
    for entry in entries(layout, "global_data"):
        paths, rows = files_of(folder, entry), entry.options.get("rows", run and "run")
        shared = paths if rows == "run" else []
        if rows is None:
            shared = [x for x in paths if _is_outside(x, folder) and lists_runs(x)]
        tables = [*read_tables([x for x in paths if x not in shared], time, rows)]
        for path in shared:
            tables.append((path, run_values(path, _names(run or folder), entry.options.get("key"))))
        for path, table in tables:
            _add(values, table if entry.name is None else {entry.name: table}, (), path, origins)
    return values


def _plain(path: Location) -> Location:
    """Whole, and with no "..". Links stay, since they name a run as the user knows it."""
    return Path(os.path.abspath(path)) if isinstance(path, Path) else path


def _is_outside(path: Location, folder: Location) -> bool:
    return not str(_plain(path)).startswith(os.path.join(str(_plain(folder)), ""))


def _names(run: Location) -> list[str]:
    run = _plain(run)
    is_plain_folder = run.is_dir() and suffix_of(run.name) not in FORMATS
    return [run.name] if is_plain_folder else names_of_run(stem_of(run), run.parent.name)


def is_same_value(a: Any, b: Any) -> bool:
    """Of tensors or texts. NaN equals NaN."""
    return repr(getattr(a, "tolist", lambda: a)()) == repr(getattr(b, "tolist", lambda: b)())


def _add(values: dict, new: dict, at: tuple, path: Location, origins: dict) -> None:
    for name, value in new.items():
        other = origins.setdefault((*at, name), path)
        if isinstance(value, dict) and isinstance(values.setdefault(name, {}), dict):
            _add(values[name], value, (*at, name), path, origins)
        elif not is_same_value(values.setdefault(name, value), value):
            raise MeshFileError(
                f"{other.name} and {path.name} give {name!r} different values. Match only one, or "
                f'name a group for each: "global_data": {{"a": "{other.name}", "b": "{path.name}"}}'
            )
