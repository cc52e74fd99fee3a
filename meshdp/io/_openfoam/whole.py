"""A case as one mesh: its points, cells and fields in their final order, in even shards."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from meshdp.core import warn
from meshdp.core.cells import Cells, Polytopes, rebuilt
from meshdp.core.fields import OUT_OF_FLUID, KeyPath, Record, Traits
from meshdp.core.kernels import KERNEL_DTYPES, in_threads
from meshdp.core.rows import Layout, Ragged, Route, positions
from meshdp.core.tensor import wrap
from meshdp.errors import MeshFileError
from meshdp.fields import with_openfoam_shear
from meshdp.io._openfoam.case import Case
from meshdp.io._openfoam.fields import (
    Field,
    FieldKind,
    NotEvaluatedError,
    UnmarkedFileError,
    listed_fields,
)
from meshdp.io._openfoam.numbering import CPU, Numbering, joined, joined_at_seams
from meshdp.io._openfoam.parts import Part
from meshdp.io._openfoam.patches import Patch
from meshdp.io._openfoam.unfinished import History
from meshdp.io._pieces import Listing, Request, cells_of_faces
from meshdp.io._times import time_value
from meshdp.mesh import PolyMesh

_LANES = 4  # processors that are read at once


class Whole:
    """Building one reads only headers, and `read_ahead` the lists; neither communicates. All else
    is a collective, and is worked out once, so the volume and the boundary can share it.

    Attributes
    ----------
    parts : list of Part
        This rank's processors, or its share of an undivided case.
    patches : list of Patch
        Without those between processors. Their sizes are the first processor's.
    kinds : dict
        The fields to read.
    """

    def __init__(self, case: Case, request: Request) -> None:
        self.case, self.request, self.group = case, request, request.group
        self.dtype = request.dtype if request.dtype in KERNEL_DTYPES else case.dtype
        self.parts = [Part(case, 0, request.rows)]
        if not case.is_whole:
            self.parts = [Part(case, index) for index in range(*request.rows(case.n_parts))]
        first = self.parts[0] if self.parts and not self.parts[0].index else Part(case, 0)
        self.patches = first.named_patches
        if request.time is None:
            case.require_no_later_time(request.rows)
        listed = listed_fields(case)
        for part in self.parts if not case.is_whole else ():
            case.require_neighbours(part.index)
            own = sorted({*case.field_names(part.index)} - {*listed})
            for name, kind in listed_fields(case, own, part.index).items():
                if isinstance(kind, FieldKind) and kind.rows != "face" and request.wants(name):
                    with self._advising():
                        raise MeshFileError(f"{case.field_label(0, name)} is missing")
        self.listing = Listing(patch_names=[p.name for p in self.patches])
        for patch in self.patches:
            for name in patch.groups:
                self.listing.patch_groups.setdefault(name, []).append(patch.name)
        self.kinds = self._chosen_fields(listed)
        # The reads of several times share the cells, and the points too if those don't move.
        kept, keys = {} if request.kept is None else request.kept, case.mesh_keys()
        self._with_cells, self._with_points = map(kept.get, keys)
        kept |= {key: self for key in keys if key not in kept}
        self._held: dict[tuple[str, ...], Any] = {}
        self._fields: dict[tuple[str, int], Field] = {}
        self._insides: dict[str, Tensor | None] = {}

    def _chosen_fields(self, listed: dict[str, FieldKind | MeshFileError]) -> dict[str, FieldKind]:
        """Raises if one that is wanted is missing or damaged."""
        case, request, history, chosen = self.case, self.request, History(self.case), {}
        due, ended = history.lacking()
        if fault := history.fault([name for name in due if request.wants(name)]):
            raise MeshFileError(fault)
        if ended and request.fields is None:
            names = ", ".join(map(repr, ended))
            warn(f"time {case.time:g} lacks {names}, which the times before it have")
        for name, kind in listed.items():
            if isinstance(kind, UnmarkedFileError) and not history.is_field(name):
                if kind.is_empty and request.fields is None:
                    warn(f"{kind}, so it is left out")
                if (name,) not in (request.fields or ()):
                    continue
            self.listing.fields.add((name,))
            is_on_faces = isinstance(kind, FieldKind) and kind.rows == "face"
            if (name,) in (request.fields or ()) if is_on_faces else request.wants(name):
                with self._advising():
                    if isinstance(kind, MeshFileError):
                        raise kind
                chosen[name] = kind
        return chosen

    @contextmanager
    def _advising(self) -> Iterator[None]:
        try:
            yield
        except NotEvaluatedError:
            raise
        except MeshFileError as error:
            raise MeshFileError(f"{error}; choose the other fields with fields=") from None

    def _read(self, slot: int, what: str, name: str = "") -> Any:
        """One part's points, faces or field. For a field that needs code, what that is."""
        part = self.parts[slot]
        if what == "points":
            return part.points(self.dtype)
        if what == "faces":
            return _faces_of(part) if self.case.is_whole else _cells_of(part)
        field = self.field(name, slot)
        try:
            with self._advising():
                return field.inside(self.dtype)
        except NotEvaluatedError as error:
            return str(error)

    def read_ahead(self, volume: bool) -> None:
        """A few parts at a time, so that only those processors' faces and text are held."""
        keys: list[tuple[str, ...]] = [("points",)] * (self._with_points is None)
        if volume:
            keys += [("faces",)] * (self._with_cells is None)
            keys += [("field", name) for name in self.on("cell", "point")]
        self._held = {key: [None] * len(self.parts) for key in keys}
        waiting = iter(range(len(self.parts)))

        def read_parts() -> None:
            for slot in waiting:
                self._check(self.parts[slot])
                for name in self.kinds:
                    self.field(name, slot)
                for key in keys:
                    self._held[key][slot] = self._read(slot, *key)
                if not self.case.is_whole:
                    self.case.release(self.parts[slot].index)

        in_threads([read_parts] * (1 if self.case.shares_files else min(len(self.parts), _LANES)))

    def on(self, *rows: str) -> dict[str, FieldKind]:
        """The fields to read that are on the cells, points or faces."""
        return {name: kind for name, kind in self.kinds.items() if kind.rows in rows}

    def _taken(self, *key: str) -> list[Any]:
        with self.group.agreed():
            held = self._held.pop(key, None)
            return held or [self._read(slot, *key) for slot in range(len(self.parts))]

    def _check(self, part: Part) -> None:
        part.count("cell")
        if [p.name for p in part.named_patches] != [p.name for p in self.patches]:
            files = (self.case.mesh_label(index, "boundary") for index in (0, part.index))
            raise MeshFileError(f"{' and '.join(files)} have different patches")

    def field(self, name: str, slot: int) -> Field:
        """Its file in one of this rank's parts. Not a collective."""
        if (name, slot) not in self._fields:
            with self._advising():
                self._fields[name, slot] = Field(self.parts[slot], name, self.kinds[name])
        return self._fields[name, slot]

    def inside(self, name: str) -> Tensor | None:
        """This rank's `(n, width)` values on the cells or points, or None if they need code."""
        if name not in self._insides:
            rows = self._taken("field", name)
            reasons = self.group.all_gather_objects(
                next((x for x in rows if isinstance(x, str)), None)
            )
            self._insides[name] = None
            if reason := next(filter(None, reasons), None):
                fault = f"field {name!r} needs {reason}, which meshdp can't evaluate"
                if self.request.fields is not None:
                    raise MeshFileError(fault)
                warn(f"{fault}, so it is left out")
            else:
                kind = self.kinds[name]
                self._insides[name] = self.numbering(kind.rows).of_runs(
                    rows, kind.width, self.dtype
                )
        return self._insides[name]

    @cached_property
    def has_addresses(self) -> bool:
        """A mesh made in parallel has none, or stale ones. But no tool leaves only some out."""
        if self.case.is_whole:
            return False
        with self.group.agreed():
            is_stale = any(part.has_stale_addresses for part in self.parts)
            has_some = any(part.has_addresses for part in self.parts)
        if self.group.any(is_stale) or not self.group.any(has_some):
            return False
        with self.group.agreed():
            for part in self.parts:
                part.require_addresses()
        return True

    @property
    def is_out_of_order(self) -> bool:
        """Whether the files give the inner faces an order other than by owner and neighbour."""
        parts = (self._with_cells or self).parts
        is_odd = self.group.any(not all(part.is_in_order for part in parts))
        return is_odd and (self.case.is_whole or self.has_addresses)

    def numbering(self, kind: str) -> Numbering:
        if self._with_cells is not None:
            return self._with_cells.numbering(kind)
        return self._cell_numbering if kind == "cell" else self._point_numbering

    def _numbering(self, kind: str) -> Numbering:
        shares = [part.share(part.count(kind)) for part in self.parts]
        ids = None
        if self.has_addresses:
            with self.group.agreed():
                ids = joined([part.addresses(kind) for part in self.parts])
        elif kind == "point" and not self.case.is_whole:
            ids = joined_at_seams(self.parts, self.group)
        return Numbering(self.group, sum(stop - start for start, stop in shares), ids, kind)

    @cached_property
    def _cell_numbering(self) -> Numbering:
        return self._numbering("cell")

    @cached_property
    def _point_numbering(self) -> Numbering:
        return self._numbering("point")

    def final_ids(self, kind: str) -> tuple[Tensor | None, ...]:
        """For each part's points or cells; None where its own ids are final."""
        if self.case.is_whole:
            return (None,)
        return self.numbering(kind).of_parts([part.count(kind) for part in self.parts])

    @cached_property
    def points(self) -> Tensor:
        if self._with_points is not None:
            return self._with_points.points
        return self.numbering("point").of_runs(self._taken("points"), 3, self.dtype)

    @cached_property
    def shape(self) -> PolyMesh:
        """The volume, with no fields."""
        points, rows = self.numbering("point").layout, self.numbering("cell").layout
        if self._with_points is not None:
            return self._with_points.shape
        if self._with_cells is not None:
            return rebuilt(self._with_cells.shape, points=wrap(self.points, points))
        cells = self._share_of_cells(rows) if self.case.is_whole else self._processors_cells()
        return PolyMesh(wrap(self.points, points), Polytopes.of(cells, rows, 3, points.total))

    def _share_of_cells(self, rows: Layout) -> Cells:
        faces, owner, neighbour = self._taken("faces").pop()
        if self.group.size > 1:
            faces, owner, neighbour = _sent_to_cells(faces, owner, neighbour, rows)
        with self.group.agreed():
            return cells_of_faces(faces, owner, neighbour, rows.n_local)

    def _processors_cells(self) -> Cells:
        point_ids, numbering = self.final_ids("point"), self.numbering("cell")
        is_small = self.numbering("point").layout.total < 1 << 31
        dtype = torch.int32 if is_small else torch.int64
        return numbering.of_cells(self._taken("faces"), point_ids, dtype)

    def global_data(self) -> dict[str, Any]:
        return {} if self.case.time is None else time_value(self.case.time)

    def record(self, patches: list[Patch]) -> Record:
        """The normals of OpenFOAM's boundary point out of the fluid."""
        known: dict[KeyPath, Traits] = {
            (name,): Traits(
                "flux"
                if kind.is_flux
                else "scalar"
                if kind.rows == "face" and kind.width == 1
                else None,
                dimensions=kind.dimensions,
                si_powers=kind.si_powers,
            )
            for name, kind in self.kinds.items()
        }
        for name, power, plain in (("V", 3, "scalar"), ("C", 1, "vector")):
            if name in self.kinds and self.kinds[name].dimensions not in (None, (0, power, 0)):
                known[name,] = known[name,]._replace(kind=plain)
        record = Record([p.name for p in patches], {p.name: p.kind for p in patches}, OUT_OF_FLUID)
        return with_openfoam_shear(record.with_traits("cell_data", known), self.listing.fields)

    def volume(self) -> PolyMesh:
        """With the fields on its cells and points."""
        shape = self.shape
        data: dict[str, dict] = {"point": {}, "cell": {}}
        for name, kind in self.on("cell", "point").items():
            if (rows := self.inside(name)) is not None:
                layout = self.numbering(kind.rows).layout
                data[kind.rows][name] = wrap(rows.view(len(rows), *kind.shape), layout)
        return rebuilt(
            shape,
            point_data=data["point"],
            cell_data=data["cell"],
            global_data=self.global_data(),
            record=self.record([]),
        )


