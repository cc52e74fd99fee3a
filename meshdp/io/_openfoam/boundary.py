"""A case's patches as one surface, in the order of the whole case's faces."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import Cells, Polytopes
from meshdp.core.rows import Halo, Layout, Ragged, Subset, look_up
from meshdp.core.tensor import wrap
from meshdp.errors import MeshFileError
from meshdp.io._openfoam.numbering import CPU, Numbering, joined
from meshdp.io._openfoam.parts import Part, Patch
from meshdp.io._openfoam.whole import Whole
from meshdp.mesh import PolyMesh


class Run(NamedTuple):
    """Faces `start:stop` of one part's patch."""

    slot: int  # of the part, among this rank's
    part: Part
    patch: Patch
    id: int  # of the case's patch that they belong to
    start: int
    stop: int

    @property
    def faces(self) -> tuple[int, int]:
        return self.patch.start + self.start, self.patch.start + self.stop


class Boundary:
    """Some patches, and the other halves of those that are cyclic. All of it is collective.

    Attributes
    ----------
    runs : list of Run
        The faces that this rank reads, which `order` puts in their final place.
    sizes, starts : list of int
        For each of the case's patches, its faces, and its first row here if it is read.
    patch_ids : tensor
        Of this rank's final rows.
    """

    def __init__(self, whole: Whole, chosen: list[int]) -> None:
        self.whole, self.group, patches = whole, whole.group, whole.patches
        self._ids = {patch.name: index for index, patch in enumerate(patches)}
        self.chosen = sorted({*chosen, *(self.partner(index) for index in chosen)})
        with self.group.agreed():
            every = {self._key(run): run for run in self._all_runs()}
        counts: Counter = Counter()
        for each in self.group.all_gather_objects({k: r.patch.size for k, r in every.items()}):
            counts |= Counter(each)  # the ranks that share a part all list its patches
        self.sizes, within = [0] * len(patches), {}
        for key in sorted(counts):
            within[key] = self.sizes[key[0]]
            self.sizes[key[0]] += counts[key]
        is_read = set(self.chosen)
        self.starts = [0, *accumulate(n * (i in is_read) for i, n in enumerate(self.sizes))]
        self._firsts = [0, *accumulate(self.sizes)]
        own = {k: run for k, run in every.items() if run.id in is_read and run.start < run.stop}
        self.runs = list(own.values())
        if whole.has_addresses:
            ids = self._addressed()
        else:
            ids = joined(
                [
                    torch.arange(run.start, run.stop, device=CPU)
                    + self.starts[run.id]
                    + within[key]
                    for key, run in own.items()
                ]
            )
        self.order = Numbering(self.group, len(ids), ids, "face")
        self.layout = self.order.layout
        ends = torch.tensor(self.starts[1:], dtype=torch.int64, device=CPU)
        self.patch_ids = torch.bucketize(self.layout.ids(CPU), ends, right=True)

    def partner(self, index: int) -> int:
        """The other half of a cyclic patch. Any other is its own."""
        patch = self.whole.patches[index]
        name = (
            patch.entries.word("neighbourPatch") if patch.kind in ("cyclic", "cyclicSlip") else ""
        )
        return self._ids.get(name, index)

    def _all_runs(self) -> list[Run]:
        """Where a seam cuts a cyclic patch, its faces are in a patch of their own."""
        runs = []
        for slot, part in enumerate(self.whole.parts):
            for patch in part.patches:
                if patch.size and (not patch.is_seam or patch.kind == "processorCyclic"):
                    name = patch.entries.word("referPatch") if patch.is_seam else patch.name
                    if name not in self._ids:
                        raise MeshFileError(f"patch {patch.name!r} refers to no known patch")
                    runs.append(Run(slot, part, patch, self._ids[name], *part.share(patch.size)))
        return runs

    def _key(self, run: Run) -> tuple[int, ...]:
        """An order for a patch's runs, in which the halves of a cyclic one match face by face."""
        ours = run.part.index
        theirs = run.patch.number("neighbProcNo") if run.patch.is_seam else ours
        pair = (ours, theirs) if run.id <= self.partner(run.id) else (theirs, ours)
        return run.id, *pair, run.patch.start

    def _addressed(self) -> Tensor:
        """The patches' faces come last in the whole case."""
        with self.group.agreed():
            n_faces = sum(part.n_faces + part.n_inner for part in self.whole.parts)
            found = [run.part.addresses("face", *run.faces) for run in self.runs]
            n_faces += sum(
                patch.size
                for part in self.whole.parts
                for patch in part.patches
                if patch.kind != "processor"
            )
        n_inner = self.group.sum(n_faces) // 2 - self._firsts[-1]  # each face was counted twice
        ids = [x.long() - n_inner - self._firsts[run.id] for run, x in zip(self.runs, found)]
        if self.group.any(
            any(x.min() < 0 or x.max() >= self.sizes[r.id] for r, x in zip(self.runs, ids))
        ):
            raise MeshFileError("faceProcAddressing is damaged: a face isn't in its own patch")
        return joined([x + self.starts[run.id] for run, x in zip(self.runs, ids)])

    def per_face(self, values: list) -> Tensor:
        """From a value for each of the case's patches."""
        return torch.tensor(values, device=CPU)[self.patch_ids] if values else self.patch_ids

    def source_cells(self) -> Tensor:
        """Each row's id in the whole boundary."""
        shifts = [first - start for first, start in zip(self._firsts, self.starts)]
        return self.layout.ids(CPU) + self.per_face(shifts)

    def across(self, rows: Tensor) -> Tensor:
        """The rows of the faces that match on the other half of a cyclic patch."""
        shifts = []
        for index in range(len(self.sizes)):
            other = self.partner(index)
            if self.sizes[other] != self.sizes[index]:
                raise MeshFileError(f"the halves of {self.whole.patches[index].name!r} differ")
            shifts.append(self.starts[other] - self.starts[index])
        return look_up(rows, self.layout, self.layout.ids(CPU) + self.per_face(shifts))

    def _final(self, kind: str, read: list[Tensor]) -> Tensor:
        maps = self.whole.final_ids(kind)
        tables = [maps[run.slot] for run in self.runs]
        return joined([x if table is None else table[x] for table, x in zip(tables, read)])

    @cached_property
    def owners(self) -> Halo:
        """Takes the volume's cell rows to the faces."""
        with self.group.agreed():
            read = [run.part.cells_at("owner", *run.faces) for run in self.runs]
        return Halo(self.order(self._final("cell", read)), self.whole.numbering("cell").layout)

    @cached_property
    def _faces(self) -> tuple[Ragged, Subset]:
        """With the ids of the points that are used, and those points."""
        with self.group.agreed():
            read = [run.part.faces(*run.faces) for run in self.runs]
        ids = self._final("point", [faces.values for faces in read])
        faces = Ragged(joined([faces.sizes for faces in read]), ids)
        faces = faces.fetched(self.order.sources, self.order.read)
        rows = self.whole.numbering("point").layout
        halo = Halo(faces.values, rows)
        is_used = halo.marked()
        used = Layout.of_local(self.group, int(is_used.sum()))
        new_ids = halo.take(is_used.cumsum(0) + (used.start - 1))
        return faces.with_values(new_ids), Subset(is_used, rows)

    def on_points(self, rows: Tensor) -> Tensor:
        """The surface's field, from this rank's rows of the volume's."""
        used = self._faces[1]
        return wrap(used.take(rows), used.layout)

    @cached_property
    def shape(self) -> PolyMesh:
        """Its normals point out of the fluid."""
        points = self.on_points(self.whole.points)
        cells = Polytopes.of(Cells.of_polygons(self._faces[0]), self.layout, 2, len(points))
        return PolyMesh(points, cells)
