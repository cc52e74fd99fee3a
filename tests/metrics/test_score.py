"""`metrics.score`, against NumPy on the whole arrays."""

from functools import cache

import numpy as np
import pytest
import torch

import meshdp
from meshdp import DomainMesh, Mesh, MeshError, datapipes, io, primitives
from meshdp.metrics import score
from tests.cli.commands import saved

F64 = {"dtype": torch.float64}


def numpy_score(predicted, truth, weights):
    p, t = (np.asarray(x, np.float64).reshape(len(x), -1) for x in (predicted, truth))
    w, norm = np.asarray(weights, np.float64), lambda x: np.linalg.norm(x, axis=1)
    e, shifted = norm(p - t), t - t[0]
    spread = w @ norm(shifted - np.average(shifted, 0, w)) ** 2
    return {
        "relative_l2": np.sqrt(w @ e**2 / (w @ norm(t) ** 2)),
        "relative_l1": w @ e / (w @ norm(t)),
        "mean_absolute": w @ e / w.sum(),
        "max_absolute": e.max(),
        "r2": 1 - w @ e**2 / spread,
        "predicted_mean": np.average(p, 0, w).reshape(truth.shape[1:]),
        "true_mean": np.average(t, 0, w).reshape(truth.shape[1:]),
    }


def check(mode, found, *arrays, **options):
    for name, value in numpy_score(*arrays).items():
        mode.check(getattr(found, name), value, 1e-11, **options)


@cache
def pair(shape="bricks", mean=0.0):
    """Cells of many sizes, with `p` and `U` on them and `T` on the points."""
    mesh = primitives.polyhedral_box(3, **F64)
    mesh = mesh.replace(points=(mesh.points + 0.5) ** 2)
    mesh = {"bricks": mesh, "skin": mesh.get_boundary_mesh(), "tetrahedra": mesh.split()}[shape]
    generator = torch.Generator().manual_seed(len(shape))
    rows = {"p": [mesh.n_cells], "U": [mesh.n_cells, 3], "T": [mesh.n_points]}
    true = {key: mean + torch.randn(x, generator=generator, **F64) for key, x in rows.items()}
    guess = {
        key: x + torch.randn(x.shape, generator=generator, **F64) / 4 for key, x in true.items()
    }
    return [mesh.with_data({"T": x.pop("T")}, x) for x in (guess, true)]


def check_all(mode, found, predicted, truth, **options):
    assert list(found) == ["T", "U", "p"]
    for key in ("p", "U"):
        arrays = predicted.cell_data[key], truth.cell_data[key], truth.cell_areas
        check(mode, found[key], *arrays, **options)
    arrays = predicted.point_data["T"], truth.point_data["T"], truth.point_areas
    check(mode, found["T"], *arrays, **options)


@pytest.mark.parametrize("shape, mean", [("bricks", 1e12), ("skin", 0), ("tetrahedra", -1e5)])
def test_it_agrees_with_numpy(mode, shape, mean):
    predicted, truth = pair(shape, mean)
    found = score(mode.shard(predicted, variant=1), mode.shard(truth))
    check_all(mode, found, predicted, truth)


def test_rows_are_matched_by_their_sources(mode):
    predicted, truth = pair()
    ours, theirs = mode.shard(predicted), mode.shard(truth)
    order = torch.randperm(truth.n_cells, generator=torch.Generator().manual_seed(0))
    shuffled = mode.shard(truth.repartition().slice_cells(order))
    for sides in (ours.repartition(), theirs), (ours, shuffled), (ours.repartition(), shuffled):
        check_all(mode, score(*sides), predicted, truth)
    # Made from a curated mesh, without its ids, and dense beside a sharded truth.
    curated = predicted.repartition()
    bare = curated.with_data({}, curated.cell_data.select("p")).to(mode.device)
    arrays = predicted.cell_data["p"], truth.cell_data["p"], truth.cell_areas
    check(mode, score(bare, theirs.repartition())["p"], *arrays)
    check(mode, score(ours.split().repartition(), theirs, "p")["p"], *arrays)
    check(mode, score(mode.shard(predicted.slice_cells(order)), theirs)["p"], *arrays)


def test_a_subsample_is_scored_with_its_weights(mode):
    predicted, truth = pair()
    sample = datapipes.SubsampleMesh(n_cells=9, seed=1)(predicted.to(mode.device))
    rows, weights = (sample.cell_data[key].cpu() for key in ("source_cell", "weight"))
    found = score(mode.shard(sample), mode.shard(truth))
    check(mode, found["p"], predicted.cell_data["p"][rows], truth.cell_data["p"][rows], weights)
    weights = torch.zeros(truth.n_points, **F64)
    for row in rows:
        cell = truth.slice_cells(int(row))
        weights += cell.point_areas
    used = weights > 0
    check(mode, found["T"], *(x.point_data["T"][used] for x in (predicted, truth)), weights[used])


def test_clouds(mode):
    predicted, truth = pair()
    ours, theirs = (x.to_point_cloud(point_source="cell_centroids") for x in (predicted, truth))
    values = predicted.cell_data["U"], truth.cell_data["U"]
    check(mode, score(mode.shard(ours), mode.shard(truth))["U"], *values, truth.cell_areas)
    check(mode, score(mode.shard(ours), mode.shard(theirs))["U"], *values, np.ones(truth.n_cells))
    theirs.point_data["weight"] = weights = torch.arange(1, truth.n_cells + 1, **F64)
    check(mode, score(mode.shard(ours).repartition(), mode.shard(theirs))["U"], *values, weights)
    with pytest.raises(MeshError, match="moved or scaled"):
        score(mode.shard(ours.scale(1000)), mode.shard(truth))


