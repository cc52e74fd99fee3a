"""Counting how often the host waits for a device."""

import threading
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

_ROOT = str(Path(__file__).parents[2])


class Wait(NamedTuple):
    why: str
    where: str
    is_copy_to_host: bool


def _place():
    frames = [f for f in traceback.extract_stack() if f.filename.startswith(_ROOT)]
    frames = [f for f in frames if "harness" not in f.filename and ".venv" not in f.filename]
    return " < ".join(f"{Path(f.filename).name}:{f.lineno}" for f in frames[:-5:-1])


@contextmanager
def waits(device, thread=None):
    """A list that gets each wait in the block, or each of one thread's.

    CUDA doesn't say which of them are copies.
    """
    found = []

    def note(why, is_copy=False):
        if thread in (None, threading.current_thread()):
            found.append(Wait(why, _place(), is_copy))

    if device.type != "cuda":
        from tests.harness.standin.backend import listeners

        listeners.append(note)
        try:
            yield found
        finally:
            listeners.remove(note)
        return
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda text, *_: "synchronizing CUDA" in str(text) and note("CUDA")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")