def _faces_of(part: Part) -> tuple[Ragged, Tensor, Tensor]:
    """A part's share of the faces, with their owners and neighbours."""
    rows = part.share(part.n_faces)
    owner, neighbour = (part.cells_at(side, *rows) for side in ("owner", "neighbour"))
    part.note_order(rows[0], owner, neighbour)
    return part.faces(*rows), owner, neighbour


def _cells_of(processor: Part) -> Cells:
    """With its own point ids, and each cell's sides in the order of the whole case's faces."""
    keys = processor.addresses("face") if processor.has_addresses else None
    return cells_of_faces(*_faces_of(processor), processor.n_cells, keys)


def _sent_to_cells(
    faces: Ragged, owner: Tensor, neighbour: Tensor, rows: Layout
) -> tuple[Ragged, Tensor, Tensor]:
    """The faces of this rank's cells, in order, with cell ids that count from its first."""
    group, dtype = rows.group, torch.int32 if rows.total < 1 << 31 else torch.int64
    pairs = torch.full((len(owner), 2), -1, dtype=dtype, device=CPU)
    pairs[:, 0], pairs[: len(neighbour), 1] = owner, neighbour
    ranks = rows.owner(pairs)
    is_sent = torch.ones_like(pairs, dtype=torch.bool)
    is_sent[:, 1] = (ranks[:, 0] != ranks[:, 1]) & (pairs[:, 1] >= 0)
    uses = positions(is_sent.view(-1))
    ranks, order = ranks.view(-1)[uses].int().sort(stable=True)
    sent, counts = uses[order] >> 1, torch.bincount(ranks, minlength=group.size)
    del ranks, order, uses, is_sent
    route, faces = Route.from_runs(None, counts, group), faces.take(sent)
    is_wide = group.any(faces.values.dtype == torch.int64)
    ids = faces.values.long() if is_wide else faces.values
    ids = Route.from_runs(None, faces.regrouped(counts).sizes, group).send(ids)
    pairs = (route.send(pairs[sent]) - rows.start).clamp_(-1, rows.n_local)
    owner, neighbour = pairs.T.contiguous()
    return Ragged(route.send(faces.sizes.int()), ids), owner, neighbour
