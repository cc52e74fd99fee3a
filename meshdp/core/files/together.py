"""Replacing several folders as one, so that a crash at any moment leaves all old or all new.

No file system renames many things in one step. So each folder first gives way to a link, which
leads through the stage's own link `now` to what the folder held. One rename then turns `now` to the
new folders, and those take the links' places. The next writer finishes or undoes a killed one.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from meshdp.core.comm import Group
from meshdp.core.files.commit import Stage, committing, exchanged, replace, sync, undo_replace
from meshdp.core.files.outputs import OutputKind, check_target

_FOLDER = OutputKind("folder", lambda path: path.is_dir())


@contextmanager
def staged_together(
    root: Path, folders: Sequence[Path], group: Group, overwrite: bool
) -> Iterator[list[Path]]:
    """`staged`, for some folders under `root`. It yields an empty draft of each."""
    with committing(_Together(root, folders), root, group, overwrite) as first:
        yield [first.with_name(str(nth)) for nth in range(len(folders))]


class _Together(Stage):
    def __init__(self, root: Path, folders: Sequence[Path]) -> None:
        super().__init__(root / ".meshdp-folders", OutputKind())
        self._folders = folders

    def open(self, overwrite: bool) -> Path:
        super().open(overwrite)
        for nth, folder in enumerate(self._folders):
            check_target(folder, overwrite, _FOLDER)
            (self._work / "new" / str(nth)).mkdir(parents=True)
        return self._work / "new" / "0"

    def commit(self, overwrite: bool) -> None:
        work, targets = self._work, [Path(os.path.realpath(x)) for x in self._folders]
        (work / "targets").write_text(json.dumps([os.path.relpath(x, work) for x in targets]))
        for path in (*work.rglob("*"), work):
            sync(path)
        for folder in self._folders:
            check_target(folder, overwrite, _FOLDER)
        if len(targets) == 1:
            replace(work / "new" / "0", targets[0])
        else:
            (work / "old").mkdir()
            (work / "now").symlink_to("old")
            for nth, target in enumerate(targets):
                _give_way(target, work / "old" / str(nth), _way(target, work, nth))
            for folder in (work, *(x.parent for x in targets)):
                sync(folder)
            (work / "next").symlink_to("new")
            os.replace(work / "next", work / "now")
            sync(work)
        self.close()

    def _settle(self, work: Path) -> None:
        """If this fails the stage stays, since the links still lead into it."""
        names = []
        with suppress(FileNotFoundError, ValueError):
            names = json.loads((work / "targets").read_bytes())
        for nth, target in enumerate(Path(os.path.normpath(work / name)) for name in names):
            undo_replace(work / "new" / str(nth), target)
            held = work / "now" / str(nth)
            is_link = target.is_symlink() and os.readlink(target) == _way(target, work, nth)
            is_held = held.exists() and not held.is_symlink()
            if is_link and not (is_held and exchanged(held, target)):
                target.unlink()
            if is_held and not os.path.lexists(target):
                held.rename(target)
            sync(target.parent)
        super()._settle(work)


def _way(target: Path, work: Path, nth: int) -> str:
    return os.path.relpath(work / "now" / str(nth), target.parent)


def _give_way(target: Path, held: Path, way: str) -> None:
    """Move the target to `held`, if there is one, and leave a link in its place."""
    if target.exists():
        held.symlink_to(way)
        if exchanged(held, target):
            return
        held.unlink()
        target.rename(held)
    target.symlink_to(way)
