"""A set of ranks, and the reductions and small gathers over it."""

from __future__ import annotations

import os
import pickle
import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.background import is_background
from meshdp.core.comm.counters import record
from meshdp.errors import (
    MeshTypeError,
    MeshValueError,
    RankError,
    RankMemoryError,
    is_out_of_memory,
)

T = TypeVar("T")

TRANSPORTS = ("ring", "all_to_all", "p2p", "one_sided")
DEBUG_VARIABLE = "MESHDP_DEBUG_COLLECTIVES"
_TAG_BYTES = 256
_INLINE_BYTES = 120  # a pickle this short travels with its length
_ROWS, _CONTROL = 1, 2  # the tags of messages
_REDUCE_OPS = {"sum": dist.ReduceOp.SUM, "min": dist.ReduceOp.MIN, "max": dist.ReduceOp.MAX}
_LOCAL_REDUCTIONS: dict[str, Any] = {"sum": torch.sum, "min": torch.amin, "max": torch.amax}

_groups: dict[str, Group] = {}


def as_bytes(x: Tensor) -> Tensor:
    """The flat bytes of `x`. Backends refuse some dtypes, so all rows travel as bytes."""
    flat = x.detach().resolve_conj().resolve_neg().reshape(-1)
    if flat.numel() == 0:
        return x.new_empty(0, dtype=torch.uint8)
    if flat.stride(0) != 1:
        flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8)


def current_device(kind: str) -> torch.device:
    """The CPU, or this thread's GPU with its index."""
    if kind == "cpu":
        return torch.device(kind)
    return torch.device(kind, torch.get_device_module(kind).current_device())


def _name_of(device_mesh: DeviceMesh) -> str:
    """The same ranks may hold rows on the CPU and on GPUs."""
    return f"{device_mesh.get_group().group_name}:{device_mesh.device_type}".removesuffix(":cpu")


