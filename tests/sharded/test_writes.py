"""A write is never lost, never leaves something stale, and never crashes or strands a rank."""

import copy
import os
import pickle
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from meshdp import Mesh, MeshError, ShardTensor, primitives
from meshdp.errors import UnsupportedOpError

DENSE = torch.arange(24.0).view(6, 4)
IDS = torch.tensor([5, 0, 3, 3, 1, 4])


def operands(mode):
    return mode.shard(DENSE.clone(), [2, 4]), mode.shard(IDS.clone(), [2, 4])


def local(x):
    return x.to_local() if isinstance(x, ShardTensor) else x


WRITES = {
    "row": lambda x: x[3].zero_(),
    "init": lambda x: torch.nn.init.constant_(x[0], 7),
    "squeezed": lambda x: x[:1].squeeze(0).zero_(),
    "view of a row": lambda x: x[3].view(2, 2)[0].zero_(),
    "item of a row": lambda x: x[3].__setitem__(0, 1),
    "out": lambda x: torch.neg(DENSE[0].to(x.device), out=x[3]),
    "activation": lambda x: F.hardtanh(x.select(0, 2), inplace=True),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_to_a_row_lands(mode, name):
    (x, _), expected = operands(mode), DENSE.clone()
    WRITES[name](x), WRITES[name](expected)
    assert not torch.equal(expected, DENSE)
    mode.check(x, expected)


def test_a_write_to_a_row_has_its_gradient(mode):
    x = mode.leaf(DENSE)
    z = x * 1
    z[3].mul_(2).mul_(3)
    z.sum().backward()
    mode.check(x.grad[:, 0], [1.0, 1, 1, 6, 1, 1])


@pytest.mark.ranks(2, 3)
def test_a_stale_row_is_not_written_back(mode):
    x, _ = operands(mode)
    row = x[3]
    x.zero_()
    with pytest.raises(UnsupportedOpError, match="take the row again"):
        row[0] = 1
    assert not x.any()


def test_a_row_is_otherwise_an_ordinary_tensor(mode):
    x = mode.leaf(DENSE)
    x[3, 0].backward()
    mode.check(x.grad.sum(1), [0, 0, 0, 1.0, 0, 0])
    row = x.detach()[3]
    for y in (row + 0, row.clone().add_(0), copy.deepcopy(row), pickle.loads(pickle.dumps(row))):
        assert type(y) is torch.Tensor and y.tolist() == [12, 13, 14, 15]
    x, _ = operands(mode)
    x[3] += x[1]
    x[0, 1] *= 5
    mode.check(x[:, 1], [5.0, 5, 9, 18, 17, 21])


@pytest.mark.parametrize("is_inference", [False, True])
def test_a_view_follows_its_base_or_raises(mode, is_inference):
    with torch.inference_mode(is_inference):
        x, _ = operands(mode)
        view, flat = x.view(4, 6), x.view(-1)
        x[:, :].zero_()
        mode.check(flat, torch.zeros(24))
        if mode.dm is None:
            mode.check(view, torch.zeros(4, 6))
            return
        for read in (lambda: view + 1, view.sum, view.full_tensor, lambda: view.T.to_local()):
            with pytest.raises(UnsupportedOpError, match="base has been written"):
                read()


@pytest.mark.ranks(2, 3)
def test_autograd_refuses_a_local_write_that_it_cannot_follow(mode):
    z = mode.leaf(DENSE) * 1
    with pytest.raises(RuntimeError, match=r"modified in-?place"):
        z.to_local().mul_(2)
    mode.check(z, DENSE)


def test_a_plan_does_not_outlive_a_write_in_inference_mode(mode):
    with torch.inference_mode():
        x, i = operands(mode)
        mode.check(x[i], DENSE[IDS])
        if mode.rank == 0:
            local(i)  # one rank may look at its own rows
        mode.check(x[i], DENSE[IDS])
        local(i).zero_()
        mode.check(x[i], DENSE[:1].expand(6, 4))


def _adam(mesh):
    points = torch.nn.Parameter(mesh.points)
    points.grad = -points.detach().sign()
    torch.optim.Adam([points], lr=1, eps=1e-30, fused=True).step()


DOUBLINGS = {
    "assigned": lambda mesh: setattr(mesh.points, "data", 2 * mesh.points),
    "data": lambda mesh: mesh.points.data.mul_(2),
    "local": lambda mesh: local(mesh.points).mul_(2),
    "fused optimiser": _adam,
}


@pytest.mark.parametrize("name", DOUBLINGS)
def test_geometry_follows_every_write_to_the_points(mode, name):
    mesh = mode.shard(primitives.box_surface())
    mode.check(mesh.cell_areas, [0.5] * 12)
    DOUBLINGS[name](mesh)
    mode.check(mesh.cell_areas, [2.0] * 12)


def test_geometry_follows_a_mirror_that_keeps_every_sum(mode):
    mesh = mode.shard(primitives.box_surface().translate([-0.5] * 3))
    mode.check(mesh.enclosed_volume, 1.0)
    mesh.points.data.neg_()
    mode.check(mesh.enclosed_volume, -1.0)


@pytest.mark.ranks(2)
def test_a_write_behind_a_shard_raises(mode):
    mesh = mode.shard(primitives.box_surface())
    mode.check(mesh.cell_areas, [0.5] * 12)
    _ = mesh.mean_curvature_vertices  # which a GPU keeps too, unlike the areas
    mesh.points.to_local().data.mul_(2)
    for name in ["mean_curvature_vertices", *["cell_areas"] * mesh.points.is_cpu]:
        with pytest.raises(MeshError, match="behind the ShardTensor"):
            getattr(mesh, name)
    mesh.points = mesh.points.clone()
    mode.check(mesh.cell_areas, [2.0] * 12)


@pytest.mark.ranks(0)
@pytest.mark.parametrize("way", ["array", "from_numpy", "numpy"])
@pytest.mark.parametrize("is_used_before", [False, True])
def test_cells_that_numpy_rewrites_give_the_old_mesh_or_an_error(mode, way, is_used_before):
    box = primitives.box_surface()
    array = box.cells.numpy() if way == "numpy" else box.cells.numpy().copy()
    mesh = (
        box
        if way == "numpy"
        else Mesh(box.points, array if way == "array" else torch.from_numpy(array))
    )
    if is_used_before:
        mode.check(mesh.point_areas.sum() + mesh.cell_centroids.sum(), 24.0)
    array += 10**9
    if is_used_before or way == "array":
        mode.check(mesh.cell_areas, [0.5] * 12)
        assert mesh.is_watertight()
    else:
        with pytest.raises(MeshError, match="out of range"):
            _ = mesh.cell_areas


def test_an_id_that_is_written_out_of_range_reaches_no_kernel(mode):
    mesh = mode.shard(primitives.tetrahedral_box(2))
    mesh.cell_data["p"] = mesh.cell_centroids[:, 0].clone()
    mesh.cells.add_(10**8)
    for call in (mesh.clone, mesh.detach, lambda: mesh.gradient("p", "gauss")):
        with pytest.raises(MeshError, match="out of range"):
            call()


def test_a_copied_parameter_is_a_parameter(mode):
    model = torch.nn.Module()
    model.x = torch.nn.Parameter(operands(mode)[0])
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        (found,) = twin.parameters()
        twin.again = found
        assert isinstance(found, torch.nn.Parameter) and "again" in twin._parameters
        mode.check(found, DENSE)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_out_takes_the_shape_of_the_result(mode):
    x, _ = operands(mode)
    out = torch.empty_like(x[:1])
    assert torch.add(x, x, out=out) is out
    mode.check(out, 2 * DENSE)
    largest = torch.empty(0, device=mode.device), IDS.new_empty(0, device=mode.device)
    torch.max(x, 0, out=largest)
    mode.check(largest[0], DENSE[5])


def test_functions_of_the_memory(mode):
    if mode.device.type != "cpu":
        pytest.skip("torch has these on the CPU alone")
    x, _ = operands(mode)
    assert x.share_memory_() is x and x.is_shared()
    mode.check(x.neg_().apply_(abs), DENSE)
    mode.check(x.map_(x + 1, lambda a, b: a * b), DENSE * (DENSE + 1))
    with pytest.raises(ZeroDivisionError):
        x.apply_(lambda a: 1 / a)


def test_all_ranks_have_one_outcome(mode):
    x, i = operands(mode)
    one = torch.ones(1, device=mode.device)
    mode.check(F.binary_cross_entropy_with_logits(x[:1, 0], one), np.log(2))
    if mode.device.type == "cpu":
        with pytest.raises(RuntimeError, match="between 0 and 1"):
            F.binary_cross_entropy(i / 4, torch.ones(6))
        for divide in (
            lambda: i // i,
            lambda: i % 0,
            lambda: i.fmod(i),
            lambda: i.clone().floor_divide_(i),
        ):
            with pytest.raises(RuntimeError, match="ZeroDivisionError"):
                divide()
    with pytest.raises((RuntimeError, MeshError), match="memory"):
        x[:, :1].expand(6, 4).add_(1)
    if mode.dm is not None:  # dense torch refuses the overlap
        x[1:] = x[:-1]
        mode.check(x[:, 0], [0.0, 0, 4, 8, 12, 16])


@pytest.mark.ranks(2, 3)
def test_an_index_or_mask_that_differs_between_ranks_raises(mode):
    (x, _), mesh = operands(mode), mode.shard(primitives.box_surface())
    ids = torch.tensor([0, 1 + mode.rank], device=mode.device)
    mask = torch.arange(6, device=mode.device) > mode.rank
    for use in (
        lambda: x[ids],
        lambda: x[ids.tolist()],
        lambda: x[:, ids],
        lambda: x[mask],
        lambda: x.__setitem__(ids, 0),
        lambda: x.index_select(0, ids),
        lambda: x.masked_fill(mask[:, None], 0),
        lambda: mesh.slice_cells(ids),
        lambda: mesh.slice_points(slice(mode.rank, None)),
    ):
        with pytest.raises(MeshError, match="ranks 0 and 1 disagree"):
            use()
    mode.check(x, DENSE)


@pytest.mark.ranks(2, 3)
def test_debug_mode_finds_operands_and_parameters_that_differ(mode):
    x, _ = operands(mode)
    shared = torch.nn.Linear(4, 2, device=mode.device)
    torch.manual_seed(mode.rank)
    unshared = torch.nn.Linear(4, 2, device=mode.device)
    with mock.patch.dict(os.environ, MESHDP_DEBUG_COLLECTIVES="1"):
        shared(x).sum().backward()
        mode.check(shared.bias.grad, [6.0, 6.0])
        for use in (
            lambda: unshared(x),
            lambda: x + unshared.weight[0],
            lambda: mode.shard(unshared.weight),
        ):
            with pytest.raises(MeshError, match="ranks 0 and 1 disagree"):
                use()
