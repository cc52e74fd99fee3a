"""Keeping a random subset of cells or points, with quadrature weights."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from meshdp.core import checked_count
from meshdp.core.cells import cell_rows, keep_cells, keep_used_points, point_layout, resolve_field
from meshdp.core.comm import all_gather_rows
from meshdp.core.fields import Key, Transfer, find, key_name, with_source_ids
from meshdp.core.rows import Layout, random_bits
from meshdp.core.tensor import evenly, layout_of, select_rows, wrap
from meshdp.datapipes._transform import MeshTransform, Sample
from meshdp.errors import MeshValueError
from meshdp.mesh import Mesh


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


@dataclass(eq=False)
class SubsampleMesh(MeshTransform):
    """Keep a random subset of the cells, or of the points: the same one on any rank count.

    Every row is equally likely, none is taken twice, the order stays, and the shards are even.
    `source_cell` and `source_point` are added if absent. Only kept rows are sent.

    Parameters
    ----------
    n_cells : int, optional
        Keep this many cells, and the points that they use. A smaller mesh keeps all of its cells.
    n_points : int, optional
        Instead, keep this many points, as a point cloud with no cell data.
    weight_key : key
        Where each kept row's measure goes, divided by the share of rows kept. So
        `(weight * f).sum()` is an unbiased estimate of the integral of f over the whole mesh. A
        field that has this key already is taken as the measure. A cloud's points each measure 1.
    """

    n_cells: int | None = None
    n_points: int | None = None
    _: KW_ONLY
    weight_key: Key = "weight"
    seed: int | None = None

    def __post_init__(self) -> None:
        if (self.n_cells is None) == (self.n_points is None):
            raise MeshValueError("SubsampleMesh takes one of n_cells and n_points")
        name = "n_points" if self.n_cells is None else "n_cells"
        checked_count(getattr(self, name), name, 1)

    def apply(self, mesh: Mesh, sample: Sample | None) -> Mesh:
        seed = self.random_seed(mesh, sample, self.seed)
        mesh = mesh.with_data(with_source_ids(mesh.point_data, "source_point", mesh.points))
        if self.n_points is not None:
            return self._of_points(
                mesh,
                evenly(
                    wrap(_chosen(mesh.points, self.n_points, seed), point_layout(mesh)).nonzero()[
                        :, 0
                    ]
                ),
            )
        if mesh.n_manifold_dims == 0 and mesh.n_cells == 0:
            raise MeshValueError("a point cloud has no cells to subsample: pass n_points")
        return self._of_cells(mesh, _chosen(cell_rows(mesh), self.n_cells or 0, seed))

    def _given_measure(self, mesh: Mesh, source: str) -> Tensor | None:
        if find(getattr(mesh, f"{source[:-1]}_data"), self.weight_key) is None:
            return None
        measure, _ = resolve_field(mesh, self.weight_key, source)
        if measure.ndim != 1 or not measure.is_floating_point():
            raise MeshValueError(
                f"the field {key_name(self.weight_key)} is no measure: pass another weight_key"
            )
        return measure

    def _of_cells(self, mesh: Mesh, keep: Tensor) -> Mesh:
        part = mesh.with_data(
            cell_data=with_source_ids(mesh.cell_data, "source_cell", cell_rows(mesh))
        )
        part = keep_used_points(keep_cells(part, keep)[0])[0].rebalance()
        measure = self._given_measure(part, "cells")
        measure = part.cell_areas if measure is None else measure
        part.cell_data[self.weight_key] = measure * (mesh.n_cells / max(part.n_cells, 1))
        return part

    def _of_points(self, mesh: Mesh, ids: Tensor) -> Mesh:
        measure = self._given_measure(mesh, "points")
        if measure is None:
            measure = mesh.point_areas if mesh.n_cells else torch.ones_like(mesh.points[:, 0])
        cloud = mesh.replace(
            points=select_rows(mesh.points, ids),
            cells=torch.empty((0, 1), dtype=torch.int64, device=mesh.device),
            point_data=Transfer.of_rows(ids)(mesh.point_data),
            cell_data={},
        )
        cloud.point_data[self.weight_key] = measure[ids] * (mesh.n_points / max(len(ids), 1))
        return cloud
