"""The edges and faces of polygons and polyhedra, as the rows of forms, and their Hodge stars.

A polygon counts as it is wound. A polyhedron counts as positive, and a face points out of the
lowest of its cells.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.calculus._iteration import MOST_ITERATIONS, conjugate_gradients
from meshdp.core.cells import (
    MeshBase,
    cached_geometry,
    cached_topology,
    cell_layout,
    point_layout,
    ranks_of,
)
from meshdp.core.kernels import Fused, linear_map, needs_grad
from meshdp.core.polytopes import (
    Block,
    elements_of,
    measures_of,
    outward_sides,
    plain_polygons,
    side_edges,
    side_leaders,
    side_means,
    side_measures,
    sides_of,
    wide_points,
)
from meshdp.core.rows import (
    Halo,
    Layout,
    Route,
    by_row,
    enumerate_runs,
    is_leader,
    look_up,
    number_components,
    positions,
    take_rows,
)
from meshdp.core.simplices import cross, dot, length, safe_divide, unit
from meshdp.core.tensor import unwrap, wrap_local

_RTOL = 1e-11


class Uses(NamedTuple):
    """The uses that this rank's cells make of edges, or of faces. Collapsed ones are left out."""

    halo: Halo  # the edge or face of each use
    signs: Tensor  # int8: whether the use has its direction
    sides: Tensor  # the own side in which it lies
    kept: Tensor  # its position among all, with the collapsed ones
    firsts: Tensor  # for each own edge its ends, and for each own face its first side


