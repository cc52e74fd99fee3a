"""How time and memory change with the rank count and the mesh's size."""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch.distributed.device_mesh import DeviceMesh

import meshdp
from benchmarks.measure import Targets, peak, print_table, reset_peak, seconds
from benchmarks.operations import TARGETS, Case, Operation, surface
from meshdp import Mesh, smoothing
from meshdp.core.comm import Group, group_of

_SMALL = 40_000  # enough cells to load every kernel
_TURNS = 7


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
    """On 2 ranks, these take turns: dense, one sharded rank, two, and two dense halves at once.

    Rank 1 waits out the first two. The halves don't communicate, so they show what the cores allow.
    """
    torch.set_num_threads(1)
    group = group_of(dm)
    alone = torch.distributed.init_device_mesh("cpu", (2, 1), mesh_dim_names=("all", "one"))["one"]
    meshes = [Mesh.load(path, on) for on in ((None, alone, dm) if group.rank == 0 else (dm,))]
    *solo, both, half = map(_warm_calls, [*meshes, meshes[-1].local_patch(0).mesh])
    rounds: dict[str, list] = {name: [] for name in both}
    for turn in range(repeats + 1):
        order = -1 if turn % 2 else 1  # whichever runs first may find colder caches
        for name, found in rounds.items():
            times = [seconds(calls[name]) for calls in solo[::order]][::order]
            group.barrier()
            times += [seconds(partial(_together, group, calls[name])) for calls in (both, half)]
            found.append(times)
    return {name: list(map(statistics.median, zip(*found[1:]))) for name, found in rounds.items()}


def two_ranks(path: Path, repeats: int, targets: Targets) -> None:
    rows = []
    for name, (dense, one, two, halves) in meshdp.launch(_warm_times, 2, path, repeats).items():
        cost = targets.figure(f"{one / dense:.2f}", one / dense < 1.15, f"{name}, 1 rank / dense")
        gain = targets.figure(f"{dense / two:.2f}", dense / two >= 1.6, f"{name}, 2-rank speed-up")
        rows.append([name, f"{dense * 1e3:.0f}", cost, gain, f"{dense / halves:.2f}"])
    header = [
        "warm operation",
        "dense, ms",
        "1 rank's cost",
        "2 ranks' speed-up",
        "2 unconnected halves",
    ]
    print_table("One thread a process", header, rows)


def _case(path: Path, dm: DeviceMesh | None, operation: Operation) -> Case:
    mesh = Mesh.load(path, dm, fields=[])
    case = Case(mesh.points, mesh.cells)
    operation.prepare(case)
    return case


def _peaks(dm: DeviceMesh, path: Path, is_sharded: bool, only: Sequence[str]) -> dict[str, int]:
    """For each row, the fullest rank's peak above start-up, with its inputs."""
    on, operations, found = dm if is_sharded else None, _chosen(only), {}
    small = surface(_SMALL, on)
    for operation in operations:
        operation.run(Case(small.points, small.cells))
    start_up = reset_peak()
    for operation in operations:
        case = _case(path, on, operation)
        reset_peak()
        operation.run(case)
        found[operation.name] = group_of(dm).max(peak() - start_up)
        del case
    return found


def _times(_: DeviceMesh, paths: Sequence[Path], only: Sequence[str]) -> dict[str, list[float]]:
    """Each row's median on a small and a large mesh. They take turns, since the machine drifts."""
    found = {}
    for operation in _chosen(only):
        small, large = (partial(operation.run, _case(path, None, operation)) for path in paths)
        # The first small run of a turn only warms the caches and the allocator again.
        rounds = [[seconds(fn) for fn in (small, small, large)][1:] for _ in range(1 + _TURNS)]
        found[operation.name] = list(map(statistics.median, zip(*rounds[1:])))
    return found


def _save_surface(dm: DeviceMesh, n_cells: int, path: Path) -> int:
    mesh = surface(n_cells, dm).repartition().with_data({}, {})
    mesh.save(path)
    return mesh.n_cells


def growth(folder: Path, sizes: tuple[int, int], only: Sequence[str], targets: Targets) -> None:
    paths = [folder / f"growth-{n}.mdp" for n in sizes]
    counts = [meshdp.launch(_save_surface, 1, n, path) for n, path in zip(sizes, paths)]
    peaks = [meshdp.launch(_peaks, 1, path, False, only) for path in paths]
    rows = []
    for name, times in meshdp.launch(_times, 1, paths, only).items():
        (time, used), large = ((t / n, p[name] / n) for t, p, n in zip(times, peaks, counts))
        ratios = large[0] / time, large[1] / used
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
    two, four = (meshdp.launch(_peaks, ranks, path, True, only) for ranks in (2, 4))
    rows = []
    for name in two:
        share = four[name] / two[name]
        text = targets.figure(f"{share:.0%}", share <= 0.6, f"{name}, memory at 4 ranks")
        rows.append([name, f"{two[name] / 1e6:.0f}", f"{four[name] / 1e6:.0f}", text])
    print_table(
        "The fullest rank's peak", ["operation", "2 ranks, MB", "4 ranks, MB", "share"], rows
    )


def run(parts: Sequence[str], scale: float, only: Sequence[str], targets: Targets) -> None:
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "surface.mdp")
        if {"ranks", "memory"} & set(parts):
            meshdp.launch(_save_surface, 1, int(4e6 * scale), path)
        if "ranks" in parts:
            two_ranks(path, 24, targets)
        if "growth" in parts:
            growth(Path(name), (int(1e6 * scale), int(1e7 * scale)), only, targets)
        if "memory" in parts:
            memory(path, only, targets)
