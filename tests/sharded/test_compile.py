"""torch.compile(fullgraph=True), forward and backward, against eager dense results."""

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend

from meshdp import Mesh, primitives
from meshdp.fields import scatter_aggregate
from tests.harness.shapes import random_normal, shuffled

pytestmark = pytest.mark.slow


def sphere():
    return shuffled(primitives.icosphere(1, dtype=torch.float64))


def message_passing(x, cells, weight):
    messages = (x[cells].mean(1) @ weight).tanh()
    y = torch.zeros_like(x).index_add_(0, cells[:, 0], messages)
    y = y.scatter_add(0, cells[:, 1:2].expand(-1, 3), messages * messages.mean(0))
    return y + x.index_select(0, cells.reshape(-1)).sum(0) + x[cells[:, 2]].amax()


def aggregation(x, cells, weight):
    values = x[cells[:, 0]] @ weight
    return sum(scatter_aggregate(values, cells[:, 1], x, None, how) for how in ("mean", "max"))


def geometry(x, cells, weight):
    mesh = Mesh(x @ weight, cells).rotate(0.3, "z").translate([1.0, 0.0, 0.0])
    by_cell = (mesh.cell_normals * mesh.cell_centroids).sum(1) * mesh.cell_areas
    return mesh.point_normals * mesh.point_areas[:, None] + by_cell.sum()


def conversions(x, cells, weight):
    mesh = Mesh(x, cells, point_data={"u": {"v": x @ weight}}).point_data_to_cell_data()
    return mesh.cell_data_to_point_data(True, weighting="area").point_data["u", "v"]


def compare(mode, compiled, fn, mesh, sizes=()):
    weight = (torch.eye(3) + 0.1 * random_normal(3, 3)).to(mode.device)
    results = []
    for run, placed in ((compiled, mode.shard(mesh, *sizes)), (fn, mesh.to(mode.device))):
        x, w = placed.points.detach().requires_grad_(), weight.clone().requires_grad_()
        y = run(x, placed.cells, w)
        results.append((y, *torch.autograd.grad((y + 0.5).sin().sum(), (x, w))))
    for ours, theirs in zip(*results):
        mode.check(ours, theirs, 1e-11)


WITH_AN_EMPTY_RANK = [30, 0, 12], [25, 0, 55]


@pytest.mark.ranks(0, 3)
@pytest.mark.parametrize("name", ["message_passing", "aggregation", "geometry", "conversions"])
@pytest.mark.rounds("compiled code")
def test_compiled_matches_eager(mode, name):
    torch.compiler.reset()
    fn = globals()[name]
    compiled = torch.compile(fn, fullgraph=True, backend="aot_eager")
    compare(mode, compiled, fn, sphere(), WITH_AN_EMPTY_RANK)
    compare(mode, compiled, fn, shuffled(sphere(), seed=1), WITH_AN_EMPTY_RANK)


@pytest.mark.ranks(2)
@pytest.mark.devices("cpu", "cuda", why="inductor has no code for the stand-in")
def test_inductor_keeps_the_exchanges_of_an_empty_rank(mode):
    torch.compiler.reset()

    def fn(x, cells, weight):
        return torch.zeros_like(x).index_add(0, cells[:, 0], x[cells[:, 1]] @ weight)

    compare(mode, torch.compile(fn, fullgraph=True), fn, sphere(), ([42, 0], [0, 80]))


@pytest.mark.ranks(0, 3)
@pytest.mark.rounds("compiled code")
def test_padded_meshes_share_one_graph(mode):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(fullgraph=True, backend=counter)
    def area(mesh):
        return (mesh.cell_areas * mesh.cell_data["w"]).sum()

    for n in (5, 6, 7):
        mesh = primitives.plane(n, 4, dtype=torch.float64)
        mesh.cell_data["w"] = torch.full((mesh.n_cells,), float(n), dtype=torch.float64)
        mode.check(area(mode.shard(mesh).pad(64, 64)), float(n))
    assert counter.frame_count == 1


@pytest.mark.ranks(2)
def test_new_sizes_recompile_and_stay_right(mode):
    torch.compiler.reset()
    compiled = torch.compile(message_passing, fullgraph=True, backend="aot_eager")
    for n in (3, 4, 5):
        compare(mode, compiled, message_passing, primitives.plane(n, 2, dtype=torch.float64))


@pytest.mark.ranks(2)
def test_a_compiled_write_to_an_index_drops_its_plan(mode):
    torch.compiler.reset()

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(x, ids):
        before = x[ids]
        ids.add_(1).remainder_(6)
        return before + 10 * x[ids]

    x, ids = mode.shard(torch.arange(6.0)), mode.shard(torch.tensor([5, 0, 2, 3]))
    mode.check(step(x, ids), [5.0, 10, 32, 43])
    mode.check(x[ids], [0.0, 1, 3, 4])
    mode.check(step(x, ids), [10.0, 21, 43, 54])


@pytest.mark.ranks(3)
def test_a_model_with_attention_and_a_loss_compiles(mode):
    torch.compiler.reset()
    layers = torch.nn.Linear(3, 4), torch.nn.GELU(), torch.nn.LayerNorm(4), torch.nn.Softmax(0)
    model = torch.nn.Sequential(*layers).to(mode.device, torch.float64)

    def fn(x, cells, weight):
        h = model(x @ weight)
        h = F.scaled_dot_product_attention(h * 40, h * 40, h)
        mesh = Mesh(x, cells)
        return F.mse_loss(h[:, :3], x) + mesh.integrate(h).sum() + mesh.enclosed_volume

    compiled = torch.compile(fn, fullgraph=True, backend="aot_eager")
    compare(mode, compiled, fn, sphere(), WITH_AN_EMPTY_RANK)


@pytest.mark.ranks(3)
@pytest.mark.rounds("compiled code")
def test_padding_compiles_in_every_mode(mode):
    torch.compiler.reset()

    def fn(x, cells, weight):
        wider = [F.pad(x @ weight, (1, 2), how) for how in ("reflect", "replicate", "circular")]
        return F.pad(F.pad(torch.cat(wider, 1), (2, 1, 3, -2), value=0.5), (0, 0, -1, 4))

    compiled = torch.compile(fn, fullgraph=True, backend="aot_eager")
    compare(mode, compiled, fn, sphere(), WITH_AN_EMPTY_RANK)


@pytest.mark.ranks(0, 3)
@pytest.mark.rounds("compiled code")
def test_padding_a_mesh_compiles(mode):
    torch.compiler.reset()

    def fn(x, cells, weight):
        mesh = Mesh(x, cells, {"u": x @ weight}, {"p": x[cells[:, 0], 0]}).pad(50, 90, 2.0)
        return mesh.points * mesh.point_data["u"] + mesh.cell_data["p"].sum() + mesh.cells.amax()

    compiled = torch.compile(fn, fullgraph=True, backend="aot_eager")
    compare(mode, compiled, fn, sphere(), WITH_AN_EMPTY_RANK)
