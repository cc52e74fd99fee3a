"""`SubsampleMesh(by_area=True)`."""

import pytest
import torch

from meshdp import Mesh, MeshError, calculus, primitives
from meshdp.core.rows import Layout
from meshdp.datapipes import SubsampleMesh
from meshdp.datapipes._systematic import by_measure


def line(lengths):
    ends = torch.tensor([0.0, *lengths], dtype=torch.float64).cumsum(0)
    ids = torch.arange(len(lengths))
    return Mesh(torch.stack([ends, 0 * ends], 1), torch.stack([ids, ids + 1], 1))


def test_large_cells_are_sure_and_the_others_are_evenly_spread(mode):
    dense = line([1, 1, 1, 1, 100, 2, 2, 0, 9, 4, 1, 3])
    mesh, stretch = mode.shard(dense), torch.tensor([0, 0, 0, 0, -1, 1, 1, 9, -1, 2, 3, 3])
    for seed in range(3):
        draw = SubsampleMesh(6, by_area=True, seed=seed)
        mode.check_mesh(part := draw(mesh), draw(dense))
        kept = stretch[mode.full(part.cell_data["source_cell"])]
        assert sorted(kept.tolist()) == [-1, -1, 0, 1, 2, 3]
        mode.check(part.cell_data["weight"][torch.as_tensor(kept >= 0).to(part.device)], [4.0] * 4)
        again = SubsampleMesh(3, by_area=True, seed=seed)(part)  # by the weights
        mode.check(again.cell_data["weight"].sort().values, [12.5, 12.5, 100])
    mode.check(SubsampleMesh(20, by_area=True)(mesh).cell_data["weight"], dense.cell_areas)
    of_points = SubsampleMesh(n_points=5, by_area=True, seed=0)
    mode.check_mesh(cloud := of_points(mesh), of_points(dense))
    assert cloud.n_points == 5
    mode.check(mode.full(cloud.point_data["weight"]).sum(), 125.0)
    with pytest.raises(MeshError, match="not negative"):
        draw(mesh.with_data(cell_data={"weight": mesh.cell_areas - 1}))


def test_any_measures_give_n_rows_whose_chances_add_up():
    generator = torch.Generator().manual_seed(0)
    for seed in range(100):
        total = int(torch.randint(1, 40, (), generator=generator))
        measure = (torch.randn(total, generator=generator) * (seed % 25)).exp()
        measure *= torch.rand(total, generator=generator) > seed % 3 / 2
        keep, chances = by_measure(measure, Layout.dense(total), n := 1 + seed % total, seed)
        assert keep.sum() == n and 0 < chances.min() <= chances.max() <= 1 + 1e-12
        assert chances.sum() == pytest.approx(n)


def test_each_row_is_drawn_by_its_chance():
    measure, layout, trials = torch.tensor([1.0, 5, 30, 2, 0.5, 7, 4.5]), Layout.dense(7), 1000
    chances = (measure.double() / 10).clamp(max=1)
    torch.testing.assert_close(by_measure(measure, layout, 3, 0)[1], chances)
    shares = sum(by_measure(measure, layout, 3, seed)[0] for seed in range(trials)) / trials
    assert ((shares - chances).abs() <= 4 * (chances * (1 - chances) / trials).sqrt()).all()


def test_integrals_are_unbiased_and_closer_than_a_uniform_samples():
    mesh = line((1.02 ** torch.arange(300.0) / 1000).tolist())
    mesh.cell_data["f"] = mesh.cell_centroids[:, 0] ** 2
    errors = {}
    for by_area in (True, False):
        parts = (SubsampleMesh(30, by_area=by_area, seed=seed)(mesh) for seed in range(60))
        found = torch.stack([calculus.integrate(part, "f") for part in parts])
        errors[by_area] = found - calculus.integrate(mesh, "f")
    assert errors[True].mean().abs() < 3 * errors[True].std() / 60**0.5
    assert errors[True].std() < errors[False].std() / 5


def test_a_surface_keeps_its_area_and_its_gradient(mode):
    sphere = primitives.stokes_sphere(1).to(torch.float64)
    mesh = mode.shard(sphere)
    size = torch.tensor(2.0, dtype=torch.float64, device=mesh.device, requires_grad=True)
    area = SubsampleMesh(9, by_area=True, seed=1)(mesh.scale(size)).cell_data["weight"].sum()
    mode.check(area, 4 * sphere.cell_areas.sum(), same_bits=False)
    mode.check(torch.autograd.grad(area, size)[0], 4 * sphere.cell_areas.sum(), same_bits=False)
