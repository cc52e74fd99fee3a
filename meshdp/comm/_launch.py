"""Running a function on several local ranks, and supervising them."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from meshdp.comm._start import check_timeout, checked_device
from meshdp.core import checked_count
from meshdp.core.comm import pickled
from meshdp.errors import MeshValueError, RankError

T = TypeVar("T")

# After one rank fails, how long the others get to report, so that the cause can be told from
# its consequences.
_GRACE_SECONDS = 1.0


def launch(
    fn: Callable[..., T],
    ranks: int,
    *args: Any,
    device: str | torch.device = "cpu",
    timeout: float = 600,
) -> T:
    """Run `fn(dm, *args)` on `ranks` new local processes, and return rank 0's result.

    `fn`, `args` and the result travel by cloudpickle, so lambdas and functions defined in a
    notebook work, and a script needs no `__main__` guard. Gather a sharded result before
    returning it. The ranks share this process's threads equally. `timeout` is the seconds that a
    rank waits for the others in a collective.

    If a rank raises, the others are stopped and its error is raised here, with a note that
    gives the rank and its traceback. If one is killed, `RankError` names it. No rank outlives
    this call, or this process.
    """
    ranks = checked_count(ranks, "ranks", 1)
    check_timeout(timeout)
    kind = checked_device(device).type
    if kind == "cuda" and ranks > torch.cuda.device_count():
        raise MeshValueError(f"{ranks} ranks need as many GPUs; found {torch.cuda.device_count()}")
    threads = str(max(1, torch.get_num_threads() // ranks))
    environment = {**os.environ, "OMP_NUM_THREADS": threads}
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    with tempfile.TemporaryDirectory(prefix="meshdp-") as name:
        folder = Path(name)
        (folder / "job").write_bytes(pickled((fn, args)))
        processes: list[subprocess.Popen] = []
        try:
            for rank in range(ranks):
                command = ["-P", "-m", "meshdp.comm._worker", name, str(rank), str(ranks), kind]
                processes.append(
                    subprocess.Popen(
                        [sys.executable, *command, str(float(timeout))],
                        stdin=subprocess.PIPE,  # a rank exits when this closes
                        env={**environment, "LOCAL_RANK": str(rank)},
                    )
                )
            codes = _wait(processes)
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.communicate()
        if any(code != 0 for code in codes):
            raise _cause(folder, codes)
        with open(folder / "result", "rb") as file:
            return pickle.load(file)


def _wait(processes: list[subprocess.Popen]) -> list[int | None]:
    """Exit codes, once all ranks have ended or soon after one fails. None is still running."""
    deadline = float("inf")
    while True:
        codes = [process.poll() for process in processes]
        if None not in codes or time.monotonic() > deadline:
            return codes
        if any(codes):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(0.01)


def _cause(folder: Path, codes: list[int | None]) -> BaseException:
    """The failure that came first: ranks that only lost contact are not to blame."""
    raised: list[BaseException] = []
    for rank, code in enumerate(codes):
        report = folder / f"error-{rank}"
        if report.exists():
            error, trace = pickle.loads(report.read_bytes())
            error.add_note(f"Raised on rank {rank} of {len(codes)}:\n{trace}")
            error.rank = rank
            raised.append(error)
        elif code:
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited ({code})"
            return RankError(f"rank {rank} of {len(codes)} {how}")
    return min(raised, key=lambda error: type(error) is RankError)
