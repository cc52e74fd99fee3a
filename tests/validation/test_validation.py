import json
import math
from dataclasses import astuple

import pytest
import torch

from meshdp import Mesh, primitives
from meshdp.errors import MeshValueError
from meshdp.validation import topology_summary
from tests.harness.shapes import mesh_of, random_normal, shuffled, square, tetrahedron_surface

DOUBLE = {"dtype": torch.float64}


def faults(mesh):
    return {name: n for name, n in mesh.validate().counts().items() if n}


def jiggled(mesh):
    return shuffled(mesh.displace(0.03 * random_normal(*mesh.points.shape)))


def test_topology_of_known_shapes(mode):
    two = Mesh.merge([tetrahedron_surface(), square()])
    twice = two.replace(cells=torch.cat([two.cells, two.cells[:1].flip(1)]))
    cases = [
        (primitives.torus(n_major=6, n_minor=4), (0, 0, 0, 0, 1, True, 0)),
        (primitives.mobius_strip(n_around=8, n_across=2), (16, 0, 2, 0, 1, False, 0)),
        (primitives.tetrahedral_box(2), (48, 0, 0, 0, 1, False, 1)),
        (primitives.line(5), (2, 0, 0, 0, 1, False, 1)),
        (twice, (4, 3, 0, 1, 2, False, 4)),
        (square().replace(cells=[[0, 1, 2], [3, 3, 3]]), (3, 0, 0, 0, 2, False, 1)),
        (Mesh(random_normal(3, 3)), (0, 0, 0, 0, 0, True, 3)),
    ]
    for i, (shape, expected) in enumerate(cases):
        assert astuple(topology_summary(mode.shard(shuffled(shape), variant=i))) == expected, i


def test_sound_meshes_are_valid_at_any_scale(mode):
    sliver = mesh_of([[0, 0, 0], [1, 0, 0], [0.5, 1e-7, 0]], [[0, 1, 2]], torch.float32)
    empty = Mesh(torch.zeros(0, 3), torch.zeros(0, 4).long())
    shapes = tetrahedron_surface().scale(1e-9), primitives.tetrahedral_box(2).scale(1e9)
    for shape in (*shapes, sliver, empty, Mesh(random_normal(4, 2))):
        report = mode.shard(shape).validate()
        assert report.is_valid and str(report) == "no faults"


def test_each_fault_is_counted(mode):
    points = [[0, 0], [1, 0], [0, 1], [2, 0], [1, 1], [-0.0, 1], [math.nan, 0]]
    mesh = mode.shard(mesh_of(points, [[0, 1, 2], [0, 3, 1], [1, 2, 4]]))
    assert faults(mesh) == {
        "n_nonfinite_points": 1,
        "n_duplicate_points": 1,
        "n_isolated_points": 2,
        "n_degenerate_cells": 1,
        "n_inverted_cells": 1,
        "n_misoriented_facets": 1,
    }
    report = mode.shard(tetrahedron_surface().slice_cells([0, 1, 2, 3, 0])).validate()
    assert not report.is_valid
    assert str(report) == "duplicate cells: 1\nnonmanifold facets: 3"


def test_quality_matches_vtk(mode):
    import pyvista

    shared = {"aspect_ratio": "aspect_ratio", "quality_score": "shape"}
    cases = [
        (
            primitives.icosphere(1, **DOUBLE),
            5,
            {"min_angle": "min_angle", "max_angle": "max_angle"},
        ),
        (primitives.tetrahedral_box(2, **DOUBLE), 10, {}),
    ]
    for shape, kind, angles in cases:
        dense, names = jiggled(shape), shared | angles
        grid = pyvista.UnstructuredGrid({kind: dense.cells.numpy()}, dense.points.numpy())
        expected = grid.cell_quality(list(names.values()))
        metrics = mode.shard(dense.scale(1e-9)).quality_metrics
        for ours, theirs in names.items():
            value = torch.tensor(expected[theirs])
            mode.check(metrics[ours], value.deg2rad() if ours in angles else value, 1e-10)


def test_quality_of_known_cells(mode):
    corner = mode.shard(mesh_of([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], [[0, 1, 2, 3]]))
    expected = {"min_angle": math.acos(3**-0.5), "max_angle": math.pi / 2}
    expected |= {"min_edge_length": 1.0, "max_edge_length": 2**0.5, "edge_length_ratio": 2**0.5}
    for name, value in expected.items():
        mode.check(corner.quality_metrics[name], [value])
    segments = mode.shard(primitives.line(4)).quality_metrics
    assert "min_angle" not in segments and segments["aspect_ratio"].dtype == torch.float32
    mode.check(segments["aspect_ratio"] * segments["quality_score"], [1.0] * 4)
    with pytest.raises(MeshValueError, match="point cloud"):
        _ = corner.to_point_cloud().quality_metrics


def test_quality_gradients_are_right_and_finite_on_flat_cells(mode):
    def total(mesh):
        return sum(x.sum() for _, x in sorted(mesh.quality_metrics.items()))

    dense = jiggled(primitives.tetrahedral_box(1, **DOUBLE))
    points, step = mode.leaf(dense.points), 1e-6 * random_normal(8, 3, seed=1)
    total(mode.shard(dense).replace(points=points)).backward()
    difference = total(dense.displace(step)) - total(dense.displace(-step))
    mode.check((mode.full(points.grad) * step).sum(), difference / 2, 1e-6)

    cells = [[0, 1, 2], [0, 3, 1], [1, 1, 1]]
    flat = mode.shard(mesh_of([[0, 0, 0], [1, 0, 0], [0, 1, 0], [2, 0, 0]], cells, torch.float32))
    mode.check(flat.quality_metrics["quality_score"], [3**0.5 / 2, 0, 0])
    mode.check(flat.quality_metrics["aspect_ratio"][1:], [1e30, 1e30])
    assert flat.statistics["n_degenerate_cells"] == 2
    assert flat.statistics["aspect_ratio_stats"].max < 2
    total(flat.replace(points=flat.points.requires_grad_())).backward()
    assert bool(flat.points.grad.isfinite().all())


def test_statistics_count_each_edge_once(mode):
    found = mode.shard(square(), (2, 2, 0), (2, 0, 0)).statistics
    lengths = torch.tensor([1, 1, 1, 1, 2**0.5], **DOUBLE)
    expected = 1, float(lengths.mean()), 2**0.5, float(lengths.std(correction=0))
    assert found["edge_length_stats"] == pytest.approx(expected, rel=1e-12)
    assert found["cell_area_stats"] == (0.5, 0.5, 0.5, 0)
    assert json.loads(json.dumps(found))["n_points"] == 4
    assert mode.shard(Mesh(torch.zeros(0, 2))).statistics["edge_length_stats"] == (0, 0, 0, 0)
