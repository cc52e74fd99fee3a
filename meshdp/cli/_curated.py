"""The folder that `meshdp curate` fills: its runs' names, and the record of each."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from meshdp import io
from meshdp.core import warn
from meshdp.core.files import Location, Url, concurrently, names_in, naming, write_whole
from meshdp.datapipes import listed_runs
from meshdp.errors import MeshFileExistsError, MeshValueError

_RECORDS, STATISTICS = ".curate", "statistics.json"


def named_runs(source: Location, target: Location | None, by_layout: bool) -> dict[str, Location]:
    """Each by its path below the folder or before the pattern, so that no other run affects it."""
    results = target and target.resolve()
    if source.resolve() == results:
        raise MeshValueError(f"{target} holds the runs: the results need a folder of their own")
    paths, top = listed_runs(source, by_layout), source
    if paths == [source] and not (by_layout and source.is_dir()):
        top = source.parent
    while not top.exists() and re.search(r"[*?[]", str(top)):
        top = top.parent
    paths = [path for path in paths if results not in (path.resolve(), path.parent.resolve())]
    runs: dict[str, Location] = {}
    for path in paths:
        name = "_".join(path.relative_to(top).parts)  # type: ignore[arg-type]
        if not by_layout and not (path.is_dir() and io.is_openfoam(path)):
            name = re.sub(r"(?i)\.[^.]+(\.gz|\.h5)?$", "", name)
        if runs.setdefault(name, path) != path:
            raise MeshValueError(
                f"{runs[name]} and {path.name} would both become {name}.mdp: choose one kind by a "
                "pattern, such as 'runs/*.vtu'"
            )
    if not by_layout and top == source:
        known = {target and target.name, *runs, *(path.name for path in paths)}
        others = [x for x in names_in(source, True) if x not in known and not x.startswith(".")]
        if others:
            warn(f"these folders are no cases, and need --layout to be runs: {', '.join(others)}")
    return runs


def _files(path: Location) -> Iterator[tuple]:
    if isinstance(path, Url):
        for name, status in path.entries().items() if path.is_dir() else [("", path.stat())]:
            yield from _files(path / name) if status.is_folder else [(name, status.st_size)]
    else:
        for file in [path, *sorted(path.rglob("*"))]:
            if file.is_file():
                yield file.name, file.stat().st_size, file.stat().st_mtime_ns


def _fingerprint(path: Location) -> str:
    """Changes when the run's files do. A .foam file stands for its folder."""
    path = path.parent if path.is_file() and io.is_openfoam(path) else path
    return hashlib.sha256(json.dumps(list(_files(path))).encode()).hexdigest()


class Job:
    """The output folder. A run's record is written before its mesh, and filled in after it."""

    def __init__(self, target: Location, options: dict[str, Any], overwrite: bool) -> None:
        self.target, self.overwrite = target, overwrite
        self.options = json.loads(json.dumps(options, default=os.fspath))

    def output(self, name: str) -> Location:
        return self.target / f"{name}.mdp"

    def _record(self, name: str) -> dict | None:
        with suppress(FileNotFoundError):
            with suppress(ValueError):
                found = json.loads((self.target / _RECORDS / f"{name}.json").read_bytes())
                return found if isinstance(found, dict) else {}
            return {}
        return None

    def open(self, names: list[str]) -> None:
        """Refuse at once what would be refused for every run, or only at the end."""
        with naming(self.target):
            is_ours = (self.target / _RECORDS).exists()
            if not (is_ours or self.overwrite) and (self.target / STATISTICS).exists():
                raise MeshFileExistsError(f"{STATISTICS} exists; pass overwrite=True to replace it")
            records = concurrently(self.target, (lambda x=x: self._record(x) for x in names))  # type: ignore[misc]
            for name, record in zip(names, records) if not self.overwrite else ():
                before = record["options"] if record and "parts" in record else self.options
                for option in (x for x in self.options if before.get(x) != self.options[x]):
                    raise MeshFileExistsError(
                        f"{name}.mdp was curated with {option} {before.get(option)}, not "
                        f"{self.options[option]}; pass overwrite=True to curate the runs again"
                    )
            (self.target / _RECORDS).mkdir(parents=True, exist_ok=True)

    def begin(self, name: str, path: Location) -> dict:
        """The run's record, which has "parts" if it is finished."""
        with naming(path):
            wanted = {"options": self.options, "files": _fingerprint(path)}
        record, exists = self._record(name), self.output(name).exists()
        if (
            exists
            and record
            and "parts" in record
            and all(record.get(k) == wanted[k] for k in wanted)
        ):
            return record
        if exists and record is None and not self.overwrite:
            raise MeshFileExistsError(
                f"{self.output(name)} exists; pass overwrite=True to replace it"
            )
        return wanted

    def note(self, name: str, record: dict) -> None:
        write_whole(self.target / _RECORDS / f"{name}.json", json.dumps(record).encode(), True)
