"""The VTK helper process, which forks once for each file so that no fault outlives that file.

VTK's readers can crash, loop or allocate without bound on a damaged file, and report other damage
only by printing. So they run here under limits, and anything that they print is an error. Only
the readers of solvers' formats may warn, as they do of each part of a sound file that they skip.
"""

import os
import pickle
import re
import resource
import select
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import cast

from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow

from meshdp.errors import MeshFileError
from meshdp.io._encodings import decoded
from meshdp.io._vtk import readers, solvers
from meshdp.io._vtk.block import Block, Job

_SPARE_BYTES, _BYTES_PER_BYTE = 4 << 30, 1000
_ERROR = re.compile(r"(?im)^.*(\berror\b|ERR\|)")
_LACKING = re.compile(r"(?i)not (yet )?(supported|implemented|allowed)|unsupported")
_SPARE_SECONDS, _BYTES_PER_SECOND = 20, 100_000


def serve() -> None:
    """Each line of input names a scratch folder with a job. The answer is the exit status."""
    while line := sys.stdin.buffer.readline():
        done, running = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.chdir(os.fsdecode(line.rstrip(b"\n")))
                _work()
                os._exit(0)
            finally:
                os._exit(1)
        os.close(running)
        if done not in select.select([done, sys.stdin], [], [])[0]:  # the caller has gone
            os.kill(child, signal.SIGKILL)
        os.close(done)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _work() -> None:
    job = pickle.loads(Path("job").read_bytes())
    log = os.open("log", os.O_WRONLY | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(log, stream)
    window = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(window)
    blocks, fault = [], cast(Exception | None, None)
    try:
        for block in _read(job):
            blocks.append(block)
            if _ERROR.search(_said(window)):  # while the file at fault is the current one
                break
    except MemoryError:
        fault = MeshFileError("it claims far more data than its size can hold")
    except Exception as error:
        fault = error
    said = _said(window)
    if said and solvers.reads(job.parts[0][1]) and not _ERROR.search(said):
        job.warnings.append(f"VTK says: {_first_complaint(said)}")
    elif said:
        said = said[found.start() :] if (found := _ERROR.search(said)) else said
        said = _first_complaint(said)
        fault = MeshFileError(
            f"VTK can't read all that it holds: {said}"
            if _LACKING.search(said)
            else f"it may be truncated or damaged. VTK says: {said}"
        )
    with open("result", "wb") as file:
        pickle.dump((fault, [] if fault else blocks, job), file, pickle.HIGHEST_PROTOCOL)


def _said(window: vtkStringOutputWindow) -> str:
    said = window.GetOutput() or Path("log").read_bytes()
    return said if isinstance(said, str) else decoded(said)


def _read(job: Job) -> Iterable[Block]:
    path = job.parts[0][1]
    if len(job.parts) == 1 and solvers.reads(path):
        _limit(solvers.input_size(path))
        return solvers.read(path, job)
    if len(job.parts) == 1 and path.suffix.lower() == ".vtk":
        _limit(path.stat().st_size)
        return readers.read_legacy(path)
    job.pieces = [file for _, path in job.parts for file in list(readers.xml_files(path))[1:]]
    _limit(sum(file.stat().st_size for file in [*job.pieces, *(path for _, path in job.parts)]))
    return (block for names, path in job.parts for block in readers.read_xml(path, names))


def _limit(n_bytes: int) -> None:
    for kind, value in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_AS, _SPARE_BYTES + _BYTES_PER_BYTE * n_bytes),
        (resource.RLIMIT_CPU, _SPARE_SECONDS + n_bytes // _BYTES_PER_SECOND),
    ):
        soft, hard = resource.getrlimit(kind)
        if (soft == resource.RLIM_INFINITY or value < soft) and sys.platform == "linux":
            resource.setrlimit(kind, (value, hard))


def _first_complaint(log: str) -> str:
    """Without VTK's source positions and object addresses."""
    text = re.sub(r"(?m)^.*(ERROR|Warning): In .*\n|^.*(ERR|WARN)\| |vtk\w+ \(0x\w+\): ", "", log)
    text = re.sub(r"\x1b\[\d*m", "", text)
    first = " ".join(text.strip().split("\n\n")[0].split())
    return "".join(c if c.isprintable() else "?" for c in first.replace("clean.vtk", "")[:300])
