"""The inputs, and what meshdp does in each row. Every call starts from a new Mesh."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp import Mesh, neighbors, primitives, repair, smoothing, spatial
from meshdp.core.rows import Layout, standard_normal, uniform
from meshdp.core.tensor import layout_of, wrap


def surface(n_cells: int, dm: DeviceMesh | None = None) -> Mesh:
    """A synthetic float32 torus in grid order, with near-square quads cut into triangles."""
    around = round(math.sqrt(n_cells / 4))
    return primitives.torus(1, 0.4, 2 * around, around, device_mesh=dm)


def volume(n_cells: int) -> Mesh:
    return primitives.tetrahedral_box(round((n_cells / 6) ** (1 / 3)))


def shuffled(mesh: Mesh) -> Mesh:
    generator = torch.Generator().manual_seed(0)
    points, cells = (torch.randperm(n, generator=generator) for n in (mesh.n_points, mesh.n_cells))
    return mesh.slice_points(points).slice_cells(cells)


@dataclass
class Case:
    """A mesh's bare tensors, and the other inputs of the rows, which are made on first use."""

    points: Tensor
    cells: Tensor

    def mesh(self, **data: Any) -> Mesh:
        return Mesh(self.points, self.cells, **data)

    def _random(self, sample: Callable, layout: Layout, width: int) -> Tensor:
        columns = [sample(0, layout.ids(self.points.device), 2 * i) for i in range(width)]
        return wrap(torch.stack(columns, 1).to(self.points.dtype), layout)

    @cached_property
    def cell_field(self) -> Tensor:
        return self._random(uniform, layout_of(self.cells), 4)

    @cached_property
    def point_field(self) -> Tensor:
        return (self.points / self.points.std(0).max()).sin().sum(1)

    @cached_property
    def soup(self) -> "Case":
        points = self.points[self.cells.clone()].flatten(0, 1)
        ids = layout_of(points).ids(points.device).view(-1, self.cells.shape[1])
        return Case(points, wrap(ids, layout_of(self.cells)))

    @cached_property
    def tangled_cells(self) -> Tensor:
        """The cells, with a random third of them reversed."""
        is_flipped = self._random(uniform, layout_of(self.cells), 1) < 1 / 3
        return torch.where(is_flipped, self.cells.flip(1), self.cells)

    @cached_property
    def queries(self) -> Tensor:
        """One for every ten cells: a random point of the mesh, moved by 1% of its diagonal."""
        layout = Layout.even(layout_of(self.points).group, len(self.cells) // 10)
        ids = wrap((uniform(1, layout.ids(self.points.device)) * len(self.points)).long(), layout)
        diagonal = (self.points.amax(0) - self.points.amin(0)).norm()
        return self.points[ids] + 0.01 * diagonal * self._random(standard_normal, layout, 3)

    @cached_property
    def directions(self) -> Tensor:
        """A random unit vector for each query."""
        ids, layout = layout_of(self.queries).ids(self.points.device), layout_of(self.queries)
        draws = torch.stack([standard_normal(2, ids, 2 * i) for i in range(3)], 1)
        return wrap((draws / draws.norm(dim=1, keepdim=True)).to(self.points.dtype), layout)


@dataclass
class Operation:
    name: str
    run: Callable[[Case], Any]
    needs: str | None = None  # an input to prepare before the clock starts
    is_target: bool = False
    on_volumes: bool = False

    def prepare(self, case: Case) -> None:
        if self.needs:
            getattr(case, self.needs)


def _areas_and_normals(case: Case) -> tuple[Tensor, Tensor]:
    mesh = case.mesh()
    return mesh.cell_areas, mesh.cell_normals


def _backward(loss: Callable[[Mesh, Case], Tensor]) -> Callable[[Case], Tensor]:
    def run(case: Case) -> Tensor:
        points = case.points.detach().requires_grad_()
        return torch.autograd.grad(loss(Mesh(points, case.cells), case).sum(), points)[0]

    return run


def _signed_distance(mesh: Mesh, case: Case) -> Tensor:
    return spatial.signed_distance_field(mesh, case.queries, use_sign_winding_number=True).distance


OPERATIONS = [
    Operation("areas and normals", _areas_and_normals, is_target=True),
    Operation(
        "area-weighted point normals",
        lambda c: c.mesh().compute_point_normals("area"),
        is_target=True,
    ),
    Operation(
        "cell to point",
        lambda c: c.mesh(cell_data={"f": c.cell_field}).cell_data_to_point_data().point_data["f"],
        "cell_field",
        True,
        True,
    ),
    Operation(
        "point adjacency", lambda c: c.mesh().get_point_to_points_adjacency(), None, True, True
    ),
    Operation("cell adjacency", lambda c: c.mesh().get_cell_to_cells_adjacency(), None, True, True),
    Operation("watertight", lambda c: c.mesh().is_watertight(), is_target=True),
    Operation("gradient", lambda c: c.mesh().gradient(c.point_field), "point_field", True, True),
    Operation("mean curvature", lambda c: c.mesh().mean_curvature_vertices, is_target=True),
    Operation(
        "20 uniform smoothing steps",
        lambda c: smoothing.smooth_laplacian(c.mesh(), weighting="uniform").points,
        is_target=True,
    ),
    Operation("weld soup", lambda c: repair.merge_points(c.soup.mesh())[0], "soup", True),
    Operation("Loop subdivision", lambda c: c.mesh().subdivide(1, "loop"), is_target=True),
    Operation("signed distance", lambda c: _signed_distance(c.mesh(), c), "queries", True),
    Operation(
        "closest points", lambda c: spatial.closest_points(c.mesh(), c.queries), "queries", True
    ),
    Operation(
        "rays",
        lambda c: spatial.intersect_rays(c.mesh(), c.queries, c.directions),
        "directions",
        True,
    ),
    Operation(
        "8 nearest", lambda c: spatial.knn(c.points.clone(), c.queries, 8), "queries", True, True
    ),
    Operation("point normals", lambda c: c.mesh().point_normals),
    Operation("20 smoothing steps", lambda c: smoothing.smooth_laplacian(c.mesh()).points),
    Operation(
        "orientation",
        lambda c: repair.fix_orientation(Mesh(c.points, c.tangled_cells))[0],
        "tangled_cells",
    ),
    Operation("components", lambda c: neighbors.connected_components(c.mesh()), on_volumes=True),
    Operation("quality metrics", lambda c: c.mesh().quality_metrics, on_volumes=True),
    Operation("areas, with backward", _backward(lambda mesh, _: mesh.cell_areas), on_volumes=True),
    Operation("point normals, with backward", _backward(lambda mesh, _: mesh.point_normals)),
    Operation("signed distance, with backward", _backward(_signed_distance), "queries"),
]
TARGETS = [operation for operation in OPERATIONS if operation.is_target]
VOLUME_OPERATIONS = [
    Operation("volumes", lambda c: c.mesh().cell_areas),
    *(operation for operation in OPERATIONS if operation.on_volumes),
]
