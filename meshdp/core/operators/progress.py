"""Telling a terminal that a long iteration is under way."""

import sys
import time

from meshdp.core.comm import Group

_PATIENCE = 3.0  # seconds before the first line, and between two


class Progress:
    """Rank 0 prints, and nothing is sent."""

    def __init__(self, group: Group) -> None:
        self._is_first, self._last = group.rank == 0, time.monotonic()

    def show(self, doing: str) -> None:
        if self._is_first and time.monotonic() > self._last + _PATIENCE:
            self._last = time.monotonic()
            if sys.stderr.isatty():
                print(f"meshdp: {doing}", file=sys.stderr, flush=True)
