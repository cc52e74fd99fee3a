"""The latency of a small exchange by each transport, and ring attention beside dense attention."""

import statistics
from functools import partial

import torch
import torch.nn.functional as F

import meshdp
from benchmarks.measure import print_table, seconds
from meshdp import primitives
from meshdp.core.cells import corner_halo
from meshdp.core.comm import TRANSPORTS, group_of


def exchange_times(dm, repeats):
    """A warm exchange of the ghost points of a small torus, taken 200 at a time, in turns."""
    torch.set_num_threads(1)
    mesh = primitives.torus(n_major=128, n_minor=64, device_mesh=dm).repartition()
    halo, own, times = corner_halo(mesh), mesh.points.to_local(), {name: [] for name in TRANSPORTS}

    def exchanges():
        for _ in range(200):
            halo.start_ghosts(own).wait()

    for transport in TRANSPORTS * (repeats + 1):
        meshdp.init(transport=transport)
        times[transport].append(seconds(exchanges) / 200)
    return {name: statistics.median(x[1:]) for name, x in times.items()}


def attention_times(dm, n_rows, repeats):
    """Four heads of width 32 in float32. The other rank rests while the first runs dense."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dense, group, times = torch.randn(n_rows, 4, 32), group_of(dm), []
    calls = [
        partial(F.scaled_dot_product_attention, *[x.transpose(0, 1)[None]] * 3)
        for x in (dense, meshdp.shard_tensor(dense, dm))
    ]
    for _ in range(repeats):
        times.append([group.once(partial(seconds, calls[0])), seconds(calls[1])])
    return [statistics.median(column) for column in zip(*times)]


def run(scale, repeats, targets):
    times = meshdp.launch(exchange_times, 2, repeats)
    gain = min(t for name, t in times.items() if name != "one_sided") / times["one_sided"]
    dense, ring = meshdp.launch(attention_times, 2, int(16384 * scale), min(repeats, 3))
    rows = [[f"a small exchange, {name}, µs", f"{t * 1e6:.0f}"] for name, t in times.items()]
    rows += [
        [
            "one_sided, times as fast as the best of gloo",
            targets.figure(f"{gain:.1f}", gain >= 3, "a one-sided exchange"),
        ]
    ]
    rows += [["dense fused attention on one thread, s", f"{dense:.2f}"]]
    rows += [
        [
            "ring attention, as a share of that",
            targets.figure(f"{ring / dense:.2f}", ring <= 0.7 * dense, "ring attention"),
        ]
    ]
    print_table("Two ranks", ["what", "figure"], rows)
