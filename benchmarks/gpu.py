"""The triangle rows, the volume job and a training step on one GPU.

The clock stops when the GPU has finished. Each call starts from a new mesh, in a process whose
kernels are loaded.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

import meshdp
from benchmarks import gpu_peers
from benchmarks.measure import print_table, seconds
from benchmarks.operations import TARGETS, Case, surface
from examples.train_graph_network import GraphNetwork, loss_of
from meshdp import primitives


def milliseconds(fn, repeats):
    def finished():
        result = fn()
        torch.accelerator.synchronize()
        return result

    finished()
    return 1e3 * statistics.median(seconds(finished) for _ in range(repeats))


def _require_alike(name, ours, theirs):
    ours, theirs = (torch.as_tensor(x).double().cpu() for x in (ours, theirs))
    allowed = 2e-2 * theirs.abs().mean() if name != "rays" and "adjacency" not in name else 0
    if ((ours - theirs).abs() > allowed).double().mean() > 0.01:
        raise AssertionError(f"{name}: the result differs from the peer's")


def triangles(device, n_cells, repeats, only):
    mesh, rows = surface(n_cells).to(device), []
    case = Case(mesh.points, mesh.cells)
    for operation in TARGETS:
        if only and not any(word in operation.name for word in only):
            continue
        operation.prepare(case)
        ours = milliseconds(partial(operation.run, case), repeats)
        rows.append([operation.name, f"{ours:.2f}", "", "", ""])
        if operation.name in gpu_peers.PEERS:
            name, peer, part = gpu_peers.PEERS[operation.name]
            _require_alike(operation.name, part(operation.run(case)), peer(case))
            theirs = milliseconds(partial(peer, case), repeats)
            rows[-1][2:] = name, f"{theirs:.2f}", f"{theirs / ours:.1f}"
    header = ["operation", "meshdp, ms", "peer", "its ms", "times faster"]
    print_table(f"{mesh.n_cells:,} triangles", header, rows)


def _geometry(mesh):
    return mesh.cell_centroids, mesh.cell_areas, mesh.gradient("U")


def volumes(device, scale, repeats):
    rows = []
    for name, build, size in (
        ("hexahedra", primitives.hexahedral_box, 2e6),
        ("polyhedra", primitives.polyhedral_box, 2e5),
    ):
        with tempfile.TemporaryDirectory() as folder:
            mesh, path = build(max(round((size * scale) ** (1 / 3)), 2)), Path(folder, "a.vtu")
            mesh.cell_data["U"] = (3 * mesh.cell_centroids.flip(1)).sin()
            meshdp.write(mesh, path)
            there = mesh.to(device)
            _require_alike(name, _geometry(there)[2], _geometry(mesh)[2])
            calls = (
                lambda: _geometry(meshdp.read(path).to(device)),  # noqa: B023
                lambda: _geometry(there.clone()),  # noqa: B023
                lambda: _geometry(meshdp.read(path)),  # noqa: B023
            )
            times = [f"{milliseconds(call, repeats):.0f}" for call in calls]
        rows.append([f"{mesh.n_cells:,} {name}", *times])
    on_cpu = f"on {torch.get_num_threads()} CPU threads, ms"
    header = ["cells", "read, copy and compute, ms", "compute alone, ms", on_cpu]
    print_table("Centroids, volumes and a velocity gradient", header, rows)


def _trained(device, loss):
    with torch.autocast(device.type, torch.bfloat16):
        value = loss()
    value.backward()


def training(device, n_cells, repeats):
    mesh, model = surface(n_cells).to(device), GraphNetwork(128, 4).to(device)
    mesh.point_data["p"] = target = mesh.points[:, 0].sin()
    case, dm = Case(mesh.points, mesh.cells), meshdp.init(device=device)
    shards, x = mesh.shard(dm), torch.randn(n_cells // 8, 8, 64, device=device).requires_grad_()

    def plain():
        edges = torch.stack(gpu_peers.point_pairs(case), 1)
        return F.mse_loss(model(case.points, gpu_peers.point_normals(case), edges), target)

    def attention(rows):
        heads = rows.transpose(0, 1)[None]
        return F.scaled_dot_product_attention(heads, heads, heads).float().square().mean()

    steps = {
        "graph network, with its edges and normals": (
            plain,
            lambda: loss_of(model, mesh.clone(), "p"),
            lambda: loss_of(model, shards.clone(), "p"),
        ),
        f"attention over {len(x):,} rows": (
            partial(attention, x),
            None,
            partial(attention, meshdp.shard_tensor(x.detach(), dm).requires_grad_()),
        ),
    }
    rows = [
        [name, *(f and f"{milliseconds(partial(_trained, device, f), repeats):.1f}" for f in calls)]
        for name, calls in steps.items()
    ]
    header = ["step", "plain torch, ms", "dense mesh, ms", "sharded on one rank, ms"]
    print_table("Forward and backward in bfloat16", header, [[y or "" for y in x] for x in rows])


def run(device, scale, repeats, only):
    device = torch.empty(0, device=device).device
    triangles(device, int(1e6 * scale), repeats, only)
    if not only:
        volumes(device, scale, repeats)
        training(device, int(5e5 * scale), repeats)
