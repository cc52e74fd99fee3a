"""Counting what this rank sends."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from meshdp.core.background import is_background


@dataclass(eq=False)
class Traffic:
    """What this rank has sent to other ranks.

    Attributes
    ----------
    bytes_sent : int
        Payload bytes, those of plans and reductions included.
    messages : int
        Non-empty messages, one for each receiver.
    rounds : int
        Collective operations entered. The same on every rank.
    """

    bytes_sent: int = 0
    messages: int = 0
    rounds: int = 0


_open: list[Traffic] = []


@contextmanager
def traffic() -> Iterator[Traffic]:
    """Count what this rank sends inside a `with` block. Blocks may nest. Not a collective."""
    counter = Traffic()
    _open.append(counter)
    try:
        yield counter
    finally:
        _open.remove(counter)


def record(n_bytes: int, messages: int) -> None:
    for counter in () if is_background() else _open:
        counter.bytes_sent += n_bytes
        counter.messages += messages
        counter.rounds += 1
