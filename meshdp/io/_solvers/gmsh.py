"""Gmsh's `.msh`, versions 2.2 and 4.1, ASCII or binary. Physical groups are patches.

meshio refuses a 4.1 file in which only some entities have physical groups, and reads some
truncated files as whole ones.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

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
from meshdp.io._pieces import Piece, Request
from meshdp.io._solvers.gmsh_sections import Section, sections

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
_NAME = re.compile(r'(\d)\s+(\d{1,10})\s+"(.*)"')


class _Block(NamedTuple):
    """Consecutive elements of one type."""

    kind: int
    tags: np.ndarray
    physical: np.ndarray  # 0 for none
    nodes: np.ndarray


def _size(kind: int) -> int:
    if kind not in _TYPES:
        raise MeshFileError(
            f"Gmsh element type {kind} is not supported: mesh with order 1 or 2 (and, for "
            "pyramids of order 2, Mesh.SecondOrderIncomplete = 1)"
        )
    return CELL_TYPES[_TYPES[kind][0]].size


def read(path: Path, request: Request) -> Piece:
    names: dict[tuple[int, int], str] = {}
    entities: dict[tuple[int, int], int] = {}
    nodes: list[tuple[np.ndarray, np.ndarray]] = []
    blocks: list[_Block] | None = None
    fields: dict[tuple[str, str], list] = {}
    for section in sections(path):
        is_new = section.version == "4.1"
        if section.name == "PhysicalNames":
            names |= {(int(d), int(tag)): name for d, tag, name in _NAME.findall(section.text())}
        elif section.name in ("Entities", "PartitionedEntities") and is_new:
            entities |= _entities(section)
        elif section.name == "Nodes":
            nodes += _nodes_4(section) if is_new else [section.tagged(section.integer_line(), 3)]
        elif section.name == "Elements":
            new = _elements_4(section, entities) if is_new else _elements_2(section)
            blocks = (blocks or []) + new
        elif section.name in ("NodeData", "ElementData"):
            name, rows = _field(section)
            fields.setdefault((section.name, name), []).append(rows)
        else:
            section.text()
    if not nodes or blocks is None:
        raise MeshFileError(f"truncated: the file has no ${'Elements' if nodes else 'Nodes'}")
    node_tags, points = map(np.concatenate, zip(*nodes))
    piece, element_tags = Piece(points), np.empty(0, np.int64)
    if blocks := [block for block in blocks if len(block.tags)]:
        _add_cells(piece, blocks, node_tags)
        _add_patches(piece, blocks, names, request.manifold_dim)
        element_tags = np.concatenate([block.tags for block in blocks])
    for (kind, name), parts in fields.items():
        known, data = node_tags, piece.point_data
        if kind == "ElementData":
            known, data = element_tags, piece.cell_data
        if request.wants(name):
            table = np.full((len(known), parts[-1][1].shape[1]), np.nan)
            for tags, values in parts:  # later time steps replace earlier ones
                table[_rows_of(tags, known, f"field {name!r}")] = values
            data[name] = table[:, 0] if table.shape[1] == 1 else table
    return piece


def _entities(section: Section) -> dict[tuple[int, int], int]:
    """Each entity's first physical group, by its dimension and tag."""
    found, is_partitioned = {}, section.name == "PartitionedEntities"
    if is_partitioned:
        section.ints(2 * int(section.sizes(2)[1]))
    for dim, count in enumerate(section.sizes(4).tolist()):
        for _ in range(count):
            tag = int(section.ints(3 if is_partitioned else 1)[0])
            if is_partitioned:
                section.ints(int(section.sizes(1)[0]))
            section.doubles(6 if dim else 3)
            physical = section.ints(int(section.sizes(1)[0]))
            found[dim, tag] = abs(int(physical[0])) if len(physical) else 0
            if dim:
                section.ints(int(section.sizes(1)[0]))
    return found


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


def _elements_4(section: Section, entities: dict[tuple[int, int], int]) -> list[_Block]:
    blocks = []
    n_blocks, total, _, _ = section.sizes(4).tolist()
    for _ in range(n_blocks):
        dim, entity, kind = section.ints(3).tolist()
        width = 1 + _size(kind)
        table = section.sizes(int(section.sizes(1)[0]) * width).reshape(-1, width)
        physical = np.full(len(table), entities.get((dim, entity), 0))
        blocks.append(_Block(kind, table[:, 0], physical, table[:, 1:]))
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


def _field(section: Section) -> tuple[str, tuple[np.ndarray, np.ndarray]]:
    strings, _, integers = (
        [section.line() for _ in range(section.integer_line())] for _ in range(3)
    )
    if not strings or len(integers) < 3 or not all(n.isdigit() for n in integers[1:3]):
        raise MeshFileError(f"${section.name} lacks a name or its sizes")
    return strings[0].strip('"'), section.tagged(int(integers[2]), int(integers[1]))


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
    nodes = [block.nodes[:, list(_TYPES[block.kind][1]) or slice(None)].ravel() for block in blocks]
    piece.connectivity = _rows_of(np.concatenate(nodes), node_tags, "an element")
    piece.types = np.repeat([_TYPES[block.kind][0] for block in blocks], counts)
    piece.sizes = np.repeat([_size(block.kind) for block in blocks], counts)


def _add_patches(
    piece: Piece, blocks: list[_Block], names: dict[tuple[int, int], str], dim: int | None
) -> None:
    """The groups of the dimension that will be read, in order of their tags."""
    dims = [CELL_TYPES[_TYPES[block.kind][0]].dim for block in blocks]
    dim = max(dims) if dim is None else dim
    is_read = np.repeat(np.equal(dims, dim), [len(block.tags) for block in blocks])
    physical = np.concatenate([block.physical for block in blocks])
    tags = np.union1d(physical[is_read], [tag for d, tag in names if d == dim]).astype(np.int64)
    if tags.any():
        labels = [names.get((dim, t), f"physical{t}" if t else "default") for t in tags.tolist()]
        piece.patch_names = list(dict.fromkeys(labels))
        ids = {name: index for index, name in enumerate(piece.patch_names)}
        rows = np.searchsorted(tags, physical).clip(max=len(tags) - 1)
        piece.cell_data["patch_id"] = np.array([ids[name] for name in labels])[rows]
