"""Running a user's code, which may fail on one rank while the others go on to communicate."""

import gc
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

from meshdp.core.background import is_background
from meshdp.core.comm.group import Group
from meshdp.errors import RankError


class _Spare:
    """A group's connections for such code. A rank that fails hangs up, which wakes the others."""

    def __init__(self) -> None:
        self.connections: Any = None
        self.is_in_use, self._n_made = False, 0

    def connect(self, group: Group) -> None:
        self._n_made += 1
        name = f"meshdp/spare/{group.name}/{self._n_made}"
        store = dist.PrefixStore(name, group.process_group.get_group_store())
        patience = timedelta(seconds=group.timeout)
        self.connections = dist.ProcessGroupGloo(store, group.rank, group.size, patience)

    def hang_up(self, error: BaseException | None) -> None:
        """They close with their last reference, and a failed call's frames hold some."""
        self.connections = None
        while error is not None:
            if isinstance(error, RankError):
                for each in filter(None, (error, error.__cause__)):
                    traceback.clear_frames(each.__traceback__)
            error = error.__context__
        gc.collect()


_spares: WeakKeyDictionary[Group, _Spare] = WeakKeyDictionary()


def prepare_guard(group: Group) -> None:
    """A collective, on the program's thread, before the loader's runs `guarded` code."""
    if group.size > 1 and group not in _spares:
        (spare := _Spare()).connect(group)
        _spares[group] = spare


@contextmanager
def guarded(group: Group) -> Iterator[None]:
    """`group.agreed()`. In the loader's thread, the block may also communicate."""
    spare = _spares.get(group) if is_background() else None
    if spare is None:
        with group.agreed():
            yield
        return
    if spare.is_in_use:
        yield
        return
    usual, error = group.background, None
    group.background, spare.is_in_use = spare.connections, True
    try:
        yield
    except Exception as caught:
        error = caught
    finally:
        group.background, spare.is_in_use = usual, False
    if error is not None:
        spare.hang_up(error)
    if group.any(error is not None):
        spare.connect(group)
        group.raise_any(None if isinstance(error, RankError) else error)  # the cause comes first
        group.raise_any(error)