def test_other_cells_are_refused(mode):
    predicted, truth = pair("skin")
    twice = predicted.repartition().slice_cells([0, *range(truth.n_cells - 1)])
    wrong = {
        "same cells: both have 90": predicted.translate([0.05, 0, 0]),
        "both have": twice,
        "one has 89 and the other 90": predicted.repartition().slice_cells(slice(1, None)),
        "has 3D cells": pair()[0],
        r"shape \(2,\) in the prediction": predicted.with_data(
            {}, {"U": predicted.cell_data["U"][:, :2]}
        ),
        "don't both have a field": predicted.with_data({"p": predicted.point_data["T"]}, {}),
    }
    for message, mesh in wrong.items():
        with pytest.raises(MeshError, match=message):
            score(mode.shard(mesh), mode.shard(truth))
    with pytest.raises(KeyError, match="the field 'q'"):
        score(mode.shard(predicted), mode.shard(truth), ["p", "q"])


def test_fields_that_are_zero_constant_or_on_unused_points(mode):
    points = torch.tensor([[0, 0], [1, 0], [0, 1], [3, 3], [5, 5]], dtype=torch.float32)
    values = {"zero": torch.zeros(5), "third": torch.tensor([1, 1, 1, 1, torch.nan]) / 3}
    truth = Mesh(points, torch.tensor([[0, 1, 2], [1, 3, 2]]), values)
    column = truth.with_data({key: x[:, None] for key, x in values.items()})
    for found in score(mode.shard(column), mode.shard(truth)).values():
        assert [float(x) for x in found[:5]] == [0, 0, 0, 0, 1] and found.r2.dtype == torch.float32
    found = score(mode.shard(truth.with_data({"third": torch.ones(5)})), mode.shard(truth))
    assert found["third"].r2 == -torch.inf
    empty = mode.shard(truth.slice_cells(slice(0)))
    assert score(empty, empty)["zero"].relative_l2 == 0


def test_it_is_differentiable(mode):
    predicted, truth = pair("skin")
    guess, weights, true = (
        mode.leaf(predicted.cell_data["p"]),
        truth.cell_areas,
        truth.cell_data["p"],
    )
    mesh = mode.shard(truth)
    score(mesh.with_data({}, {"p": guess}), mesh)["p"].r2.backward()
    spread = weights @ (true - weights @ true / weights.sum()) ** 2
    mode.check(guess.grad, -2 * weights * (predicted.cell_data["p"] - true) / spread)


def domains():
    """With a shear that is zero inside, as a solver's is."""
    made = []
    for inside, skin in zip(pair(), pair("skin")):
        inside = inside.with_data({}, {"p": inside.cell_data["p"], "U": 0 * inside.cell_data["U"]})
        halves = {"a": skin.slice_cells(slice(20)), "b": skin.slice_cells(slice(20, None))}
        made.append(DomainMesh(inside, halves))
    return made


def test_domains(mode):
    ours, theirs = map(mode.shard, domains())
    found, (predicted, truth) = score(ours, theirs), pair("skin")
    check_all(mode, found.boundaries, predicted, truth)
    check(mode, found["U"], predicted.cell_data["U"], truth.cell_data["U"], truth.cell_areas)
    check(mode, found["p"], *(x.cell_data["p"] for x in pair()), pair()[1].cell_areas)
    arrays = predicted.cell_data["p"][:20], truth.cell_data["p"][:20], truth.cell_areas[:20]
    check(mode, found.parts["a"]["p"], *arrays)
    check(mode, score(ours.boundaries["a"], theirs)["p"], *arrays)
    assert list(score(ours.interior, theirs).parts) == ["interior"]
    lone = score(mode.shard(predicted), theirs, "p")["p"]
    check(mode, lone, predicted.cell_data["p"], truth.cell_data["p"], truth.cell_areas)


def test_paths(mode, tmp_path):
    predicted, truth = pair()
    ours = saved(mode, predicted.repartition(), tmp_path / "a.mdp")
    theirs = saved(mode, truth, tmp_path / "a.vtu")
    found = score(ours, theirs, ["p", "U", "T"], device_mesh=mode.dm)
    check_all(mode, found, predicted, truth, same_bits=False)
    check_all(mode, score(mode.shard(predicted), theirs), predicted, truth)


def test_dense_chunks_are_joined_over_the_ranks(mode, tmp_path):
    predicted, truth = pair("bricks", 1e12)

    def chunks(*_, **__):
        for first in range(5)[mode.rank :: mode.ranks]:
            yield "", *(x.slice_cells(slice(first, None, 5)).to(mode.device) for x in sides)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(io, "paired_chunks", chunks)
        sides = predicted, truth
        found = score("a.vtu", "b.vtu", device_mesh=mode.dm)
        check_all(mode, found, predicted, truth, same_bits=False)
        lost = datapipes.SubsampleMesh(n_cells=20, seed=0)(truth)
        if mode.rank == 0:
            sides = [lost.with_data({}, lost.cell_data.select("p"))] * 2
        with pytest.raises(meshdp.MeshError, match="lost its field"):
            score("a.vtu", "b.vtu", device_mesh=mode.dm)
