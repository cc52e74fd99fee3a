"""Identities and brute-force answers, on random dirty meshes in random splits."""

from collections import Counter
from itertools import combinations

import pytest
import torch

import meshdp
from meshdp import repair, spatial
from tests.harness.strategies import dirty_meshes, for_all, split, splits

dimensions = pytest.mark.parametrize("d", [1, 2, 3])


def measures(mesh):
    edges = (mesh.points[mesh.cells[:, 1:]] - mesh.points[mesh.cells[:, :1]]).unbind(1)
    if len(edges) == 1:
        return edges[0].norm(dim=1)
    normals = torch.linalg.cross(edges[0], edges[1])
    return normals.norm(dim=1) / 2 if len(edges) == 2 else (normals * edges[2]).sum(1).abs() / 6


@dimensions
def test_measures_add_up_and_derivatives_are_finite(mode, d):
    @for_all(dirty_meshes(d), splits)
    def check(dense, cuts):
        mesh, expected = split(mode, dense, cuts), measures(dense)
        mesh.points.requires_grad_()
        mode.check(mesh.cell_areas, expected)
        mode.check(mode.full(mesh.point_areas).sum(), expected.sum())
        mode.check(mode.full(mesh.subdivide().cell_areas).sum(), expected.sum())
        constant = torch.ones_like(mesh.points[:, 0].detach())
        assert not mesh.gradient(constant, data_source="points").any()
        results = (
            mesh.laplacian(mesh.points),
            mesh.gradient(mesh.cell_centroids, data_source="cells"),
        )
        (slopes,) = torch.autograd.grad(sum(y.sum() for y in results), mesh.points)
        assert all(y.isfinite().all() for y in (*results, slopes))


@dimensions
def test_topology_matches_brute_force(mode, d):
    @for_all(dirty_meshes(d), splits)
    def check(dense, cuts):
        mesh, cells = split(mode, dense, cuts), dense.cells.tolist()
        near = [
            sorted({q for c in cells if p in c for q in c} - {p}) for p in range(dense.n_points)
        ]
        assert mesh.get_point_to_points_adjacency().to_list() == near
        sides = (tuple(sorted(f)) for c in cells for f in combinations(c, d) if len(set(f)) == d)
        uses = Counter(sides)
        assert mode.full(mesh.get_facet_mesh().cells).tolist() == sorted(map(list, uses))
        assert mesh.get_boundary_mesh().n_cells == sum(n == 1 for n in uses.values())
        assert mesh.is_watertight() == all(n == 2 for n in uses.values())


def test_a_repaired_mesh_is_clean_and_stays_as_it_is(mode):
    @for_all(dirty_meshes(), splits)
    def check(dense, cuts):
        cleaned = split(mode, dense, cuts).clean()
        faults = cleaned.validate()
        assert (
            faults.n_duplicate_points == faults.n_duplicate_cells == faults.n_isolated_points == 0
        )
        mode.check_mesh(cleaned, dense.clean(), 0)
        mode.check_mesh(cleaned.clean(), cleaned, 0)
        mended = repair.repair_mesh(cleaned)[0]
        assert mended.validate().n_degenerate_cells == 0
        mode.check_mesh(mended, repair.repair_mesh(dense)[0], 0)


def test_a_repartition_and_a_file_lose_nothing(mode, tmp_path):
    @for_all(dirty_meshes(), splits, examples=10)
    def check(dense, cuts):
        for suffix in ("mdp", "vtp", "pvtu"):
            meshdp.write(
                split(mode, dense, cuts).repartition(), tmp_path / f"a.{suffix}", overwrite=True
            )
            mesh = mode.full(meshdp.read(tmp_path / f"a.{suffix}", mode.dm))
            points, cells = mesh.point_data["source_point"], mesh.cell_data["source_cell"]
            assert sorted(cells.tolist()) == list(range(dense.n_cells))
            mode.check(mesh.points, dense.points[points], 0)
            mode.check(points[mesh.cells], dense.cells[cells])


def test_no_vertex_is_nearer_than_the_closest_point(mode):
    @for_all(dirty_meshes().filter(lambda mesh: mesh.n_cells), splits)
    def check(dense, cuts):
        queries, size = dense.points.flip(1) * 1.5, float(dense.points.abs().max())
        hits = spatial.closest_points(split(mode, dense, cuts), mode.shard(queries))
        distance, point, cell, weights = map(mode.full, hits)
        mode.check(
            point, (dense.points[dense.cells[cell]] * weights[:, :, None]).sum(1), scale=size
        )
        mode.check(distance, (point - queries).norm(dim=1), scale=size)
        to_vertices = (queries[:, None] - dense.points[dense.cells.flatten()]).norm(dim=2)
        assert (distance <= to_vertices.amin(1) + 1e-12 * size).all()
