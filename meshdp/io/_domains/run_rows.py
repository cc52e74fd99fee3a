"""Finding a run's row in a table that has one for each run."""

import re
from collections.abc import Mapping, Sequence

from meshdp.errors import MeshFileError

Columns = Mapping[str, Sequence[tuple[int, str]]]  # each name's cells, with their lines

# The headers of a column that numbers the runs, in lower case and with only their letters.
_NUMBERING = re.compile(
    r"(run|case|design|experiment|sample|sim|simulation|variant)(id|no|num|number|index)?|id"
)
_NUMBER = re.compile(r"(?:(?<![^\W_])-)?[0-9]+(?:\.[0-9]+)?")
_MOST_LISTED = 4


def _numbers(text: str) -> list[float]:
    return [*map(float, _NUMBER.findall(text))]


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text.lower()))


def is_about_runs(columns: Columns) -> bool:
    """Whether it has several rows, or says that its one row is of a certain run."""
    is_numbered = any(_letters(name).startswith("run") for name in _numbering(columns))
    return is_numbered or len(next(iter(columns.values()))) > 1


def _numbering(columns: Columns) -> list[str]:
    return [name for name in columns if _NUMBERING.fullmatch(_letters(name))]


def names_of_run(own: str, folder: str) -> list[str]:
    """A lone file may be named after its content, as in run_3/wall.vtp or run_3/wall_3.vtp."""
    return [own, folder] if _numbers(own) in ([], _numbers(folder)) else [own]


def _by_name(columns: Columns, name: str) -> set[int]:
    """A cell may have a file's extension too."""
    if not _letters(name):
        return set()
    form = re.compile(re.escape(name) + r"(\.[A-Za-z]\w*)*")
    return {i for cells in columns.values() for i, (_, x) in enumerate(cells) if form.fullmatch(x)}


def _by_numbers(columns: Columns, keys: Sequence[str], name: str, is_exact: bool) -> set[int]:
    """The rows whose keys have the name's numbers, or its first ones, and only letters of its."""
    numbers, letters, found = _numbers(name), _letters(name), set()
    for row, cells in enumerate(zip(*(columns[key] for key in keys))):
        own = [number for _, cell in cells for number in _numbers(cell)]
        if own and own == (numbers if is_exact else numbers[: len(own)]):
            words = [_letters(cell) for _, cell in cells]
            if all(word in ("", letters) if is_exact else word in letters for word in words):
                found.add(row)
    return found


def row_of(columns: Columns, names: Sequence[str], key: str | Sequence[str] | None) -> int:
    """By the first of the run's `names` that any row has, or else by the numbers in them."""
    keys = [key] if isinstance(key, str) else list(key or ())
    for absent in (x for x in keys if x not in columns):
        raise MeshFileError(f"it has no column {absent!r}, only {', '.join(map(repr, columns))}")
    searched = {x: columns[x] for x in keys} or columns
    tries = [_by_name(searched, name) for name in names if len(keys) < 2]
    for name in names:
        sets = [keys] if keys else [[x] for x in _numbering(columns)]
        tries.append(set().union(*(_by_numbers(columns, x, name, not keys) for x in sets)))
    rows = sorted(next(filter(None, tries), ()))
    advice = 'a table\'s "key" can name the columns that tell the runs apart'
    if not rows:
        raise MeshFileError(
            f"no row is of the run {names[0]!r}, by its name or its number"
            + f"; {advice}" * (not keys)
        )
    if len(rows) > 1:
        lines = [str(next(iter(columns.values()))[row][0]) for row in rows]
        listed = ", ".join(lines[:_MOST_LISTED]) + ", ..." * (len(rows) > _MOST_LISTED)
        raise MeshFileError(f"lines {listed} are all of the run {names[0]!r}; {advice}")
    return rows[0]
