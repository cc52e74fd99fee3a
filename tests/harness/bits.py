"""Holding a test's checked values to the same bits in every mode."""

import hashlib
import inspect
from collections import defaultdict
from pathlib import Path

import torch

_HARNESS = Path(__file__).parent
_TESTS = str(_HARNESS.parent)


class Bits:
    """A digest of each float32 or float64 value that was checked, by the lines that checked it."""

    def __init__(self):
        self.digests = defaultdict(list)

    def record(self, x):
        if x.dtype not in (torch.float32, torch.float64):
            return
        lines, frame = [], inspect.currentframe()
        while frame := frame.f_back:
            path = Path(frame.f_code.co_filename)
            if str(path).startswith(_TESTS) and path.parent != _HARNESS and path.stem != "conftest":
                lines.append(f"{path.relative_to(_HARNESS.parents[1])}:{frame.f_lineno}")
        data = torch.where(x.isnan(), torch.nan, x + 0).contiguous().numpy().tobytes()
        self.digests[" < ".join(lines)].append(hashlib.md5(data).hexdigest())

    def differences(self, other):
        """The checks that both made equally often, and at which a value differs."""
        for where, ours in self.digests.items():
            theirs = other.digests.get(where, [])
            turns = [i for i, (a, b) in enumerate(zip(ours, theirs)) if a != b]
            if turns and len(ours) == len(theirs):
                yield f"{where} (turns {turns[:8]} of {len(ours)})"