@cached_topology
def _edge_uses(mesh: MeshBase) -> Uses:
    sides, points, ends = sides_of(mesh), point_layout(mesh), unwrap(side_edges(mesh))
    kept = positions(ends[:, 0] != ends[:, 1])
    low, high = ends[kept].sort(1).values.unbind(1)
    route, n = Route.to_owners(low, points), max(points.total, 1)
    keys, rows = ((route.send(low) - points.start) * n + route.send(high)).unique(True, True)
    layout = Layout.of_local(points.group, len(keys))
    of_side = kept
    if sides.dim == 3:
        sizes = torch.cat([block.sides.sizes for _, _, block in sides.blocks()])
        of_side = torch.repeat_interleave(sizes)[kept]
    signs = torch.where(ends[kept, 0] == low, 1, -1).char()
    edges = torch.stack([keys // n + points.start, keys % n], 1)
    return Uses(Halo(route.reply(rows + layout.start), layout), signs, of_side, kept, edges)


def _outwardness(mesh: MeshBase, sides: Tensor) -> Tensor:
    return torch.where(measures_of(mesh)[0][sides_of(mesh).cells_of(sides), 0] < 0, -1, 1).char()


@cached_geometry
def _face_uses(mesh: MeshBase) -> Uses:
    (lowest, senses), sides = side_leaders(mesh), sides_of(mesh).layout
    kept = positions(senses != 0)
    layout = Layout.of_local(sides.group, len(kept))
    lowest = look_up((senses != 0).cumsum(0) + (layout.start - 1), sides, lowest[kept])
    senses = senses[kept] * _outwardness(mesh, kept)
    signs, firsts = senses * look_up(senses, layout, lowest), kept[is_leader(lowest, layout.start)]
    return Uses(Halo(*number_components(lowest, layout)), signs, kept, kept, firsts)


def part_uses(mesh: MeshBase, degree: int) -> Uses:
    return _edge_uses(mesh) if degree == 1 else _face_uses(mesh)


def point_table(mesh: MeshBase, degree: int) -> Tensor:
    """The points of each edge, face or cell, followed by -1 up to the greatest number of them."""
    if degree == 1:
        return wrap_local(_edge_uses(mesh).firsts.clone(), ranks_of(mesh))
    is_face = degree < mesh.n_manifold_dims
    lists = (
        outward_sides(mesh, _face_uses(mesh).firsts) if is_face else plain_polygons(mesh).corners
    )
    width = ranks_of(mesh).max(lists.sizes.max() if len(lists) else degree + 1)
    table = torch.full((len(lists), width), -1, device=mesh.device)
    return wrap_local(
        table.index_put_(enumerate_runs(lists.sizes), lists.values.long()), ranks_of(mesh)
    )


def incidence(mesh: MeshBase, degree: int) -> tuple[Halo, Tensor, Tensor]:
    """The edges or faces round each own row of the next degree, their signs, and that row."""
    uses = part_uses(mesh, degree)
    if degree + 1 == mesh.n_manifold_dims:
        return uses.halo, uses.signs, sides_of(mesh).cells_of(uses.sides)
    firsts = _face_uses(mesh).firsts
    at = positions(torch.isin(uses.sides, firsts))
    edges = uses.halo.for_part(uses.halo.to_global(uses.halo.index[at]))
    sides = uses.sides[at]
    return edges, uses.signs[at] * _outwardness(mesh, sides), torch.searchsorted(firsts, sides)


def _loop_sums(block: Block, x: Tensor) -> Tensor:
    """Running sums round each face, whose rounding doesn't depend on the faces before it."""
    nth, step = enumerate_runs(block.sides.sizes)[1][:, None], 1
    while (nth >= step).any():
        x, step = x + x.roll(step, 0) * (nth >= step), 2 * step
    return x


def _edge_parts(
    block: Block, corners: Tensor, sizes: Tensor, centres: Tensor
) -> tuple[Tensor, ...]:
    """An edge's dual reaches from its middle to its cell's. Together they give that cell's
    gradient from the differences along the edges."""
    parts, cell = elements_of(block, corners), take_rows(block.cell, block.side)
    volumes, spokes = take_rows(parts.sizes, cell), corners - take_rows(centres, cell)
    if block.dim == 2:
        duals = cross(take_rows(unit(sizes), cell), spokes + parts.edges / 2)
        found = parts.edges, safe_divide(duals, volumes), 2 * parts.springs, volumes
        return tuple(x[0::2] for x in found)
    arms = side_means(block, spokes)
    blades = safe_divide(cross(spokes - arms, parts.edges), 4 * volumes)
    rest = _loop_sums(block, (parts.gradients - blades).index_add(0, block.following, -blades))
    duals = safe_divide(cross(arms, spokes + parts.edges / 2), 2 * volumes)
    return parts.edges, duals + side_means(block, rest) - rest, parts.springs, volumes.abs()


def _face_parts(
    block: Block, corners: Tensor, sizes: Tensor, centres: Tensor
) -> tuple[Tensor, ...]:
    vectors, middles = side_measures(block, corners, sizes)
    arms, volumes = middles - block.of_cell(centres), block.of_cell(sizes).abs()
    springs = safe_divide(length(arms), length(vectors))[:, None]
    return vectors, safe_divide(arms, volumes), springs, volumes


@cached_geometry
def _parts(mesh: MeshBase, degree: int) -> tuple[Tensor, ...]:
    """For each use: its vector, its dual over the cell's measure, its spring, and that measure."""
    formula, kept = _edge_parts if degree == 1 else _face_parts, part_uses(mesh, degree).kept
    found = sides_of(mesh).evaluate(formula, None, wide_points(mesh), *measures_of(mesh))
    return Fused(lambda *parts: tuple(take_rows(x, kept) for x in parts))(*found)


def _starred(cells: Tensor, n_cells: int, signs: Tensor, form: Tensor, *parts: Tensor) -> Tensor:
    """The gradient of the energy that `core.polytopes.elements` describes."""
    vectors, duals, springs, sizes = parts

    def summed(directions: Tensor, x: Tensor) -> Tensor:
        terms = x[:, :, None] * directions[:, None]
        return take_rows(x.new_zeros(n_cells, *terms.shape[1:]).index_add(0, cells, terms), cells)

    form = form * by_row(signs, form)
    means = summed(duals, form)
    pulls = springs * (form - dot(means, vectors[:, None])[:, :, 0])
    rest = dot(sizes[:, None] * means - summed(vectors, pulls), duals[:, None])[:, :, 0]
    return (pulls + rest) * by_row(signs, form)


def star(mesh: MeshBase, degree: int, inverse: bool) -> Callable[[Tensor], Tensor]:
    """A map of this rank's rows `(n, C)` of a form on edges or faces."""
    uses, parts = part_uses(mesh, degree), _parts(mesh, degree)
    formula = partial(
        _starred, sides_of(mesh).cells_of(uses.sides), cell_layout(mesh).n_local, uses.signs
    )
    product = Fused(formula, reads=[uses.halo], writes=[uses.halo])
    if not inverse:
        return lambda form: product(form, *parts)
    diagonal = uses.halo.put(parts[2].detach())

    @torch.no_grad()
    def solve(b: Tensor) -> Tensor:
        maps = lambda x: product(x, *parts), lambda x: safe_divide(x, diagonal)
        b = b.masked_fill(diagonal == 0, 0)
        return conjugate_gradients(*maps, b, uses.halo.layout, _RTOL, MOST_ITERATIONS)[0]

    def divide(form: Tensor) -> Tensor:
        form = form.double()
        x = linear_map(form, solve, solve)
        for _ in range(2 * needs_grad(mesh.points)):  # each makes one more derivative right
            x = x + linear_map(form - product(x, *parts), solve, solve)
        return x

    return divide
