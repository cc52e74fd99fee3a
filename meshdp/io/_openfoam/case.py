"""Finding a case's times, regions and processors, and each one's files, from names alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy as shallow_copy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from meshdp.core.files import (
    Location,
    depends_on,
    names_in,
    whole_folder,
)
from meshdp.errors import MeshFileError, MeshKeyError, MeshValueError
from meshdp.io._openfoam.dictionaries import Dictionary, Parser
from meshdp.io._openfoam.files import File
from meshdp.io._openfoam.sources import Source, existing
from meshdp.io._times import chosen_time

DEFAULT_REGION = "region0"
_TIME = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_PROCESSOR = re.compile(
    r"processor(\d{1,7})|processors(\d{1,7})(?:_(\d{1,7})-(\d{1,7}))?", re.ASCII
)
_MESH_FILES = {"points", "faces", "boundary"}  # the others lie beside the faces
_NEIGHBOUR = re.compile(rb"neighbProcNo\s+(\d{1,9})")
_NOT_A_FIELD = re.compile(r"\..*|.*(~|_0|\.(orig|org|bak|BAK|old|save|swp|template))")


def is_field_name(name: str) -> bool:
    """And not that of a backup, an old time level or one of a time's folders."""
    return not _NOT_A_FIELD.fullmatch(name) and name not in ("uniform", "polyMesh", "lagrangian")


def time_name(time: float) -> str:
    return f"{time + 0:.12g}"


@dataclass
class Copy:
    """One way in which the case is stored: whole, or on some number of processors.

    Each processor has a list of folders, and of its block's number in each one's collated files.
    What it holds is told by the first processor and the last, so that one can't hide its own loss.
    """

    places: list[list[tuple[Location, int]]]
    is_whole: bool = False
    _contents: dict[str, dict[float, str]] = field(default_factory=dict)

    @cached_property
    def ends(self) -> list[int]:
        found = [index for index, places in enumerate(self.places) if places]
        return sorted({*found[:1], *found[-1:]})

    def tops(self, part: int | None = None) -> list[Location]:
        """A processor's folders, or those of the `ends`."""
        parts = self.ends if part is None else [part]
        return list(dict.fromkeys(top for index in parts for top, _ in self.places[index]))

    def listed(self, inside: str, folders: bool, part: int | None = None) -> list[str]:
        return sorted({n for top in self.tops(part) for n in names_in(top / inside, folders)})

    def has(self, name: str) -> bool:
        return any(existing(top / name) for top in self.tops())

    @cached_property
    def time_folders(self) -> dict[float, str]:
        found = {float(name): name for name in self.listed("", True) if _TIME.fullmatch(name)}
        return dict(sorted(found.items()))

    @cached_property
    def regions(self) -> list[str]:
        """Their folders: the default one's is empty. A mesh may first appear in a time's folder."""
        tops = ["constant", *self.time_folders.values()]
        inner = {name for top in {*tops[:2], tops[-1]} for name in self.listed(top, True)}
        names = ["", *sorted(inner - {"polyMesh", "uniform"})]
        return [n for n in names if any(self.has(f"{top}/{n}/polyMesh/faces") for top in tops)]

    def file_names(self, time: str, region: str, part: int | None = None) -> list[str]:
        names = {name.removesuffix(".gz") for name in self.listed(f"{time}/{region}", False, part)}
        return sorted(name for name in names if not _NOT_A_FIELD.fullmatch(name))

    def times(self, region: str) -> dict[float, str]:
        """Those at which the region has fields or a new mesh, and a last that is only begun."""
        if region not in self._contents:
            found = {
                time: name
                for time, name in self.time_folders.items()
                if any(self.file_names(name, region, part) for part in self.ends)
                or self.has(f"{name}/{region}/polyMesh/points")
            }
            for time, name in list(self.time_folders.items())[-1:] if found else ():
                if self.listed(name, True) == ["uniform"] and self.has(f"{name}/uniform/time"):
                    found |= {} if self.file_names(name, "") else {time: name}
            self._contents[region] = found
        return self._contents[region]

    def mesh_folders(self, time: float | None, region: str) -> dict[str, str]:
        """Where the latest points, faces and patches are, as they change when the mesh moves."""
        earlier = [f for t, f in self.time_folders.items() if time is not None and t <= time]
        found: dict[str, str] = {}
        for top in earlier[::-1]:
            folder = str(Path(top, region, "polyMesh"))
            names = {name.removesuffix(".gz") for name in self.listed(folder, False)}
            if names & {"faces", "owner", "neighbour"}:
                names.add("faces")
            found = dict.fromkeys(names & _MESH_FILES, folder) | found
            if len(found) == len(_MESH_FILES):
                break
        return dict.fromkeys(_MESH_FILES, str(Path("constant", region, "polyMesh"))) | found


