"""The runs that `meshdp curate` is given: their names, and what has become of their files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from meshdp import io
from meshdp.core import warn
from meshdp.core.files import Input, Location, located, names_in, split_pattern
from meshdp.datapipes import listed_runs
from meshdp.errors import MeshValueError

State = Literal["same", "changed", "deleted", "out of reach"]


def top_of(source: Location, by_layout: bool) -> Location:
    """The folder of the runs, or that before the pattern."""
    is_folder = source.is_dir() and (by_layout or not io.is_readable(source))
    return source if is_folder else split_pattern(source)[0]


def named_runs(source: Location, target: Location | None, by_layout: bool) -> dict[str, Location]:
    """Each by its path below the folder or before the pattern, so that no other run affects it."""
    results = target and target.resolve()
    if source.resolve() == results:
        raise MeshValueError(f"{target} holds the runs: the results need a folder of their own")
    paths, top = listed_runs(source, by_layout), top_of(source, by_layout)
    paths = [path for path in paths if results not in (path.resolve(), path.parent.resolve())]
    runs: dict[str, Location] = {}
    for path in paths:
        *folders, name = path.relative_to(top).parts or [""]  # type: ignore[arg-type]
        if not by_layout and not (path.is_dir() and io.is_openfoam(path)):
            name = re.sub(r"(?i)(\.[^.]+)?\.(tgz|tar\.gz)$|\.[^.]+(\.gz|\.h5)?$", "", name, count=1)
        if runs.setdefault(name := "_".join([*folders, name]), path) != path:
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


def source_of(top: Location, run: Location) -> dict[str, Any]:
    """Where a run is, for its record."""
    real = run.resolve()
    mount = next(filter(os.path.ismount, (real, *real.parents))) if isinstance(real, Path) else None
    below = run.absolute().relative_to(top)  # type: ignore[arg-type]
    return {"top": str(top), "run": str(below), "mount": mount and str(mount)}


def _has_entries(folder: Location) -> bool:
    return folder.is_dir() and next(iter(folder.iterdir()), None) is not None


def _is_cut_off(lost: Location, top: Location) -> bool:
    """Whether what is not there may be on a disk that isn't mounted, which leaves an empty folder
    or none. That is the runs' folder, or for what lies outside it, as by a link, its own."""
    real, top = lost.resolve(), top.resolve()
    is_inside = str(real).startswith(os.path.join(str(top), ""))
    return not _has_entries(top if is_inside else real.parent)


def state_of(source: dict[str, Any], inputs: Iterable[Any] | None) -> State:
    """Of a run's files, against its record. `inputs` are None if that doesn't list them."""
    top = located(source["top"])
    run = top / source["run"]
    try:
        if not (_has_entries(run) if run.is_dir() else io.is_there(run)):
            is_unmounted = source["mount"] and not os.path.ismount(source["mount"])
            if is_unmounted or (not run.exists() and _is_cut_off(run, top)):
                return "out of reach"
            return "changed" if run.exists() else "deleted"
        state: State = "changed" if inputs is None else "same"
        for was in (Input(*x) for x in inputs or ()):
            if (now := was.now(run.parent)) != was.state:
                place = was.location(run.parent)
                if now is not None or place.exists() or not _is_cut_off(place, top):
                    return "changed"
                state = "out of reach"
    except OSError:
        return "out of reach"
    return state
