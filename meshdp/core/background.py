"""Telling the loader's thread, which works beside the program's own, from any other."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_thread = threading.local()


def is_background() -> bool:
    return getattr(_thread, "is_background", False)


@contextmanager
def in_background() -> Iterator[None]:
    """In this block, this thread's collectives have connections of their own, over gloo.

    So they need to be in one order on all ranks only among themselves. They are not counted.
    """
    _thread.is_background = True
    try:
        yield
    finally:
        _thread.is_background = False


def is_compiling() -> bool:
    """Whether this code is being traced. torch's own answer is one for all threads."""
    if torch.compiler.is_dynamo_compiling():
        return True
    return torch.compiler.is_compiling() and not is_background()
