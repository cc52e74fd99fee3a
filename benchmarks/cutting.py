"""Sections, contours, decimation and farthest points, beside VTK and other packages."""

import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import torch

import meshdp
from benchmarks.measure import first_seconds, peak, prepared_calls, print_table, reset_peak
from meshdp import cutting, primitives, remeshing, sampling
from meshdp.core.comm import group_of

NORMAL = (1, 0.3, 0.2)


def optional(name):
    try:
        return import_module(name)
    except ImportError:
        return None


def with_field(mesh):
    """The distance from a point near the middle, less its mean."""
    distance = (mesh.points - mesh.points.mean(0) - 0.1).norm(dim=1)
    return mesh.with_data({"f": distance - distance.mean()}, {})


def surface(n_cells):
    n = max(round((n_cells / 4) ** 0.5), 8)
    return with_field(primitives.torus(n_major=2 * n, n_minor=n))


def volume(n_cells):
    return with_field(primitives.hexahedral_box(max(round(n_cells ** (1 / 3)), 2)))


def calls(mesh):
    """Ours and VTK's, by name. VTK's take the mesh as a PyVista object."""
    origin = (mesh.points.mean(0) + 0.01).tolist()
    found = {
        "section": (
            lambda: cutting.section(mesh, origin, NORMAL),
            lambda grid: grid.slice(normal=NORMAL, origin=origin),
        ),
        "contour": (lambda: cutting.contour(mesh, "f", 0), lambda grid: grid.contour([0], "f")),
    }
    if mesh.n_manifold_dims == 2:
        shape = mesh.with_data({})
        found["decimate to 10%"] = (
            lambda: remeshing.decimate(shape, mesh.n_cells // 10),
            lambda grid: grid.decimate(0.9),
        )
        found["farthest 1%"] = (
            lambda: sampling.farthest_points(mesh.points, mesh.n_points // 100),
            None,
        )
    return found


def median(call, repeats):
    call()  # compiles the kernels
    return first_seconds([call], repeats)[0]


def with_vtk(call, mesh):
    from vtkmodules.vtkCommonCore import vtkSMPTools

    vtkSMPTools.SetBackend("STDThread")
    vtkSMPTools.Initialize(torch.get_num_threads())
    return partial(call, meshdp.io.to_pyvista(mesh))


def used_bytes(dm, paths):
    """The fullest rank's peak in each call, with its share of the mesh, above start-up."""
    group, found = group_of(dm), {}
    for kind, (tiny, large) in paths.items():  # farthest points are those of the triangles
        for call, _ in calls(meshdp.read(tiny, dm, split=kind != "hexahedra")).values():
            call()
        start = reset_peak()
        mesh = meshdp.read(large, dm, split=kind != "hexahedra")
        for name, (call, _) in calls(mesh).items():
            reset_peak()
            call()
            found[name, kind] = group.max(peak() - start)
        del mesh, call
    return found


def run(scale, repeats, targets):
    kinds = {"triangles": (surface, 1e6 * scale), "hexahedra": (volume, 2e6 * scale)}
    with tempfile.TemporaryDirectory() as folder:
        paths = {kind: [Path(folder, f"{kind}{i}.mdp") for i in range(2)] for kind in kinds}
        for kind, (build, size) in kinds.items():
            for n_cells, path in zip((2000, size), paths[kind]):
                build(n_cells).repartition().save(path)
        two, four = (meshdp.launch(used_bytes, n, paths) for n in (2, 4))

    rows = []

    def report(name, kind, what, ours, peer, theirs, least):
        figures = ["not installed", ""]
        if theirs is not None:
            gain = theirs / ours
            figures = [
                f"{theirs:.3f}",
                targets.figure(f"{gain:.1f}", gain >= least, f"{name}, {what}"),
            ]
        share = four[name, kind] / two[name, kind]
        memory = targets.figure(f"{share:.0%}", share <= 0.6, f"{name} of {kind} on 4 ranks")
        rows.append([name, what, f"{ours:.3f}", peer, *figures, memory])

    for kind, (build, size) in kinds.items():
        mesh = build(size)
        what = f"{mesh.n_cells:,} {kind}"
        for name, (call, vtk) in calls(mesh).items():
            if vtk is None:
                continue
            is_slow = name.startswith("decimate")
            ours = median(call, min(repeats, 3) if is_slow else repeats)
            (theirs,) = prepared_calls([partial(with_vtk, vtk, mesh)], 1 if is_slow else repeats)
            report(name, kind, what, ours, "VTK", theirs.seconds, 5 if is_slow else 1)
            if is_slow:
                peer, arrays = (
                    optional("fast_simplification"),
                    (mesh.points.numpy(), mesh.cells.numpy()),
                )
                theirs = peer and first_seconds([partial(peer.simplify, *arrays, 0.9)], 1)[0]
                report(name, kind, what, ours, "fast-simplification", theirs, 0)

    points = torch.rand(round(1e6 * scale), 3, generator=torch.Generator().manual_seed(0))
    call, peer = partial(sampling.farthest_points, points, len(points) // 100), optional("fpsample")
    arguments = points.numpy(), len(points) // 100
    theirs = peer and first_seconds([partial(peer.fps_sampling, *arguments)], 1)[0]
    what = f"{len(points):,} random points"
    report("farthest 1%", "triangles", what, median(call, repeats), "fpsample", theirs, 20)
    header = ["operation", "input", "meshdp, s", "peer", "peer, s", "times as fast"]
    print_table("Cutting and coarsening", [*header, "peak on 4 ranks, of that on 2"], rows)
