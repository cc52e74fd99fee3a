"""VTK's cell types, and the simplices or polygons that each is made of."""

from typing import NamedTuple

# VTK's numbers for the linear cell types.
VERTEX, POLY_VERTEX, LINE, POLY_LINE, TRIANGLE, STRIP, POLYGON, PIXEL, QUAD = range(1, 10)
TETRAHEDRON, VOXEL, HEXAHEDRON, WEDGE, PYRAMID = range(10, 15)
POLYHEDRON = 42

Parts = tuple[tuple[int, ...], ...]

QUADRATIC_POLYGON = 36


class CellType(NamedTuple):
    """A cell has `simplices`, or `polygons` (a solid's are its faces), or varies in size."""

    name: str
    dim: int
    size: int  # the least, if it varies
    simplices: Parts = ()
    polygons: Parts = ()
    inner: int | None = None  # a point inside the solid
    outline: Parts = ()  # a solid's outward faces, or the one loop round a flat cell
    mirror: tuple[int, ...] = ()  # the order of its points that turns it over

    @property
    def varies(self) -> bool:
        return not (self.simplices or self.polygons)


def _parts(text: str) -> Parts:
    """Parts are separated by spaces, and a point's number is one digit of base 36."""
    return tuple(tuple(int(digit, 36) for digit in part) for part in text.split())


# The linear polygons of a curved face, by its number of points. None of them depends on which
# corner the face starts from, so neighbours agree.
_CURVED = {
    "triangle6": _parts("035 314 542 345"),
    "triangle7": _parts("036 316 146 426 256 506"),
    "quad6": _parts("0453 4125"),
    "quad8": _parts("047 415 526 637 4567"),
    "quad9": _parts("0487 4158 8526 7863"),
}


def _faces(**faces: str) -> Parts:
    return tuple(
        tuple(face[i] for i in part)
        for kind, text in faces.items()
        for face in _parts(text)
        for part in _CURVED[kind]
    )


def _prism(n: int) -> Parts:
    sides = ((i, (i + 1) % n, (i + 1) % n + n, i + n) for i in range(n))
    return (tuple(reversed(range(n))), tuple(range(n, 2 * n)), *sides)


def _solid(name: str, size: int, faces: Parts, inner: int | None = None) -> CellType:
    return CellType(name, 3, size, polygons=faces, inner=inner, outline=faces)


_WEDGE_ENDS = "021876 3459ab"
_HEXAHEDRON_SIDES = "0473gfjbk 12659idhl 01548hcgm 3762jeian"

