"""Work that is too large for memory, as steps over scratch files that a killed job takes up again.

A step has items, such as the tiles of a mesh, which the ranks take in turns. Each item gives some
tensors, and those of all items, end to end, are the step's columns. So the result depends on
neither the ranks nor where the work was broken off.
"""

import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.comm import Group, Progress, as_bytes
from meshdp.core.files import dtype_name
from meshdp.errors import MeshOSError, MeshValueError
from meshdp.io._streams.columns import Column

PATIENCE = 15.0  # seconds of work that a kill may lose, since saving waits for the disk


class Ends(NamedTuple):
    """The sizes of an item's rows, which become their ends among all items' values."""

    sizes: Tensor
    if_empty: int | None = None  # what an empty row has in place of its end


Item = Mapping[Any, Tensor | Ends]  # by a name, or a tuple of them


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


class Workshop:
    """A scratch folder that all ranks share. Every method is a collective.

    What an earlier job left there is used only if that had the same `identity`. The folder is made
    by the first step.
    """

    def __init__(self, folder: Path, group: Group, identity: Any) -> None:
        self.folder, self.group = folder, group
        self._journal = folder / f"{_digest(json.dumps(identity))}.json"
        self._saved_at, self._progress = time.monotonic(), Progress(group)
        self._is_open, self._lock = False, -1
        self._steps: dict[str, dict] = {}
        self._written: set[Path] = set()

    def open(self) -> Path:
        if not self._is_open:
            self._steps = self.group.once(self._claim)
            self._is_open = True
            if self.group.any(not self.folder.is_dir()):
                raise MeshOSError(f"not all ranks see the scratch folder {self.folder}")
        return self.folder

    def _claim(self) -> dict[str, dict]:
        """Lock the folder, and give the steps that it holds."""
        self.folder.mkdir(exist_ok=True)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise MeshOSError("it is being written by another process") from None
        except OSError:  # the file system has no locks
            pass
        self._lock = lock
        with suppress(FileNotFoundError, ValueError):
            return json.loads(self._journal.read_bytes())
        self._empty()
        return {}

    def _empty(self) -> None:
        for path in self.folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def rely_on(self, inputs: Any) -> None:
        """The steps from here on hold only while these plain values are the same."""
        state = {"inputs": _digest(json.dumps(inputs))}
        if self._state("inputs").get("inputs") not in (None, state["inputs"]):
            self.forget("inputs")
        self._steps["inputs"] = state

    def forget(self, name: str) -> None:
        """A step, and all that came after it."""
        self._steps = dict(takewhile(lambda step: step[0] != name, self._steps.items()))
        self._save()

    def close(self, keeps_work: bool) -> None:
        """This one is no collective."""
        if self.group.rank == 0 and self._lock < 0 and self.folder.is_dir() and not keeps_work:
            with suppress(OSError):
                self._claim()
        if self._lock >= 0:
            if not keeps_work:
                shutil.rmtree(self.folder, ignore_errors=True)
            os.close(self._lock)
            self._lock = -1

    def _state(self, name: str) -> dict:
        self.open()
        return self._steps.get(name, {"done": 0, "columns": []})

    def _columns(self, name: str, state: dict) -> dict[Any, Column]:
        found = {}
        for nth, (key, dtype, shape, _) in enumerate(state["columns"]):
            file = self.folder / f"{_digest(name)}-{nth}"
            key = key if isinstance(key, str) else tuple(key)
            found[key] = Column(file, getattr(torch, dtype), tuple(shape))
        return found

    def done(self, name: str) -> dict[Any, Column]:
        """What a step has so far."""
        return self._columns(name, self._state(name))

    def step(
        self, name: str, n_items: int, make: Callable[[int], Item], is_costly: bool = False
    ) -> dict[Any, Column]:
        """There is at least one item. Each must give the same keys, and must not communicate.

        Of a step that `is_costly`, a kill loses at most a tenth.
        """
        state, group, n_items = self._state(name), self.group, max(n_items, 1)
        began = time.monotonic()
        while (first := state["done"]) < n_items:
            self._progress.show(f"{name}: {100 * first // n_items}%")
            with group.agreed():
                item = make(first + group.rank) if first + group.rank < n_items else None
            now = time.monotonic()
            patience = min(PATIENCE, (now - began) / 10) if is_costly else PATIENCE
            told = group.all_gather_objects((_outline(item), now - self._saved_at >= patience))
            with group.agreed():
                state = self._append(name, state, item, [x for x, _ in told if x is not None])
            self._steps[name], item = state, None
            if told[0][1]:
                self._save()
        return self._columns(name, state)

    def _append(self, name: str, state: dict, item: Item | None, outlines: list[list]) -> dict:
        """A column's entry has its key, dtype and shape, and the sum of its sizes so far."""
        entries = state["columns"] or [[k, d, [0, *s[1:]], 0] for k, d, s, _ in outlines[0]]
        for rank, outline in enumerate(outlines):
            kinds = [[(k, d, s[1:]) for k, d, s, _ in x] for x in (entries, outline)]
            if json.dumps(kinds[0]) != json.dumps(kinds[1]):
                raise MeshValueError(f"{name}: one part gave {kinds[0]}, and another {kinds[1]}")
            columns = self._columns(name, {"columns": entries})
            for (key, column), entry in zip(columns.items(), entries):
                if item is not None and rank == self.group.rank:
                    self._write(column, _rows(item[key], entry[3]))
            entries = [
                [key, dtype, [shape[0] + more[0], *shape[1:]], total + added]
                for (key, dtype, shape, total), (_, _, more, added) in zip(entries, outline)
            ]
        return {"done": state["done"] + len(outlines), "columns": entries}

    def _write(self, column: Column, rows: Tensor) -> None:
        with os.fdopen(os.open(column.file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.seek(column.shape[0] * column.row_bytes)
            file.write(as_bytes(rows).cpu().numpy().data)
        self._written.add(column.file)

    def discard(self, columns: Mapping[Any, Column]) -> None:
        """Free the room of columns that only finished steps read."""
        files = {column.file for column in columns.values()}
        self._written -= files
        if self.group.once(self._journal.exists):  # it may know only of steps that need them
            self._save()

        def remove() -> None:
            for file in files:
                file.unlink(missing_ok=True)

        self.group.once(remove)

    def _save(self) -> None:
        with self.group.agreed():
            while self._written:
                with self._written.pop().open("rb") as file:
                    os.fsync(file.fileno())

        def note() -> None:
            (draft := self.folder / "draft").write_text(json.dumps(self._steps))
            draft.replace(self._journal)

        self.group.once(note)
        self._saved_at = time.monotonic()


def _outline(item: Item | None) -> list | None:
    def entry(key: Any, x: Tensor | Ends) -> list:
        if isinstance(x, Ends):
            return [key, "int64", [len(x.sizes)], int(x.sizes.sum())]
        return [key, dtype_name(x.dtype), list(x.shape), 0]

    return None if item is None else [entry(key, item[key]) for key in sorted(item, key=repr)]


def _rows(x: Tensor | Ends, before: int) -> Tensor:
    if not isinstance(x, Ends):
        return x
    ends = x.sizes.long().cumsum(0).add_(before)
    return ends if x.if_empty is None else ends.masked_fill_(x.sizes == 0, x.if_empty)


@contextmanager
def working(
    shop: Workshop, outlasts_errors: bool = False, outlasts_kills: bool = True
) -> Iterator[Workshop]:
    """The scratch files go at the end, unless the job is interrupted."""
    keeps_work = outlasts_kills
    try:
        yield shop
        shop.group.barrier()
        keeps_work = False
    except Exception:
        keeps_work = outlasts_errors
        raise
    finally:
        shop.close(keeps_work)
    shop.group.barrier()  # no rank returns while the files are there
