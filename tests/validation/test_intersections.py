import itertools
import pickle

import numpy as np
import pytest
import torch

import meshdp
from meshdp import Mesh, primitives
from meshdp.cli._info import info
from meshdp.validation import ValidationReport, self_intersections
from tests.calculus.meshes import F64, faulty, jittered, rotation, without_cells
from tests.harness.shapes import mesh_of, shuffled
from tests.poly.meshes import ball, bricks


def brute_force(mesh):
    """Cells in general position cross if a face of each, sharing no point, meet in a point."""
    points, cells, n_dims = mesh.points.numpy(), mesh.cells.numpy(), mesh.n_spatial_dims
    pairs, width = np.stack(np.triu_indices(len(cells), 1), 1), cells.shape[1]
    found = np.zeros(len(pairs), bool)
    faces = [f for n in range(width) for f in itertools.combinations(range(width), n + 1)]
    for ours, theirs in itertools.product(faces, faces):
        if len(ours) + len(theirs) == n_dims + 2:
            ids = np.concatenate([cells[pairs[:, 0]][:, ours], cells[pairs[:, 1]][:, theirs]], 1)
            rows = np.nonzero((np.diff(np.sort(ids), axis=1) > 0).all(1))[0]
            steps = (points[ids[rows, 1:]] - points[ids[rows, :1]]).transpose(0, 2, 1)
            weights = np.linalg.solve(steps[:, :, :-1], -steps[:, :, -1:])[:, :, 0]
            weights = np.concatenate([-1 - weights.sum(1, keepdims=True), weights], 1)
            found[rows] |= (weights[:, : len(ours)] < 0).all(1) & (weights[:, len(ours) :] > 0).all(
                1
            )
    return torch.from_numpy(pairs[found])


def test_tangles_equal_brute_force(mode):
    for seed, (mesh, amount) in enumerate(
        [
            (primitives.icosphere(1, **F64), 0.35),
            (primitives.torus(1, 0.3, 12, 6, **F64), 0.2),
            (primitives.circle(60, **F64), 0.2),
            (primitives.rectangle(5, 5, **F64), 0.12),
            (primitives.tetrahedral_box(2, **F64), 0.2),
        ]
    ):
        mesh = jittered(mesh, amount, seed)
        expected = brute_force(mesh)
        assert len(expected) > 10
        mode.check(self_intersections(mode.shard(mesh)), expected)
        mode.check(self_intersections(mode.shard(mesh.scale(1e-9))), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_touching_is_not_crossing(mode, dtype):
    def found(mesh):
        turned = mesh.points @ rotation(mesh.n_spatial_dims) + 3
        first, second = (
            mode.full(self_intersections(mode.shard(x.to(dtype)))).tolist()
            for x in (mesh, mesh.replace(points=turned))
        )
        assert first == second
        return first

    torus = shuffled(primitives.torus(1, 0.3, 16, 8, **F64))
    soup = Mesh(
        torus.points[torus.cells].flatten(0, 1), torch.arange(3 * torus.n_cells).view(-1, 3)
    )
    flat = (
        primitives.box_surface(3, **F64),
        primitives.tetrahedral_box(2, **F64),
        primitives.line(5, **F64),
    )
    for clean in (torus, soup, *flat, ball(), bricks(2), faulty(), without_cells(0)):
        assert found(clean) == []
    base = [[0, 0, 0], [4, 0, 0], [0, 4, 0]]
    for other, crosses in (
        ([[1, 1, 0], [1, 2, 1], [2, 1, 1]], False),  # a tip on the inside
        ([[1, 0, 0], [2, 0, 0], [1, -1, 0]], False),  # along part of an edge
        ([[1, 1, 0], [2, 1, 0], [1, 1, 1]], True),  # an edge across the inside
        ([[0, 0, 0], [4, 0, 0], [1, 1, 0]], True),  # folded flat
        ([[0, 0, 0], [1, 1, -1], [1, 1, 1]], True),  # through it, from a shared vertex
        (base, True),
    ):
        assert found(mesh_of(base + other, [[0, 1, 2], [3, 4, 5]])) == [[0, 1]] * crosses


def test_polygons_and_the_report(mode, tmp_path):
    both = ball().merge([ball(), ball().rotate(1.0, "x").translate([0.7, 0.1, 0])])
    pieces = both.split()
    expected = pieces.cell_data["source_cell"][brute_force(pieces)].unique(dim=0)
    mesh = mode.shard(both)
    mode.check(self_intersections(mesh), expected)
    plain, searched = mesh.validate(), mesh.validate(self_intersections=True)
    assert plain == ValidationReport(*[0] * 9) and plain.n_self_intersections is None
    assert searched.counts() == plain.counts() | {"n_self_intersections": len(expected)}
    assert str(searched) == f"self intersections: {len(expected)}" and not searched.is_valid
    assert (
        isinstance(searched, ValidationReport) and pickle.loads(pickle.dumps(searched)) == searched
    )
    meshdp.write(mesh, tmp_path / "both.mdp")
    listed = info(tmp_path / "both.mdp", mode.dm, self_intersections=True, split=False)
    assert listed["validation"]["n_self_intersections"] == len(expected)

    pile = mesh_of([[0, 0], [1, 0], [0, 1], [torch.nan, 0]], [[0, 1, 2]] * 40 + [[0, 1, 3]])
    assert mode.shard(pile).validate(self_intersections=True).n_self_intersections == 40 * 39 // 2