CELL_TYPES = {
    0: CellType("empty cell", -1, 0),
    VERTEX: CellType("vertex", 0, 1, _parts("0")),
    POLY_VERTEX: CellType("poly-vertex", 0, 1),
    LINE: CellType("line", 1, 2, _parts("01")),
    POLY_LINE: CellType("polyline", 1, 2),
    TRIANGLE: CellType("triangle", 2, 3, _parts("012")),
    STRIP: CellType("triangle strip", 2, 3),
    POLYGON: CellType("polygon", 2, 3),
    PIXEL: CellType("pixel", 2, 4, _parts("013 032")),
    QUAD: CellType("quad", 2, 4, polygons=_parts("0123")),
    TETRAHEDRON: CellType("tetrahedron", 3, 4, _parts("0123")),
    VOXEL: _solid("voxel", 8, _parts("0231 4576 0154 1375 3267 2046")),
    HEXAHEDRON: _solid("hexahedron", 8, _prism(4)),
    WEDGE: _solid("wedge", 6, _prism(3)),
    PYRAMID: _solid("pyramid", 5, _parts("0321 014 124 234 304")),
    15: _solid("pentagonal prism", 10, _prism(5)),
    16: _solid("hexagonal prism", 12, _prism(6)),
    21: CellType("quadratic edge", 1, 3, _parts("02 21")),
    22: CellType("quadratic triangle", 2, 6, _CURVED["triangle6"]),
    23: CellType("quadratic quad", 2, 8, polygons=_CURVED["quad8"]),
    24: CellType("quadratic tetrahedron", 3, 10, _parts("0467 4158 6529 7893 6845 6859 6897 6874")),
    25: _solid(
        "quadratic hexahedron",
        20,
        _faces(quad8="0473gfjb 12659idh 01548hcg 3762jeia 0321ba98 4567cdef"),
    ),
    26: _solid(
        "quadratic wedge", 15, _faces(triangle6=_WEDGE_ENDS, quad8="01436d9c 12547ead 20358cbe")
    ),
    27: _solid(
        "quadratic pyramid", 13, _faces(quad8="03218765", triangle6="0145a9 1246ba 2347cb 30489c")
    ),
    28: CellType("biquadratic quad", 2, 9, polygons=_CURVED["quad9"]),
    29: _solid(
        "triquadratic hexahedron",
        27,
        _faces(quad9=_HEXAHEDRON_SIDES + " 0321ba98o 4567cdefp"),
        inner=26,
    ),
    30: CellType("quadratic-linear quad", 2, 6, polygons=_CURVED["quad6"]),
    31: _solid(
        "quadratic-linear wedge", 12, _faces(triangle6=_WEDGE_ENDS, quad6="014369 12547a 20358b")
    ),
    32: _solid(
        "biquadratic-quadratic wedge",
        18,
        _faces(triangle6=_WEDGE_ENDS, quad9="01436d9cf 12547eadg 20358cbeh"),
    ),
    33: _solid(
        "biquadratic-quadratic hexahedron",
        24,
        _faces(quad9=_HEXAHEDRON_SIDES, quad8="0321ba98 4567cdef"),
    ),
    34: CellType("biquadratic triangle", 2, 7, _CURVED["triangle7"]),
    35: CellType("cubic line", 1, 4, _parts("02 23 31")),
    QUADRATIC_POLYGON: CellType("quadratic polygon", 2, 6),
    37: _solid(
        "triquadratic pyramid",
        19,
        _faces(quad9="03218765d", triangle7="0145a9e 1246baf 2347cbg 30489ch"),
        inner=18,
    ),
    POLYHEDRON: CellType("polyhedron", 3, 0),
}

_LOOPS = {TRIANGLE: "012", QUAD: "0123", PIXEL: "0132", 30: "041253"}
_LOOPS |= dict.fromkeys((22, 34), "031425") | dict.fromkeys((23, 28), "04152637")
_OUTLINES = {kind: _parts(loop) for kind, loop in _LOOPS.items()}
_OUTLINES |= {
    TETRAHEDRON: _parts("021 013 032 123"),
    24: _faces(triangle6="021654 013487 032796 123598"),
}
_MIRRORS = {TRIANGLE: "021", QUAD: "0321", PIXEL: "0213", 22: "021543", 34: "0215436", 30: "103245"}
_MIRRORS |= {
    23: "03217654",
    28: "032176548",
    TETRAHEDRON: "0132",
    24: "0132487659",
    VOXEL: "02134657",
}
_MIRRORS |= {
    HEXAHEDRON: "03214765",
    WEDGE: "021354",
    PYRAMID: "03214",
    15: "0432159876",
    16: "0543216ba987",
}
for _kind, _outline in _OUTLINES.items():
    CELL_TYPES[_kind] = CELL_TYPES[_kind]._replace(outline=_outline)
for _kind, _mirror in _MIRRORS.items():
    CELL_TYPES[_kind] = CELL_TYPES[_kind]._replace(mirror=_parts(_mirror)[0])

SIMPLEX_TYPES = (VERTEX, LINE, TRIANGLE, TETRAHEDRON)

# Lagrange cells of low order number their points as a fixed type does: {type: {size: that type}}.
LAGRANGE = {
    68: {2: LINE, 3: 21, 4: 35},
    69: {3: TRIANGLE, 6: 22, 7: 34},
    70: {4: QUAD, 9: 28},
    71: {4: TETRAHEDRON, 10: 24},
    72: {8: HEXAHEDRON},
    73: {6: WEDGE},
}
