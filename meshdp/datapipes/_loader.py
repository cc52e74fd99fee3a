"""Dealing samples to data-parallel groups, epoch by epoch, and preparing them ahead."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.data import ConcatDataset, Subset

from meshdp.comm import checked_device
from meshdp.core import checked_count
from meshdp.core.comm import Group, group_of, guarded, prepare_guard
from meshdp.core.rows import Layout, random_bits
from meshdp.datapipes._ahead import Worker, is_self_contained, leading_steps
from meshdp.datapipes._collate import collate_meshes
from meshdp.datapipes._dataset import MeshDataset, sample_of, start_reading, transformed
from meshdp.datapipes._devices import moved_to
from meshdp.datapipes._transform import Compose, mixed_seed
from meshdp.errors import MeshTypeError, MeshValueError


def source_of(dataset: Any, index: int) -> tuple[Any, int]:
    """The data set and index that lie behind torch's `Subset` and `ConcatDataset`."""
    if type(dataset) is Subset:
        return source_of(dataset.dataset, int(dataset.indices[index]))
    if type(dataset) is ConcatDataset:
        for part in dataset.datasets:
            if index < len(part):  # type: ignore[arg-type]
                return source_of(part, index)
            index -= len(part)  # type: ignore[arg-type]
    return dataset, index


def _ranks(device_mesh: DeviceMesh | None) -> set[int]:
    return set() if device_mesh is None else set(device_mesh.mesh.tolist())


