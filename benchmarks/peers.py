"""meshdp beside other libraries, on the same input."""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyvista

import meshdp
from benchmarks.measure import Targets, prepared_calls, print_table, seconds
from benchmarks.operations import OPERATIONS, VOLUME_OPERATIONS, Case, Operation
from benchmarks.optional_peers import MISSING, optional_peers
from benchmarks.peer_calls import PEERS, Inputs

_OUTCLASSED = 3  # a peer this many times slower than another is run only once


def _medians(contenders: dict[str, Callable], repeats: int) -> dict[str, float]:
    costs = prepared_calls([*contenders.values()], repeats)
    return {name: cost.seconds for name, cost in zip(contenders, costs)}


def _for_peer(row: str, name: str, case: Case) -> Callable[[], object]:
    """Converts the input to the peer's types, and imports the peer."""
    inputs, peers = Inputs(case), PEERS.get(row, (None, {}))[1]
    inputs.prepare(row)
    return partial((peers | optional_peers(row, inputs))[name], inputs)


def _row(operation: Operation, inputs: Inputs, repeats: int) -> tuple[dict[str, float], list[str]]:
    operation.prepare(inputs.case)
    inputs.prepare(operation.name)
    ours = operation.run(inputs.case)  # compiles the kernels
    check, peers = PEERS.get(operation.name, (None, {}))
    peers, first, differing = peers | optional_peers(operation.name, inputs), {}, []
    for name, peer in peers.items():
        results: list = []
        first[name] = seconds(lambda: results.append(peer(inputs)))  # noqa: B023
        if check is not None and not check(inputs, ours, results.pop()):
            differing.append(name)
    # A first run may include a peer's own compilation, so only the slow are written off.
    slow = {n for n, t in first.items() if t > _OUTCLASSED * min(first.values()) and n != "Warp"}
    case = Case(inputs.case.points, inputs.case.cells)
    operation.prepare(case)
    rivals = {x: partial(_for_peer, operation.name, x, case) for x in peers if x not in slow}
    return _medians({"meshdp": partial(partial, operation.run, case), **rivals}, repeats), differing


def _cells(times: dict[str, float]) -> tuple[list[str], float | None]:
    ours = times.pop("meshdp")
    if not times:
        return [f"{ours * 1e3:.0f}", "", ""], None
    peer = min(times, key=times.__getitem__)
    return [f"{ours * 1e3:.0f}", peer, f"{times[peer] * 1e3:.0f}"], times[peer] / ours


HEADER = ["operation", "meshdp, ms", "fastest peer", "its ms", "times faster"]


def compare(
    title: str, mesh: meshdp.Mesh, repeats: int, only: Sequence[str], targets: Targets | None = None
) -> None:
    """With `targets`, a peer's differing result is an error, and the speed targets are judged."""
    inputs, rows, ratios = Inputs(Case(mesh.points, mesh.cells)), [], []
    for operation in VOLUME_OPERATIONS if inputs.is_volume else OPERATIONS:
        if only and not any(word in operation.name for word in only):
            continue
        times, differing = _row(operation, inputs, repeats)
        cells, ratio = _cells(times)
        text = "" if ratio is None else f"{ratio:.1f}"
        if targets is not None and differing:
            raise AssertionError(f"{operation.name}: the result differs from that of {differing}")
        if targets is not None and operation.is_target and ratio is not None:
            text = targets.figure(text, ratio >= 1, f"{operation.name}, times faster")
            ratios.append(ratio)
        note = f" (result differs from {', '.join(differing)})" if differing else ""
        rows.append([operation.name, *cells, text + note])
    if targets is not None and ratios:
        mean = statistics.geometric_mean(ratios)
        text = targets.figure(f"{mean:.1f}", mean >= 3, "geometric mean, times faster")
        rows.insert(
            len(ratios), [f"geometric mean of the {len(ratios)} rows above", "", "", "", text]
        )
    absent = f", without {', '.join(MISSING)}" if MISSING else ""
    print_table(f"{title}, {mesh.n_cells:,} cells{absent}", HEADER, rows)


def compare_reading(mesh: meshdp.Mesh, repeats: int) -> None:
    """Files that VTK wrote, from the page cache."""
    surface, rows = Inputs(Case(mesh.points, mesh.cells)).vtk(), []
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".vtp", ".stl", ".ply", ".obj"):
            path = Path(folder, f"surface{suffix}")
            surface.save(path)
            area = float(meshdp.read(path).cell_areas.sum())
            assert np.isclose(area, pyvista.read(path).area, rtol=1e-5)
            readers = {"meshdp": meshdp.read, "VTK": pyvista.read}
            calls = {name: partial(partial, read, path) for name, read in readers.items()}
            cells, ratio = _cells(_medians(calls, repeats))
            rows.append([f"read {suffix}", *cells, f"{ratio:.1f}"])
    print_table(f"Reading, {mesh.n_cells:,} cells", HEADER, rows)
