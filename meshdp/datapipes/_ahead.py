"""What a loader's thread may do while the program trains."""

import copy
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import Group, in_background
from meshdp.core.tensor import is_sharded
from meshdp.datapipes._collate import collate_meshes
from meshdp.datapipes._devices import SideStream

_latest: dict[Group, Future] = {}  # ends with each group's last job, of any loader


def _is_plain(x: Any) -> bool:
    if isinstance(x, Tensor):
        return not (x.requires_grad or is_sharded(x))
    if isinstance(x, (list, tuple, Mapping)):
        return all(map(_is_plain, x.values() if isinstance(x, Mapping) else x))
    return x is None or isinstance(x, (str, int, float, os.PathLike)) or hasattr(x, "__array__")


def is_self_contained(step: Any) -> bool:
    """Whether a transform or a collation is ours, and holds nothing that the program may be using.

    Any other code may draw from torch's generator, run a model or call a collective of its own.
    """
    if isinstance(step, partial):
        return step.func is collate_meshes
    is_ours = type(step).__module__.startswith("meshdp.datapipes.")
    return step is collate_meshes or (is_ours and _is_plain(vars(step)))


def leading_steps(transforms: list[Any], takes_all: bool) -> list[Any]:
    """Those that may run ahead. Ours are copies, so that all ranks see a later change alike."""
    steps = []
    for step in transforms:
        if not ((is_ours := is_self_contained(step)) or takes_all):
            break
        steps.append(copy.copy(step) if is_ours else step)
    return steps


class Worker:
    """A thread whose jobs may communicate among the ranks of `group`, beside the program.

    Every rank must submit the same jobs in the same order. On a GPU they have a stream of their
    own.
    """

    def __init__(self, group: Group, communicates: bool, device: torch.device | None) -> None:
        self._group, self._is_joint = group, communicates and group.size > 1
        self._communicates, self._pool = communicates, ThreadPoolExecutor(1, "meshdp-prefetch")
        self._stream = None if device is None or device.type == "cpu" else SideStream(device)
        if self._is_joint:
            _ = group.background  # two threads that both wait on the store would lock each other

    def submit(self, job: Callable[[], Any]) -> Callable[[], Any]:
        """Queue a job. Calling the result waits for the job's."""
        if not self._communicates:
            return self._pool.submit(job).result
        has_grad, is_inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        before, ended = _latest.get(self._group), Future[None]()
        if self._is_joint:
            _latest[self._group] = ended

        def run() -> Any:
            wait([before] if before else [])  # loaders that are open at once take turns
            try:
                with (
                    torch.inference_mode(is_inference),
                    torch.set_grad_enabled(has_grad),
                    in_background(),
                ):
                    return job() if self._stream is None else self._stream.run(job)
            finally:
                ended.set_result(None)

        future = self._pool.submit(run)
        return future.result if self._stream is None else lambda: future.result()()

    def close(self) -> None:
        """A joint job can't be cancelled, since another rank may have begun it."""
        self._pool.shutdown(cancel_futures=not self._is_joint)
