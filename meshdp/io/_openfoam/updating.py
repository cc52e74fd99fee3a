"""Writing fields and points as one time of an existing case, in each form that the case has."""

import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from meshdp.core.cells import MeshBase, ranks_of, traits_of
from meshdp.core.comm import SOLO
from meshdp.core.files import agreed_on, staged_together
from meshdp.errors import MeshFileError, MeshTypeError, MeshValueError
from meshdp.faces import condition_of
from meshdp.io._openfoam import text
from meshdp.io._openfoam.addressing import Addressing
from meshdp.io._openfoam.case import Case, is_field_name
from meshdp.io._openfoam.conditions import follows_cells, is_derived
from meshdp.io._openfoam.fields import Field, FieldKind, item_of, listed_fields
from meshdp.io._openfoam.files import Style
from meshdp.io._openfoam.parts import Part
from meshdp.io._openfoam.sources import existing
from meshdp.io._openfoam.templates import Template
from meshdp.io._openfoam.text import Sections, Side
from meshdp.io._openfoam.whole import Whole
from meshdp.io._pieces import Request
from meshdp.io._sections import Rows, write_sections
from meshdp.io._times import same_time
from meshdp.io._update import Update, field_to_write, groups_of

_OF_THE_RUN = {"uniform", "polyMesh"}  # folders of a time that a new one doesn't inherit
_FLUX = 0, 3, -1


class _Field(NamedTuple):
    values: Tensor
    kind: FieldKind
    model: Case | None  # at the time whose file has its dimensions and conditions


class _Content(NamedTuple):
    """One part's file."""

    kind: str
    style: Style
    body: Sections
    head: bytes = b""


def update(mesh: MeshBase, path: Path, asked: Update) -> None:
    group, time = ranks_of(mesh), asked.time
    with agreed_on(path, group):
        if time is None:
            raise MeshTypeError("update_case needs time=, which names the folder that it writes")
        times = Case(path, None, asked.region, strict=True).times
        time = next((t for t in times if same_time(t, time)), time)
        start = max((t for t in times if t <= time), default=min(times, default=None))
        cases = Case(path, start, asked.region, strict=True).forms()
    forms = [_Form(mesh, case, asked._replace(time=time)) for case in cases]
    folders = [top / form.name for form in forms for top in form.tops]
    with staged_together(cases[0].root, folders, group, asked.overwrite) as drafts:
        for form in forms:
            form.write({top: drafts.pop(0) for top in form.tops})


