"""Gmsh's `.msh`, versions 2.2 and 4.1, ASCII or binary. Physical groups are patches.

meshio refuses a 4.1 file in which only some entities have physical groups, and reads some
truncated files as whole ones.
"""

import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from meshdp.core import warn
from meshdp.core.cells import (
    CELL_TYPES,
    HEXAHEDRON,
    LINE,
    PYRAMID,
    QUAD,
    TETRAHEDRON,
    TRIANGLE,
    VERTEX,
    WEDGE,
)
from meshdp.errors import MeshFileError
from meshdp.io._origins import SOLVER
from meshdp.io._pieces import Piece, Request
from meshdp.io._solvers.gmsh_groups import Groups
from meshdp.io._solvers.gmsh_sections import Section, sections
from meshdp.io._times import chosen_time, time_value

_HEXAHEDRON_20 = (*range(8), 8, 11, 13, 9, 16, 18, 19, 17, 10, 12, 14, 15)
_WEDGE_15 = (*range(6), 6, 9, 7, 12, 14, 13, 8, 10, 11)
# Gmsh's element types: VTK's type, and which node takes each of its places where they differ.
_TYPES: dict[int, tuple[int, tuple[int, ...]]] = {
    1: (LINE, ()),
    2: (TRIANGLE, ()),
    3: (QUAD, ()),
    4: (TETRAHEDRON, ()),
    5: (HEXAHEDRON, ()),
    6: (WEDGE, ()),
    7: (PYRAMID, ()),
    8: (21, ()),
    9: (22, ()),
    10: (28, ()),
    11: (24, (*range(8), 9, 8)),
    12: (29, (*_HEXAHEDRON_20, 22, 23, 21, 24, 20, 25, 26)),
    13: (32, (*_WEDGE_15, 15, 17, 16)),
    15: (VERTEX, ()),
    16: (23, ()),
    17: (25, _HEXAHEDRON_20),
    18: (26, _WEDGE_15),
    19: (27, (*range(5), 5, 8, 10, 6, 7, 9, 11, 12)),
}


class _Entity(NamedTuple):
    physical: int = 0  # negative if the group has the entity turned over
    is_seam: bool = False  # between partitions, and so no part of the model


class _Block(NamedTuple):
    """Consecutive elements of one type."""

    kind: int
    tags: np.ndarray
    physical: np.ndarray  # 0 for none
    nodes: np.ndarray
    is_turned: bool = False
    is_seam: bool = False


def _size(kind: int) -> int:
    if kind not in _TYPES:
        raise MeshFileError(
            f"Gmsh element type {kind} is not supported: mesh with order 1 or 2 (and, for "
            "pyramids of order 2, Mesh.SecondOrderIncomplete = 1)"
        )
    return CELL_TYPES[_TYPES[kind][0]].size


def read(path: Path, request: Request) -> Piece:
    groups = Groups(request.patches)
    entities: dict[tuple[int, int], _Entity] = {}
    nodes: list[tuple[np.ndarray, np.ndarray]] = []
    blocks: list[_Block] | None = None
    fields: dict[tuple[str, str], list] = {}
    is_repeat = False  # Gmsh writes the mesh again with each view that it appends
    for section in sections(path):
        is_new = section.version == "4.1"
        if section.name == "PhysicalNames":
            groups.add_names(section.text())
        elif section.name in ("Entities", "PartitionedEntities") and is_new:
            entities |= _entities(section, groups)
        elif section.name in ("Nodes", "ParametricNodes"):
            runs = _nodes_4(section) if is_new else _nodes_2(section)
            nodes += _unseen_nodes(runs, nodes) if is_repeat else runs
        elif section.name == "Elements":
            new = _elements_4(section, entities) if is_new else _elements_2(section)
            blocks = (blocks or []) + (_unseen_elements(new, blocks or []) if is_repeat else new)
        elif section.name in ("NodeData", "ElementData"):
            name, time, sizes = _field_header(section)
            fields.setdefault((section.name, name), []).append((time, *section.tagged(*sizes)))
        else:
            is_repeat |= section.name == "MeshFormat"
            if section.name == "ElementNodeData" and request.fields is None:
                name = _field_header(section)[0]
                warn(f"view {name!r} is on the cells' corners, so it is left out")
            if section.text().strip("0\0 \r\n") and section.name == "Periodic":
                warn("its $Periodic pairs of nodes are left out")
    if not nodes or blocks is None:
        raise MeshFileError(f"truncated: the file has no ${'Elements' if nodes else 'Nodes'}")
    node_tags, points = map(np.concatenate, zip(*nodes))
    piece, element_tags = Piece(points, origin=SOLVER), np.empty(0, np.int64)
    if blocks := [block for block in blocks if len(block.tags)]:
        _add_cells(piece, blocks, node_tags)
        physical = np.concatenate([block.physical for block in blocks])
        is_seam = np.repeat([b.is_seam for b in blocks], [len(b.tags) for b in blocks])
        groups.add_patches(piece, physical, is_seam, request, repeats=not is_new)
        element_tags = np.concatenate([block.tags for block in blocks])
    _add_fields(piece, fields, {"NodeData": node_tags, "ElementData": element_tags}, request)
    return piece


