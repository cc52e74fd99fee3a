"""The VTK helper process, which forks once for each file so that no fault outlives that file.

VTK's readers can crash, loop or allocate without bound on a damaged file, and report other damage
only by printing. So they run here under limits, and anything that they print is an error.
"""

import os
import pickle
import re
import resource
import select
import signal
import sys
from pathlib import Path
from typing import cast
from xml.etree import ElementTree

from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow

from meshdp.core import decoded
from meshdp.errors import MeshFileError
from meshdp.io._vtk import readers
from meshdp.io._vtk.block import Block

_SPARE_BYTES, _BYTES_PER_BYTE = 4 << 30, 1000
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
    path, fields = pickle.loads(Path("job").read_bytes())
    log = os.open("log", os.O_WRONLY | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(log, stream)
    window = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(window)
    offered: list[str] = []
    blocks, fault = [], cast(Exception | None, None)
    try:
        blocks = _read(path, fields, offered)
    except MemoryError:
        fault = MeshFileError("it claims far more data than its size can hold")
    except ElementTree.ParseError as error:
        fault = MeshFileError(f"the XML is truncated or damaged: {error}")
    except Exception as error:
        fault = error
    said = window.GetOutput() or Path("log").read_bytes()
    if said:
        said = said if isinstance(said, str) else decoded(said)
        fault = MeshFileError(f"truncated or damaged. VTK says: {_first_complaint(said)}")
    with open("result", "wb") as file:
        pickle.dump((fault, [] if fault else blocks, offered), file, pickle.HIGHEST_PROTOCOL)


def _read(path: Path, fields: list[str] | None, offered: list[str]) -> list[Block]:
    if path.is_dir() or path.suffix.lower() == ".foam":
        case = path if path.is_dir() else path.parent
        _limit(sum(file.stat().st_size for file in case.rglob("*") if file.is_file()))
        return list(readers.read_openfoam(case, fields, offered))
    if path.suffix.lower() == ".vtk":
        _limit(path.stat().st_size)
        return list(readers.read_legacy(path))
    _limit(sum(file.stat().st_size for file in readers.xml_files(path)))
    return list(readers.read_xml(path))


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
    first = " ".join(text.strip().split("\n\n")[0].split())
    return "".join(c if c.isprintable() else "?" for c in first.replace("clean.vtk", "")[:300])
