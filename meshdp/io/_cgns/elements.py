"""Reading the elements of many zones' sections as one run, of which each rank has a share."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.kernels import Kernels, converted, empty, in_dtype, in_threads, launch
from meshdp.core.rows import Layout, Ragged, positions, take_rows
from meshdp.io._cgns import grids
from meshdp.io._cgns.element_types import MIXED, NFACE, TYPES, mixed_types
from meshdp.io._cgns.sections import Section
from meshdp.io._cgns.zones import Zone
from meshdp.io._runs import Overlap, overlaps

_KERNELS = Kernels("meshdp.io._cgns.walk_kernels")
_BLOCK = 1 << 16
MOST_IDS = (1 << 31) - 2


class Rows(NamedTuple):
    """Each element's type, and its points among all zones'. NFACE_n's have the file's faces."""

    codes: Tensor
    nodes: Ragged


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    none = torch.empty(0, dtype=torch.int32)
    sizes = torch.cat([none.long(), *(part.nodes.sizes for part in parts)])
    values = torch.cat([none, *(part.nodes.values for part in parts)])
    return Rows(torch.cat([none.byte(), *(part.codes for part in parts)]), Ragged(sizes, values))


def uniform_rows(code: int, table: Tensor) -> Rows:
    n, width = table.shape
    codes = torch.full((n,), code, dtype=torch.uint8)
    return Rows(codes, Ragged(torch.tensor([width]).expand(n), table.reshape(-1)))


def _without_heads(rows: Ragged) -> tuple[Ragged, Tensor]:
    """And the heads. Most blocks of rows are of one size, and so are a table."""
    values, offsets, sizes = rows.values.numpy(), rows.offsets.numpy(), rows.sizes.numpy()
    rest, heads = (
        empty((n,), rows.values.dtype, "cpu") for n in (len(values) - len(rows), len(rows))
    )

    def strip(first: int) -> None:
        stop = min(first + _BLOCK, len(rows))
        block, own = values[offsets[first] : offsets[stop]], sizes[first:stop]
        out, starts = rest.numpy()[offsets[first] - first :], offsets[first:stop] - offsets[first]
        out, heads.numpy()[first:stop] = out[: len(block) - len(own)], block[starts]
        if own.min() == own.max():
            out.reshape(len(own), own[0] - 1)[:] = block.reshape(len(own), -1)[:, 1:]
        else:
            out[:] = np.delete(block, starts)

    in_threads([partial(strip, first) for first in range(0, len(rows), _BLOCK)])
    return Ragged(rows.sizes.sub_(1), rest), heads


class _Stream(NamedTuple):
    """A share of the connectivity of a section with no offsets, which may start within a row."""

    run: int
    start: int
    values: Tensor


class Elements:
    """Building one reads this rank's share, and doesn't communicate. The rest is collective.

    An element's slot is its place in the run, which is in the order of zones and their sections.
    """

    def __init__(
        self, zones: Sequence[Zone], chosen: Callable[[Zone], list[Section]], group: Group
    ) -> None:
        self.group = group
        self.runs = [(zone, section) for zone in zones for section in chosen(zone)]
        self.sizes = [section.size for _, section in self.runs]
        ends = [0, *accumulate(zone.n_points for zone in zones)]
        self._first_points = dict(zip(zones, ends))
        self._dtype = torch.int32 if ends[-1] < MOST_IDS else torch.int64
        tables: dict[Zone, list[tuple[int, int, int]]] = {zone: [(-1, 0, 0)] for zone in zones}
        for (zone, section), slot in zip(self.runs, accumulate(self.sizes, initial=0)):
            first, size, start = tables[zone][-1]
            if size and first + size == section.first:
                tables[zone][-1] = first, size + section.size, start
            else:
                tables[zone].append((section.first, section.size, slot))
        self._tables = tables  # the first number, length and slot of each run of numbers
        share = Layout.even(group, sum(self.sizes))
        self._held = [self._read(part) for part in overlaps(self.sizes, share.start, share.stop)]

    def _read(self, part: Overlap) -> Rows | _Stream:
        (zone, section), (run, start, stop, _) = self.runs[part.run], part
        if not section.is_stored and section.code == NFACE:
            return uniform_rows(NFACE, torch.empty((stop - start, 0), dtype=self._dtype))
        if not section.is_stored:
            table = grids.cells_of(zone, start, stop, self._first_points[zone], self._dtype)
            return uniform_rows(section.code, table)
        stored = section.connectivity()
        if section.has_no_offsets:
            low, high = (n * stored.size // section.size for n in (start, stop))
            if high - low > MOST_IDS:
                raise stored.node.fault("has over 2^31 values for one rank; use more ranks")
            return _Stream(run, low, stored.read(low, high))
        if section.code != MIXED and (width := TYPES[section.code].size):
            table = stored.read(start * width, stop * width).view(-1, width)
            return self._numbered(run, start, uniform_rows(section.code, table))
        offsets = in_dtype((array := section.offsets()).read(start, stop + 1), torch.int64)
        low, high, sizes = int(offsets[0]), int(offsets[-1]), Ragged(None, offsets, offsets).sizes
        if (low if start == 0 else low < 0) or int(sizes.min()) < 1 or int(offsets.min()) < 0:
            raise array.node.fault("must start from 0 and ascend")
        if high != stored.size if stop == section.size else high > stored.size:
            raise stored.node.fault(f"has {stored.size} values, but its offsets reach {high}")
        rows = Ragged(sizes, stored.read(low, high), offsets.sub_(low))
        return self._numbered(run, start, self._typed(run, rows, section.code == MIXED))

    def _typed(self, run: int, rows: Ragged, has_heads: bool) -> Rows:
        """With `has_heads`, each row starts with its type or size, which is taken off."""
        zone, section = self.runs[run]
        codes = torch.full((len(rows),), section.code, dtype=torch.uint8)
        if not has_heads:
            return Rows(codes, rows)
        nodes, heads = _without_heads(rows)
        if section.code != MIXED:
            return Rows(codes, nodes)
        types, sizes = mixed_types(zone.version).byte()
        marks = heads.clamp(0, len(types) - 1).long()
        expected = take_rows(sizes, marks)
        for i in positions((expected != nodes.sizes.clamp(max=255).byte()) | (expected == 0))[
            :1
        ].tolist():
            raise section.node.fault(
                f"has an element of type {int(heads[i])} with {int(nodes.sizes[i])} nodes"
            )
        return Rows(take_rows(types, marks), nodes)

    def _numbered(self, run: int, start: int | None, rows: Rows) -> Rows:
        """With ids from 0, through all zones. Rind elements may use points that aren't read."""
        (zone, section), ids = self.runs[run], rows.nodes.values
        if section.code == NFACE or not len(ids):
            return rows
        first, last = zone.first_point, zone.first_point + zone.n_points - 1
        core = ids
        if any(section.rind) and start is not None:
            ends = torch.tensor([section.rind[0], section.size - section.rind[1]]) - start
            low, high = rows.nodes.offsets[ends.clamp(0, len(rows.codes))].tolist()
            core = ids[low:high]
        for end in map(int, torch.aminmax(core)) if len(core) else ():
            if not first <= end <= last:
                raise section.node.fault(f"names point {end}, but its zone has {first} to {last}")
        ids = in_dtype(ids, self._dtype).add_(self._first_points[zone] - first)
        return Rows(rows.codes, rows.nodes.with_values(ids))

    def _starts(self, stream: _Stream, entry: int) -> tuple[Tensor, int]:
        """Where the rows start in the share, and where the last ends in the section, or -1."""
        zone, section = self.runs[stream.run]
        starts = empty((len(stream.values) // 2 + 1,), torch.int64, "cpu")
        if entry < 0 or entry - stream.start >= len(stream.values):
            return starts[:0], entry
        ends = torch.zeros(2, dtype=torch.int64)
        sizes = mixed_types(zone.version)[1] if section.code == MIXED else ends[:0]
        launch(
            _KERNELS[stream.values.dtype].walk,
            1,
            entry=entry - stream.start,
            values=stream.values,
            sizes=sizes,
            starts=starts,
            ends=ends,
        )
        n, end = ends.tolist()
        return starts[:n], -1 if end < 0 else stream.start + end

    def _parse_streams(self) -> None:
        """Only the rank before can tell where a share's first row starts, so they take turns."""
        places = [nth for nth, x in enumerate(self._held) if isinstance(x, _Stream)]
        group, streams = self.group, [x for x in self._held if isinstance(x, _Stream)]
        found = {x.run: self._starts(x, 0) for x in streams if not x.start}
        entry = 0
        for turn in range(group.size):
            for stream in streams if turn == group.rank else ():
                if stream.start:
                    found[stream.run] = self._starts(stream, entry)
                entry = found[stream.run][1]
            entry = group.all_gather_ints([entry])[turn][0]
        counts = [len(found[run][0]) if run in found else 0 for run in range(len(self.runs))]
        everyone = torch.tensor(group.all_gather_ints(counts))
        totals, before = everyone.sum(0).tolist(), everyone[: group.rank].sum(0).tolist()
        with group.agreed():
            for nth, stream in zip(places, streams):
                (starts, end), run = found.pop(stream.run), stream.run
                stored, size = self.runs[run][1].connectivity(), self.sizes[run]
                if not 0 <= end <= stored.size or totals[run] != size:
                    raise stored.node.fault(
                        f"has {stored.size} values, which don't make its {size} elements"
                    )
                rest = stored.read(stream.start + len(stream.values), end)
                offsets = torch.cat([starts, starts.new_tensor([end - stream.start])])
                values = torch.cat([stream.values, rest])[int(offsets[0]) :]
                rows = Ragged(None, values, offsets - offsets[0])
                self._held[nth] = self._numbered(run, before[run], self._typed(run, rows, True))

    @cached_property
    def rows(self) -> Rows:
        if any(section.has_no_offsets for _, section in self.runs):
            self._parse_streams()
        held, self._held = self._held, []
        return joined([part for part in held if isinstance(part, Rows)])

    @cached_property
    def layout(self) -> Layout:
        return Layout.of_local(self.group, len(self.rows.codes))

    def own_parts(self) -> list[tuple[Zone, Section, Overlap]]:
        parts = overlaps(self.sizes, self.layout.start, self.layout.stop)
        return [(*self.runs[part.run], part) for part in parts]

    def are_core(self) -> Tensor:
        """Which of this rank's elements are no rind."""
        is_core = torch.zeros(self.layout.n_local, dtype=torch.bool)
        for _, section, part in self.own_parts():
            ends = section.rind[0], section.size - section.rind[1]
            is_core[part.rows][slice(*(max(n - part.start, 0) for n in ends))] = True
        return is_core

    def slots(self, zone: Zone, numbers: Tensor) -> Tensor:
        """Of a zone's elements, or -1 for those that aren't here. Not a collective."""
        table = self._tables[zone]
        if len(numbers) and len(table) == 2:
            (first, size, slot), (low, high) = table[1], torch.aminmax(numbers)
            if first <= int(low) and int(high) < first + size:
                return converted(numbers, torch.int64).add_(slot - first)
        firsts, sizes, slots = torch.tensor(table).T.contiguous()
        numbers = numbers.long()
        at = (torch.bucketize(numbers, firsts, right=True) - 1).clamp_(min=0)
        within = numbers - firsts[at]
        return (within + slots[at]).masked_fill_((within < 0) | (within >= sizes[at]), -1)
