"""Clocks, memory gauges (Linux) and tables."""

import ctypes
import gc
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple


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


def _cost(prepare: Callable[[], Callable[[], object]]) -> Cost:
    call = prepare()
    start = reset_peak()
    return Cost(seconds(call), peak() - start, peak())


def first_call(prepare: Callable[[], Callable[[], object]]) -> Cost:
    """In a new process, `prepare` imports a library and makes the input, and gives the call."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_cost, prepare).result()


def first_calls(contenders: Sequence[Callable], repeats: int) -> list[Cost]:
    """Medians. The contenders take turns, so that drift in the machine's speed meets all alike."""
    turns = [[first_call(each) for each in contenders] for _ in range(repeats)]
    return [Cost(*map(statistics.median, zip(*costs))) for costs in zip(*turns)]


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