class Group:
    """The ranks of a 1-D DeviceMesh, or `SOLO`, the group of a dense tensor.

    Every method is a collective on plain local tensors, and none is differentiable.
    With one rank none communicates.
    """

    transport, timeout = "ring", 600.0  # the process's choices, set by `init`

    def __init__(self, device_mesh: DeviceMesh | None) -> None:
        self.device_mesh = device_mesh
        self.process_group: Any = None
        self.rank, self.size, self.name = 0, 1, ""
        self.device = torch.device("cpu")  # where rows live
        self._backends, self._has_met_on_gpus = "", False
        if device_mesh is not None:
            self.process_group = ranks = device_mesh.get_group()
            self.rank, self.size, self.name = ranks.rank(), ranks.size(), ranks.group_name
            self._backends = dist.get_backend_config(ranks)
            self.device, self.name = current_device(device_mesh.device_type), _name_of(device_mesh)
        _groups[self.name] = self

    @property
    def _on_cpu(self) -> Any:
        return self.background if is_background() else self._gloo

    @cached_property
    def background(self) -> Any:
        """The same ranks, connected again for `in_background`. The first use is a collective."""
        if self.size == 1:
            return None
        store = dist.PrefixStore(f"meshdp/{self.name}", self.process_group.get_group_store())
        return dist.ProcessGroupGloo(store, self.rank, self.size, timedelta(seconds=self.timeout))

    @cached_property
    def _gloo(self) -> Any:
        """Counts and errors go over gloo, so that they never wait for a GPU's stream."""
        if "gloo" in self._backends or "nccl" not in self._backends:
            return self.process_group
        ranks = dist.get_process_group_ranks(self.process_group)
        return dist.new_group(
            ranks, timedelta(seconds=self.timeout), "gloo", use_local_synchronization=True
        )

    def on_wire(self, x: Tensor) -> Tensor:
        """`x` where it can be sent from. Without NCCL, a GPU's rows go through the CPU."""
        return x if x.is_cpu or ("nccl" in self._backends and not is_background()) else x.cpu()

    def backend_for(self, x: Tensor) -> Any:
        return self._on_cpu if x.is_cpu else self.process_group

    def connect(self, x: Tensor) -> None:
        """Open the connections that will carry `x`, before calls that only some ranks make.

        NCCL sets a group up in its first call, and so does our own gloo group. Both wait for all.
        """
        if x.is_cpu:
            _ = self._on_cpu
        elif not self._has_met_on_gpus:
            dist.all_reduce(x.new_zeros(1, dtype=torch.uint8), group=self.process_group)
            self._has_met_on_gpus = True

    def start_calls(self, calls: list[tuple[bool, int, Tensor]], tag: int = _ROWS) -> list[Any]:
        """Start sends (True) and receives (False), each with its other rank and its bytes."""
        if not calls or calls[0][2].is_cpu:
            return [
                (self._on_cpu.send if is_sent else self._on_cpu.recv)([x], rank, tag)
                for is_sent, rank, x in calls
            ]
        return dist.batch_isend_irecv(
            [
                dist.P2POp(
                    dist.isend if is_sent else dist.irecv,
                    x,
                    group=self.process_group,
                    group_peer=rank,
                )
                for is_sent, rank, x in calls
            ]
        )

    def _swap(self, sent: Tensor, target: int, out: Tensor, source: int) -> None:
        for work in self.start_calls(
            [(False, source % self.size, out), (True, target % self.size, sent)], _CONTROL
        ):
            work.wait()

    @staticmethod
    def named(name: str) -> Group:
        return _groups[name]

    def __repr__(self) -> str:
        return f"Group({self.name!r}, {self.size} ranks)"

    def __deepcopy__(self, memo: dict) -> Group:
        return self

    @contextmanager
    def collective(self, kind: str) -> Iterator[None]:
        """Bracket a backend call: check in debug mode, and explain a failure."""
        if is_debugging():
            self.check_in_step(kind)
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            raise self.explained(error, kind) from error

    def explained(self, error: Exception, kind: str) -> Exception:
        if isinstance(error, RankError):
            return error
        if is_out_of_memory(error):
            return RankMemoryError(f"rank {self.rank} ran out of memory during {kind}. {error}")
        return RankError(
            f"rank {self.rank} lost contact with another rank during {kind}: one has "
            f"stopped or is out of step ({DEBUG_VARIABLE}=1 finds the latter). {error}"
        )

    def check_in_step(self, kind: str) -> None:
        package = Path(__file__).parents[2]
        frames = [f for f in traceback.extract_stack() if "contextlib" not in f.filename]
        ours = [f for f in frames if Path(f.filename).is_relative_to(package)]
        theirs = [f for f in frames if f not in ours and "site-packages" not in f.filename]
        # Ranks may reach one collective from different lines of a program, but not of meshdp.
        callers = [f.name for f in ours if Path(f.filename).parent.name != "comm"]
        what = f"{kind} in {'/'.join(callers[-4:])}" if callers else kind
        where = f"{Path(theirs[-1].filename).name}:{theirs[-1].lineno}" if theirs else "?"
        tag = f"{what}\n{where}".encode()[:_TAG_BYTES].ljust(_TAG_BYTES)
        mine = torch.frombuffer(bytearray(tag), dtype=torch.uint8)
        try:
            rows = self._all_gather_bytes(mine)
        except RuntimeError as error:
            raise self.explained(error, kind) from error
        tags = [
            bytes(row.tolist()).decode(errors="replace").strip().partition("\n") for row in rows
        ]
        if len({what for what, _, _ in tags}) > 1:
            calls = "; ".join(f"rank {r}: {t[0]} (from {t[2]})" for r, t in enumerate(tags))
            raise RankError(f"ranks called different collectives. {calls}")

    def _all_gather_bytes(self, mine: Tensor) -> Tensor:
        """On the CPU, each step doubles the run of following ranks whose bytes a rank holds."""
        out, held = mine.new_empty(self.size, len(mine)), 1
        if not mine.is_cpu:
            dist.all_gather(list(out), mine, self.process_group)
            return out
        out[0] = mine
        while held < self.size:
            n = min(held, self.size - held)
            self._swap(out[:n], self.rank - held, out[held : held + n], self.rank + held)
            held += n
        return out.roll(self.rank, 0) if self.rank else out

    def transposed(self, table: Tensor) -> Tensor:
        """Row r of each rank's small CPU table goes to rank r, through log P others at most."""
        if self.size == 1:
            return table
        shifts, n_bytes = torch.arange(self.size, device="cpu"), 0
        table = table.roll(-self.rank, 0)
        with self.collective(f"counts({table.shape[1]})"):
            for bit in range((self.size - 1).bit_length()):
                rows = (shifts >> bit & 1).nonzero()[:, 0]
                sent, arrived = table[rows], table.new_empty(len(rows), table.shape[1])
                self._swap(sent, self.rank + (1 << bit), arrived, self.rank - (1 << bit))
                table[rows], n_bytes = arrived, n_bytes + sent.nbytes
        record(n_bytes, (self.size - 1).bit_length())
        return table[(self.rank - shifts) % self.size]

    def start_sum(self, flat: Tensor) -> Callable[[], Tensor]:
        """Start summing a vector over the ranks, in its own memory. Call the result to finish."""
        out = self.on_wire(flat)
        with self.collective(f"all_reduce(sum, {out.nbytes} bytes)"):
            work = dist.all_reduce(out, group=self.backend_for(out), async_op=True)
        record(2 * out.nbytes * (self.size - 1) // self.size, 2 * (self.size - 1))

        def finish() -> Tensor:
            with self.collective("the end of an all_reduce"):
                work.wait()
            return out.to(flat.device)

        return finish

    def broadcast(self, x: Tensor) -> Tensor:
        """The first rank's tensor, which has this one's shape and dtype."""
        out = self.on_wire(as_bytes(x)).clone()
        with self.collective(f"broadcast({len(out)} bytes)"):
            dist.broadcast(out, group=self.backend_for(out), group_src=0)
        record(len(out), 1)
        return out.view(x.dtype).view(x.shape).to(x.device)

    def all_gather(self, x: Tensor) -> Tensor:
        """Stack a small tensor, of one shape on all ranks, as `(size, *x.shape)`."""
        if self.size == 1 or x.numel() == 0:
            return x.detach().expand(self.size, *x.shape).clone()
        mine = self.on_wire(as_bytes(x))
        with self.collective(f"all_gather({len(mine)} bytes)"):
            out = self._all_gather_bytes(mine)
        record(len(mine) * (self.size - 1), (self.size - 1).bit_length())
        return out.view(x.dtype).reshape(self.size, *x.shape).to(x.device)

    def all_gather_ints(self, values: Sequence[int]) -> list[list[int]]:
        """Each rank's list of integers; the lists have one length."""
        if self.size == 1:
            return [list(values)]
        return self.all_gather(torch.tensor(values, dtype=torch.int64, device="cpu")).tolist()

    def all_gather_objects(self, value: T) -> list[T]:
        """Each rank's small Python value. Costs one round if all are short, and otherwise two."""
        if self.size == 1:
            return [value]

        def gathered(data: bytes, length: int) -> np.ndarray:
            return self.all_gather(
                torch.frombuffer(bytearray(data.ljust(length)), dtype=torch.uint8)
            ).numpy()

        blob = b"" if value is None else pickle.dumps(value)
        rows = gathered(len(blob).to_bytes(8, "little") + blob[:_INLINE_BYTES], 8 + _INLINE_BYTES)
        lengths = rows[:, :8].copy().view("<i8")[:, 0].tolist()
        rows = gathered(blob, max(lengths)) if max(lengths) > _INLINE_BYTES else rows[:, 8:]
        found: list[Any] = [pickle.loads(row[:n]) if n else None for row, n in zip(rows, lengths)]
        return found

    def broadcast_object(self, value: T, source: int = 0) -> T:
        """The small Python value that `source` passed."""
        found: Any = self.all_gather_objects(value if self.rank == source else None)[source]
        return found

    def barrier(self) -> None:
        self.all_gather_ints([0])

    def all_reduce(self, x: Tensor, op: str = "sum") -> Tensor:
        """Combine `x` over the ranks by "sum", "min" or "max", into a new tensor.

        NaN spreads as in torch. On booleans, "sum" and "max" are or, and "min" is and.
        """
        x = x.detach()
        if self.size == 1 or x.numel() == 0:
            return x.clone()
        if x.is_complex():
            return torch.view_as_complex(self.all_reduce(torch.view_as_real(x.resolve_conj()), op))
        wide = torch.float32 if x.is_floating_point() else torch.int64
        work = x if x.dtype == torch.float64 else x.to(wide)
        if (
            work.nbytes * self.size <= 1 << 16
        ):  # log P hops are quicker than a reduction's 2 (P - 1)
            return _LOCAL_REDUCTIONS[op](self.all_gather(work), 0).to(x.dtype)
        result = self._backend_reduce(work, op)
        if op != "sum" and x.is_floating_point():  # gloo's MIN and MAX drop NaN
            result.masked_fill_(self._backend_reduce(work.isnan().byte(), "max").bool(), torch.nan)
        return result.to(x.dtype)

    def _backend_reduce(self, x: Tensor, op: str) -> Tensor:
        out = self.on_wire(x).clone(memory_format=torch.contiguous_format)
        with self.collective(f"all_reduce({op}, {out.nbytes} bytes)"):
            dist.all_reduce(out, _REDUCE_OPS[op], group=self.backend_for(out))
        record(2 * out.nbytes * (self.size - 1) // self.size, 2 * (self.size - 1))
        return out.to(x.device)

    def sum(self, value: int | Tensor) -> int:
        """The sum of an integer over the ranks."""
        return sum(n for (n,) in self.all_gather_ints([int(value)]))

    def max(self, value: int | Tensor) -> int:
        """The largest of an integer over the ranks."""
        return max(n for (n,) in self.all_gather_ints([int(value)]))

    def any(self, flag: bool | Tensor) -> bool:
        """Whether `flag` holds on any rank."""
        return self.max(bool(flag)) > 0

    def raise_any(self, error: BaseException | None) -> None:
        """If any rank passes an error, raise the lowest such rank's on every rank."""
        shareable = None if error is None or self.size == 1 else portable(error)
        errors = (
            [error]
            if self.size == 1 or not self.any(error is not None)
            else self.all_gather_objects(shareable)
        )
        for rank, found in enumerate(errors):
            if found is not None:
                raise error if rank == self.rank and error is not None else found

    @contextmanager
    def agreed(self) -> Iterator[None]:
        """Run a block that may fail on some ranks; if it does, all raise the same error.

        The block must not communicate.
        """
        error = None
        try:
            yield
        except Exception as caught:
            error = caught
        self.raise_any(error)

    def once(self, fn: Callable[[], T]) -> T:
        """Call `fn` on the first rank alone. All ranks get its small result, or its error."""
        result: Any = None
        with self.agreed():
            if self.rank == 0:
                result = fn()
        return self.broadcast_object(result)

    def least(self, packed: Tensor, payload_bits: int) -> Tensor:
        """Each int64 entry from the rank on which its high bits are least, the lowest in a tie.

        The 13 bits above the payload must be clear, or set on all ranks: they hold the rank.
        """
        return self.all_reduce(packed | self.rank << payload_bits, "min")

    def require_same(self, value: object, what: str) -> None:
        """Raise on every rank unless all pass an equal small value."""
        self.require_same_entries({what: value})

    def require_same_entries(self, entries: dict[str, Any]) -> None:
        """Raise on every rank unless all pass equal dicts, naming the first entry that differs."""
        digests = self.all_gather_ints([zlib.crc32(pickle.dumps(entries))] if self.size > 1 else [])
        if all(digest == digests[0] for digest in digests):
            return
        first, *others = self.all_gather_objects(entries)
        for rank, other in enumerate(others, 1):
            for what in sorted(first.keys() | other.keys()):
                ours, theirs = first.get(what, "no such key"), other.get(what, "no such key")
                if ours != theirs:
                    raise MeshValueError(
                        f"ranks disagree on {what}: rank 0 has {ours}, rank {rank} has {theirs}"
                    )


def portable(error: BaseException) -> BaseException:
    """`error` if it survives pickling, and otherwise a stand-in with its text."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RankError(f"{type(error).__name__}: {error}")
    return error


SOLO = Group(None)


def group_of(device_mesh: DeviceMesh | None) -> Group:
    """The group of a 1-D DeviceMesh, or `SOLO` for None."""
    if device_mesh is None:
        return SOLO
    if not isinstance(device_mesh, DeviceMesh):
        raise MeshTypeError(f"expected a DeviceMesh, as init() returns; got {type(device_mesh)}")
    if device_mesh.ndim != 1:
        raise MeshValueError(
            f"expected a 1-D DeviceMesh, got {device_mesh.ndim} dimensions; "
            "pass one of them, as in device_mesh['name']"
        )
    known = _groups.get(_name_of(device_mesh))
    if known is not None and known.process_group is device_mesh.get_group():
        return known
    return Group(device_mesh)


def on_device(x: Any, group: Group) -> Any:
    """A tensor or mesh on the ranks' GPU, if they have one. A loader makes its own copy."""
    return x if group.device.type == "cpu" or is_background() else x.to(group.device)


def is_debugging() -> bool:
    return os.environ.get(DEBUG_VARIABLE, "0") not in ("", "0")


def require_same_values(group: Group, what: str, values: Sequence[Any]) -> None:
    """Raise on every rank unless all pass equal plain tensors, arrays or small values."""
    if group.size == 1:
        return
    digest = 0
    for x in values:
        x = torch.tensor(x.tolist()) if isinstance(x, np.ndarray) else x
        text = repr((x.dtype, x.shape) if isinstance(x, Tensor) else x)
        digest = zlib.crc32(text.encode(), digest)
        if isinstance(x, Tensor) and x.layout == torch.strided and not x.is_meta:
            digest = zlib.crc32(as_bytes(x.detach().clone()).cpu().numpy().data, digest)
    first, *others = group.all_gather_ints([digest])
    for rank, other in enumerate(others, 1):
        if other != first:
            raise MeshValueError(
                f"ranks 0 and {rank} disagree on {what}. What is not sharded must be the same on "
                "every rank: give all ranks one torch.manual_seed, or shard it"
            )
