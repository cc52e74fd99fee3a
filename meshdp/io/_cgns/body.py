"""The zones of one dimension as one mesh: this rank's share of its points, cells and fields."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from meshdp.core import warn
from meshdp.core.cells import Cells
from meshdp.core.fields import mean_dtype
from meshdp.core.kernels import empty
from meshdp.core.rows import Layout, moved, positions
from meshdp.io._cgns.element_types import TYPES, as_cells, codes_in, dims_of
from meshdp.io._cgns.elements import MOST_IDS, Elements
from meshdp.io._cgns.fields import Field, read_across, widest
from meshdp.io._cgns.parts import Fields, Part, run_ids
from meshdp.io._cgns.polyhedra import with_polyhedra
from meshdp.io._cgns.zones import Zone
from meshdp.io._pieces import Request
from meshdp.io._runs import overlaps


def points_dtype(zones: Sequence[Zone]) -> torch.dtype:
    return mean_dtype(widest(zone.coordinates.dtype for zone in zones))


class Body:
    """Building one reads, and doesn't communicate. Its cached properties are collectives.

    Points and cells are in even shares, zone after zone. With `has_faces`, all the sections that
    may hold faces are read too, and otherwise only those that polyhedra need.
    """

    def __init__(self, zones: Sequence[Zone], request: Request, has_faces: bool) -> None:
        self.zones, self.dim, self.request, self.group = zones, zones[0].dim, request, request.group
        self.seams = [zone.n_points for zone in zones]
        self.first_points = dict(zip(zones, accumulate(self.seams, initial=0)))
        for zone in zones:
            zone.coordinates.arrays()
        self.point_layout = own = Layout.even(self.group, sum(self.seams))
        self.points = empty((own.n_local, 3), points_dtype(zones), "cpu")
        for part in overlaps(self.seams, own.start, own.stop):
            zones[part.run].read_points_into(self.points[part.rows], part.start)
        self.point_data = self._fields([zone.point_fields for zone in zones], self.seams)
        self._elements = Elements(zones, lambda zone: zone.cell_sections, self.group)
        self.faces = Elements(
            zones, lambda zone: zone.face_sections * (has_faces or zone.has_polyhedra), self.group
        )
        if not any(zone.is_mixed for zone in zones):
            self.counts = [zone.n_cells for zone in zones]
            self.cell_data = self._cell_fields()

    def _fields(self, tables: list[dict[str, Field]], sizes: list[int]) -> Fields:
        rows = self.request.rows(sum(sizes))
        return {
            name: read_across(name, [table.get(name) for table in tables], sizes, *rows)
            for name in sorted({name for table in tables for name in table})
            if self.request.wants(name)
        }

    def _cell_fields(self) -> Fields:
        tables = [
            {k: x._replace(shape=(n,)) if zone.is_mixed else x for k, x in zone.cell_fields.items()}
            for zone, n in zip(self.zones, self.counts)
        ]
        return self._fields(tables, self.counts)

    @cached_property
    def _are_cells(self) -> Tensor:
        is_core = self._elements.are_core()
        if not any(zone.is_mixed for zone in self.zones):
            return is_core
        return is_core & (dims_of(self._elements.rows.codes) == self.dim)

    @cached_property
    def counts(self) -> list[int]:
        """Each zone's number of cells, which a MIXED section tells only once it has been read."""
        counts, is_cell = dict.fromkeys(self.zones, 0), self._are_cells
        for zone, _, part in self._elements.own_parts():
            counts[zone] += int(is_cell[part.rows].sum())
        totals = self.group.all_reduce(torch.tensor([*counts.values()])).tolist()
        for zone, n in zip(self.zones, totals):
            zone.require_all(n)
        return totals

    @cached_property
    def cell_data(self) -> Fields:
        _ = self.counts
        with self.group.agreed():
            return self._cell_fields()

    @property
    def cell_layout(self) -> Layout:
        return Layout.even(self.group, sum(self.counts))

    @cached_property
    def cells(self) -> tuple[Cells, Tensor]:
        """And the type of element that each was."""
        (codes, nodes), is_cell = self._elements.rows, self._are_cells
        if not is_cell.all():
            codes, nodes = codes[is_cell], nodes.take(positions(is_cell))
        if self.group.any(any(TYPES[code].is_reduced for code in codes_in(codes))):
            warn("elements of order 3 or 4 are read as their corners, without their other nodes")
        cells = as_cells(codes, nodes)
        cells = cells.with_simple_types() if self.dim == 2 else cells
        if any(zone.has_polyhedra for zone in self.zones):
            cells = with_polyhedra(cells, is_cell, self._elements, self.faces)
        own, even = Layout.of_local(self.group, len(cells)), self.cell_layout
        del self._elements
        dtype = torch.int32 if self.point_layout.total < MOST_IDS else torch.int64
        corners, faces = (x.with_values(x.values.to(dtype)) for x in (cells.corners, cells.faces))
        cells = replace(cells, corners=corners, faces=faces)
        return cells.moved(own, even), moved(codes, own, even)

    def fields_of(self, zone: Zone) -> set[tuple[str, str]]:
        return {
            *(("point", k) for k in zone.point_fields),
            *(("cell", k) for k in zone.cell_fields),
        }

    def part(self, names: list[str], orientation: str | None) -> Part:
        """Each zone is a patch."""
        cells, ids = self.cells[0], run_ids(self.counts, self.cell_layout)
        held = [self.fields_of(zone) for zone in self.zones]
        data = dict(self.point_data), self.seams, cells, dict(self.cell_data)
        return Part(self.points, *data, ids, names, [orientation] * len(names), held)
