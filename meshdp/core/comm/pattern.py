"""Who sends how many rows to whom."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor


class Link(NamedTuple):
    """A run of rows that goes to another rank, or comes from it."""

    rank: int
    start: int
    size: int


@dataclass(frozen=True)
class Pattern:
    """One rank's view of an exchange. `moves`, whether any row changes rank, is the same on all."""

    rank: int
    send: tuple[int, ...]
    receive: tuple[int, ...]
    moves: bool

    @staticmethod
    def from_counts(counts: Tensor, rank: int) -> Pattern:
        """From the matrix whose entry (r, s) is the number of rows that r sends to s."""
        moves = bool(counts.sum() > counts.trace())
        return Pattern(rank, tuple(counts[rank].tolist()), tuple(counts[:, rank].tolist()), moves)

    @cached_property
    def links(self) -> tuple[list[Link], list[Link]]:
        """The runs that leave and that arrive, by their shift round the ring. None is empty."""

        def in_turn(counts: tuple[int, ...], sign: int) -> list[Link]:
            starts = enumerate(zip(accumulate(counts, initial=0), counts))
            found = [Link(rank, start, n) for rank, (start, n) in starts if n and rank != self.rank]
            return sorted(found, key=lambda link: sign * (link.rank - self.rank) % len(counts))

        return in_turn(self.send, 1), in_turn(self.receive, -1)

    @cached_property
    def kept(self) -> tuple[int, int, int, int]:
        """Where the rows that stay start, before and after. Their number, and that of all that
        arrive."""
        rank = self.rank
        return sum(self.send[:rank]), sum(self.receive[:rank]), self.send[rank], sum(self.receive)

    @cached_property
    def back(self) -> Pattern:
        return Pattern(self.rank, self.receive, self.send, self.moves)
