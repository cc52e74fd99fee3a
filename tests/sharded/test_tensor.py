"""ShardTensor's own methods, its refusals, and the primitives beneath the torch rules."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F
from tensordict import TensorDict

import meshdp
from meshdp import Halo, MeshError, ShardTensor, reshard_by_destination, shard_tensor
from meshdp.core.tensor import unwrap
from meshdp.errors import UnsupportedOpError
from tests.harness.shapes import random_normal

sharded_only = pytest.mark.ranks(2, 3)


@pytest.mark.parametrize("sizes", [[2, 1], [3, 0]])
def test_a_mean_does_not_depend_on_the_split(mode, sizes):
    x = mode.leaf(torch.tensor([1.0, 2.0, 9.0], dtype=torch.float64), sizes)
    x.mean().backward()
    assert x.mean().item() == 4
    mode.check(x.grad, [1 / 3] * 3)


def test_a_plain_operand_gets_the_dense_gradient(mode):
    rows = mode.shard(torch.diag(torch.tensor([1.0, 2.0, 3.0])), [2, 1])
    w = torch.tensor([0.0, 0.0, 1.0], device=mode.device, requires_grad=True)
    torch.linalg.cross(rows, w.expand(3, 3)).sum().backward()
    assert type(w.grad) is torch.Tensor
    assert w.grad.tolist() == [1, -2, 1]


@sharded_only
def test_local_rows_and_back(mode):
    local = torch.full((mode.rank, 2), 1.0 + mode.rank, device=mode.device, requires_grad=True)
    x = ShardTensor.from_local(local, mode.dm)
    assert x.shard_sizes == tuple(range(mode.ranks))
    assert x.to_local().data_ptr() == local.data_ptr()
    expected = [[1.0 + r] * 2 for r in range(mode.ranks) for _ in range(r)]
    on_last = x.full_tensor(dst=mode.ranks - 1)
    assert on_last.tolist() == expected if mode.rank == mode.ranks - 1 else on_last is None
    moved = x.redistribute([len(x)] + [0] * (mode.ranks - 1))
    assert len(moved.to_local()) == (len(x) if mode.rank == 0 else 0)
    moved.full_tensor().square().sum().backward()
    assert torch.equal(local.grad, 2 * local)
    for twin in (copy.deepcopy(x.detach()), pickle.loads(pickle.dumps(x.detach()))):
        mode.check(twin, expected, same_bits=False)


@sharded_only
def test_repr_and_sizes_do_not_communicate(mode):
    x = mode.leaf(random_normal(5, 2))
    with meshdp.traffic() as sent:
        assert "shape=(5, 2)" in repr(x)
        assert (len(x), x.shape, x.numel()) == (5, (5, 2), 10)
    assert sent.rounds == 0


def test_detach_in_place(mode):
    y = mode.leaf(random_normal(5)) * 2
    alias = y
    assert y.detach_() is alias
    assert alias.grad_fn is None and not alias.requires_grad
    mode.check(alias, random_normal(5) * 2)


def test_an_optimizer_steps_a_sharded_parameter(mode):
    x = torch.nn.Parameter(mode.shard(torch.tensor([1.0, -2.0, 4.0])))
    optimizer = torch.optim.Adam([x], lr=0.5, eps=0)
    for _ in range(2):
        (x * torch.tensor([1.0, -1.0, 1.0], device=mode.device)).sum().backward()
    mode.check(x.grad, [2.0, -2.0, 2.0])
    optimizer.step()
    mode.check(x, [0.5, -1.5, 3.5])


@sharded_only
def test_what_would_gather_raises_and_names_the_op(mode):
    x = mode.shard(random_normal(6, 3))
    refused = {
        "fft": lambda: torch.fft.fft(x, dim=0),
        "cummax": lambda: x.cummax(0),
        "matmul": lambda: x @ x.T,
        "sharded along": lambda: x[:, None] - x[None],
        "add_": lambda: torch.zeros(6, 3, device=mode.device).add_(x),
        "interleave": lambda: x.T.contiguous().view(-1),
        "full_tensor": lambda: list(x),
        "to_local": x.tolist,
    }
    for text, attempt in refused.items():
        with pytest.raises(UnsupportedOpError, match=text):
            attempt()


@sharded_only
def test_bad_input_raises_on_every_rank(mode):
    x, ids = mode.shard(random_normal(6, 3)), mode.shard(torch.tensor([0, 1, 2, 6]))
    singular = mode.shard(torch.arange(4.0)[:, None, None] * torch.eye(2))
    refused = {
        "index 6 is out of range": lambda: x[ids],
        "index 6 is out": lambda: x.index_add(0, ids, x[:4]),
        "index -1 is out": lambda: x.index_select(0, ids - 1),
        "index 6": lambda: Halo(ids, x),
        "sizes must match": lambda: x + x[:4],
        "sum to 6": lambda: x.redistribute([1] * mode.ranks),
        "disagree on a tensor's dtype": lambda: ShardTensor.from_local(
            torch.zeros(2, dtype=torch.float32 if mode.rank else torch.float64), mode.dm
        ),
        "disagree on a": lambda: shard_tensor(torch.zeros(4 + mode.rank), mode.dm),
        "isn't one of": lambda: reshard_by_destination(x[:4], ids),
    }
    for text, attempt in refused.items():
        with pytest.raises(MeshError, match=text):
            attempt()
    with pytest.raises(torch.linalg.LinAlgError):
        torch.linalg.inv(singular)
    with pytest.raises(RuntimeError, match="out of bounds"):
        x[:4].gather(1, ids[:, None])
    mode.check(x.sum(), random_normal(6, 3).sum())


@sharded_only
def test_plans_are_shared_by_views_and_dropped_on_a_write(mode):
    x = mode.shard(torch.arange(9.0))
    cells = mode.shard(torch.tensor([[8, 0], [1, 7], [0, 8], [4, 4]]))
    x[cells]
    for view in (cells, cells.reshape(-1), cells[:, 0], cells[:, 1:].expand(-1, 3), cells.T):
        with meshdp.traffic() as sent:
            rows = x[view]
        assert sent.rounds == 1
        mode.check(rows, mode.full(view).float())
    for column in (cells[:, 0], cells[:, 1].to_local()):
        column.fill_(2)
        mode.check(x[cells], mode.full(cells).float())
    with torch.inference_mode():
        ids = cells[:, 0] + 1
        mode.check(x[ids], [3.0] * 4)
        mode.check(x[ids.add_(1)], [4.0] * 4)
    plan = weakref.ref(next(iter(cells._token.plans.values())).halo)
    del cells, view, column
    gc.collect()
    assert plan() is None


@sharded_only
def test_backward_sends_only_the_halo(mode):
    n = 6000
    x = shard_tensor(random_normal(n, 4), mode.dm).requires_grad_()
    ids = shard_tensor((torch.arange(n) + 1) % n, mode.dm)
    with mode.sends_at_most(0.01 * n * 32):
        y = torch.zeros_like(x).index_add_(0, ids, x[ids] ** 2)
        (y.mean() + y.var() + y.max(1).values.sum() + x[1:-1].norm() + y.cumsum(0).sum()).backward()
    assert x.grad.shard_sizes == x.shard_sizes


def test_halo_moves_are_adjoint(mode):
    x, ids = random_normal(10, 2), torch.tensor([[9, 0], [3, 3], [5, 8], [0, 1], [7, 2]])
    leaf, index = mode.leaf(x), mode.shard(ids)
    halo = Halo(index, leaf)
    rows = halo.gather(leaf)
    assert torch.equal(rows[halo.local_index].cpu(), x[unwrap(index).cpu()])
    assert torch.equal(halo.global_ids[halo.local_index], unwrap(index))
    flat = halo.local_index.reshape(-1)
    total = halo.scatter_add(torch.zeros_like(rows).index_add(0, flat, rows[flat]))
    uses = ids.reshape(-1).bincount()[:, None]
    mode.check(total, x * uses)
    mode.check(torch.autograd.grad(total.sum(), leaf)[0], uses.expand(-1, 2).double())


def test_reshard_by_destination_is_stable(mode):
    x = mode.leaf(torch.arange(7.0))
    ranks = mode.shard(torch.tensor([1, 0, 1, 1, 0, 0, 1]), variant=1)
    data = TensorDict({"x": x, "more": {"flag": x > 2}}, [7])
    moved = reshard_by_destination(data, ranks)
    mode.check(moved["x"], [1.0, 4, 5, 0, 2, 3, 6])
    mode.check(moved["more", "flag"], [False, True, True, False, False, True, True])
    assert mode.dm is None or moved["x"].shard_sizes[:2] == (3, 4)
    (moved["x"] * torch.arange(7.0, device=mode.device)).sum().backward()
    mode.check(x.grad, [3.0, 0, 4, 5, 1, 2, 6])
    mode.check(data[ranks == 0]["x"], [1.0, 4, 5])


@sharded_only
def test_sort_and_unique_on_random_input(mode):
    generator = torch.Generator().manual_seed(3)
    for n, spread in ((0, 5), (1, 5), (400, 1), (500, 7), (901, 1 << 62)):
        rows = torch.randint(-spread, spread, (n, 3), generator=generator)
        x = mode.shard(rows)
        for ours, theirs in zip(x[:, 0].sort(stable=True), rows[:, 0].sort(stable=True)):
            mode.check(ours, theirs)
        for ours, theirs in zip(x.unique(True, True, True, 0), rows.unique(True, True, True, 0)):
            mode.check(ours, theirs)
    special = torch.tensor([torch.nan, 0.0, -torch.inf, -0.0, torch.nan, -1.5, torch.inf])
    mode.check(mode.shard(special).argsort(stable=True), special.argsort(stable=True))
    mode.check(mode.shard(special).unique(), special.unique())


@sharded_only
def test_random_numbers_do_not_depend_on_the_split(mode):
    def draws(x):
        torch.manual_seed(5)
        samples = (
            torch.rand_like(x),
            torch.randn_like(x),
            F.dropout(x, 0.25),
            torch.rand_like(x.T).T,
        )
        return [mode.full(sample) for sample in samples]

    ones = torch.ones(4000, 2)
    uniform, normal, dropped, again = draws(mode.shard(ones, [4000]))
    for a, b in zip(draws(mode.shard(ones)), (uniform, normal, dropped, again)):
        assert torch.equal(a, b)
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.02
    assert abs(normal.mean()) < 0.05 and abs(normal.std() - 1) < 0.05
    assert abs((dropped == 0).float().mean() - 0.25) < 0.02 and dropped.max() == 1 / 0.75
    assert abs(torch.corrcoef(torch.cat([uniform, again], 1).T) - torch.eye(4)).max() < 0.06
