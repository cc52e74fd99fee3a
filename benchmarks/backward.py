"""What a gradient in the points costs: forward and backward, over the forward pass alone."""

from functools import partial

import torch

from benchmarks.measure import first_seconds, print_table
from benchmarks.operations import surface
from meshdp import primitives, smoothing
from meshdp.core.cells import cells_of


def _geometry(mesh, _):
    return mesh.cell_areas, mesh.cell_centroids


ON_TRIANGLES = {
    "mean curvature": lambda mesh, _: [mesh.mean_curvature_vertices],
    "Gaussian curvature": lambda mesh, _: [mesh.gaussian_curvature_vertices],
    "gradient": lambda mesh, u: [mesh.gradient(u)],
    "Laplacian": lambda mesh, u: [mesh.laplacian(u)],
    "20 smoothing steps": lambda mesh, _: [smoothing.smooth_laplacian(mesh).points],
    "point normals": lambda mesh, _: [mesh.point_normals],
}


def evaluate(quantity, mesh, field, with_gradient):
    """Each run starts from a new mesh, with nothing cached."""
    points = mesh.points.detach().requires_grad_(with_gradient)
    results = quantity(type(mesh)(points, cells_of(mesh)), field)
    if with_gradient:
        return torch.autograd.grad([y.sum() for y in results], points)
    return results


def run(scale, repeats, targets):
    triangles, rows = surface(int(1e6 * scale)), []
    cases = [(name, quantity, triangles) for name, quantity in ON_TRIANGLES.items()]
    hexahedra = primitives.hexahedral_box(max(round(100 * scale ** (1 / 3)), 2))
    polygons = primitives.polygon_sphere(8 if scale >= 1 else 3)
    cases += [("hexahedra: volumes and centroids", _geometry, hexahedra)]
    cases += [("polygons: areas and centroids", _geometry, polygons)]
    for name, quantity, mesh in cases:
        calls = [
            partial(evaluate, quantity, mesh, mesh.points.sin().sum(1), x) for x in (False, True)
        ]
        _ = [call() for call in calls]  # compiles the kernels
        alone, both = first_seconds(calls, repeats)
        ratio = targets.figure(f"{both / alone:.1f}", both <= 4 * alone, f"{name}, with backward")
        rows.append([name, f"{alone * 1e3:.0f}", f"{both * 1e3:.0f}", ratio])
    print_table(
        "The backward pass", ["operation", "forward, ms", "with backward, ms", "ratio"], rows
    )
