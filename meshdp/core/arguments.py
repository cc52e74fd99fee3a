"""Checking a caller's plain arguments, and warning the caller. Nothing here communicates."""

import inspect
import math
import operator
import os
import traceback
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from meshdp.errors import MeshTypeError, MeshValueError


def checked_count(value: Any, name: str, low: int = 0, high: int | None = None) -> int:
    """An integer from `low` to `high`. A bool is refused."""
    if isinstance(value, bool) or not isinstance(value, int):  # torch.compile traces plain ints
        try:
            value = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
        except TypeError:
            raise MeshTypeError(f"{name} must be an integer, got {value!r}") from None
    if value < low or (high is not None and value > high):
        allowed = f"at least {low}" if high is None else f"from {low} to {high}"
        raise MeshValueError(f"{name} must be {allowed}, got {value}")
    return value


def require_choice(value: Any, name: str, choices: Iterable[str | None]) -> None:
    allowed = list(choices)
    if not (value is None or isinstance(value, str)) or value not in allowed:
        raise MeshValueError(f"{name} must be one of {allowed}, got {value!r}")


def checked_path(path: Any) -> Path:
    with suppress(TypeError, RuntimeError):
        if "\0" not in (name := os.fsdecode(path)):
            return Path(name).expanduser()
    raise MeshTypeError(f"expected a path, got {path!r:.80}")


def checked_number(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number from `low` to `high`."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise MeshTypeError(f"{name} must be a number, got {value!r}") from None
    if not (math.isfinite(number) and low <= number <= high):
        ends = f" and at least {low}" * (low > -math.inf) + f" and at most {high}" * (
            high < math.inf
        )
        raise MeshValueError(f"{name} must be finite{ends}, got {number}")
    return number


def warn(message: str) -> None:
    """Warn, from the line of the user's program that called meshdp."""
    package, frames = (
        str(Path(__file__).parents[1]) + os.sep,
        traceback.walk_stack(inspect.currentframe()),
    )
    inside = [
        i for i, (frame, _) in enumerate(frames) if frame.f_code.co_filename.startswith(package)
    ]
    warnings.warn(message, stacklevel=inside[-1] + 2)
