"""Choosing the ranks, running a command on them, and printing its result or error once."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
import time
import traceback
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import timedelta
from importlib import import_module
from typing import TYPE_CHECKING, Any

import meshdp
from meshdp.cli._parser import UsageError, build_parser
from meshdp.cli._report import as_json, as_text, one_line
from meshdp.core import this_task
from meshdp.errors import MeshError, RankError, is_out_of_memory

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

_FAILED, _BAD_USAGE, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141
_PATIENCE_SECONDS = 2
_RUN_OPTIONS = ("command", "ranks", "device", "timeout", "json", "traceback")


@contextmanager
def _uncollected() -> Iterator[None]:
    """Pause the search for cycles. An import makes many objects and little garbage, so each
    search would go through all of torch's and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def execute(dm: DeviceMesh | None, options: Namespace) -> dict[str, Any]:
    """Run a parsed command on these ranks. Command `x` is the function `x` of module `_x`."""
    name = options.command.replace("-", "_")
    with _uncollected():
        command = getattr(import_module(f"meshdp.cli._{name}"), name)
    keywords = {name: x for name, x in vars(options).items() if name not in _RUN_OPTIONS}
    is_first = dm is None or dm.get_local_rank() == 0

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if is_first:
            print(f"meshdp: warning: {one_line(message)}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        return command(dm=dm, **keywords)


def _complain(error: Exception, with_traceback: bool = False) -> None:
    text = one_line(error)
    if with_traceback:
        traceback.print_exception(error)
    elif not isinstance(error, (MeshError, OSError, UsageError)):
        kind = "out of memory" if is_out_of_memory(error) else f"unexpected {type(error).__name__}"
        task = this_task()
        rank = getattr(error, "rank", task.rank if task else None)  # `launch` sets it
        kind += "" if rank is None else f" on rank {rank}"
        text = f"{kind}: {text} (--traceback shows where)"
    print(f"meshdp: error: {text}", file=sys.stderr, flush=True)


def _complain_once(error: Exception, with_traceback: bool, dm: DeviceMesh) -> None:
    """The first rank to fail speaks. The others wait for it, or torchrun would end it first.

    A collective can't settle this, since the error may be this rank's alone.
    """
    store = dm.get_group().get_group_store()
    try:
        if store.add("meshdp/failures", 1) > 1:
            return store.wait(["meshdp/reported"], timedelta(seconds=10))
    except RuntimeError:  # the store has gone with rank 0, which spoke unless it was killed
        if not isinstance(error, RankError):
            return
    _complain(error, with_traceback)
    with suppress(RuntimeError):
        store.set("meshdp/reported", "1")


def _run(argv: Sequence[str] | None) -> int:
    task = this_task()
    world, is_first = task and task.size, task is None or task.rank == 0
    try:
        with redirect_stdout(sys.stdout if is_first else io.StringIO()):
            options = build_parser().parse_args(argv)
        if world and options.ranks and options.ranks != world:
            raise UsageError(f"--ranks is {options.ranks}, but the launcher started {world}")
    except SystemExit:  # after --help or --version
        return 0
    except UsageError as error:
        if not is_first:
            return 0  # a failure here could get rank 0 ended before it has spoken
        _complain(error)
        return _BAD_USAGE

    dm, starting = None, {"device": options.device, "timeout": options.timeout}
    try:
        if world is None and (options.ranks or 1) > 1:
            result = meshdp.launch(execute, options.ranks, options, **starting)
        else:
            dm = meshdp.init(**starting) if world or options.device != "cpu" else None
            result = execute(dm, options)
    except Exception as error:
        if world and dm is not None:
            _complain_once(error, options.traceback, dm)
        else:
            # If all ranks fail alike, the launcher ends the job once the first has spoken.
            if task and task.local_rank:
                time.sleep(_PATIENCE_SECONDS)
            _complain(error, options.traceback)
        return _FAILED
    if is_first:
        text = as_json(result) if options.json else as_text(result)
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    return _FAILED if is_first and result.get("failed") else 0  # a command skipped some inputs


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line on `argv`, by default the process's own, and return the exit status."""
    if argv is None:
        atexit.register(
            gc.freeze
        )  # or Python's exit would search all of torch's objects for cycles
    try:
        return _run(argv)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:  # from printing
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        _complain(error)
        return _FAILED
