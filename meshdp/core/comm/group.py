"""A set of ranks, and the reductions and small gathers over it."""

from __future__ import annotations

import os
import pickle
import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.comm.counters import record
from meshdp.errors import (
    MeshTypeError,
    MeshValueError,
    RankError,
    RankMemoryError,
    is_out_of_memory,
)

T = TypeVar("T")

TRANSPORTS = ("ring", "all_to_all", "p2p")
DEBUG_VARIABLE = "MESHDP_DEBUG_COLLECTIVES"
_TAG_BYTES = 256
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


class Group:
    """The ranks of a 1-D DeviceMesh, or `SOLO`, the group of a dense tensor.

    Every method is a collective on plain local tensors, and none is differentiable.
    With one rank none communicates.
    """

    transport = "ring"  # the process's choice, set by `init`

    def __init__(self, device_mesh: DeviceMesh | None) -> None:
        self.device_mesh = device_mesh
        self.process_group: Any = None
        self.rank, self.size, self.name = 0, 1, ""
        self.device = self.wire = torch.device(
            "cpu"
        )  # where rows live, and where they are sent from
        if device_mesh is not None:
            self.process_group = ranks = device_mesh.get_group()
            self.rank, self.size, self.name = ranks.rank(), ranks.size(), ranks.group_name
            if device_mesh.device_type == "cuda":
                self.device = torch.device("cuda", torch.cuda.current_device())
                self.name += ":cuda"  # the same ranks may hold rows on the CPU too
            backend = dist.get_backend_config(ranks)
            if "nccl" in backend and (self.device.type == "cuda" or "gloo" not in backend):
                self.wire = torch.device("cuda", torch.cuda.current_device())
        _groups[self.name] = self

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
        with self.explaining(kind):
            if is_debugging():
                self._check_in_step(kind)
            yield

    @contextmanager
    def explaining(self, kind: str) -> Iterator[None]:
        try:
            yield
        except RankError:
            raise
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise RankMemoryError(
                    f"rank {self.rank} ran out of memory during {kind}. {error}"
                ) from error
            raise RankError(
                f"rank {self.rank} lost contact with another rank during {kind}: one has "
                f"stopped or is out of step ({DEBUG_VARIABLE}=1 finds the latter). {error}"
            ) from error

    def _check_in_step(self, kind: str) -> None:
        package = Path(__file__).parents[2]
        frames = [f for f in traceback.extract_stack() if "contextlib" not in f.filename]
        ours = [f for f in frames if Path(f.filename).is_relative_to(package)]
        theirs = [f for f in frames if f not in ours and "site-packages" not in f.filename]
        # Ranks may reach one collective from different lines of a program, but not of meshdp.
        callers = [f.name for f in ours if Path(f.filename).parent.name != "comm"]
        what = f"{kind} in {'/'.join(callers[-4:])}" if callers else kind
        where = f"{Path(theirs[-1].filename).name}:{theirs[-1].lineno}" if theirs else "?"
        tag = f"{what}\n{where}".encode()[:_TAG_BYTES].ljust(_TAG_BYTES)
        mine = torch.frombuffer(bytearray(tag), dtype=torch.uint8).to(self.wire)
        tags = [
            bytes(row.tolist()).decode(errors="replace").strip().partition("\n")
            for row in self._all_gather_bytes(mine)
        ]
        if len({what for what, _, _ in tags}) > 1:
            calls = "; ".join(f"rank {r}: {t[0]} (from {t[2]})" for r, t in enumerate(tags))
            raise RankError(f"ranks called different collectives. {calls}")

    def _all_gather_bytes(self, mine: Tensor) -> Tensor:
        out = mine.new_empty(self.size * len(mine))
        dist.all_to_all_single(out, mine.repeat(self.size), group=self.process_group)
        return out.view(self.size, -1)

    def all_gather(self, x: Tensor) -> Tensor:
        """Stack a small tensor, of one shape on all ranks, as `(size, *x.shape)`."""
        if self.size == 1 or x.numel() == 0:
            return x.detach().expand(self.size, *x.shape).clone()
        mine = as_bytes(x).to(self.wire)
        with self.collective(f"all_gather({len(mine)} bytes)"):
            out = self._all_gather_bytes(mine)
        record(len(mine) * (self.size - 1), self.size - 1)
        return out.view(x.dtype).reshape(self.size, *x.shape).to(x.device)

    def all_gather_ints(self, values: Sequence[int]) -> list[list[int]]:
        """Each rank's list of integers; the lists have one length."""
        if self.size == 1:
            return [list(values)]
        return self.all_gather(torch.tensor(values, dtype=torch.int64, device="cpu")).tolist()

    def all_gather_objects(self, value: T) -> list[T]:
        """Each rank's small Python value. Costs one round when all are None."""
        if self.size == 1:
            return [value]
        blob = b"" if value is None else pickle.dumps(value)
        lengths = [n for (n,) in self.all_gather_ints([len(blob)])]
        if not any(lengths):
            return [value] * self.size
        padded = torch.frombuffer(bytearray(blob.ljust(max(lengths))), dtype=torch.uint8)
        rows = self.all_gather(padded).numpy()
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
        if work.nbytes * self.size <= 1 << 16:  # one hop is quicker than a reduction's 2(P - 1)
            return _LOCAL_REDUCTIONS[op](self.all_gather(work), 0).to(x.dtype)
        result = self._backend_reduce(work, op)
        if op != "sum" and x.is_floating_point():  # gloo's MIN and MAX drop NaN
            result.masked_fill_(self._backend_reduce(work.isnan().byte(), "max").bool(), torch.nan)
        return result.to(x.dtype)

    def _backend_reduce(self, x: Tensor, op: str) -> Tensor:
        out = x.to(self.wire, copy=True, memory_format=torch.contiguous_format)
        with self.collective(f"all_reduce({op}, {out.nbytes} bytes)"):
            dist.all_reduce(out, _REDUCE_OPS[op], group=self.process_group)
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
        errors = [error] if self.size == 1 else self.all_gather_objects(shareable)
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
    process_group = device_mesh.get_group()
    known = _groups.get(process_group.group_name + ":cuda" * (device_mesh.device_type == "cuda"))
    if known is not None and known.process_group is process_group:
        return known
    return Group(device_mesh)


def on_device(x: Any, group: Group) -> Any:
    """A tensor or mesh on the ranks' GPU, if they have one."""
    return x if group.device.type == "cpu" else x.to(group.device)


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
