"""Writing any volume as a new case: its `polyMesh`, and its fields as one time."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshdp.boundaries import get_boundary_mesh
from meshdp.core import warn
from meshdp.core.cells import (
    MeshBase,
    Rule,
    cell_layout,
    fields_of,
    own_cells,
    point_layout,
    ranks_of,
    record_of,
    require_one_sample,
    rim_of,
)
from meshdp.core.fields import ID_KEYS, KeyPath, Traits, is_wall, key_name
from meshdp.core.files import Location, staged_together, write_whole
from meshdp.core.rows import Halo, Layout, Ragged, Subset, positions
from meshdp.core.tensor import layout_of, select_rows, unwrap, wrap
from meshdp.errors import MeshFileError, MeshValueError
from meshdp.faces import all_faces, faces_at, outer_faces, outward
from meshdp.io._openfoam import text
from meshdp.io._openfoam.case import is_field_name, time_name
from meshdp.io._openfoam.files import Style
from meshdp.io._openfoam.text import Sections, Side
from meshdp.io._sections import own_rows, plain_words, write_sections
from meshdp.io._times import TIME

_UNNAMED = "defaultFaces"
_TYPES = "patch", "wall", "empty", "wedge", "symmetry", "symmetryPlane"  # need no other entry
_CONDITIONS = "fixedValue", "zeroGradient", "slip", "calculated"
_SCHEMES = "ddt", "grad", "div", "laplacian", "interpolation", "snGrad"
_SYSTEM = {  # the least with which OpenFOAM's utilities open a case
    "controlDict": "startFrom latestTime;\nstopAt endTime;\nendTime 0;\ndeltaT 1;\n"
    "writeControl timeStep;\nwriteInterval 1;\nwriteFormat binary;\n",
    "fvSchemes": "".join(f"{name}Schemes {{}}\n" for name in _SCHEMES),
    "fvSolution": "",
}


def write_in_place(mesh: MeshBase, path: Location, overwrite: bool) -> None:
    """The mesh and the time appear together. The case's other files stay."""
    if not isinstance(path, Path):
        raise MeshFileError("an OpenFOAM case is written only to a disk")
    if (mesh.n_manifold_dims, mesh.n_spatial_dims) != (3, 3) or not mesh.n_cells:
        raise MeshValueError(
            "an OpenFOAM case needs a volume in 3D, with cells. Give a plane mesh a depth, with "
            "projections.extrude"
        )
    require_one_sample(mesh, "an OpenFOAM case")
    if record_of(mesh).n_times:
        raise MeshValueError("a new case has one time: write the others with update_case")
    group, root, layout, fields = ranks_of(mesh), path.parent, _PolyMesh(mesh), [*_fields(mesh)]
    stamp = mesh.global_data.get(TIME, None)
    time = float(stamp) if isinstance(stamp, Tensor) and stamp.numel() == 1 else 0
    folders = [root / "constant/polyMesh", *[root / time_name(time)] * bool(fields)]
    for folder in (root, root / "constant", root / "system"):
        group.once(partial(folder.mkdir, exist_ok=True))
    with staged_together(root, folders, group, overwrite) as drafts:
        for name, sections in layout.files():
            write_sections(drafts[0] / name, group, sections)
        if fields:
            names = [f"{own[1][0]}{end}" for own in fields for end in ("", ".gz")]
            group.once(lambda: _keep_the_rest(folders[1], drafts[1], names))
            surface = get_boundary_mesh(mesh)
        for field in fields:
            write_sections(drafts[1] / field[1][0], group, layout.field(surface, *field))
    group.once(lambda: _complete(path))


def _keep_the_rest(folder: Path, draft: Path, names: list[str]) -> None:
    if folder.is_dir():
        ignore = lambda at, _: names * (Path(at) == folder)  # noqa: E731
        shutil.copytree(folder, draft, ignore=ignore, dirs_exist_ok=True)


def _complete(path: Path) -> None:
    for name, body in _SYSTEM.items():
        if not (file := path.parent / "system" / name).exists():
            write_whole(file, text.header("dictionary", name, Style()) + body.encode(), False)
    path.touch()


def _fields(mesh: MeshBase) -> Iterator[tuple[str, KeyPath, Tensor, Traits]]:
    """Those that OpenFOAM can hold. Of two with one name, it is that of the cells."""
    left_out = []
    for rows in ("cell", "point"):
        for path, x, traits in fields_of(mesh, f"{rows}_data"):
            if path in ID_KEYS or (rows == "point" and path in mesh.cell_data.keys(True)):
                continue
            is_named = len(path) == 1 and text.is_word(path[0]) and is_field_name(path[0])
            if is_named and x.shape[1:].numel() in text.ITEMS and not x.is_complex():
                yield rows, path, x, traits
            else:
                left_out.append(key_name(path))
    if left_out:
        warn(
            f"{', '.join(left_out)} is left out: a field of OpenFOAM has 1, 3, 6 or 9 real "
            "components, and a plain word for a name"
        )