class MeshLoader:
    """Iterate over a data set: shuffled by epoch, resumable, and prepared ahead in a thread.

    Parameters
    ----------
    dataset : MeshDataset
        Or torch's `Subset` or `ConcatDataset` of them. Any other indexable works too, but is not
        read ahead unless `prepare_ahead` is True.
    batch_size : int, optional
        Samples a step for each data-parallel group, joined by `collate_fn`. By default single
        samples are given as they are.
    shuffle : bool
        The order depends on (seed, epoch) alone.
    seed : int, optional
        For the order and the random transforms. The data set's by default.
    data_parallel : 1-D DeviceMesh, optional
        The ranks that get different samples: the other dimension than the one that shards them.
        By default the first dimension of the data set's DeviceMesh, if that is 2-D. At each step G
        groups together get what one loader with G times the batch size would.
    drop_last : bool
        Whether to leave out an epoch's last step if it is not full. Otherwise its samples are
        split evenly, and a group that would get none repeats one from the start of the epoch.
    prefetch : int
        How many steps ahead the thread works.
    prepare_ahead : bool, optional
        By default the thread reads a sample, and applies its transforms up to the first that is
        not meshdp's or that holds a mesh, a function or a parameter. If that is all of them, it
        collates too. The rest runs on the caller's thread. True gives the thread all of it, so
        that code must use no random generator or sharded mesh that the program uses, and no
        collective but meshdp's. False leaves it only the waiting for files.
    device : optional
        Where the samples go; by default the DeviceMesh's device. The thread copies to a GPU
        through pinned memory, on a stream of its own, and so doesn't wait for the model.
    transform_on_device : bool
        True copies a sample as soon as it is read, so that the thread's transforms run on that
        stream too. The GPU then needs room for samples as they are read.

    Notes
    -----
    All ranks iterate together, and an error in any sample is raised on all of them. The epoch
    advances after each full pass. A pass that was broken off starts again, unless its state is
    loaded.
    """

    prepare_ahead: bool | None = None
    device: torch.device | None = None
    transform_on_device = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        data_parallel: DeviceMesh | None = None,
        drop_last: bool = False,
        prefetch: int = 1,
        collate_fn: Callable[[Sequence[Any]], Any] = collate_meshes,
        prepare_ahead: bool | None = None,
        device: str | torch.device | None = None,
        transform_on_device: bool = False,
    ) -> None:
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
            raise MeshTypeError(f"dataset must be a MeshDataset, got {type(dataset).__name__}")
        first = source_of(dataset, 0)[0] if len(dataset) else None
        self.dataset, self.collate_fn = dataset, collate_fn
        self.batch_size = None if batch_size is None else checked_count(batch_size, "batch_size", 1)
        self.shuffle, self.drop_last = bool(shuffle), bool(drop_last)
        self.seed = checked_count(getattr(first, "seed", 0) if seed is None else seed, "seed")
        self.prefetch = checked_count(prefetch, "prefetch")
        if data_parallel is None:
            data_parallel = getattr(first, "data_parallel", None)
        self.data_parallel = data_parallel
        self._domain: Group = group_of(getattr(first, "device_mesh", None))
        self._groups: Group = group_of(data_parallel)
        if len(_ranks(data_parallel) & _ranks(self._domain.device_mesh)) > 1:
            raise MeshValueError(
                "data_parallel must be another dimension than the one that shards each sample"
            )
        self.prepare_ahead = None if prepare_ahead is None else bool(prepare_ahead)
        self.device = None if self._domain.device.type == "cpu" else self._domain.device
        if device is not None:
            self.device = torch.empty(0, device=checked_device(device)).device  # with its index
        self.transform_on_device = bool(transform_on_device)
        self._epoch = 0
        self._position = 0  # the samples of this epoch that all groups together have been given
        self._resuming = False

    @property
    def epoch(self) -> int:
        """The epoch of the pass in progress, or of the next one."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A loaded position in that same epoch still holds."""
        if checked_count(epoch, "epoch") != self._epoch or not self._resuming:
            self._epoch, self._position, self._resuming = int(epoch), 0, False

    def state_dict(self) -> dict[str, Any]:
        """Where the pass stands, as plain values that are the same on every rank."""
        return {
            "epoch": self._epoch,
            "position": self._position,
            "seed": self.seed,
            "shuffle": self.shuffle,
            "n_samples": len(self.dataset),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass give the rest of the saved one. Rank and batch counts may differ."""
        ours = self.state_dict()
        if not isinstance(state, Mapping) or ours.keys() - state.keys():
            raise MeshValueError(f"a loader's state has the keys {list(ours)}, got {state!r}")
        for key in ("n_samples", "shuffle"):
            if state[key] != ours[key]:
                raise MeshValueError(f"the state has {key}={state[key]}, this loader {ours[key]}")
        counts = [checked_count(state[key], key) for key in ("epoch", "position", "seed")]
        if counts[1] > len(self.dataset):
            raise MeshValueError(f"position {counts[1]} is beyond {len(self.dataset)} samples")
        self._epoch, self._position, self.seed = counts
        self._resuming = True

    def _steps(self, position: int) -> range:
        """Where each remaining step starts in the epoch's order."""
        width = (self.batch_size or 1) * self._groups.size
        return range(position, len(self.dataset) - (width - 1) * self.drop_last, width)

    def __len__(self) -> int:
        """The steps in a whole epoch."""
        return len(self._steps(0))

    def _order(self) -> list[int]:
        ids = torch.arange(len(self.dataset), device="cpu")
        if self.shuffle:
            ids = random_bits(mixed_seed(self.seed, self._epoch), ids).argsort()
        return ids.tolist()

    def _share(self, order: list[int], start: int, stop: int) -> list[int]:
        """This group's samples of one step."""
        share = Layout.even(self._groups, max(stop - start, self._groups.size))
        return [order[(start + i) % len(order)] for i in range(share.start, share.stop)]

    @property
    def _works_ahead(self) -> bool:
        return self.prefetch > 0 and self.prepare_ahead is not False

    def _plan(
        self, index: int, epoch: int
    ) -> tuple[Callable[[], Any], Callable[[Any], Any] | None]:
        """The thread's work on a sample, and the caller's on its result if any is left."""
        dataset, inner = source_of(self.dataset, index)
        if type(dataset).__getitem__ is not MeshDataset.__getitem__:

            def get() -> Any:
                with guarded(self._domain):
                    if hasattr(dataset, "set_epoch"):
                        dataset.set_epoch(epoch)
                    return dataset[inner]

            is_ahead = self._works_ahead and self.prepare_ahead
            return (get, None) if is_ahead else (lambda: None, lambda _: get())
        sample, chain = sample_of(dataset, inner, epoch, self.seed), dataset.transforms
        start = partial(start_reading, dataset, sample)
        apply = partial(transformed, group=group_of(dataset.device_mesh))
        if not self._works_ahead:
            return start, lambda finish: apply(chain, moved_to(finish(), self.device), sample)
        steps = chain.transforms if type(chain) is Compose else [chain]
        first = leading_steps(steps, bool(self.prepare_ahead))
        rest, later = Compose(steps[len(first) :]), replace(sample, step=len(first))
        place = self.device if self.transform_on_device else None
        return (
            lambda: apply(Compose(first), moved_to(start()(), place), sample),
            (lambda mesh: apply(rest, mesh, later)) if rest.transforms else None,
        )

    def _batch(self, samples: list[Any]) -> Any:
        if self.batch_size is None:
            return moved_to(samples[0], self.device)
        with nullcontext() if is_self_contained(self.collate_fn) else guarded(self._domain):
            batch = self.collate_fn(samples)
        return moved_to(batch, self.device)

    def _submit(self, worker: Worker, indices: list[int], epoch: int) -> Callable[[], Any]:
        """Set the thread to work on a step. The result waits for it, and does what is left."""
        jobs, rests = zip(*(self._plan(index, epoch) for index in indices))
        may_join = (
            self.batch_size is None or self.prepare_ahead or is_self_contained(self.collate_fn)
        )
        if may_join and not any(rests):
            return worker.submit(lambda: self._batch([job() for job in jobs]))
        done = worker.submit(lambda: [moved_to(job(), self.device) for job in jobs])
        return lambda: self._batch([f(x) if f else x for f, x in zip(rests, done())])

    def _check_agreement(self) -> None:
        settings = self.state_dict() | {"batch_size": self.batch_size, "drop_last": self.drop_last}
        with self._groups.agreed():
            ahead = self._works_ahead and (self.prefetch, self.prepare_ahead)
            self._domain.require_same_entries(settings | {"(prefetch, prepare_ahead)": ahead})
        with self._domain.agreed():
            self._groups.require_same_entries(settings)

    def __iter__(self) -> Iterator[Any]:
        if not self._resuming:
            is_spent = self._position > 0 and not self._steps(self._position)
            self.set_epoch(self._epoch + is_spent)
        self._resuming = False
        self._check_agreement()
        order, epoch, starts = self._order(), self._epoch, self._steps(self._position)
        stops = [min(start + starts.step, len(order)) for start in starts]
        waiting = deque(self._share(order, start, stop) for start, stop in zip(starts, stops))
        pending: deque[Callable[[], Any]] = deque()
        if self._works_ahead and self.prepare_ahead:
            prepare_guard(self._domain)
        worker = Worker(self._domain, self._works_ahead, self.device)
        try:
            for stop in stops:
                while waiting and len(pending) <= self.prefetch:
                    pending.append(self._submit(worker, waiting.popleft(), epoch))
                yield self._finish(pending.popleft(), stop)
        finally:
            worker.close()
        self.set_epoch(epoch + 1)

    def _finish(self, step: Callable[[], Any], stop: int) -> Any:
        with self._groups.agreed():  # the block communicates only within each group
            batch = step()
        self._position = stop
        return batch
