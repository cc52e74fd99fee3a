"""The folder that `meshdp curate` fills, with the record of each run.

A record is written before its mesh, and filled in after it. A result that no longer holds is *set
aside* in a hidden folder, and comes back if its files and the flags do, since the user may have no
other copy of that run.
"""

import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from meshdp.cli._sources import source_of, state_of
from meshdp.core import warn
from meshdp.core.files import Location, Url, concurrently, located, names_in, naming, write_whole
from meshdp.errors import MeshFileExistsError, MeshOSError

_RECORDS, _ASIDE, _HEAD, STATISTICS = ".curate", "aside", "manifest.json", "statistics.json"


class OutOfReachError(MeshOSError):
    """A run that can't be looked at, so that nothing is known against its result."""


def _record_in(file: Location) -> dict | None:
    with suppress(FileNotFoundError):
        with suppress(ValueError):
            found = json.loads(file.read_bytes())
            return found if isinstance(found, dict) else {}
        return {}
    return None


def _remove(mesh: Location) -> None:
    if isinstance(mesh, Url):
        (mesh / _HEAD).unlink(missing_ok=True)
        concurrently(mesh, ((mesh / name).unlink for name in mesh.files()))
    elif mesh.is_dir() and not mesh.is_symlink():
        shutil.rmtree(mesh)
    else:
        mesh.unlink(missing_ok=True)


def _move(mesh: Location, target: Any) -> None:
    """In an object store a copy is no mesh until its head arrives."""
    _remove(target)
    if isinstance(mesh, Path):
        mesh.rename(target)
        return
    names = mesh.files()
    for own in ([x for x in names if x != _HEAD], [x for x in names if x == _HEAD]):
        concurrently(mesh, (partial((target / x).copy_from, mesh / x) for x in own))
    _remove(mesh)


