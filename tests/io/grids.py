"""Small grids, built and written by VTK."""

import numpy as np
import torch

UNIT_CUBE = np.array(
    [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]], float
)
CUBE_FACES = [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]


def hexahedra(nx, ny, nz):
    """The points and hexahedra of a box of unit cubes."""
    ids = np.arange((nx + 1) * (ny + 1) * (nz + 1)).reshape(nx + 1, ny + 1, nz + 1)
    points = np.argwhere(ids >= 0).astype(float)
    corners = [ids[i : nx + i, j : ny + j, k : nz + k].ravel() for i, j, k in UNIT_CUBE.astype(int)]
    return points, np.stack(corners, 1)


def grid(points, cells):
    """An UnstructuredGrid from (type, ids) pairs. A polyhedron's ids are a list of faces."""
    import pyvista

    flat = []
    for kind, ids in cells:
        stream = [len(ids), *(n for f in ids for n in (len(f), *f))] if kind == 42 else list(ids)
        flat += [len(stream), *stream]
    return pyvista.UnstructuredGrid(flat, [kind for kind, _ in cells], np.asarray(points, float))


def save(data, path, mode="raw", compressor="None", header=32, order="Little", block=64):
    """Write with VTK's XML writer. Small blocks put several in every array."""
    from vtkmodules import vtkIOXML

    kind = "PolyData" if path.suffix.lower() == ".vtp" else "UnstructuredGrid"
    writer = getattr(vtkIOXML, f"vtkXML{kind}Writer")()
    writer.SetInputData(data)
    writer.SetFileName(str(path))
    writer.SetDataMode({"ascii": 0, "inline": 1}.get(mode, 2))
    writer.SetEncodeAppendedData(mode == "base64")
    getattr(writer, f"SetCompressorTypeTo{compressor}")()
    getattr(writer, f"SetHeaderTypeToUInt{header}")()
    getattr(writer, f"SetByteOrderTo{order}Endian")()
    writer.SetBlockSize(block)
    assert writer.Write()
    return path


def signed_volumes(mesh):
    corners = mesh.points.double()[mesh.cells]
    return torch.linalg.det(corners[:, 1:] - corners[:, :1]) / 6


def outer_faces(mesh):
    """The facets that one cell uses, after checking that none is used by three."""
    cells = mesh.cells.numpy()
    facets = np.concatenate([np.delete(cells, i, 1) for i in range(cells.shape[1])])
    keys = np.sort(facets, 1) @ mesh.n_points ** np.arange(facets.shape[1])
    _, first, uses = np.unique(keys, return_index=True, return_counts=True)
    assert uses.max() <= 2
    return facets[first[uses == 1]]


def outer_area(mesh):
    a, b, c = mesh.points.double().numpy()[outer_faces(mesh)].transpose(1, 0, 2)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2
