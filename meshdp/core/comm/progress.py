"""Telling a terminal that long work is under way."""

import sys
import time

from meshdp.core.comm.group import Group


class Progress:
    """Rank 0 prints, after `patience` seconds and then at most that often. Nothing is sent."""

    def __init__(self, group: Group, patience: float = 3.0) -> None:
        self._is_first, self._patience, self._last = group.rank == 0, patience, time.monotonic()

    def show(self, doing: str) -> None:
        if self._is_first and time.monotonic() >= self._last + self._patience:
            self._last = time.monotonic()
            if sys.stderr.isatty():
                print(f"meshdp: {doing}", file=sys.stderr, flush=True)
