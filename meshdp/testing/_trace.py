"""Recording the torch calls that a user's function makes, with their results and gradients."""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_OURS = str(Path(__file__).parents[1])
_LIBRARIES = tuple(str(Path(torch.__file__).parents[1] / name) for name in ("torch", "tensordict"))


@dataclass
class Step:
    value: Tensor
    gradient: Tensor | None = None


def _call_site() -> str | None:
    """The user's line that made this call, or None if meshdp made it."""
    frame: Any = sys._getframe(2)  # noqa: SLF001
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    if frame is None or frame.f_code.co_filename.startswith(_OURS + "/"):
        return None
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


class Trace(TorchFunctionMode):
    """`steps` maps (op and line, how often that ran before) to what it gave, in order."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: dict[tuple[str, int], Step] = {}
        self._seen: Counter[str] = Counter()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        site, name = _call_site(), getattr(func, "__name__", str(func))
        if site is not None and "empty" not in name:
            for y in result if isinstance(result, (tuple, list)) else (result,):
                if isinstance(y, Tensor):
                    self._record(f"{name} at {site}", y)
        return result

    def _record(self, label: str, y: Tensor) -> None:
        step = self.steps[label, self._seen[label]] = Step(y.detach().clone())
        self._seen[label] += 1
        if y.requires_grad and not y.is_leaf:
            y.register_hook(lambda gradient: setattr(step, "gradient", gradient))
