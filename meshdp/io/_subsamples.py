"""Which rows a subsample keeps, and what each row then weighs."""

import zlib
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshdp.core import checked_count
from meshdp.core.cells import (
    WEIGHT,
    B,
    cell_layout,
    cell_rows,
    is_cloud,
    noting,
    point_layout,
    rebuilt,
    record_of,
)
from meshdp.core.fields import Transfer, find, key_name, with_source_ids
from meshdp.core.rows import Layout, Subset, random_bits
from meshdp.errors import MeshKeyError, MeshTypeError, MeshValueError
from meshdp.fields import with_weights
from meshdp.geometry import cell_areas
from meshdp.io._deals import Deal
from meshdp.io._runs import Runs
from meshdp.transformations import keep_cells, keep_used_points, rebalance, select_patches

N_BLOCKS = 256
THINNING = 5  # so many stored rows are read for each that is kept, which parts a clump's cells

Subsample = int | Mapping[str, int | None] | None


def checked_subsample(subsample: Any) -> Subsample:
    if not isinstance(subsample, Mapping):
        return None if subsample is None else checked_count(subsample, "subsample", 1)
    if not all(isinstance(name, str) for name in subsample):
        raise MeshTypeError(f"subsample's keys must be names of parts, got {list(subsample)}")
    counts = ((name, n) for name, n in sorted(subsample.items()) if n is not None)
    return {name: checked_count(n, f"subsample[{name!r}]", 1) for name, n in counts}


def counts_by_part(subsample: Subsample, names: Iterable[str]) -> dict[str, int | None]:
    """How many rows each part keeps, or None if it stays as it is. A lone mesh has no name."""
    if not isinstance(subsample, Mapping):
        return dict.fromkeys(names, subsample)
    counts = {name: subsample.get(name) for name in names}
    if "" in counts and subsample:
        raise MeshValueError("this is one mesh and no domain, so subsample must be a number")
    for name in sorted(subsample.keys() - counts.keys()):
        known = ", ".join(map(repr, counts))
        raise MeshKeyError(f"subsample names the part {name!r}, but the domain has {known}")
    return counts


def _draws(seed: int, part: str, n: int) -> np.ndarray:
    stream = zlib.crc32(part.encode(errors="surrogatepass"))
    return random_bits(seed, torch.arange(n, device="cpu"), stream).numpy()


def _one_in_each(total: int, draws: np.ndarray) -> np.ndarray:
    """One row from each of some equal stretches, for each draw but the first.

    That one shifts them all round the end, which is what makes the chances equal.
    """
    edges = np.arange(len(draws)) * total // max(len(draws) - 1, 1)
    return np.sort((edges[:-1] + draws[1:] % np.diff(edges) + draws[0] % total) % total)


def even_rows(total: int, n: int, seed: int, part: str, deal: Deal | None = None) -> Runs:
    """n of `total` rows that are spread evenly, of which each has the chance n / total exactly.

    With a deal, each tile's come from one range of its places, which may go round the tile's end.
    """
    if n >= total:
        return Runs.of(0, total)
    if deal is None:
        return Runs.of_rows(_one_in_each(total, _draws(seed, part, n + 1)))
    tiles, rows = list(deal.tiles()), []
    draws = _draws(seed, part, n + 2 * len(tiles) + 1)
    rounding, draws = int(draws[0] % total), draws[1:]
    for start, stop in tiles:
        count = (stop * n + rounding) // total - (start * n + rounding) // total
        own, draws, size = draws[: count + 2], draws[count + 2 :], stop - start
        if count:
            window = own[0] % size + np.arange(min(count * min(deal.clump, THINNING), size))
            read = np.sort(deal.rows(start + window % size))
            rows.append(read[_one_in_each(len(read), own[1:])])
    return Runs.of_rows(np.concatenate(rows))


def block_rows(total: int, n: int, seed: int, part: str) -> Runs:
    """`even_rows` for a large store that is not dealt, of which only blocks are quick to read.

    The rows are cut into equal stretches, and a block is placed at random in each. All blocks are
    then shifted round the end by one random amount.
    """
    if n >= total:
        return Runs.of(0, total)
    k = min(n, N_BLOCKS)
    shift, *draws = _draws(seed, part, k + 1).tolist()
    blocks = []
    for draw, (a, b) in zip(draws, pairwise(n * i // k for i in range(k + 1))):
        low, high = a * total // n, b * total // n
        start = (low + draw % (high - low - (b - a) + 1) + shift) % total
        blocks += [(start, start + b - a), (start - total, start + b - a - total)]
    return Runs.of(*zip(*sorted(blocks))).within(0, total)


def is_measure(field: Any) -> bool:
    """Whether a tensor or a stored array has one float for each row."""
    return len(getattr(field, "shape", ())) == 1 and bool(
        getattr(getattr(field, "dtype", None), "is_floating_point", False)
    )


def weighed(mesh: B, total: int, dtype: torch.dtype | None) -> B:
    """A sample of `total` rows with its weights, which have all the digits of `dtype`."""
    n, key = mesh.n_points if is_cloud(mesh) else mesh.n_cells, record_of(mesh).weight or (WEIGHT,)
    mesh = mesh.to(dtype) if dtype == torch.float64 else mesh.replace()
    data = mesh.point_data if is_cloud(mesh) else mesh.cell_data
    if (measure := find(data, key)) is None:
        measure = torch.ones_like(mesh.points[:, 0]) if is_cloud(mesh) else cell_areas(mesh)
    elif not is_measure(measure):
        raise MeshValueError(
            f"a subsample takes the field {key_name(key)} for each row's measure, but it is "
            "not one float for each row. Rename it, or use SubsampleMesh with another weight_key"
        )
    data[key] = measure * (total / max(n, 1))
    return with_weights(mesh, key, n < total)


def _mask(layout: Layout, runs: Runs, device: torch.device) -> Tensor:
    own = runs.within(layout.start, layout.stop).ids().to(device) - layout.start
    return torch.zeros(layout.n_local, dtype=torch.bool, device=device).index_fill_(0, own, True)


def subsampled(
    mesh: B, n: int, seed: int, part: str, patches: Iterable[str] | None, dtype: torch.dtype | None
) -> B:
    """n rows of a whole mesh, or of its `patches`. `dtype` only sets the weights' precision."""
    mesh = mesh.with_data(with_source_ids(mesh.point_data, "source_point", mesh.points))
    if not is_cloud(mesh):
        mesh = mesh.with_data(
            cell_data=with_source_ids(mesh.cell_data, "source_cell", cell_rows(mesh))
        )
    mesh = mesh if patches is None else select_patches(mesh, patches)
    rows = point_layout(mesh) if is_cloud(mesh) else cell_layout(mesh)
    keep = _mask(rows, even_rows(rows.total, n, seed, part), mesh.device)
    if is_cloud(mesh):
        move = Transfer.of_subset(Subset(keep, rows))
        mesh = rebuilt(mesh, points=move.copy(mesh.points), point_data=move(mesh.point_data))
    elif n < rows.total:
        mesh = keep_cells(noting(mesh, is_sample=True), keep)[0]
    return weighed(rebalance(keep_used_points(mesh)[0]), rows.total, dtype)
