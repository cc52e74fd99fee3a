"""How time and memory change with the rank count and the mesh's size."""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch.distributed.device_mesh import DeviceMesh

import meshdp
from benchmarks.measure import Targets, median_seconds, peak, print_table, reset_peak, seconds
from benchmarks.operations import TARGETS, Case, Operation, surface
from meshdp import Mesh, smoothing
from meshdp.comm._group import Group, group_of

_SMALL = 40_000  # enough cells to load every kernel


def _chosen(only: Sequence[str]) -> list[Operation]:
    return [op for op in TARGETS if not only or any(word in op.name for word in only)]


def _warm_calls(mesh: Mesh) -> dict[str, Callable[[], object]]:
    """Plans and weights are cached, but no result is: the normals are those of new points."""
    field = Case(mesh.points, mesh.cells).point_field
    return {
        "point normals": lambda: mesh.replace(points=mesh.points.detach()).point_normals,
        "gradient": lambda: mesh.gradient(field),
        "20 smoothing steps": lambda: smoothing.smooth_laplacian(mesh),
    }


def _together(group: Group, fn: Callable[[], object]) -> None:
    fn()
    group.barrier()


def _warm_times(dm: DeviceMesh, path: Path, repeats: int) -> dict[str, list[float]]:
    """On 2 ranks: dense, one sharded rank and two take turns. Rank 1 waits out the first two."""
    torch.set_num_threads(1)
    group = group_of(dm)
    alone = torch.distributed.init_device_mesh("cpu", (2, 1), mesh_dim_names=("all", "one"))["one"]
    meshes = [Mesh.load(path, on) for on in ((None, alone, dm) if group.rank == 0 else (dm,))]
    *solo, both = map(_warm_calls, meshes)
    medians = {}
    for name in both:
        rounds = []
        for turn in range(repeats + 1):
            order = -1 if turn % 2 else 1  # whichever runs first may find colder caches
            times = [seconds(calls[name]) for calls in solo[::order]][::order]
            group.barrier()
            rounds.append([*times, seconds(partial(_together, group, both[name]))])
        medians[name] = [statistics.median(column) for column in zip(*rounds[1:])]
    return medians


def two_ranks(path: Path, repeats: int, targets: Targets) -> None:
    rows = []
    for name, (dense, one, two) in meshdp.launch(_warm_times, 2, path, repeats).items():
        cost = targets.figure(f"{one / dense:.2f}", one / dense < 1.15, f"{name}, 1 rank / dense")
        gain = targets.figure(f"{dense / two:.2f}", dense / two >= 1.6, f"{name}, 2-rank speed-up")
        rows.append([name, f"{dense * 1e3:.0f}", cost, gain])
    header = ["warm operation", "dense, ms", "1 rank's cost", "2 ranks' speed-up"]
    print_table("One thread a process", header, rows)


def _costs(
    dm: DeviceMesh, path: Path, is_sharded: bool, repeats: int, only: Sequence[str]
) -> dict[str, tuple[float, int]]:
    """Each row's seconds, and the fullest rank's peak above start-up, with its inputs."""
    on, operations, found = dm if is_sharded else None, _chosen(only), {}
    small = surface(_SMALL, on)
    for operation in operations:
        operation.run(Case(small.points, small.cells))
    start_up = reset_peak()
    for operation in operations:
        mesh = Mesh.load(path, on, fields=[])
        case = Case(mesh.points, mesh.cells)
        del mesh
        operation.prepare(case)
        reset_peak()
        operation.run(case)
        used = group_of(dm).max(peak() - start_up)
        elapsed = median_seconds(partial(operation.run, case), repeats) if repeats else 0.0
        found[operation.name] = elapsed, used
        del case
    return found


def _save_surface(dm: DeviceMesh, n_cells: int, path: Path) -> int:
    mesh = surface(n_cells, dm).repartition().with_data({}, {})
    mesh.save(path)
    return mesh.n_cells


def growth(folder: Path, sizes: tuple[int, int], only: Sequence[str], targets: Targets) -> None:
    costs = []
    for n_cells, repeats in zip(sizes, (5, 3)):
        path = folder / f"growth-{n_cells}.mdp"
        n_cells = meshdp.launch(_save_surface, 1, n_cells, path)
        found = meshdp.launch(_costs, 1, path, False, repeats, only)
        costs.append({name: (t / n_cells, used / n_cells) for name, (t, used) in found.items()})
    rows = []
    for name, (time, used) in costs[0].items():
        ratios = [large / small for small, large in zip((time, used), costs[1][name])]
        is_lean = name != "cell adjacency" or used < 150
        rows.append(
            [
                name,
                f"{time * 1e9:.0f}",
                targets.figure(f"{ratios[0]:.2f}", ratios[0] < 1.5, f"{name}, growth in time"),
                targets.figure(f"{used:.0f}", is_lean, f"{name}, bytes a cell"),
                targets.figure(f"{ratios[1]:.2f}", ratios[1] < 1.5, f"{name}, growth in memory"),
            ]
        )
    header = ["operation", "ns a cell", "growth", "peak bytes a cell", "growth"]
    print_table(f"Dense, from {sizes[0]:,} to {sizes[1]:,} cells", header, rows)


def memory(path: Path, only: Sequence[str], targets: Targets) -> None:
    two, four = (meshdp.launch(_costs, ranks, path, True, 0, only) for ranks in (2, 4))
    rows = []
    for name in two:
        share = four[name][1] / two[name][1]
        text = targets.figure(f"{share:.0%}", share <= 0.6, f"{name}, memory at 4 ranks")
        rows.append([name, f"{two[name][1] / 1e6:.0f}", f"{four[name][1] / 1e6:.0f}", text])
    print_table(
        "The fullest rank's peak", ["operation", "2 ranks, MB", "4 ranks, MB", "share"], rows
    )


def run(parts: Sequence[str], scale: float, only: Sequence[str], targets: Targets) -> None:
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "surface.mdp")
        if {"ranks", "memory"} & set(parts):
            meshdp.launch(_save_surface, 1, int(4e6 * scale), path)
        if "ranks" in parts:
            two_ranks(path, 16, targets)
        if "growth" in parts:
            growth(Path(name), (int(1e6 * scale), int(1e7 * scale)), only, targets)
        if "memory" in parts:
            memory(path, only, targets)
