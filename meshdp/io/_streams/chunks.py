"""Cutting a mesh on the disk into chunks: even samples, or regions with rings of neighbours."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import INTERIOR, Cells, DomainBase, cell_rows, parts_of
from meshdp.core.comm import SOLO
from meshdp.core.files import Location, agreed_on, naming
from meshdp.core.rows import Layout, positions, take_rows
from meshdp.core.tensor import row_ids
from meshdp.errors import MeshKeyError, MeshValueError
from meshdp.io import _deals
from meshdp.io._domains import read_domain
from meshdp.io._opening import existing_format, joined
from meshdp.io._pieces import Request
from meshdp.io._pipeline import require_fields
from meshdp.io._ranges import (
    RowReader,
    StoredMesh,
    choose_fields,
    mapped,
    stored_cells,
    with_attached,
)
from meshdp.io._read import read
from meshdp.io._runs import Runs
from meshdp.io._stores import read_manifest
from meshdp.io._streams.flat import Flat
from meshdp.io._streams.neighbours import Neighbours
from meshdp.io._streams.ordering import along_curve
from meshdp.io._streams.runs import large_file, stored_flat
from meshdp.io._streams.sources import flat_of_store
from meshdp.io._streams.workshop import Workshop
from meshdp.io._streams.writing import write_flats
from meshdp.io._subsamples import THINNING, weighed
from meshdp.io._write import write
from meshdp.mesh import Mesh

_PAGE = 1024  # points
_ROW = "\0row"


def chosen_part(names: list[str], part: str | None) -> str:
    """By default the interior, or else the only one."""
    if part is None and (INTERIOR in names or len(names) == 1):
        return INTERIOR if INTERIOR in names else names[0]
    if part not in names:
        raise MeshKeyError(f"part must be one of {', '.join(map(repr, names))}, got {part!r}")
    return part


def _spread_rows(total: int, n_chunks: int, nth: int, deal: _deals.Deal | None) -> Runs:
    """Each chunk has an equal share of each tile: every few places of one range of them."""
    deal = deal or _deals.deal_of(total, 1, _deals.TILE)
    step, found = min(deal.clump, THINNING, n_chunks), []

    def before(row: int, chunk: int) -> int:
        return row // n_chunks * chunk + min(row % n_chunks, chunk)

    for start, stop in deal.tiles():
        low, high = (before(stop, x) - before(start, x) for x in (nth, nth + 1))
        turns = -((np.arange(step) - (stop - start)) // step)  # the places of each remainder
        firsts, positions = turns.cumsum() - turns, np.arange(low, high)
        remainder = np.searchsorted(firsts, positions, "right") - 1
        found.append(start + remainder + step * (positions - firsts[remainder]))
    return Runs.of_rows(np.sort(deal.rows(np.concatenate(found))))


class Chunks:
    """Making it is a collective, and making a chunk is not.

    A source that is no `.mdp` in a good order is first sorted into the workshop.

    Attributes
    ----------
    source : Flat
        In its own order. Of a mesh that was read whole, it is there only if `keeps_source`.
    """

    def __init__(
        self,
        path: Location,
        request: Request,
        shop: Workshop,
        n_cells: int,
        rings: int | None,
        part: str | None,
        keeps_source: bool,
    ) -> None:
        self._shop, self._rings = shop, rings
        self._order: Any = None  # an array with the source's row of each cell, if they differ
        self._stored: StoredMesh | None = None
        request = replace(request, subsample={})  # which keeps the rows' ids and weights
        with agreed_on(path, shop.group):
            stored = self._in_store(path, request, part)
        if stored is not None and (stored.copies or (rings is None and stored.cell_deal)):
            self._use(stored, path)
            self.source = self._flat
        elif stored is not None and not stored.attached:
            self._sort(flat_of_store(stored, path))
        elif part is None and (found := large_file(path, request, shop)):
            with naming(path):
                require_fields(found[1].mesh, found[1].listing.fields, request)
                self._sort(found[0])
        else:
            self._read_whole(path, request, part, keeps_source)
        if not self._flat.n_cells:
            raise MeshValueError(f"{path} has no cells to cut into chunks")
        self.count = -(-self._flat.n_cells // n_cells)

    def index(self) -> None:
        """Call this before `chunk`, once the workshop knows which files its steps rely on."""
        self._near = Neighbours(self._flat, self._shop, _PAGE) if self._rings else None

    @staticmethod
    def _in_store(path: Location, request: Request, part: str | None) -> StoredMesh | None:
        """The part, if it is a large one of a `.mdp`."""
        if existing_format(joined(path)).module_name != "_stores.mdp":
            return None
        stored = read_manifest(path)
        mesh = stored.parts[name := chosen_part(list(stored.parts), part)]
        if name in stored.spans or mesh.cells.shape[0] < _deals.DEALT_FROM or not mesh.is_recorded:
            return None
        listed = choose_fields(mesh, request)
        for array in mesh.arrays():
            array.check()
        require_fields(flat_of_store(mesh, path).model, listed, request)
        return mesh

    def _use(self, stored: StoredMesh, place: Location) -> None:
        self._stored, self._flat = stored, flat_of_store(stored, place)
        self._reader = RowReader(place, SOLO, None)

    def _sort(self, source: Flat) -> None:
        self.source, shop = source, self._shop
        self._flat, self._order = along_curve(source, shop)
        if self._rings is None:
            if not shop.group.once((path := shop.folder / ".sorted.mdp").exists):
                write_flats(self._flat.model, {"": self._flat}, shop, path, False)
            self._use(read_manifest(path).parts[""], path)

    def _read_whole(
        self, path: Location, request: Request, part: str | None, keeps_source: bool
    ) -> None:
        dm, shop = request.group.device_mesh, self._shop
        options: dict[str, Any] = {"fields": request.fields, "subsample": {}, "seed": 0}
        mesh = (read if part is None else read_domain)(path, dm, **options)  # type: ignore[arg-type]
        if isinstance(mesh, DomainBase):
            mesh = parts_of(mesh)[chosen_part(list(parts_of(mesh)), part)]
        if keeps_source:
            self.source = stored_flat(mesh, shop, "source")
        mesh.cell_data[_ROW] = row_ids(cell_rows(mesh))
        write(mesh.repartition(), place := shop.open() / ".sorted.mdp", overwrite=True)
        stored = read_manifest(place).parts[""]
        self._order = stored.data["cell_data"].pop(_ROW)
        self._use(stored, place)

    def chunk(self, nth: int) -> tuple[Mesh, Tensor]:
        """And the source's row of each of its own cells."""
        total = self._flat.n_cells
        if self._rings is None:
            assert self._stored is not None
            own = _spread_rows(total, self.count, nth, self._stored.cell_deal)
            mesh = weighed(
                self._reader.sample(self._stored, self._stored.span(), own)(), total, None
            )
        else:
            own = Runs.of(total * nth // self.count, total * (nth + 1) // self.count)
            mesh = self._region(own)
        return mesh, own.ids() if self._order is None else self._order.read(own)

    def _region(self, own: Runs) -> Mesh:
        rows, cells = own, self._flat.cells(own)
        for _ in range(self._rings or 0):
            assert self._near is not None
            rows, cells = self._near.with_ring(cells)
        (mesh, used), ids = self._flat.mesh(rows, cells=cells), rows.ids()
        mesh.cell_data.setdefault("source_cell", ids)
        mesh.point_data.setdefault("source_point", used)
        mesh.cell_data["owned"] = (ids >= own.starts[0]) & (ids < own.stops[0])
        return mesh if self._rim is None else self._with_rim(mesh, ids, used)

    @cached_property
    def _rim(self) -> tuple[StoredMesh, Cells, dict] | None:
        """All the boundary's faces, which are few beside the cells."""
        if self._stored is None or (rim := self._stored.attached.get("boundary")) is None:
            return None
        faces = stored_cells(rim, rows := Runs.of(0, rim.cells.shape[0]))
        faces = Cells.of_simplices(faces) if isinstance(faces, Tensor) else faces
        return rim, faces, self._reader.tree(rim.data["cell_data"], rows)

    def _with_rim(self, mesh: Mesh, cells: Tensor, points: Tensor) -> Mesh:
        """With the patches and conditions of its cells, as a part of a volume keeps them."""
        assert self._rim is not None
        rim, faces, data = self._rim
        kept = positions(torch.isin(data["owner"], cells))
        faces, data = faces.take(kept), mapped(data, lambda x: take_rows(x, kept))
        data["owner"], other = torch.searchsorted(cells, data["owner"]), data["other"]
        data["other"] = torch.searchsorted(kept, other).masked_fill(~torch.isin(other, kept), -1)
        faces = faces.with_ids(torch.searchsorted(points, faces.ids().long()))
        shape: Any = faces if rim.lists else faces.corners.values.view(-1, rim.cells.shape[1])
        return with_attached(mesh, {"boundary": (rim, Layout.dense(len(kept)), shape, data)})
