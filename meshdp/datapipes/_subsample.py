"""Keeping a random subset of cells or points, with quadrature weights."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from meshdp.core import checked_count
from meshdp.core.cells import (
    B,
    DomainBase,
    MeshBase,
    cell_layout,
    cell_rows,
    is_cloud,
    map_parts,
    noting,
    point_layout,
    record_of,
    resolve_field,
)
from meshdp.core.comm import all_gather_rows
from meshdp.core.fields import Key, Transfer, find, key_name, with_source_ids
from meshdp.core.polytopes import shared_out
from meshdp.core.rows import Layout, random_bits
from meshdp.core.tensor import evenly, layout_of, place, select_rows, unwrap, wrap
from meshdp.datapipes._systematic import by_measure
from meshdp.datapipes._transform import MeshTransform, Sample, named_parts, sample_of_part
from meshdp.errors import MeshValueError
from meshdp.fields import as_cloud, has_shapes, with_weights
from meshdp.geometry import cell_areas, point_areas
from meshdp.mesh import AnyMesh, Mesh
from meshdp.transformations import keep_cells, keep_used_points, rebalance, without_empty_patches


def _chosen(rows: Tensor, n: int, seed: int) -> Tensor:
    """The local mask of the n rows with the lowest random keys."""
    layout = layout_of(rows)
    keys = random_bits(seed, layout.ids(rows.device))  # a bijection, so no ties
    if n >= len(rows):
        return torch.ones_like(keys, dtype=torch.bool)
    bins = (keys >> 52) + (1 << 11)  # only the keys in the bin of the n-th need to travel
    ends = layout.group.all_reduce(torch.bincount(bins, minlength=1 << 12)).cumsum(0)
    last = int(torch.searchsorted(ends, n))
    near = keys[bins == last]
    near = all_gather_rows(layout.group, near, Layout.of_local(layout.group, len(near)).sizes)
    return keys <= near.sort().values[n - int(ends[last]) - 1]


def _drawn(measure: Tensor, layout: Layout, n: int, seed: int) -> tuple[Tensor, Tensor]:
    """The local mask of n rows by their measure, and what each row would weigh."""
    measure = place(measure, layout)
    keep, chances = by_measure(unwrap(measure), layout, n, seed)
    return keep, (measure.double() / wrap(chances, layout)).to(measure.dtype)


def _ids_of(keep: Tensor, layout: Layout) -> Tensor:
    return evenly(wrap(keep, layout).nonzero()[:, 0])


def _counts_by_part(domain: DomainBase, counts: Any) -> dict[str, int]:
    """Of several patterns that match a part, the last holds."""
    patterns = {} if counts is None else counts if isinstance(counts, Mapping) else {"*": counts}
    return {name: n for pattern, n in patterns.items() for name in named_parts(domain, pattern)}


@dataclass(eq=False)
class SubsampleMesh(MeshTransform):
    """Keep a random subset of the cells, or of the points: the same one on any rank count.

    None is taken twice, the order stays, and the shards are even.
    `source_cell` and `source_point` are added if absent. Only kept rows are sent.

    Parameters
    ----------
    n_cells : int, optional
        Keep this many cells, and the points that they use. A smaller mesh keeps all of its cells.
    n_points : int, optional
        Instead, keep this many points, as a point cloud with no cell data.
    by_area : bool
        By default every row is equally likely. True gives each a chance in proportion to its area,
        its volume or a subsample's weight, but at most 1, and spreads them evenly along the rows.
    weight_key : key
        Where each kept row's measure goes, divided by its chance of being kept. So
        `(weight * f).sum()` is an unbiased estimate of the integral of f over the whole mesh. A
        field that has this key already is taken as the measure. A cloud's points each measure 1.
        Integrals and forces use these weights.

    Notes
    -----
    In a domain, a number holds for each part, and a point cloud keeps `n_cells` points. Both may
    be dicts by name or glob pattern, and a part that neither names stays as it is.
    With a number, patches of type "empty" are left out.
    """

    n_cells: int | Mapping[str, int] | None = None
    n_points: int | Mapping[str, int] | None = None
    _: KW_ONLY
    weight_key: Key = "weight"
    seed: int | None = None
    by_area: bool = False

    _joins_rows = True

    def __post_init__(self) -> None:
        given = {k: x for k in ("n_cells", "n_points") if (x := getattr(self, k)) is not None}
        if len(given) != 1 and {isinstance(x, Mapping) for x in given.values()} != {True}:
            raise MeshValueError("SubsampleMesh takes one of n_cells and n_points")
        for name, counts in given.items():
            for n in counts.values() if isinstance(counts, Mapping) else [counts]:
                checked_count(n, name, 1)

    def apply(self, mesh: AnyMesh, sample: Sample | None) -> AnyMesh:
        if not isinstance(self.n_cells or self.n_points, Mapping):
            mesh = without_empty_patches(mesh)
        if isinstance(mesh, DomainBase):
            return self._of_domain(mesh, sample)
        if isinstance(self.n_cells, Mapping) or isinstance(self.n_points, Mapping):
            raise MeshValueError("SubsampleMesh has counts by part, but this mesh is no domain")
        if self.n_cells is not None and is_cloud(mesh):
            raise MeshValueError("a point cloud has no cells to subsample: pass n_points")
        return self._of_mesh(mesh, sample, self.n_cells or self.n_points or 0, not self.n_cells)

    def _of_domain(self, domain: DomainBase, sample: Sample | None) -> Any:
        cells, points = (_counts_by_part(domain, n) for n in (self.n_cells, self.n_points))
        for name in sorted(cells.keys() & points.keys()):
            raise MeshValueError(f"both n_cells and n_points name the part {name!r}")
        counts = cells | points

        def thin(name: str, mesh: Mesh) -> Mesh:
            if name not in counts:
                return mesh
            of_points = name in points or is_cloud(mesh)
            return self._of_mesh(mesh, sample_of_part(sample, name), counts[name], of_points)

        return map_parts(domain, thin)

    def _of_mesh(self, mesh: Mesh, sample: Sample | None, n: int, of_points: bool) -> Mesh:
        seed = self.random_seed(mesh, sample, self.seed)
        mesh = mesh.with_data(with_source_ids(mesh.point_data, "source_point", mesh.points))
        return (self._of_points if of_points else self._of_cells)(mesh, n, seed)

    def _given_measure(self, mesh: MeshBase, source: str) -> Tensor | None:
        """A subsample's own weights, or else the field that has the key already."""
        data = getattr(mesh, f"{source[:-1]}_data")
        keys = [
            x for x in (record_of(mesh).weight, self.weight_key) if x and find(data, x) is not None
        ]
        if not keys:
            return None
        measure, _ = resolve_field(mesh, keys[0], source)
        if measure.ndim != 1 or not measure.is_floating_point():
            raise MeshValueError(
                f"the field {key_name(keys[0])} is no measure: pass another weight_key"
            )
        return measure

    def _cell_measure(self, mesh: MeshBase) -> Tensor:
        measure = self._given_measure(mesh, "cells")
        return cell_areas(mesh) if measure is None else measure

    def _of_cells(self, mesh: B, n: int, seed: int) -> B:
        ids = with_source_ids(mesh.cell_data, "source_cell", cell_rows(mesh))
        part = noting(
            mesh.with_data(cell_data=ids), is_sample=record_of(mesh).is_sample or n < mesh.n_cells
        )
        if self.by_area:
            keep, weights = _drawn(self._cell_measure(mesh), cell_layout(mesh), n, seed)
        else:
            keep = _chosen(cell_rows(mesh), n, seed)
        part = rebalance(keep_used_points(keep_cells(part, keep)[0])[0])
        part.cell_data[self.weight_key] = (
            select_rows(weights, _ids_of(keep, cell_layout(mesh)))
            if self.by_area
            else self._cell_measure(part) * (mesh.n_cells / max(part.n_cells, 1))
        )
        return with_weights(part, self.weight_key, False)

    def _of_points(self, mesh: B, n: int, seed: int) -> B:
        measure = self._given_measure(mesh, "points")
        if measure is None and (of_cells := self._given_measure(mesh, "cells")) is not None:
            measure = shared_out(mesh, of_cells, to_points=True).to(of_cells.dtype)
        if measure is None:
            is_sized = mesh.n_cells and has_shapes(mesh, "point_data")
            measure = point_areas(mesh) if is_sized else torch.ones_like(mesh.points[:, 0])
        if self.by_area:
            keep, weights = _drawn(measure, point_layout(mesh), n, seed)
        else:
            keep, weights = _chosen(mesh.points, n, seed), measure * max(mesh.n_points / n, 1)
        ids = _ids_of(keep, point_layout(mesh))
        cloud = as_cloud(
            mesh, select_rows(mesh.points, ids), Transfer.of_rows(ids)(mesh.point_data)
        )
        cloud.point_data[self.weight_key] = select_rows(weights, ids)
        return with_weights(cloud, self.weight_key, len(ids) < mesh.n_points)
