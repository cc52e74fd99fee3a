"""One VTK data set as plain arrays. The VTK helper process sends these, so this has no torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

CURRENT = "current"  # in the scratch folder: the path of the file that is being read
NOTES = "meshdp_notes"  # in the global data: JSON for what VTK can't hold


def _no_ids() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass
class Block:
    """The attributes are those of a `Piece`, and `path` names it within a composite data set."""

    path: tuple[str, ...]
    points: np.ndarray
    connectivity: np.ndarray = field(default_factory=_no_ids)
    types: np.ndarray = field(default_factory=_no_ids)
    sizes: np.ndarray = field(default_factory=_no_ids)
    faces: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    point_data: dict[str, Any] = field(default_factory=dict)
    cell_data: dict[str, Any] = field(default_factory=dict)
    global_data: dict[str, Any] = field(default_factory=dict)
    attributes: list[dict[str, str]] = field(default_factory=list)  # of the points and the cells
    origin: str | None = None
    patch_type: str | None = None
    unread: list[str] = field(default_factory=list)  # the fields that weren't wanted
    level: int = 0  # of refinement. Its cells replace those of lower levels that they cover.
    is_sides: bool = False  # it repeats the sides of other blocks' cells


@dataclass
class Job:
    """The files to read, each with its place in a composite data set. The helper fills the rest."""

    parts: list[tuple[tuple[str, ...], Path]]
    time: float | None
    times: list[float] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    pieces: list[Path] = field(default_factory=list)  # the files that the parts refer to
