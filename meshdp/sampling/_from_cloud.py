"""A cloud's fields at other points: the value at its nearest point, continued along its slope."""

from collections.abc import Collection
from functools import cached_property

import torch
from torch import Tensor

from meshdp import spatial
from meshdp.calculus import cloud_gradient, stencil_boxes
from meshdp.core.cells import MeshBase, point_layout, traits_of
from meshdp.core.fields import KeyPath, Transfer, mean_dtype, on_columns
from meshdp.core.kernels import Fused
from meshdp.core.operators import Operator
from meshdp.core.simplices import length
from meshdp.core.tensor import layout_of, map_rows, select_rows, unwrap, wrap
from meshdp.fields import carried

_BOUNDING = 4  # a value stays in the range of so many nearest points and their neighbours
_REACH = 2  # a slope is followed so many times as far as the neighbours that gave it


def _fading(distance: Tensor, reach: Tensor) -> Tensor:
    is_beyond = distance > reach
    return torch.where(is_beyond, reach / distance.masked_fill(~is_beyond, 1), 1).square()


def _trusted_step(start: Tensor, end: Tensor, box: Tensor) -> Tensor:
    """From a point to a query. It fades, on one axis or on all, where the fit saw nothing."""
    step, axes, reach = end.double() - start.double(), box[..., :-1], _REACH * box[..., -1]
    along = (axes * step.masked_fill(~step.isfinite(), 0)[:, None]).sum(2)
    along = along * _fading(along.abs(), reach) * _fading(length(along), length(reach))[:, None]
    return (axes.mT * along[:, None]).sum(2)


def _continued(value: Tensor, slope: Tensor, step: Tensor, ranges: Tensor) -> Tensor:
    found = value.double() + (slope.double().mT * step[:, None]).sum(2)
    return found.to(value.dtype).clamp(ranges[:, :, 0].amin(1), ranges[:, :, 1].amax(1))


class CloudReader:
    """Reads a cloud's fields at these queries.

    Attributes
    ----------
    nearest, distance : (n,) tensors
        Each query's nearest point, or -1 if the query isn't finite, and how far away that is.
    """

    def __init__(self, cloud: MeshBase, queries: Tensor) -> None:
        self._cloud, self._queries, self._layout = cloud, queries, point_layout(cloud)
        k = min(_BOUNDING, cloud.n_points)
        ids, distances = spatial.knn(cloud.points.detach(), queries.detach(), k)
        self.nearest, self.distance = ids[:, 0], distances[:, 0]
        self._around, self._first = ids.clamp(min=0), self.nearest.clamp(min=0)

    @cached_property
    def _slopes(self) -> Operator:
        return cloud_gradient(self._cloud, intrinsic=False)

    @cached_property
    def _steps(self) -> Tensor:
        points = self._cloud.points
        boxes = wrap(stencil_boxes(self._slopes.stencil, unwrap(points)), self._layout)
        start, box = (select_rows(x, self._first) for x in (points, boxes))
        return map_rows(_trusted_step, start, self._queries, box)

    def _ranges(self, own: Tensor) -> Tensor:
        """`(n, k, 2, C)`: the least and the most round each of a query's nearest points."""
        stencil = self._slopes.stencil

        def ends(start: Tensor, entries: Tensor) -> Tensor:
            rows = stencil.columns.rows()[:, None].expand_as(entries)
            return torch.stack(
                [start.scatter_reduce(0, rows, entries, x) for x in ("amin", "amax")], 1
            )

        ranges = Fused(ends)(own, stencil.at_columns(own))
        return select_rows(wrap(ranges, self._layout), self._around)

    def _of_columns(self, own: Tensor) -> Tensor:
        """From own rows `(m, C)`. Near a value that isn't finite, the nearest one is copied."""
        is_missing = ~own.isfinite()
        has_gaps = self._layout.group.sum(is_missing.sum()) > 0
        known = own.masked_fill(is_missing, 0) if has_gaps else own
        value, slope = (
            select_rows(wrap(x, self._layout), self._first)
            for x in (own, self._slopes(known.unsqueeze(1)))
        )
        found = map_rows(_continued, value, slope, self._steps, self._ranges(known))
        if has_gaps:
            is_near = self._ranges(is_missing.float())[:, :, 1].amax(1) > 0
            found = torch.where(is_near, value, found)
        return unwrap(found)

    def _blend(self, x: Tensor) -> Tensor:
        target, dtype = layout_of(self._first), mean_dtype(x.dtype)
        return on_columns(self._of_columns, x, self._layout, target, dtype)

    def read(
        self, fields: dict[KeyPath, Tensor], labels: Collection[KeyPath]
    ) -> dict[KeyPath, Tensor]:
        """Labels, ids and measures are those of the nearest point."""
        copies = Transfer.of_rows(self._first)
        blends = Transfer(copies.copy, self._blend)

        def carry(path: KeyPath, x: Tensor) -> Tensor:
            traits = traits_of(self._cloud, "point_data", path, x)
            is_copied = path in labels or traits.adds_up
            return carried(copies if is_copied else blends, path, x, traits)

        return {path: carry(path, x) for path, x in fields.items()}