def _words(names: Sequence[str]) -> list[str]:
    """As OpenFOAM can name patches and zones."""
    return plain_words(names, text.is_word, "OpenFOAM")


class _PolyMesh:
    """The inner faces by owner and neighbour, and the others by patch. All of it is collective."""

    def __init__(self, mesh: MeshBase) -> None:
        self._mesh, self._group, self._rim = mesh, ranks_of(mesh), rim_of(mesh)
        faces, outer = all_faces(mesh), outer_faces(mesh)
        names = self._rim.patch_names if self._rim else []
        ids = outer.patch_id.masked_fill(outer.patch_id < 0, len(names))
        self._order = ids.argsort(stable=True)
        self._sizes = self._counts(ids, len(names) + 1)
        rest = _UNNAMED + "_" * (_UNNAMED in names)
        self._names = _words([*names, *[rest] * (self._sizes[-1] > 0)])
        self._starts = [0, *accumulate(self._sizes)]
        self._entries = self._types()
        self._outer = faces_at(outer, self._order, mesh.n_points)
        self._n_inner = len(faces) - len(outer)
        own = faces.layout.window(0, self._n_inner).n_local
        self._owner, self._neighbour = (own_rows(x)[:own, None] for x in (faces.owner, faces.other))
        inner, rim = (own_cells(outward(mesh, x)).corners for x in (faces, self._outer))
        inner = inner.window(0, own)
        halo = Halo(torch.cat([inner.values, rim.values]), point_layout(mesh))
        self._used = Subset(halo.marked(), point_layout(mesh))
        renumbered = halo.take(self._used.new_ids).split([len(inner.values), len(rim.values)])
        self._corners = [x.with_values(ids) for x, ids in zip((inner, rim), renumbered)]
        n_ids = self._group.sum(sum(len(x.values) for x in self._corners))
        self._style = Style(True, np.dtype("<i4" if n_ids < 1 << 31 else "<i8"))

    def _counts(self, ids: Tensor, n: int) -> list[int]:
        return self._group.all_reduce(torch.bincount(unwrap(ids), minlength=n)).tolist()

    def _partners(self) -> dict[int, int]:
        """Of the cyclic patches, if their halves still match face by face."""
        assert self._rim is not None
        faces = self._rim.faces
        theirs, is_paired = select_rows(faces.patch_id, faces.other.clamp(min=0)), faces.other >= 0
        rows = wrap(faces.layout.ids(faces.other.device), faces.layout)
        starts = torch.tensor(self._starts, device=faces.other.device)
        is_in_step = faces.other - starts[theirs] == rows - starts[faces.patch_id]
        pairs = torch.stack([unwrap(faces.patch_id), unwrap(theirs)], 1)[unwrap(is_paired)]
        n_in_step = self._counts(faces.patch_id[is_paired & is_in_step], len(self._sizes))
        found = self._group.all_gather_objects(pairs.unique(dim=0).tolist())
        is_whole = [n == size for n, size in zip(n_in_step, self._sizes)]
        return {a: b for own in found for a, b in own if is_whole[a] and is_whole[b]}

    def _types(self) -> list[dict[str, str]]:
        said = (
            [self._rim.patch_types.get(name) for name in self._rim.patch_names] if self._rim else []
        )
        partners, entries, lost = self._partners() if "cyclic" in said else {}, [], []
        for index, (name, kind) in enumerate(zip(self._names, [*said, None])):
            if kind == "cyclic" and index in partners:
                entries.append({"type": kind, "neighbourPatch": self._names[partners[index]]})
                continue
            entries.append(
                {"type": kind if kind in _TYPES else "wall" if is_wall(kind) else "patch"}
            )
            lost += [f"{name} ({kind})"] * (kind not in (None, *_TYPES))
        if lost:
            warn(f"{', '.join(lost)} become plain patches or walls: the mesh lacks their settings")
        return entries

    def _file(self, kind: str, name: str, body: Sections, **more: str) -> tuple[str, Sections]:
        return name, [text.header(kind, name, self._style, **more), *body]

    def _labels(self, count: int, *tables: np.ndarray) -> Sections:
        return text.listed(count, "label", self._style, *tables)

    def _face_lists(self) -> Sections:
        offsets, total = [], 0
        for corners in self._corners:
            run = Layout.of_local(self._group, len(corners.values))
            offsets.append(own_rows(_ends(corners))[:, None] + total + run.start)
            total += run.total
        first = np.zeros((int(self._group.rank == 0), 1), np.int64)
        ids = [own_rows(x.values)[:, None] for x in self._corners]
        n_faces = self._n_inner + self._starts[-1]
        return self._labels(n_faces + 1, first, *offsets) + self._labels(total, *ids)

    def files(self) -> Iterator[tuple[str, Sections]]:
        mesh, n_points = self._mesh, self._used.layout.total
        n_faces = self._n_inner + self._starts[-1]
        points = text.table_of(self._used.take(unwrap(mesh.points)))
        yield self._file(
            "vectorField", "points", text.listed(n_points, "vector", self._style, points)
        )
        yield self._file("faceCompactList", "faces", self._face_lists())
        note = f'"nPoints:{n_points} nCells:{mesh.n_cells} nFaces:{n_faces} '
        note += f'nInternalFaces:{self._n_inner}"'
        owners = self._labels(n_faces, self._owner, own_rows(self._outer.owner)[:, None])
        yield self._file("labelList", "owner", owners, note=note)
        neighbours = self._labels(self._n_inner, self._neighbour)
        yield self._file("labelList", "neighbour", neighbours, note=note)
        patches = []
        for name, own, start, size in zip(self._names, self._entries, self._starts, self._sizes):
            entries = own | {"nFaces": size, "startFace": self._n_inner + start}
            lines = "".join(f"        {key} {value};\n" for key, value in entries.items())
            patches.append(f"    {name}\n    {{\n{lines}    }}\n")
        body = f"{len(patches)}\n(\n{''.join(patches)})\n".encode()
        yield "boundary", [text.header("polyBoundaryMesh", "boundary", Style()), body]
        if len(zones := record_of(mesh).patch_names) > 1 and "patch_id" in mesh.cell_data:
            yield self._file("regIOobject", "cellZones", self._zones(zones))

    def _zones(self, names: list[str]) -> Sections:
        ids, first = unwrap(self._mesh.cell_data["patch_id"]), cell_layout(self._mesh).start
        sections: Sections = [b"%d\n(\n" % len(names)]
        for index, name in enumerate(_words(names)):
            cells = own_rows(positions(ids == index) + first)[:, None]
            sections.append(f"{name}\n{{\n    type cellZone;\n    cellLabels List<label> ".encode())
            sections += [*self._labels(self._group.sum(len(cells)), cells), b";\n}\n"]
        return [*sections, b")\n"]

    def _conditions(self, path: KeyPath) -> list[str]:
        """For each patch: the type that all its faces have, or else "calculated"."""
        n = len(_CONDITIONS)
        if self._rim is None or (held := self._rim.conditions.get(path)) is None:
            return [_CONDITIONS[-1]] * len(self._names)
        codes = held.rule.long().clamp(max=n - 1)  # the first three rules are the first three types
        for x in (x for x in (held.fraction, held.slope) if x is not None):
            is_used = (x if x.ndim == 1 else x.flatten(1).abs().amax(1)) != 0
            codes = codes.masked_fill(is_used & (held.rule != Rule.GIVEN.value), n - 1)
        counts = self._counts(self._rim.faces.patch_id * n + codes, n * len(self._sizes))
        return [
            _CONDITIONS[own.index(size) if size and size in own else -1]
            for own, size in zip(np.reshape(counts, (-1, n)).tolist(), self._sizes)
        ]

    def field(self, surface: Any, rows: str, path: KeyPath, x: Tensor, traits: Traits) -> Sections:
        item, style, sides = text.ITEMS[x.shape[1:].numel()], self._style, []
        kinds = self._conditions(path) if rows == "cell" else [_CONDITIONS[-1]] * len(self._names)
        for name, own, kind, *span in zip(
            self._names, self._entries, kinds, self._starts, self._sizes
        ):
            kind = own["type"] if text.is_constraint(own["type"]) else kind
            has_value = rows == "cell" and kind in ("fixedValue", "calculated")
            sides.append(Side(name, kind, span[0], span[1], has_value))
        if rows == "cell":
            outside = select_rows(surface.cell_data[path], self._order)
        else:
            x = wrap(self._used.take(unwrap(x)), self._used.layout)
            outside = x[:0]
        inside = text.entry("internalField", len(x), item, style, text.table_of(x))
        first = layout_of(outside).start
        boundary = text.conditions(sides, text.table_of(outside), first, item, style)
        body = text.field_body(
            text.dimensions_of(traits.si_powers or traits.dimensions), inside, boundary
        )
        return self._file(text.class_of(rows, item), path[0], body)[1]


def _ends(lists: Ragged) -> Tensor:
    return lists.sizes.long().cumsum(0)
