"""Cells with their points, fields and patches, as this rank's rows, before they are a piece."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from meshdp.core.cells import Cells
from meshdp.core.comm import Group
from meshdp.core.fields import mean_dtype
from meshdp.core.kernels import empty
from meshdp.core.rows import Layout, moved
from meshdp.errors import MeshFileError
from meshdp.io._runs import overlaps

Fields = dict[str, Tensor]


@dataclass
class Part:
    """Each of the lists has an entry for each patch."""

    points: Tensor
    point_data: Fields
    seams: list[int]  # each zone's number of points
    cells: Cells
    cell_data: Fields
    patch_ids: Tensor
    names: list[str]
    orientations: list[str | None]
    held: list[set[tuple[str, str]]]  # its fields, each after "point" or "cell"


class Join:
    """All ranks' first rows and then their second, dealt out evenly. Each call is a collective."""

    def __init__(self, group: Group, n_first: int, n_second: int) -> None:
        self.sources = [Layout.of_local(group, n) for n in (n_first, n_second)]
        self.n_first = self.sources[0].total
        whole = Layout.even(group, self.n_first + self.sources[1].total)
        self.targets = whole.window(0, self.n_first), whole.window(self.n_first, whole.total)

    def rows(self, *both: Tensor) -> Tensor:
        return torch.cat([moved(*each) for each in zip(both, self.sources, self.targets)])

    def cells(self, *both: Cells) -> Cells:
        a, b = (
            x.with_ids(x.ids().long()).moved(*to)
            for x, *to in zip(both, self.sources, self.targets)
        )
        return concatenated(a, b)

    def fields(self, first: Fields, second: Fields) -> Fields:
        """One that only one side has is NaN on the other."""
        found = {}
        for name in sorted({*first, *second}):
            x = first.get(name, second.get(name))
            assert x is not None
            both = [
                own[name]
                if name in own
                else x.new_full((layout.n_local, *x.shape[1:]), math.nan, dtype=mean_dtype(x.dtype))
                for own, layout in zip((first, second), self.sources)
            ]
            if both[0].shape[1:] != both[1].shape[1:]:
                raise MeshFileError(f"field {name!r} hasn't the same components everywhere")
            found[name] = self.rows(*both)
        return found


def concatenated(a: Cells, b: Cells) -> Cells:
    types, counts = torch.cat([a.types, b.types]), torch.cat([a.face_counts, b.face_counts])
    return Cells(types, a.corners.joined(b.corners), counts, a.faces.joined(b.faces))


def joined_parts(a: Part, b: Part, group: Group) -> Part:
    """A collective."""
    points, cells = (
        Join(group, len(a.points), len(b.points)),
        Join(group, len(a.cells), len(b.cells)),
    )
    return Part(
        points.rows(a.points, b.points),
        points.fields(a.point_data, b.point_data),
        a.seams + b.seams,
        cells.cells(a.cells, b.cells.with_ids(b.cells.ids().long() + points.n_first)),
        cells.fields(a.cell_data, b.cell_data),
        cells.rows(a.patch_ids, b.patch_ids + len(a.names)),
        a.names + b.names,
        a.orientations + b.orientations,
        a.held + b.held,
    )


def run_ids(sizes: Sequence[int], layout: Layout) -> Tensor:
    """For each own row, which of the consecutive runs it is in."""
    ids = empty((layout.n_local,), torch.int64, "cpu")
    for part in overlaps(sizes, layout.start, layout.stop):
        ids[part.rows] = part.run
    return ids
