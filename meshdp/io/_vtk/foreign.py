"""The formats that VTK reads for us, on one rank."""

import atexit
import glob
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

from meshdp.core import warn
from meshdp.core.files import (
    Location,
    depends_on,
    matching_in,
    names_matching,
    naming,
    on_disk,
)
from meshdp.errors import MeshFileError, MeshOSError
from meshdp.io._encodings import decoded
from meshdp.io._pieces import Piece, Request
from meshdp.io._vtk.block import CURRENT, Block, Job
from meshdp.io._vtk.blocks import piece_of

_EXODUS = ".e", ".exo", ".ex2", ".exii", ".g", ".gen"
# Imports modules of this package without the `__init__` files, which would load torch.
_START = """
import sys, types
sys.path[:] = sys.argv[2:]
for name, folder in (("meshdp.io", sys.argv[1] + "/.."), ("meshdp.io._vtk", sys.argv[1])):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [folder]
from meshdp.io._vtk.helper import serve
serve()
"""


class _Helper:
    """The process of `helper.py`. It starts on first use, and ends when its input closes."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen | None = None

    def run(self, scratch: Path) -> int:
        with self.lock:
            if self.process is None or self.process.poll() is not None:
                self.stop()
                here = Path(__file__).parent
                folders = [here, here.parents[2], *map(os.path.abspath, sys.path)]
                self.process = subprocess.Popen(
                    [sys.executable, "-W", "ignore", "-c", _START, *map(str, folders)],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                )
            requests, answers, errors = self.process.stdin, self.process.stdout, self.process.stderr
            assert requests and answers and errors
            try:
                with suppress(BrokenPipeError):
                    requests.write(os.fsencode(scratch) + b"\n")
                if not (answer := answers.readline()):
                    why = decoded(errors.read()).strip().rpartition("\n")[2]
                    raise MeshOSError(f"the process that runs VTK's readers has stopped. {why}")
                return int(answer)
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        if self.process is not None:
            with self.process:  # closes the pipes, and waits
                self.process = None

    def forget(self) -> None:
        """In a forked child, whose copies of the pipes would keep the parent's helper alive."""
        if process := self.process:
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                pipe.close()
            process.returncode = 0
        self.lock, self.process = threading.Lock(), None


_helper = _Helper()
atexit.register(_helper.stop)
os.register_at_fork(after_in_child=_helper.forget)


def read(path: Location, request: Request) -> Piece:
    found, times = blocks(path, request)
    return piece_of(found, request, times)


def blocks(path: Location, request: Request) -> tuple[list[Block], list[float]]:
    if path.suffix.lower() in _EXODUS:  # VTK goes on with a restart's files, such as a.e-s002
        depends_on(path.parent, names_matching, restarts := glob.escape(path.name) + "-s*")
        for file in matching_in(path.parent, restarts):
            depends_on(file)
    return read_blocks([((), path)], request)


def read_blocks(
    parts: list[tuple[tuple[str, ...], Location]], request: Request
) -> tuple[list[Block], list[float]]:
    """Files as the named blocks of one data set, and the times that they hold."""
    with tempfile.TemporaryDirectory(prefix="meshdp-") as folder, ExitStack() as copies:
        local = [(names, copies.enter_context(on_disk(path)).absolute()) for names, path in parts]
        job = Job(local, request.time)
        scratch = Path(folder).absolute()
        (scratch / "job").write_bytes(pickle.dumps(job))
        status = _helper.run(scratch)
        if status > 0:
            raise MeshOSError(f"VTK's result can't be stored in {scratch.parent}; is it full?")
        if status < 0:
            fault: Exception | None = MeshFileError(
                f"VTK's reader was stopped by {signal.Signals(-status).name}. The file may be "
                "damaged, or too large for this machine"
            )
        else:
            with open(scratch / "result", "rb") as file:
                fault, found, job = pickle.load(file)
        if fault:
            blamed = os.fsdecode(x.read_bytes()) if (x := scratch / CURRENT).exists() else None
            is_part = blamed and (blamed != str(local[0][1]) or parts[0][0])
            with naming(str(blamed)) if is_part else nullcontext():
                raise fault
    for piece in job.pieces:
        depends_on(piece)
    for message in job.warnings:
        warn(message)
    return found, job.times
