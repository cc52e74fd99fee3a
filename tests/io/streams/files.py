"""Small synthetic files, and tiles so small that those are streamed."""

import base64
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

from meshdp import primitives
from meshdp.core.cells import cells_of, own_cells
from meshdp.io import _deals
from meshdp.io._streams import room


@contextmanager
def small_tiles(tile=64, dealt_from=48, quicker_whole=0):
    tiles = mock.patch.multiple(_deals, TILE=tile, DEALT_FROM=dealt_from)
    with tiles, mock.patch.object(room, "QUICKER_WHOLE", quicker_whole):
        yield


def with_fields(mesh):
    """Warped, and in a shuffled order."""
    generator = torch.Generator().manual_seed(0)
    mesh = mesh.slice_cells(torch.randperm(mesh.n_cells, generator=generator))
    points = mesh.points + 0.02 * (5 * mesh.points.roll(1, 1)).sin()
    mesh = mesh.replace(points=points)
    x = mesh.cell_centroids
    cells = {"p": (3 * x[:, 0]).sin(), "flow": {"U": x.flip(1) ** 2}, "zone": (4 * x[:, 1]).long()}
    return mesh.with_data({"T": points.sum(1)}, cells, {"Re": torch.tensor([5.0])})


SHAPES = {
    "polyhedra": lambda: primitives.polyhedral_box(6),
    "hexahedra": lambda: primitives.hexahedral_box(6),
    "tetrahedra": lambda: primitives.tetrahedral_box(4),
    "polygons": lambda: primitives.polygon_sphere(2),
    "triangles": lambda: primitives.icosphere(2),
}


def write_inline(mesh, path):
    """One `.vtu` of inline base64, as the large data sets are published."""
    cells = own_cells(cells_of(mesh))
    stream = cells.face_stream()

    def arrays(named):
        for name, x in named.items():
            x = np.ascontiguousarray(x.numpy())
            text = base64.b64encode(np.uint64(x.nbytes).tobytes() + x.tobytes()).decode()
            kind, width = x.dtype.name.title().replace("Ui", "UI"), x[:1].size
            head = f'type="{kind}" Name="{name}" NumberOfComponents="{width}" format="binary"'
            yield f"<DataArray {head}>\n{text}\n</DataArray>"

    lists = {"connectivity": cells.corners.values, "offsets": cells.corners.offsets[1:]}
    if len(cells.faces):
        lists["faces"] = stream.values
        lists["faceoffsets"] = stream.offsets[1:].masked_fill(stream.sizes == 0, -1)
    sections = {
        "Points": {"Points": mesh.points},
        "Cells": lists | {"types": cells.types},
        "CellData": {
            k[-1] if isinstance(k, tuple) else k: x for k, x in mesh.cell_data.items(True, True)
        },
        "PointData": dict(mesh.point_data.items()),
    }
    body = "".join(f"<{tag}>{''.join(arrays(x))}</{tag}>" for tag, x in sections.items())
    path.write_text(
        '<VTKFile type="UnstructuredGrid" header_type="UInt64"><UnstructuredGrid>'
        f'<Piece NumberOfPoints="{mesh.n_points}" NumberOfCells="{mesh.n_cells}">{body}</Piece>'
        "</UnstructuredGrid></VTKFile>"
    )
