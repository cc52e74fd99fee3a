"""The formats that VTK reads for us, on one rank: legacy, structured, `.vtm` and OpenFOAM."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from meshdp.core import decoded
from meshdp.errors import MeshFileError, MeshOSError
from meshdp.io._pieces import Piece, Request
from meshdp.io._vtk.blocks import piece_of

# Imports modules of this package without the `__init__` files, which would load torch.
_START = """
import sys, types
sys.path[:] = sys.argv[2:]
for name in ("meshdp.io", "meshdp.io._vtk"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [sys.argv[1]]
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


def read(path: Path, request: Request) -> Piece:
    fields = None if request.fields is None else [key[0] for key in request.fields]
    with tempfile.TemporaryDirectory(prefix="meshdp-") as folder:
        scratch = Path(folder).absolute()
        (scratch / "job").write_bytes(pickle.dumps((path.absolute(), fields)))
        status = _helper.run(scratch)
        if status > 0:
            raise MeshOSError(f"VTK's result can't be stored in {scratch.parent}; is it full?")
        if status < 0:
            raise MeshFileError(
                "damaged, or too large for this machine: VTK's reader was stopped by "
                + signal.Signals(-status).name
            )
        with open(scratch / "result", "rb") as file:
            fault, blocks, offered = pickle.load(file)
    if fault:
        raise fault
    for name in offered:
        request.wants(name)
    return piece_of(blocks, request)
