"""SU2's configuration: which files are a run's, and what its markers are."""

from __future__ import annotations

import glob
import re
from contextlib import suppress
from dataclasses import dataclass
from posixpath import splitext

from meshdp.core.files import (
    Location,
    depends_on,
    names_in,
    names_matching,
)
from meshdp.errors import MeshFileError
from meshdp.io._encodings import plain_bytes

_MOST_BYTES, _MOST_BESIDE = 1 << 22, 100
_OPTION = re.compile(r"^[ \t]*(\w+)[ \t]*=(.*)", re.MULTILINE)
_WORD = re.compile(r"[^\s(){},;\"]+")
_NAMES = {  # SU2's defaults
    "MESH": "mesh.su2",
    "RESTART": "restart.dat",
    "SOLUTION": "solution.dat",
    "SURFACE": "surface",
}
# For each condition, its type and how many words it takes for a marker. All others are "patch".
_CONDITIONS = {
    "EULER": ("wall", 1),
    "CHT_INTERFACE": ("wall", 1),
    **dict.fromkeys(("HEATFLUX", "ISOTHERMAL", "SMOLUCHOWSKI_MAXWELL"), ("wall", 2)),
    "HEATTRANSFER": ("wall", 3),
    "SYM": ("symmetry", 1),
}
_PERIODIC_WORDS = 11  # two markers, a centre, three angles and a step


@dataclass(frozen=True)
class Config:
    """That of a run, or of one of its zones."""

    path: Location
    options: dict[str, list[str]]
    zone: int | None = None

    def words(self, key: str) -> list[str]:
        found = self.options.get(key, [])
        return [] if found == ["NONE"] else found

    def choice(self, key: str, default: str = "") -> str:
        return (self.words(key) or [default])[0].upper()

    def number(self, key: str, default: float) -> float:
        try:
            return float(self.choice(key) or default)
        except ValueError:
            raise MeshFileError(f"{key} in {self.path.name} is not a number") from None

    def file(self, kind: str) -> Location:
        """The mesh, or an output as the option names it."""
        name = (self.words(f"{kind}_FILENAME") or [_NAMES[kind]])[0].replace("\\", "/")
        if kind == "MESH" and not splitext(name)[1]:
            name += ".cgns" if self.choice("MESH_FORMAT") == "CGNS" else ".su2"
        return self.path.parent / name

    def stem(self, kind: str) -> str:
        """The name of an output's files, up to their step and their extension."""
        stem = re.sub(r"\.(dat|csv)$", "", self.file(kind).name)
        is_numbered = self.zone is not None and self.choice("MULTIZONE_ADAPT_FILENAME") != "NO"
        return stem + f"_{self.zone}" * is_numbered

    def outputs(self, kind: str) -> re.Pattern:
        """Matches the names of an output's files. The group is their step, if they have one."""
        return re.compile(re.escape(self.stem(kind)) + r"(?:_(\d{5,18}))?\.(?i:dat|csv)(?:\.gz)?")

    @property
    def is_unsteady(self) -> bool:
        return self.choice("TIME_DOMAIN") == "YES"

    def time_of(self, step: int) -> float:
        """The step itself where SU2 chooses each one's length."""
        is_fixed = not self.number("UNST_CFL_NUMBER", 0)
        return step * (is_fixed * self.number("TIME_STEP", 0) or 1.0)

    @property
    def is_in_us_units(self) -> bool:
        return self.choice("SYSTEM_MEASUREMENTS") == "US"

    @property
    def moves(self) -> bool:
        motions = self.words("GRID_MOVEMENT") + self.words("SURFACE_MOVEMENT")
        return bool(motions) or self.choice("DEFORM_MESH") == "YES"

    def patch_types(self, markers: list[str]) -> dict[str, str]:
        found = {
            name: kind
            for key, (kind, step) in _CONDITIONS.items()
            for name in self.words(f"MARKER_{key}")[::step]
        }
        pairs = self.words("MARKER_PERIODIC")
        found |= dict.fromkeys(pairs[::_PERIODIC_WORDS] + pairs[1::_PERIODIC_WORDS], "cyclic")
        return {name: found.get(name, "patch") for name in markers}


def _options(path: Location) -> dict[str, list[str]]:
    depends_on(path)
    if not path.is_file():
        raise MeshFileError(f"{path.name} is missing")
    if path.stat().st_size > _MOST_BYTES:
        raise MeshFileError(f"{path.name} is over {_MOST_BYTES >> 20} MB: it is no configuration")
    text = re.sub(r"%.*", "", plain_bytes(path.read_bytes()).decode())
    text = re.sub(r"\\[ \t]*\n", " ", text)
    return {key.upper(): _WORD.findall(value) for key, value in _OPTION.findall(text)}


def configs_in(path: Location) -> list[Config]:
    """One for each zone."""
    options = _options(path)
    if not options.keys() & {"SOLVER", "PHYSICAL_PROBLEM", "MESH_FILENAME"}:
        raise MeshFileError("it has no SOLVER= or MESH_FILENAME=, so it is no configuration of SU2")
    zones = Config(path, options).words("CONFIG_LIST")
    found = [
        Config(path, options | _options(path.parent / name), zone)
        for zone, name in enumerate(zones)
    ]
    return found or [Config(path, options)]


def configs_beside(path: Location) -> list[Config]:
    """Those in a file's folder, or of very many, the one of its own name.

    A zone's own file counts only with the one that lists it.
    """
    found: list[Config] = []
    with suppress(OSError):  # a store may let a file be read, but not its folder
        names = [name for name in names_in(path.parent, False) if name.lower().endswith(".cfg")]
        own = "*" if len(names) <= _MOST_BESIDE else glob.escape(path.stem)
        depends_on(path.parent, names_matching, f"{own}.[cC][fF][gG]")
        for name in names:
            if len(names) <= _MOST_BESIDE or name[:-4] == path.stem:
                with suppress(MeshFileError):
                    found += configs_in(path.parent / name)
    listed = {name for config in found for name in config.words("CONFIG_LIST")}
    return [config for config in found if config.path.name not in listed]


def agreed_types(configs: list[Config], markers: list[str]) -> dict[str, str]:
    """Of the markers on which all these agree. Each zone of a run tells its own."""
    runs: dict[str, dict[str, str]] = {}
    for config in configs:
        known = runs.setdefault(config.path.name, {})
        for name, kind in config.patch_types(markers).items():
            known[name] = kind if known.get(name, "patch") == "patch" else known[name]
    kinds = {name: {known[name] for known in runs.values()} for name in markers}
    return {name: found.pop() for name, found in kinds.items() if len(found) == 1}
