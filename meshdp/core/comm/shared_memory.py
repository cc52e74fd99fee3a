"""The one-sided transport: ranks of one Linux host put bytes straight into each other's memory.

Each rank has an inbox with a few slots for every other rank. A sender fills a slot and posts its
semaphore, which also orders the two processes' views of the memory. The inboxes are one unnamed
file, so the system frees it with the last rank, however that ends. Unused slots take no memory.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import socket
import sys
import time
from collections import deque
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor

from meshdp.core.comm.group import Group
from meshdp.errors import MeshValueError

_SLOTS, _SLOT_BYTES = 4, 1 << 18
_LINE = 64  # room for a semaphore, in a cache line of its own
_CHANNEL_BYTES = 2 * _LINE + _SLOTS * _SLOT_BYTES
_SPIN_SECONDS, _NAP_SECONDS = 3e-4, 0.1


@cache
def _libc() -> Any:
    libc = ctypes.CDLL(None)
    for name in ("sem_post", "sem_trywait", "sem_timedwait", "sem_init"):
        getattr(libc, name).argtypes = [ctypes.c_void_p]
    return libc


class _Channel:
    """One end of the queue of messages from one rank to another."""

    def __init__(self, address: int, bell: int, is_sender: bool) -> None:
        free, filled = address, address + _LINE
        self.ours, self.theirs = (free, filled) if is_sender else (filled, free)
        self.slots, self.turn, self.bell, self.is_sender = address + 2 * _LINE, 0, bell, is_sender
        self.waiting: deque[Message] = deque()

    def advance(self, libc: Any) -> None:
        while self.waiting and libc.sem_trywait(self.ours) == 0:
            message, slot = self.waiting[0], self.slots + self.turn * _SLOT_BYTES
            n = min(message.left, _SLOT_BYTES)
            ctypes.memmove(
                *((slot, message.address) if self.is_sender else (message.address, slot)), n
            )
            libc.sem_post(self.theirs)
            libc.sem_post(self.bell)
            self.turn, message.address, message.left = (
                (self.turn + 1) % _SLOTS,
                message.address + n,
                message.left - n,
            )
            if not message.left:
                self.waiting.popleft()


@dataclass(slots=True)
class Message:
    """What is left to send or receive. It keeps the tensor that has the memory."""

    inboxes: Inboxes
    rank: int
    owner: object
    address: int
    left: int

    def wait(self) -> None:
        if self.left:
            self.inboxes.finish(self)


class Inboxes:
    """The memory of one group. Building it is a collective."""

    def __init__(self, group: Group) -> None:
        rank, size, self.timeout = group.rank, group.size, group.timeout
        with group.agreed():
            if group.device.type != "cpu" or sys.platform != "linux":
                raise MeshValueError("transport='one_sided' is for rows on the CPU, on Linux")
            host = (
                socket.gethostname(),
                Path("/proc/sys/kernel/random/boot_id").read_text(),
                os.stat("/proc/self/ns/pid").st_ino,
            )
            file, cores = os.memfd_create("meshdp"), os.sched_getaffinity(0)
        try:
            hosts, self._pids, files, all_cores = zip(
                *group.all_gather_objects((host, os.getpid(), file, cores))
            )
            if len(set(hosts)) > 1:
                raise MeshValueError(
                    "transport='one_sided' needs all ranks on one host, and in one container: "
                    "use 'ring'"
                )
            with group.agreed(), open(f"/proc/{self._pids[0]}/fd/{files[0]}", "r+b") as shared:
                shared.truncate(size * (_LINE + size * _CHANNEL_BYTES))
                self._memory = mmap.mmap(shared.fileno(), 0)
        finally:
            os.close(file)
        base, self._libc = ctypes.addressof(ctypes.c_char.from_buffer(self._memory)), _libc()
        self._bell, self._may_spin = base + rank * _LINE, size <= len(set().union(*all_cores))

        def channel(source: int, target: int, other: int) -> _Channel:
            address = base + size * _LINE + (target * size + source) * _CHANNEL_BYTES
            return _Channel(address, base + other * _LINE, target == other)

        self._channels = [
            [channel(r, rank, r) for r in range(size)],
            [channel(rank, r, r) for r in range(size)],
        ]
        self._busy: set[_Channel] = set()
        self._libc.sem_init(self._bell, 1, 0)
        for out in self._channels[True]:
            self._libc.sem_init(out.ours, 1, _SLOTS)
            self._libc.sem_init(out.theirs, 1, 0)
        group.barrier()

    def start(self, is_sent: bool, rank: int, flat: Tensor, start: int, n_bytes: int) -> Message:
        """Queue bytes of a contiguous tensor to go to a rank, or to come from it."""
        message, channel = (
            Message(self, rank, flat, flat.data_ptr() + start, n_bytes),
            self._channels[is_sent][rank],
        )
        channel.waiting.append(message)
        channel.advance(self._libc)
        if channel.waiting:
            self._busy.add(channel)
        return message

    def finish(self, message: Message) -> None:
        """All channels move meanwhile, or two ranks with full slots could wait for each other."""
        libc, began = self._libc, time.monotonic()
        while True:
            while libc.sem_trywait(self._bell) == 0:
                pass
            for channel in self._busy:
                channel.advance(libc)
            if not message.left:
                self._busy = {channel for channel in self._busy if channel.waiting}
                return
            waited = time.monotonic() - began
            if waited > self.timeout:
                raise RuntimeError(f"rank {message.rank} didn't answer for {self.timeout:g} s")
            is_idle = (waited > _SPIN_SECONDS or not self._may_spin) and not self._nap()
            # It may have written just before it ended, so the bell gets one more chance.
            if is_idle and self._has_ended(message.rank) and not self._nap():
                raise RuntimeError(f"rank {message.rank} has ended")

    def _nap(self) -> bool:
        """Sleep until the bell rings, and say whether it did."""
        end = (ctypes.c_long * 2)(*divmod(time.time_ns() + int(_NAP_SECONDS * 1e9), 10**9))
        return self._libc.sem_timedwait(self._bell, end) == 0

    def _has_ended(self, rank: int) -> bool:
        try:
            return (
                Path(f"/proc/{self._pids[rank]}/stat").read_text().rpartition(")")[2].split()[0]
                in "ZX"
            )
        except OSError:
            return True
