"""Clocks, memory gauges (Linux) and tables."""

import ctypes
import gc
import multiprocessing
import pickle
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cloudpickle


def seconds(fn: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = fn()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def _counter(file: str, name: str) -> int:
    found = re.search(rf"{name}:\s+(\d+)", Path("/proc/self", file).read_text())
    assert found is not None
    return int(found[1])


def bytes_read() -> int:
    return _counter("io", "rchar")


def reset_peak() -> int:
    """Return freed memory to the system, restart the peak, and give the resident bytes."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _counter("status", "VmRSS") * 1024


def peak() -> int:
    return _counter("status", "VmHWM") * 1024


class Cost(NamedTuple):
    seconds: float
    added_bytes: int  # the peak, above what the process held before the call
    peak_bytes: int


# Importing these again for each figure would make a run several times as long.
_IMPORTED = "meshdp.io", "meshdp.mesh", "pyvista", "igl", "trimesh", "scipy.spatial"
_POPULATE_WRITE = 23  # of madvise
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([*_IMPORTED, __name__])


def _own_pages() -> None:
    """Copy what a forked process still shares, so that it is as if it had done the imports."""
    madvise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, access = line.split()[:2]
        start, stop = (int(x, 16) for x in span.split("-"))
        if access == "rw-p" and ("[heap]" in line or stop - start < 1 << 22):
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), _POPULATE_WRITE)


def _cost(job: bytes) -> Cost:
    _own_pages()
    call = pickle.loads(job)()
    start = reset_peak()
    return Cost(seconds(call), peak() - start, peak())


def prepared_call(prepare: Callable[[], Callable[[], object]]) -> Cost:
    """In a new process that has only imported libraries, `prepare` gives the call to measure."""
    with ProcessPoolExecutor(1, _processes) as process:
        return process.submit(_cost, cloudpickle.dumps(prepare)).result()


def prepared_calls(contenders: Sequence[Callable], repeats: int) -> list[Cost]:
    """Medians. The contenders take turns, so that drift in the machine's speed meets all alike."""
    turns = [[prepared_call(each) for each in contenders] for _ in range(repeats)]
    return [Cost(*map(statistics.median, zip(*costs))) for costs in zip(*turns)]


def first_calls(calls: Sequence[Callable[[], object]], repeats: int) -> list[Cost]:
    """Each in new processes, which get its inputs by pickle, and so without anything cached."""
    return prepared_calls([partial(partial, call) for call in calls], repeats)


def first_seconds(calls: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    return [cost.seconds for cost in first_calls(calls, repeats)]


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


class Targets:
    """Collects the targets that a run misses."""

    def __init__(self) -> None:
        self.missed: list[str] = []

    def figure(self, text: str, is_met: bool, what: str) -> str:
        if not is_met:
            self.missed.append(f"{what}: {text}")
        return text if is_met else f"**{text}**"
