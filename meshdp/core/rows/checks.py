"""Ranges of all ranks' rows, and checks that raise on every rank. All are collectives."""

import socket

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.kernels import free_bytes
from meshdp.errors import MeshIndexError, MeshMemoryError


def own_range(ids: Tensor) -> list[int]:
    return torch.stack(torch.aminmax(ids)).tolist() if ids.numel() else [0, -1]


def widest_range(ranges: list[list[int]]) -> tuple[int, int]:
    found = [ends for ends in ranges if ends != [0, -1]] or [[0, -1]]
    return min(low for low, _ in found), max(high for _, high in found)


def index_range(ids: Tensor | list[Tensor], group: Group) -> tuple[int, int]:
    """The lowest and highest of all ranks' ids; (0, -1) if there are none. A collective."""
    own = list(widest_range([own_range(x) for x in (ids if isinstance(ids, list) else [ids])]))
    return widest_range(group.all_gather_ints(own))


def check_range(ends: tuple[int, int], total: int, negative: bool, what: str = "index") -> None:
    low, high = ends
    if high >= total or low < (-total if negative else 0):
        raise MeshIndexError(
            f"{what} {high if high >= total else low} is out of range for {total} rows"
        )


def require_room(n_entries: int, group: Group, what: str) -> None:
    """Refuse, on every rank, a table that is too long for a kernel on any."""
    most = group.max(n_entries)
    if most >= (1 << 31) - 2:
        raise MeshMemoryError(
            f"{what} would need {most} entries on one rank, and the limit is 2^31: "
            "use more ranks, or look for a point or facet that very many cells share"
        )


def tightest_memory(
    group: Group, device: torch.device, need: int, allowed: int | None = None
) -> tuple[int, int]:
    """The bytes that are needed, and those that are free, where they are shortest.

    Each rank may use `allowed`. Without that, the ranks on one device share what it has left.
    """
    pool = f"{socket.gethostname()} {device}" if allowed is None else str(group.rank)
    free = free_bytes(device) if allowed is None else allowed
    pools: dict[str, tuple[int, int]] = {}
    for name, wanted, room in group.all_gather_objects((pool, need, free)):
        others, least = pools.get(name, (0, room))
        pools[name] = others + wanted, min(least, room)
    return max(pools.values(), key=lambda pair: pair[0] - pair[1])


def _ends(column: Tensor, finite: bool) -> Tensor:
    if not len(column):
        return column.new_full((2,), torch.inf, dtype=torch.float64)
    low, high = torch.aminmax(column)
    ends = torch.stack([low, -high])
    return _ends(column[column.isfinite()], False) if finite and not ends.isfinite().all() else ends


def bounds(x: Tensor, group: Group, finite: bool = False) -> tuple[Tensor, Tensor]:
    """The least and greatest in each column of `(n,)` or `(n, k)`, as float64. A collective.

    With `finite`, other values are skipped. A column with no values has zeros.
    """
    columns = x.detach().unbind(1) if x.ndim == 2 else [x.detach()]
    ends = torch.stack([_ends(column, finite) for column in columns], 1).double()
    ends = group.all_reduce(ends, "min")
    low, negated_high = ends.masked_fill((ends == torch.inf).all(0), 0).view(2, *x.shape[1:])
    return low, 0 - negated_high
