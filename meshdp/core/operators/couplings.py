"""The Laplacian's weights between the points of a cell, for cells of any kind."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, has_polytopes
from meshdp.core.kernels import Fused, Kernels, empty, launch, zeros
from meshdp.core.operators.assembly import cotangent_weights
from meshdp.core.operators.stencil import point_stencil
from meshdp.core.polytopes import Block, corner_lists, elements_of, sides_of, wide_points
from meshdp.core.rows import Halo, Layout, Ragged, enumerate_runs, offsets_of, take_rows
from meshdp.core.simplices import dot, safe_divide
from meshdp.errors import MeshMemoryError

_MOST_POINTS = 4096  # of one cell, whose pairs of them take about a gigabyte
_KERNELS = Kernels("meshdp.core.polytopes.element_kernels")


def _pair_weights(block: Block, corners: Ragged, x: Tensor) -> Tensor:
    """For each pair (i, j < i) of each cell's distinct `corners`, which are at `x`."""
    (cell, nth), n = enumerate_runs(corners.sizes), corners.sizes[:, None]
    i, j = enumerate_runs(nth)
    j, of_pair = j + (i - nth[i]), cell[i]

    def sums(terms: Tensor, rows: Tensor, like: Tensor) -> Tensor:
        return terms.new_zeros(len(like), *terms.shape[1:]).index_add(0, rows, terms)

    keys = cell << 32 | corners.values, block.cell[block.side] << 32 | block.sides.values
    tails = torch.searchsorted(*keys)
    low, high = torch.stack([tails, tails[block.following]]).aminmax(dim=0)
    parts, is_edge = elements_of(block, take_rows(x, tails)), low < high
    g, sizes = sums(parts.gradients, tails, x), parts.sizes.abs()
    steps = take_rows(x, i) - take_rows(x, j)
    springs = sums(parts.springs[is_edge], (offsets_of(nth)[high] + nth[low])[is_edge], i)

    # The inner points of curved cells are on no side, and hang from all the others.
    is_loose, rope = ~g.any(1, keepdim=True), 2 * block.dim * sizes / (n * (n - 1)).clamp(min=1)
    ropes = safe_divide(take_rows(rope, of_pair), dot(steps, steps))
    springs = springs + ropes * (is_loose[i] | is_loose[j])

    pulls = springs * steps
    tensors = take_rows(sums(pulls[:, :, None] * steps[:, None], of_pair, n), cell)
    p = ((tensors * g[:, None]).sum(2) + take_rows(sizes, cell) * g) / 2
    p = p - sums(pulls, i, x) + sums(pulls, j, x)
    one, other = (dot(take_rows(p, a), take_rows(g, b)) for a, b in ((i, j), (j, i)))
    return (springs - one - other)[:, 0]


def _entries(mesh: MeshBase, corners: Ragged, starts: Tensor) -> Halo:
    """The two entries of the point stencil that each pair has."""
    stencil, points = point_stencil(mesh), sides_of(mesh).halo
    own, layout = stencil.columns, Layout.of_local(points.layout.group, len(stencil.columns.values))
    rows = Ragged(own.sizes, stencil.halo.to_global(own.values).long()).gathered(points)
    ids = empty((int(starts[-1]), 2), torch.int64, starts.device)
    launch(
        _KERNELS.pair_entries,
        len(corners),
        offsets=corners.offsets,
        rows=corners.values,
        starts=starts,
        ids=points.id_table,
        first_entries=points.gather(own.offsets[:-1].long() + layout.start),
        column_offsets=rows.offsets,
        columns=rows.values,
        out=ids,
        grain=1024,
    )
    return Halo(ids, layout)


def _polytope_weights(mesh: MeshBase) -> Tensor:
    sides, corners = sides_of(mesh), corner_lists(mesh)
    if sides.cells.group.any((corners.sizes > _MOST_POINTS).any()):
        raise MeshMemoryError(
            f"the Laplacian couples all the points of a cell, and takes up to {_MOST_POINTS} in "
            "one: call split() first"
        )
    halo = sides.halo.for_part(corners.values)
    corners = corners.with_values(halo.index)
    starts = offsets_of(corners.sizes * (corners.sizes - 1) // 2)

    def formula(x: Tensor) -> Tensor:
        return _pair_weights(Block(sides.table, sides.dim, 0, sides.n_cells), corners, x)

    def kernel(x: Tensor) -> Tensor:
        out = zeros((int(starts[-1]),), x.dtype, x.device)
        g, p = zeros((2, *x.shape), x.dtype, x.device)
        launch(
            _KERNELS.pair_weights,
            sides.n_cells,
            table=sides.table,
            dim=sides.dim,
            offsets=corners.offsets,
            rows=corners.values,
            starts=starts,
            x=x,
            g=g,
            p=p,
            out=out,
            grain=512,
        )
        return out

    def in_blocks(x: Tensor, gradient: Tensor) -> Iterator[Tensor]:
        for cells, _, block in sides.blocks():
            part = Fused(partial(_pair_weights, block, corners.window(cells.start, cells.stop)))
            at, pairs = (
                slice(ends[cells.start], ends[cells.stop]) for ends in (corners.offsets, starts)
            )
            yield from part.derivative([x], [True]).evaluate(x[at], gradient[pairs])

    weigh = Fused(formula, kernel, lambda *args: torch.cat([*in_blocks(*args)]))
    twice = Fused(lambda x: x[:, None].expand(-1, 2), writes=[_entries(mesh, corners, starts)])
    return twice(weigh(halo.take(wide_points(mesh))))


def laplace_weights(mesh: MeshBase) -> Tensor:
    """`(entries,)` of `point_stencil`: minus the stiffness matrix, which is symmetric.

    The work for a polygon or polyhedron is quadratic in its number of points.
    """
    return _polytope_weights(mesh) if has_polytopes(mesh) else cotangent_weights(mesh)
