"""An EnSight case file, which names the files of the geometry and of each variable, by time."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from meshdp.core.files import depends_on
from meshdp.errors import MeshFileError
from meshdp.io._encodings import decoded
from meshdp.io._times import same_time

_WORD = re.compile(r'"([^"]*)"|(\S+)')
_VARIABLE = re.compile(r"(complex )?(scalar|vector|tensor symm|tensor asym) per (node|element)")
_WIDTHS = {"scalar": 1, "vector": 3, "tensor symm": 6, "tensor asym": 9}


class Source(NamedTuple):
    """A file's name, with stars for a step's number, and its sets of times and of files."""

    pattern: str
    time_set: str | None = None
    file_set: str | None = None


class Place(NamedTuple):
    path: Path
    step: int | None  # within the file, if it holds several


class Variable(NamedTuple):
    name: str
    source: Source
    width: int
    on_cells: bool


@dataclass
class _TimeSet:
    times: list[float] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    start: int = 0
    increment: int = 1


def _numbers(words: list[str], key: str) -> list[float]:
    try:
        found = [float(word.lower().replace("d", "e")) for word in words]
    except ValueError:
        found = []
    if not found or not all(abs(x) < 1e300 for x in found):
        raise MeshFileError(f"{key!r} must be followed by numbers")
    return found


def _sets(words: list[str], n_others: int) -> tuple[list[str], list[str]]:
    """The numbers of up to two sets, which come first, and the other words."""
    count = 0
    while count < min(2, len(words) - n_others) and words[count].isdecimal():
        count += 1
    return [word.lstrip("0") for word in words[:count]], words[count:]


class Case:
    def __init__(self, path: Path) -> None:
        self.folder, self.is_gold = path.parent, False
        self.variables: list[Variable] = []
        self.constants: list[tuple[str, str | None, list[float]]] = []
        self.skipped: list[str] = []
        self.cells_step: int | None = None  # the one step that has cells, if only points move
        self._time_sets: dict[str, _TimeSet] = {}
        self._file_sets: dict[str, list[list[int]]] = {}  # each file's number, and count of steps
        self.model = Source("")
        for section, key, words in self._entries(decoded(path.read_bytes())):
            self._add(section, key, words)
        if not self.model.pattern:
            raise MeshFileError("not an EnSight case, or a truncated one: it has no 'model:'")

    @staticmethod
    def _entries(text: str) -> list[tuple[str, str, list[str]]]:
        """Each `key: words` with its section. A list of numbers may go on over several lines."""
        section, found = "", list[tuple[str, str, list[str]]]()
        for line in (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines()):
            key, colon, rest = line.partition(":")
            words = [a or b for a, b in _WORD.findall(rest if colon else line)]
            if colon:
                found.append((section, " ".join(key.lower().split()), words))
            elif line[:1].isalpha():
                section = line.upper()
            elif found:
                found[-1][2].extend(words)
        return found

    def _add(self, section: str, key: str, words: list[str]) -> None:
        if key == "type":
            self.is_gold = "gold" in " ".join(words).lower()
            if "master_server" in " ".join(words).lower():
                raise MeshFileError("it lists the cases of several servers: read one of those")
        elif key == "model" and words:
            if "change_coords_only" in words[1:]:
                at = words.index("change_coords_only", 1)
                self.cells_step = int(_numbers(words[at + 1 :] or ["0"], key)[0])
                words = words[:at]
            sets, words = _sets(words, 1)
            self.model = Source(" ".join(words), *sets)
        elif section == "TIME":
            self._add_times(key, words)
        elif section == "FILE":
            self._add_files(key, int(_numbers(words, key)[0]))
        elif (kind := _VARIABLE.fullmatch(key)) and len(words) > (3 if kind[1] else 1):
            ends = ("_r", "_i") if kind[1] else ("",)
            sets, words = _sets(words[: -1 if kind[1] else None], 1 + len(ends))
            for end, file in zip(ends, words[-len(ends) :]):
                name, source = " ".join(words[: -len(ends)]) + end, Source(file, *sets)
                self.variables.append(Variable(name, source, _WIDTHS[kind[2]], kind[3] != "node"))
        elif key.startswith("constant per case") and len(words) > 1:
            sets, (name, *words) = _sets(words, 2)
            words = self._words_in(words[0]) if key.endswith("file") else words
            self.constants.append((name, next(iter(sets), None), _numbers(words, key)))
        elif section in ("GEOMETRY", "VARIABLE", "MATERIAL"):
            self.skipped.append(" ".join([key + ":", *_sets(words, 1)[1][:1]]))

    def _words_in(self, name: str) -> list[str]:
        return decoded(self._existing(name).read_bytes()).split()

    def _add_times(self, key: str, words: list[str]) -> None:
        if key == "time set" or not self._time_sets:
            self._time_sets[words[0].lstrip("0") if key == "time set" and words else "1"] = (
                _TimeSet()
            )
        own = [*self._time_sets.values()][-1]
        if key.endswith(" file"):
            key, words = key.removesuffix(" file"), self._words_in(" ".join(words))
        if key == "time values":
            own.times = _numbers(words, key)
        elif key == "filename numbers":
            own.numbers = [*map(int, _numbers(words, key))]
        elif key == "filename start number":
            own.start = int(_numbers(words, key)[0])
        elif key == "filename increment":
            own.increment = int(_numbers(words, key)[0])

    def _add_files(self, key: str, number: int) -> None:
        if key == "file set" or not self._file_sets:
            self._file_sets[str(number) if key == "file set" else "1"] = []
        own = [*self._file_sets.values()][-1]
        if key == "filename index" or (key == "number of steps" and not own):
            own.append([number, 0])
        if key == "number of steps":
            own[-1][1] = number

    def _time_set(self, source: Source) -> _TimeSet | None:
        if source.time_set is None:
            return next(iter(self._time_sets.values()), None) if "*" in source.pattern else None
        found = self._time_sets.get(source.time_set)
        if not (found and found.times) and ("*" in source.pattern or source.file_set):
            raise MeshFileError(f"truncated or damaged: time set {source.time_set} has no times")
        return found

    def times(self) -> list[float]:
        sources = [self.model, *(variable.source for variable in self.variables)]
        sources += [Source("", time_set) for _, time_set, _ in self.constants]
        sets = [own for own in map(self._time_set, sources) if own] or self._time_sets.values()
        return sorted({time for own in sets for time in own.times})

    def step(self, source: Source, time: float | None, may_be_earlier: bool = False) -> int | None:
        """None if the source has only other times. One that has a single step never changes."""
        own = self._time_set(source)
        if own is None or time is None or len(own.times) < 2:
            return 0
        if exact := [i for i, other in enumerate(own.times) if same_time(other, time)]:
            return exact[-1]
        return max(int(np.searchsorted(own.times, time)) - 1, 0) if may_be_earlier else None

    def place(self, source: Source, step: int) -> Place:
        own, inner = self._time_set(source) or _TimeSet(), None
        number = own.numbers[step] if step < len(own.numbers) else own.start + step * own.increment
        if source.file_set is not None:
            inner = step
            for number, count in self._file_sets.get(source.file_set, ()):  # noqa: B007
                if inner < count:
                    break
                inner -= count
        name = re.sub(r"\*+", lambda stars: f"{number:0{len(stars[0])}}", source.pattern)
        return Place(self._existing(name), inner)

    def _existing(self, name: str) -> Path:
        path = self.folder / name.replace("\\", "/")
        if not (name.isprintable() and len(name) < 1024 and path.is_file()):
            raise MeshFileError(f"its file {name[:200]} is missing")
        depends_on(path)
        return path
