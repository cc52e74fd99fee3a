"""ParaView's `.pvd` and `.series`, which list a file, or several parts, for each time."""

import json
import math
import re
from typing import NamedTuple

from meshdp.core.files import Location, depends_on
from meshdp.errors import MeshFileError
from meshdp.io._encodings import decoded
from meshdp.io._pieces import Member, Piece, Request
from meshdp.io._times import same_time, time_value
from meshdp.io._vtk import Block, at_time, left_out, piece_of, read_blocks, without_repeats
from meshdp.io._xml import parsed_xml

_XML = re.compile(r"(?i)\.(p?vt[irspu]|vtm|vthb)$")


class _Entry(NamedTuple):
    time: float | None
    name: str
    path: Location


def _part_name(entry: dict[str, str]) -> str:
    name = entry.get("name") or f"part{entry.get('part') or 0}"
    return f"{entry['group']}/{name}" if entry.get("group") else name


def _entries(path: Location) -> list[_Entry]:
    data, is_json = path.read_bytes(), path.suffix.lower() == ".series"
    nodes = [] if is_json else [node.attrib for node in parsed_xml(data).iter("DataSet")]
    try:
        if is_json:
            listed = [(x["time"], "part0", x["name"]) for x in json.loads(decoded(data))["files"]]
        else:
            listed = [(x.get("timestep"), _part_name(x), x["file"]) for x in nodes]
        entries = [
            _Entry(None if time in (None, "") else float(time), name, _beside(path, file))
            for time, name, file in listed
        ]
    except KeyError as error:
        raise MeshFileError(f"the series is damaged: it lacks {error}") from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise MeshFileError(f"the series is truncated or damaged: {error}") from None
    if not entries or not all(math.isfinite(entry.time or 0) for entry in entries):
        raise MeshFileError("the series lists no files, or a time that isn't finite")
    return entries


def _beside(path: Location, file: object) -> Location:
    if not isinstance(file, str) or not file.isprintable():
        raise ValueError(f"{file!r:.60} is not the name of a file")
    return path.parent / file.replace("\\", "/")


def _latest(entries: list[_Entry], time: float | None) -> list[_Entry]:
    """Those of the time or of none. A part listed again after other times is a restart."""
    found: dict[str, list[_Entry]] = {}
    previous: dict[str, float] = {}
    for entry in entries:
        is_timed = entry.time is not None
        if entry.time is None or same_time(entry.time, time or 0):
            if is_timed and previous.get(entry.name, entry.time) != entry.time:
                found[entry.name] = [x for x in found.get(entry.name, ()) if x.time is None]
            found.setdefault(entry.name, []).append(entry)
        previous |= {} if entry.time is None else {entry.name: entry.time}
    return [*{x.path: x for own in found.values() for x in own}.values()]


def _chosen(path: Location, request: Request) -> tuple[list[_Entry], float | None, list[float]]:
    """The entries to read, then their time, and all times."""
    entries = _entries(path)
    _, time, times = at_time([(entry.name, entry.time) for entry in entries], request.time)
    entries = _latest(entries, time)
    if len({x.name for x in entries}) == 1 and not all(_XML.search(x.path.name) for x in entries):
        left_out("earlier files of the same time", (x.path.name for x in entries[:-1]))
        entries = entries[-1:]
    return entries, time, times


def member(path: Location, request: Request) -> Member | None:
    entries, time, times = _chosen(path, request)
    return Member(entries[0].path, time, times) if len(entries) == 1 else None


def read(path: Location, request: Request) -> Piece:
    """Several parts, as the blocks of a `.vtm`."""
    found, times = blocks(path, request)
    return piece_of(found, request, times)


def blocks(path: Location, request: Request) -> tuple[list[Block], list[float]]:
    """The same parts, each alone, and the times of the series."""
    entries, time, times = _chosen(path, request)
    parts = [((*entry.name.split("/"),), entry.path) for entry in entries]
    for entry in entries:
        depends_on(entry.path)
    found, inner = read_blocks(parts, request)
    for block in found:
        block.global_data |= {} if time is None else time_value(time)
    return without_repeats(found, request), times or inner