class _Form:
    """The whole case, or its processors. Building one makes all the checks, and writes nothing."""

    def __init__(self, mesh: MeshBase, case: Case, asked: Update) -> None:
        self._mesh, self._case, self._asked, self._group = mesh, case, asked, ranks_of(mesh)
        self._time: float = asked.time or 0.0
        self.name = case.time_name(self._time)
        self._places = [case.place_of(index) for index in range(case.n_parts)]
        self.tops: list[Any] = list(dict.fromkeys(top for top, _ in self._places))
        with self._group.agreed():
            self._require_no_results_of_old_points()
            models = dict(self._models())
            whole = Whole(case, Request(self._group, fields=(), time=case.time))
            whole.read_ahead(volume=True)
        self._parts, self._rows = whole.parts, Addressing(mesh, whole, asked.points)
        self._fields = self._chosen(models)

    def _require_no_results_of_old_points(self) -> None:
        later = [t for t in self._case.own_times if t > self._time]
        if self._asked.points and later and not self._case.at(later[0]).has_points:
            raise MeshValueError(
                f"time {later[0]:g} would get these points too, though it was solved on the old "
                f"ones: write a time after {later[-1]:g}, or into a copy of the case without it"
            )

    def _models(self) -> Iterator[tuple[str, tuple[FieldKind, Case]]]:
        """For each of the mesh's names: the time's own file, or else the latest."""
        held = set().union(*(data.keys() for data in groups_of(self._mesh).values()))
        names = held if self._asked.fields is None else set(self._asked.fields)
        for time in sorted(self._case.own_times, key=lambda t: (t != self._time, -t)):
            case = self._case.at(time)
            found = sorted(names.intersection(case.field_names())) if names else []
            for name, kind in listed_fields(case, found).items():
                if isinstance(kind, MeshFileError):
                    raise kind
                names.remove(name)
                yield name, (kind, case)

    def _chosen(self, models: dict[str, tuple[FieldKind, Case]]) -> dict[str, _Field]:
        mesh, groups, names, found = self._mesh, groups_of(self._mesh), self._asked.fields, {}
        if names is None:
            names = tuple(n for n, (kind, _) in models.items() if n in groups.get(kind.rows, ()))
            if "U" in names and condition_of(mesh, mesh.cell_data.get("U", None)) is None:
                # A flux that was read doesn't match a velocity that has been assigned.
                names = tuple(name for name in names if models[name][0].rows != "face")
        if not (names or self._asked.points):
            raise MeshValueError("none of the mesh's fields is the case's: name some with fields=")
        for name in sorted(names):
            if not (text.is_word(name) and is_field_name(name)):
                raise MeshValueError(f"OpenFOAM can't have a field named {name!r}: rename it")
            kind, model = models.get(name, (None, None))
            rows = kind.rows if kind else next((k for k, x in groups.items() if name in x), "cell")
            x = field_to_write(mesh, rows, name)
            width, traits = x.shape[1:].numel(), traits_of(mesh, f"{rows}_data", (name,), x)
            if width not in ([kind.width] if kind else text.ITEMS):
                raise MeshValueError(
                    f"field {name!r} has rows of shape {tuple(x.shape[1:])}, but needs "
                    f"{kind.width if kind else '1, 3, 6 or 9'} components"
                )
            is_flux = rows == "face" and traits.kind == "flux"
            powers = traits.dimensions or (_FLUX if is_flux else None)
            new = FieldKind(rows, width, powers, is_flux, traits.si_powers)
            found[name] = _Field(x, kind or new, model)
        return found

    def write(self, drafts: dict[Any, Path]) -> None:
        self._drafts = drafts
        with self._group.agreed():
            left_out = self._replaced()
            for top, block in (self._places[part.index] for part in self._parts):
                if not block and not (self._case.is_whole and self._group.rank):
                    self._inherit(top, left_out)
        for name, field in self._fields.items():
            self._write_field(name, field)
        if self._asked.points:
            tables = self._rows.inside(self._mesh.points, "point")

            def points(slot: int, part: Part) -> _Content:
                style = self._case.mesh_file(part.index, "points").style
                body = text.listed(part.n_points, "vector", style, tables[slot])
                return _Content("vectorField", style, body)

            self._put("polyMesh/points", points)

    def _replaced(self) -> Callable[[Path], bool]:
        """Which files of a time are written anew, or would no longer match those that are."""
        names = {*self._fields, *["polyMesh/points", "meshPhi", "V0"] * self._asked.points}
        for time in [*self._case.own_times[:1], self._case.time] if "U" in names else ():
            kinds = listed_fields(self._case.at(time))
            names |= {"Uf", *(n for n, x in kinds.items() if getattr(x, "is_flux", False))}
        paths = {Path(self._case.region_folder, name) for name in names}
        return lambda path: Path(re.sub(r"(_0)*(\.gz)?$", "", str(path))) in paths

    def _inherit(self, top: Any, is_left_out: Callable[[Path], bool]) -> None:
        """All that the time has. A new one gets the latest of each file of the first time."""
        case, draft = self._case, self._drafts[top]
        times = [t for t in case.own_times if t <= (case.time or 0) and case.at(t).field_names()]
        is_new = not (top / self.name).is_dir()
        folders = [top / case.time_name(t) for t in (times if is_new else [self._time])]

        def copy(source: Any, target: Any) -> None:
            inside = Path(source).relative_to(folders[0])
            if not is_left_out(inside):
                plain = str(inside).removesuffix(".gz")
                found = (existing(folder / plain) for folder in folders[:0:-1])
                latest: Any = next(filter(None, found), Path(source))
                shutil.copyfile(latest, Path(target).with_name(latest.name))

        if folders and folders[0].is_dir():
            ignore = shutil.ignore_patterns(*_OF_THE_RUN) if is_new else None
            shutil.copytree(folders[0], draft, False, ignore, copy, dirs_exist_ok=True)

    def _write_field(self, name: str, field: _Field) -> None:
        kind, rows = field.kind, self._rows
        condition = condition_of(self._mesh, field.values)
        if kind.rows == "face":
            inside, outside = rows.on_faces(field.values, kind.is_flux)
        else:
            inside = rows.inside(field.values, kind.rows)
            outside = rows.beside(field.values, condition) if kind.rows == "cell" else inside

        def content(slot: int, part: Part) -> _Content:
            template = field.model and Template(field.model.field_file(part.index, name))
            file = template.file if template else self._case.mesh_file(part.index, "points")
            style, item = file.style, item_of(file.kind) if template else text.ITEMS[kind.width]
            count = part.n_inner if kind.rows == "face" else part.count(kind.rows)
            key, first = template.key if template else "internalField", rows.outer[slot][0]
            values = text.entry(key, count, item, style, inside[slot])
            if not (field.model and template and kind.rows != "face"):
                powers = kind.si_powers or kind.dimensions
                start = (template and template.dimensions) or text.dimensions_of(powers)
                start += b"oriented oriented;\n\n" * kind.is_flux
                sides = [_side(patch, kind) for patch in part.patches]
                boundary = text.conditions(sides, outside[slot], first, item, style)
                body = text.field_body(start, values, boundary)
                return _Content(text.class_of(kind.rows, item), style, body)
            stored, on_patches = Field(Part(field.model, part.index), name, kind), {}
            for patch in part.patches if (kind.rows, key) == ("cell", "internalField") else ():
                said = stored.named_condition(patch.name)
                is_state = said and (follows_cells(said) or (condition and is_derived(said)))
                if patch.is_seam or (is_state and patch.size and patch.kind != "empty"):
                    low, high = (max(patch.start + n - first, 0) for n in (0, patch.size))
                    entry = text.entry("value", patch.size, item, style, outside[slot][low:high])
                    on_patches[patch.name] = [f"type {patch.kind}; ".encode() * (not said), *entry]
            head = template.head(str(Path(self.name, self._case.region_folder)))
            return _Content(file.kind, style, template.filled(values, on_patches), head)

        self._put(name, content)

    def _put(self, name: str, content_of: Callable[[int, Part], _Content]) -> None:
        """One file of every part. The blocks of a collated one are held until all are ready."""
        group, inside = self._group, Path(self._case.region_folder, name)
        blocks: dict[Any, list[bytes]] = {top: [] for top in self.tops if _is_collated(top)}
        sections = Sections()
        with group.agreed():
            for slot, part in enumerate(self._parts):
                (top, block), content = self._places[part.index], content_of(slot, part)
                head = content.head or text.header(content.kind, inside.name, content.style)
                sections = [b"" if block else head, *content.body]
                (self._drafts[top] / inside).parent.mkdir(parents=True, exist_ok=True)
                if top in blocks:
                    blocks[top] += _block(block, inside.name, content, sections)
                elif not self._case.is_whole:
                    write_sections(self._drafts[top] / inside, SOLO, sections)
                    self._case.release(part.index)
        if self._case.is_whole:
            write_sections(self._drafts[self.tops[0]] / inside, group, sections)
        for top, own in blocks.items():
            write_sections(self._drafts[top] / inside, group, [Rows(own)])


def _is_collated(top: Path) -> bool:
    return bool(re.fullmatch(r"processors\d+(_\d+-\d+)?", top.name))


def _side(patch: Any, kind: FieldKind) -> Side:
    condition = patch.kind if text.is_constraint(patch.kind) else "calculated"
    has_value = patch.kind != "empty" and kind.rows != "point"
    name = patch.name if text.is_word(patch.name) else f'"{re.escape(patch.name)}"'
    return Side(name, condition, patch.start, patch.size, has_value)


def _block(index: int, name: str, content: _Content, sections: Sections) -> list[bytes]:
    """One processor's part of a collated file. The first has the header of them all."""
    data = b"".join(x for own in sections for x in (own.chunks if isinstance(own, Rows) else [own]))
    said = {"data.format": "binary" if content.style.is_binary else "ascii"}
    said["data.class"] = content.kind
    head = text.header("decomposedBlockData", name, content.style._replace(is_binary=True), **said)
    return [head * (not index), b"\n// processor%d\n%d\n(" % (index, len(data)), data, b")\n"]