def _add_fields(piece: Piece, fields: dict, tags: dict[str, np.ndarray], request: Request) -> None:
    times, latest = sorted({part[0] for parts in fields.values() for part in parts}), math.inf
    if len(times) > 1 or request.time is not None:
        piece.listing.times = times
        latest = times[chosen_time(times, request.time)]
        piece.global_data = time_value(latest)

    def field(kind: str, name: str) -> np.ndarray:
        parts = fields[kind, name]
        table = np.full((len(tags[kind]), parts[-1][2].shape[1]), np.nan)
        for time, own, values in sorted(parts, key=lambda part: part[0]):
            if values.shape[1] != table.shape[1]:
                raise MeshFileError(f"the steps of field {name!r} differ in their components")
            if time <= latest:  # later steps replace earlier ones
                table[_rows_of(own, tags[kind], f"field {name!r}")] = values
        return table[:, 0] if table.shape[1] == 1 else table

    for kind, name in fields:
        data = piece.point_data if kind == "NodeData" else piece.cell_data
        data[name] = partial(field, kind, name)


def _entities(section: Section, groups: Groups) -> dict[tuple[int, int], _Entity]:
    """By dimension and tag."""
    found, is_partitioned = {}, section.name == "PartitionedEntities"
    if is_partitioned:
        section.ints(2 * int(section.sizes(2)[1]))
    for dim, count in enumerate(section.sizes(4).tolist()):
        for _ in range(count):
            tag, *parent = section.ints(3 if is_partitioned else 1).tolist()
            if is_partitioned:
                section.ints(int(section.sizes(1)[0]))
            section.doubles(6 if dim else 3)
            physical = section.ints(int(section.sizes(1)[0])).tolist()
            chosen = max(physical, key=lambda group: groups.is_asked(dim, abs(group)), default=0)
            found[dim, tag] = _Entity(chosen, bool(parent) and parent[0] > dim)
            if dim:
                section.ints(int(section.sizes(1)[0]))
    return found


def _unseen_nodes(runs: list, known: list) -> list[tuple[np.ndarray, np.ndarray]]:
    seen = np.concatenate([np.empty(0, np.int64), *(tags for tags, _ in known)])
    tags, points = map(np.concatenate, zip(*runs)) if runs else (seen[:0], np.empty((0, 3)))
    is_new = ~np.isin(tags, seen)
    return [(tags[is_new], points[is_new])]


def _unseen_elements(blocks: list[_Block], known: list[_Block]) -> list[_Block]:
    seen = np.concatenate([np.empty(0, np.int64), *(block.tags for block in known)])
    masks = [~np.isin(block.tags, seen) for block in blocks]
    return [
        block._replace(tags=block.tags[new], physical=block.physical[new], nodes=block.nodes[new])
        for block, new in zip(blocks, masks)
    ]


def _nodes_2(section: Section) -> list[tuple[np.ndarray, np.ndarray]]:
    count = section.integer_line()
    if section.name == "Nodes":
        return [section.tagged(count, 3)]
    return list(section.parametric_nodes(count))