def _copies(root: Location) -> list[Copy]:
    single: dict[int, Location] = {}
    collated: dict[int, dict[int, tuple[Location, int]]] = {}
    for found in filter(None, map(_PROCESSOR.fullmatch, names_in(root, True))):
        if found[1]:
            single[int(found[1])] = root / found[0]
            continue
        count = int(found[2])
        low, high = (int(found[3]), int(found[4])) if found[3] else (0, count - 1)
        places = {k: (root / found[0], k - low) for k in range(low, high + 1)}
        collated.setdefault(count, {}).update(places)
    copies, n_single = [Copy([[(root, 0)]], is_whole=True)], max(single, default=-1) + 1
    for count in sorted({*collated, n_single} - {0}):
        blocks = collated.get(count, {})
        own = {k: (path, 0) for k, path in single.items()} if count == n_single else {}
        copies.append(Copy([[x[k] for x in (blocks, own) if k in x] for k in range(count)]))
    return [copy for copy in copies if copy.regions]


class Case:
    """A case at one time and in one region.

    Attributes
    ----------
    times, regions : list
        All that there are to choose from. The times are the chosen region's.
    time : float or None
        None if the case has only a mesh.
    n_parts : int
        The number of processors, which is 1 if `is_whole`.
    """

    def __init__(
        self, path: Location, time: float | None, region: str | None, strict: bool
    ) -> None:
        """Unless `strict`, the first of several regions is taken where none is named."""
        self.root: Any = path if path.is_dir() else path.parent
        depends_on(self.root, whole_folder)
        if not (copies := _copies(self.root)):
            raise MeshFileError(
                "not an OpenFOAM case: there is no constant/polyMesh/faces in it or in processor0"
            )
        folders = sorted({name for copy in copies for name in copy.regions})
        times = {
            name: sorted({t for copy in copies if name in copy.regions for t in copy.times(name)})
            for name in folders
        }
        self.regions = [name or DEFAULT_REGION for name in folders] if any(folders) else []
        self._region = _chosen_region(times, time, region, strict)
        self.times = times[self._region]
        is_timed = self.times or time is not None
        self.time = self.times[chosen_time(self.times, time)] if is_timed else None
        self._copies = [copy for copy in copies if self._region in copy.regions]
        self.choose(max(self._copies, key=self._merit))

    def choose(self, copy: Copy) -> None:
        self._copy, self.is_whole, self.n_parts = copy, copy.is_whole, len(copy.places)
        for index, places in enumerate(copy.places):
            if not places:
                raise self._lost_processor(index)
        self._folders = copy.mesh_folders(self.time, self._region)
        self._sources: dict[int, list[Source]] = {}
        self._collated: dict[Location, File] = {}

    def forms(self) -> list[Case]:
        """This one, and the others that have its mesh and its time, as just after decomposing."""
        found = [self]
        for copy in () if self._merit(self._copy)[2] else self._copies:
            has_mesh, n_fields, is_newer, _ = self._merit(copy)
            if copy is not self._copy and has_mesh and n_fields >= 0 and not is_newer:
                found.append(shallow_copy(self))
                found[-1].choose(copy)
        return found

    def _merit(self, copy: Copy) -> tuple:
        """The copy with the most fields at the time is read, and the whole one in a tie, unless the
        processors' mesh was made in parallel, and so is not the one beside them."""
        folder = copy.times(self._region).get(self.time)  # type: ignore[arg-type]
        n_fields = -1 if folder is None else len(copy.file_names(folder, self._region))
        mesh = copy.mesh_folders(self.time, self._region)["faces"]
        is_newer = not copy.is_whole and not copy.has(f"{mesh}/cellProcAddressing")
        return copy.has(f"{mesh}/faces"), n_fields, is_newer, copy.is_whole

    def _lost_processor(self, index: int) -> MeshFileError:
        if self.shares_files:
            return MeshFileError(f"the collated folder with processor {index} is missing")
        return MeshFileError(f"the folder processor{index} is missing")

    def require_neighbours(self, part: int) -> None:
        """Only these tell that the last processors' folders are missing."""
        source = self.mesh_file(part, "boundary").source
        for other in map(int, _NEIGHBOUR.findall(source.read(0, source.size))):
            if other >= self.n_parts:
                raise self._lost_processor(other)

    def require_no_later_time(self, share: Callable[[int], tuple[int, int]]) -> None:
        """On a share of the processors, as the first and the last may both lack one."""
        for copy in self._copies:
            for part in range(*share(len(copy.places))):
                for name in filter(_TIME.fullmatch, copy.listed("", True, part)):
                    is_later = self.time is None or float(name) > self.time
                    if is_later and copy.file_names(name, self._region, part):
                        folder = (copy.tops()[0] / name).relative_to(self.root)
                        raise MeshFileError(
                            f"{folder} is missing or empty, though processor {part} has that "
                            "time; choose an earlier one with time="
                        )

    @property
    def own_times(self) -> list[float]:
        """Those of the form that is read."""
        return list(self._copy.times(self._region))

    def at(self, time: float | None) -> Case:
        """For its fields: the same processors and mesh at another of their times."""
        other = shallow_copy(self)
        other.time = time
        return other

    def earlier(self, n: int) -> list[Case]:
        """At the n times before this one, latest first."""
        times = [t for t in self.own_times if self.time is not None and t < self.time]
        return [self.at(time) for time in times[: -n - 1 : -1]]

    def mesh_keys(self) -> tuple[tuple, tuple]:
        """The same at all times that have the same cells, and at those with the same points too."""
        cells = self.place_of(0)[0], self._folders["faces"]
        return cells, (*cells, self._folders["points"])

    @property
    def region_folder(self) -> str:
        return self._region

    def time_name(self, time: float) -> str:
        return self._copy.time_folders.get(time) or time_name(time)

    def place_of(self, part: int) -> tuple[Location, int]:
        """The folder with a processor's time, and its block's number there if that is collated."""
        places = self._copy.places[part]
        return next((x for x in places if (x[0] / (self._time_folder or "")).is_dir()), places[0])

    @property
    def _time_folder(self) -> str | None:
        return self._copy.times(self._region).get(self.time)  # type: ignore[arg-type]

    @property
    def is_stamped(self) -> bool:
        """Whether the time has the file that a solver writes first."""
        return self._copy.has(f"{self._time_folder}/uniform/time")

    @property
    def has_points(self) -> bool:
        """Whether the time has its own."""
        return self._copy.has(self._at_time("polyMesh/points"))

    def field_names(self, part: int | None = None) -> list[str]:
        """The time's files on a processor, or on the first and the last."""
        folder = self._time_folder
        return [] if folder is None else self._copy.file_names(folder, self._region, part)

    def parser(self) -> Parser:
        return Parser(self.root, self.root / self._at_time(""))

    def settings(self, folder: str, name: str) -> Dictionary | None:
        """A dictionary in `system` or `constant`, if it is there and can be read."""
        inside = Path(folder, self._region if folder == "constant" else "", name)
        with suppress(MeshFileError, OSError):
            if path := existing(self.root / inside):
                return self.parser().parse(File(Source(path, str(inside)).as_text()))
        return None

    def field_sources(self, name: str, part: int | None = None) -> Iterator[Source]:
        """The bytes of one of `field_names`, wherever it is."""
        for top in self._copy.tops(part):
            if path := existing(top / self._at_time(name)):
                yield Source(path, str(path.relative_to(self.root))).as_text()

    def field_label(self, part: int, name: str) -> str:
        return self._label(part, self._at_time(name))

    def mesh_label(self, part: int, name: str) -> str:
        return self._label(part, self._mesh_name(name))

    def _label(self, part: int, name: str) -> str:
        return str((self._copy.places[part][0][0] / name).relative_to(self.root))

    def _at_time(self, name: str) -> str:
        return str(Path(self._time_folder or "", self._region, name))

    @property
    def shares_files(self) -> bool:
        """Whether processors are in collated folders, where one file holds several."""
        return any(top.name.startswith("processors") for top, _ in chain(*self._copy.places))

    def release(self, part: int) -> None:
        """Free what has been unpacked for it. That is unpacked again if it is needed."""
        for source in self._sources.pop(part, ()):
            source.release()

    def field_file(self, part: int, name: str) -> File:
        return self._required(part, self._at_time(name))

    @property
    def dtype(self) -> torch.dtype:
        """That of a binary mesh's points, and float64 for text."""
        is_single = self.mesh_file(0, "points").style.scalar.itemsize == 4
        return torch.float32 if is_single else torch.float64

    def mesh_file(self, part: int, name: str) -> File:
        return self._required(part, self._mesh_name(name))

    def optional_mesh_file(self, part: int, name: str) -> File | None:
        return self._opened(part, self._mesh_name(name))

    def _mesh_name(self, name: str) -> str:
        return f"{self._folders.get(name, self._folders['faces'])}/{name}"

    def _required(self, part: int, name: str) -> File:
        if (file := self._opened(part, name)) is None:
            raise MeshFileError(f"{self._label(part, name)} is missing")
        if not file.header and not file.source.read(0, 1):
            raise MeshFileError(f"{file.source.name} is empty")
        return file

    def _opened(self, part: int, name: str) -> File | None:
        for top, block in self._copy.places[part]:
            if path := existing(top / name):
                label = str(path.relative_to(self.root))
                file = self._collated.get(path) or File(Source(path, label).as_text())
                if file.header.get("class") != "decomposedBlockData":
                    self._sources.setdefault(part, []).append(file.source)
                    return file
                return self._collated.setdefault(path, file).block(block)
        return None


def _chosen_region(
    times: dict[str, list[float]], time: float | None, asked: str | None, strict: bool
) -> str:
    """Of the regions that have the time, or the latest one, the default or the only one."""
    listed = ", ".join(repr(name or DEFAULT_REGION) for name in times)
    if asked is not None:
        if (name := "" if asked == DEFAULT_REGION else asked) not in times:
            raise MeshKeyError(f"no region {asked!r}: the case has {listed}")
        return name
    having = list(times)
    if every := sorted({t for each in times.values() for t in each}):
        chosen = every[chosen_time(every, time)]
        having = [name for name in times if chosen in times[name]]
    if having[0] and len(having) > 1 and strict:
        raise MeshValueError(f"the case has the regions {listed}; choose one with region=")
    return having[0]
