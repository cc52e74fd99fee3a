"""A short cut for small solids of the standard types: a table of the loop for each set of sides.

It serves a cell that has one loop, no point on the level, no saddle in a face and plain outward
faces, and gives the loop that `Polyhedra` would.
"""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import CELL_TYPES, MeshBase
from meshdp.core.kernels import Kernels, empty, launch, longs
from meshdp.core.rows import take_rows
from meshdp.core.tensor import unwrap
from meshdp.cutting._level import corners_of

_KERNELS = Kernels("meshdp.cutting._case_kernels")
MOST_CORNERS = 8  # a cell with fewer repeats its last
_MOST_EDGES = 7


class _Table(NamedTuple):
    firsts: Tensor  # each type's first case, or -1. Bit i of a case says that corner i is below
    faces: Tensor  # (types, 4): each type's first face, whose last corner may be repeated
    sizes: Tensor  # of each case's loop, or 0 if the table doesn't serve it
    edges: Tensor  # (cases, _MOST_EDGES, 2): the corner below, and the one above


def _loop(faces: tuple[tuple[int, ...], ...], case: int) -> list[tuple[int, int]]:
    following: dict[tuple[int, int], tuple[int, int]] = {}
    for face in faces:
        edges = list(pairwise((*face, face[0])))
        entering = [(b, a) for a, b in edges if case >> b & 1 > case >> a & 1]
        leaving = [(a, b) for a, b in edges if case >> a & 1 > case >> b & 1]
        if len(entering) > 1:
            return []
        following.update(zip(entering, leaving))
    loop = list(following)[:1]
    while loop and following[loop[-1]] != loop[0]:
        loop.append(following[loop[-1]])
    return loop if len(loop) == len(following) else []


@cache
def _table(device: torch.device) -> _Table:
    firsts, faces, loops = (
        [-1] * 256,
        list[tuple[int, ...]]([(0,) * 4] * 256),
        list[list[tuple[int, int]]](),
    )
    for kind, known in CELL_TYPES.items():
        if known.dim == 3 and not known.varies and known.size <= MOST_CORNERS:
            firsts[kind], faces[kind] = len(loops), (*known.outline[0], known.outline[0][-1])[:4]
            loops += [_loop(known.outline, case) for case in range(1 << known.size)] * (
                1 << MOST_CORNERS - known.size
            )
    edges = [loop + [(0, 0)] * (_MOST_EDGES - len(loop)) for loop in loops]
    columns = firsts, faces, list(map(len, loops)), edges
    with torch.inference_mode(False):
        return _Table(*(torch.tensor(x, dtype=torch.int32, device=device) for x in columns))


class Cases:
    """The cases of some own cells. Building one is a collective.

    Attributes
    ----------
    sizes : Tensor
        Of each cell's loop, or 0 where the table doesn't serve.
    """

    def __init__(self, mesh: MeshBase, rows: Tensor, sides: Tensor) -> None:
        cells, self._halo, ids = corners_of(mesh)
        points = self._halo.gather(unwrap(mesh.points.detach()))
        points = points if points.dtype == torch.float64 else points.float()
        self._kernels, self.sizes = _KERNELS[points.dtype], longs(len(rows), rows)
        cases = empty((len(rows),), torch.int32, rows.device)
        corners = empty((len(rows), MOST_CORNERS), torch.int32, rows.device)
        launch(
            self._kernels.copy_corners,
            len(rows),
            rows=rows,
            offsets=cells.corners.offsets,
            ids=ids,
            corners=corners,
        )
        self._shared: dict[str, Any] = dict(
            table=_table(rows.device), corners=corners, cases=cases, sizes=self.sizes
        )
        launch(
            self._kernels.find_cases,
            len(rows),
            **self._shared,
            types=take_rows(cells.types, rows),
            sides=self._halo.gather(sides),
            points=points,
            grain=4096,
        )

    def write(self, starts: Tensor, pairs: Tensor) -> None:
        """Put the loop of each cell that is served into the `(n, 2)` pairs of global ids."""
        launch(
            self._kernels.write_loops,
            len(starts),
            **self._shared,
            point_ids=self._halo.id_table,
            starts=starts,
            pairs=pairs,
            grain=4096,
        )