def _nodes_4(section: Section) -> list[tuple[np.ndarray, np.ndarray]]:
    found = []
    n_blocks, total, _, _ = section.sizes(4).tolist()
    for _ in range(n_blocks):
        dim, _, parametric = section.ints(3).tolist()
        tags = section.sizes(int(section.sizes(1)[0]))
        width = 3 + dim * bool(parametric)
        found.append((tags, section.doubles(len(tags) * width).reshape(-1, width)[:, :3]))
    section.require_total(sum(len(tags) for tags, _ in found), total)
    return found


def _elements_4(section: Section, entities: dict[tuple[int, int], _Entity]) -> list[_Block]:
    blocks = []
    n_blocks, total, _, _ = section.sizes(4).tolist()
    for _ in range(n_blocks):
        dim, entity, kind = section.ints(3).tolist()
        width = 1 + _size(kind)
        table = section.sizes(int(section.sizes(1)[0]) * width).reshape(-1, width)
        group, is_seam = entities.get((dim, entity), _Entity())
        physical, is_turned = np.full(len(table), abs(group)), group < 0 and dim < 3
        blocks.append(_Block(kind, table[:, 0], physical, table[:, 1:], is_turned, is_seam))
    section.require_total(sum(len(block.tags) for block in blocks), total)
    return blocks


def _elements_2(section: Section) -> list[_Block]:
    """An ASCII record is one element. A binary one has a header and any number, often 1."""
    total, found, blocks = section.integer_line(), 0, []
    while found < total:
        head = section.ints(3, peek=True).tolist()
        kind, count, n_tags = head if section.order else (head[1], 1, head[2])
        if count < 1 or n_tags < 0:
            raise MeshFileError("$Elements is damaged")
        width = 1 + n_tags + _size(kind)
        if section.order:
            records = section.repeats(3 + count * width, slice(0, 3), (total - found) // count)
            table = records[:, 3:].reshape(-1, width)
        else:
            table = np.delete(section.repeats(2 + width, slice(1, 3), total - found), [1, 2], 1)
        physical = table[:, 1] if n_tags else np.zeros(len(table), np.int64)
        blocks.append(_Block(kind, table[:, 0], physical, table[:, 1 + n_tags :]))
        found += len(table)
    section.require_total(found, total)
    return blocks


def _field_header(section: Section) -> tuple[str, float, tuple[int, int]]:
    """The name, the time, and the numbers of rows and of components."""
    strings, reals, integers = (
        [section.line() for _ in range(section.integer_line())] for _ in range(3)
    )
    if not strings or len(integers) < 3 or not all(n.isdecimal() for n in integers[1:3]):
        raise MeshFileError(f"${section.name} lacks a name or its sizes")
    try:
        time = float(reals[0].lower().replace("d", "e")) if reals else 0.0
    except ValueError:
        time = math.nan
    if not math.isfinite(time):
        raise MeshFileError(f"${section.name} has {reals[0][:30]!r} where its time should be")
    return strings[0].strip('"'), time, (int(integers[2]), int(integers[1]))


def _rows_of(tags: np.ndarray, known: np.ndarray, user: str) -> np.ndarray:
    if len(known) and (np.diff(known) == 1).all():
        rows = (tags - known[0]).clip(0, len(known) - 1)
    else:
        order = np.argsort(known, kind="stable")
        if (np.diff(known[order]) == 0).any():
            raise MeshFileError("a node or element tag is defined twice")
        rows = order[np.searchsorted(known[order], tags).clip(max=len(known) - 1)]
    if (wrong := known[rows] != tags).any():
        raise MeshFileError(f"{user} refers to tag {tags[wrong.argmax()]}, which isn't defined")
    return rows


def _add_cells(piece: Piece, blocks: list[_Block], node_tags: np.ndarray) -> None:
    counts = [len(block.tags) for block in blocks]
    nodes = []
    for block in blocks:
        kind, order = _TYPES[block.kind]
        mirror = CELL_TYPES[kind].mirror if block.is_turned else ()
        mirror = (
            (1, 0, 2)[: _size(block.kind)] if block.is_turned and kind in (LINE, 21) else mirror
        )
        nodes.append(
            block.nodes[:, list(order) or slice(None)][:, list(mirror) or slice(None)].ravel()
        )
    piece.connectivity = _rows_of(np.concatenate(nodes), node_tags, "an element")
    piece.types = np.repeat([_TYPES[block.kind][0] for block in blocks], counts)
    piece.sizes = np.repeat([_size(block.kind) for block in blocks], counts)