class Job:
    """One command's work on the folder. Only the first rank calls what reads or changes it."""

    def __init__(
        self, top: Location, target: Location, options: dict[str, Any], overwrite: bool
    ) -> None:
        self.top, self.target, self.overwrite = top, target, overwrite
        self.options = json.loads(json.dumps(options, default=os.fspath))
        self._records, self._aside = target / _RECORDS, target / _RECORDS / _ASIDE
        self._earlier_tops: set[str] = set()  # where this job's runs were before

    def output(self, name: str) -> Location:
        return self.target / f"{name}.mdp"

    def _record(self, name: str) -> dict | None:
        return _record_in(self._records / f"{name}.json")

    def _all_records(self, names: Iterable[str]) -> dict[str, dict | None]:
        calls = {name: partial(self._record, name) for name in names}
        return dict(zip(calls, concurrently(self.target, calls.values())))

    def _served(self) -> dict[str, dict]:
        """The records of all the results in the folder, whichever job made them."""
        names = (x[:-4] for x in names_in(self.target, True) if x.endswith(".mdp"))
        return {name: x for name, x in self._all_records(names).items() if x is not None}

    def open(self, names: list[str]) -> None:
        """Refuse at once what would be refused for every run, or only at the end."""
        with naming(self.target):
            is_ours = self._records.exists()
            if not (is_ours or self.overwrite) and (self.target / STATISTICS).exists():
                raise MeshFileExistsError(f"{STATISTICS} exists; pass overwrite=True to replace it")
            for name, record in self._all_records(names).items():
                if record and "source" in record:
                    self._earlier_tops.add(record["source"]["top"])
                is_binding = record and "parts" in record and not self.overwrite
                before = record["options"] if record and is_binding else self.options
                for option in (x for x in self.options if before.get(x) != self.options[x]):
                    raise MeshFileExistsError(
                        f"{name}.mdp was curated with {option} {before.get(option)}, not "
                        f"{self.options[option]}; pass overwrite=True to curate the runs again"
                    )
            self._records.mkdir(parents=True, exist_ok=True)

    def review(self, names: Iterable[str], keep_deleted: bool) -> list[str]:
        """Set aside all results whose files have changed, before any long work can be interrupted.

        Lists those that are not among `names`, and so won't be made again.
        """
        gone, unknown, given = list[str](), list[str](), set(names)
        with naming(self.target):
            for name in (x[:-4] for x in names_in(self._aside, True) if keep_deleted):
                earlier = None if self.output(name).exists() else self._earlier(name)
                if earlier and state_of(earlier["source"], ()) == "deleted":
                    self._bring_back(name, earlier)
            for name, record in self._served().items():
                if (source := record.get("source")) is None:
                    unknown.append(name)
                    continue
                if source["top"] in self._earlier_tops and not located(source["top"]).exists():
                    source = source | {"top": str(self.top), "mount": None}  # the runs have moved
                    self._write(name, record | {"source": source})
                state = state_of(source, record.get("inputs", ()))
                if state == "changed" or (state == "deleted" and not keep_deleted):
                    self.set_aside(name)
                    gone.append(name)
                elif state == "out of reach":
                    unknown.append(name)
        gone, unknown = ([x for x in own if x not in given] for own in (gone, unknown))
        if gone:
            warn(
                f"the files of these runs have been deleted or changed, so their results are set "
                f"aside in {self._aside}: {', '.join(gone)}"
            )
        if unknown:
            warn(f"these results are kept, but their runs can't be checked: {', '.join(unknown)}")
        return gone

    def begin(self, name: str, path: Location) -> dict:
        """The run's record, which has "parts" if it is finished. A stale result is set aside."""
        with naming(self.target):
            source, output = source_of(self.top, path), self.output(name)
            record, exists = self._record(name), output.exists()
            if exists and record is None and not self.overwrite:
                raise MeshFileExistsError(f"{output} exists; pass overwrite=True to replace it")
            if exists and record and self._holds(record, source):
                if record["source"] != source:
                    self._write(name, record | {"source": source})
                return record
            with suppress(OutOfReachError):
                if (earlier := self._earlier(name)) and self._holds(earlier, source):
                    return self._bring_back(name, earlier | {"source": source})
            self.set_aside(name)
        return {"options": self.options, "source": source}

    def _earlier(self, name: str) -> dict | None:
        """The record of a finished result that is set aside."""
        record = _record_in(self._aside / f"{name}.json") or {}
        is_whole = "inputs" in record and (self._aside / f"{name}.mdp" / _HEAD).exists()
        return record if is_whole else None

    def _bring_back(self, name: str, record: dict) -> dict:
        self.note(name, {"source": record["source"]})
        _move(self._aside / f"{name}.mdp", self.output(name))
        self.finish(name, record)
        return record

    def _holds(self, record: dict, source: dict[str, Any]) -> bool:
        """Whether it is of a finished result of these flags, and of the files as they are now."""
        before = record.get("options", {})
        if "inputs" not in record or any(before.get(k) != x for k, x in self.options.items()):
            return False
        was = record["source"]
        if was["run"] != source["run"]:
            return False
        state = state_of(was if was["top"] == source["top"] else source, record["inputs"])
        if state == "out of reach":
            raise OutOfReachError(
                f"files of {source['run']} are out of reach, so its result in {self.target} stays"
            )
        return state == "same"

    def _write(self, name: str, record: dict) -> None:
        write_whole(self._records / f"{name}.json", json.dumps(record).encode(), True)

    def note(self, name: str, record: dict) -> None:
        """Before or after a change to its result, which the statistics then no longer describe."""
        self.drop_statistics()
        self._write(name, record)

    def finish(self, name: str, record: dict) -> None:
        """Its result is in place, and replaces any that was set aside."""
        self.note(name, record)
        with naming(self.target):
            (self._aside / f"{name}.json").unlink(missing_ok=True)
            _remove(self._aside / f"{name}.mdp")

    def set_aside(self, name: str) -> None:
        """Stop serving a result, unless it is another program's."""
        with naming(self.target):
            if (record := self._record(name)) is None or not self.output(name).exists():
                return
            self.drop_statistics()
            self._aside.mkdir(parents=True, exist_ok=True)
            (self._aside / f"{name}.json").unlink(missing_ok=True)
            _move(self.output(name), self._aside / f"{name}.mdp")
            write_whole(self._aside / f"{name}.json", json.dumps(record).encode(), True)
            (self._records / f"{name}.json").unlink(missing_ok=True)

    def drop_statistics(self) -> None:
        with naming(self.target):
            (self.target / STATISTICS).unlink(missing_ok=True)

    def sums(self) -> dict[str, dict]:
        """The "parts" of each finished result in the folder."""
        with naming(self.target):
            return {name: x["parts"] for name, x in self._served().items() if "parts" in x}
