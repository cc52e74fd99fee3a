"""Layers that treat the rows as a batch, searches, tall matrices, and users' own rules."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import meshdp
from meshdp import ShardTensor
from meshdp.errors import UnsupportedOpError
from meshdp.sharded import apply_to_rows, register_rule

pytestmark = pytest.mark.rounds("matrix products")


def noise(*shape):
    return torch.randn(shape, dtype=torch.float64)


def compare(mode, fn, x, *parameters):
    """The values and gradients of a function whose first input is sharded by rows."""
    found = []
    for rows in (mode.leaf(x), x.clone().to(mode.device).requires_grad_()):
        results = fn(rows)
        results = [results] if isinstance(results, torch.Tensor) else [*results]
        loss = sum(y.sin().sum() for y in results)
        found.append([*results, *torch.autograd.grad(loss, [rows, *parameters])])
    for ours, theirs in zip(*found):
        mode.check(ours, theirs, 1e-10, scale=max(float(theirs.detach().abs().max()), 1))
    return found[0][0]


def test_layers_on_a_sharded_batch(mode):
    for layer, shape in (
        (nn.Conv1d(3, 4, 3), (3, 6)),
        (nn.ConvTranspose2d(3, 2, 2, 2), (3, 2, 2)),
        (nn.Conv2d(3, 2, 3, padding=1, padding_mode="reflect"), (3, 4, 4)),
        (nn.Sequential(nn.MaxPool2d(2), nn.AvgPool2d(1), nn.AdaptiveAvgPool2d(1)), (3, 4, 4)),
        (nn.InstanceNorm1d(3, affine=True), (3, 5)),
        (nn.Upsample(scale_factor=2, mode="bilinear"), (2, 3, 3)),
    ):
        result = compare(
            mode, layer.to(mode.device, torch.float64), noise(7, *shape), *layer.parameters()
        )
        assert isinstance(result, ShardTensor) == bool(mode.dm)
    pair = nn.Bilinear(3, 3, 2).to(mode.device, torch.float64)
    compare(mode, lambda x: pair(x, x.cos()), noise(7, 3), *pair.parameters())
    compare(mode, lambda x: torch.fft.irfft(torch.fft.rfft2(x) * 1j), noise(7, 3, 4))


@pytest.mark.devices("cpu", "cuda", why="the stand-in lacks torch's fused cells")
def test_recurrent_cells_on_a_sharded_batch(mode):
    for layer in (nn.GRUCell(3, 4), nn.LSTMCell(3, 4)):
        layer.to(mode.device, torch.float64)
        result = compare(mode, layer, noise(7, 3), *layer.parameters())
        assert isinstance(result, ShardTensor) == bool(mode.dm)


def test_a_point_net_along_the_rows(mode):
    net = nn.Sequential(
        nn.Conv1d(3, 4, 1), nn.InstanceNorm1d(4, track_running_stats=True), nn.GroupNorm(2, 4)
    ).to(mode.device, torch.float64)

    def features(x):
        y = net(x.T[None])
        pools = (
            F.adaptive_max_pool1d(y, 1),
            F.adaptive_avg_pool1d(y, 1),
            F.max_pool1d(y, 9),
            F.avg_pool1d(y, 9),
        )
        return y, F.max_pool1d(y, 1), *pools

    compare(mode, features, noise(9, 3), *net.parameters())
    if mode.dm:
        for call in (
            lambda y: F.conv1d(y, noise(2, 3, 3).to(mode.device)),
            lambda y: F.max_pool1d(y, 2),
            torch.fft.fft,
        ):
            with pytest.raises(UnsupportedOpError):
                call(mode.shard(noise(9, 3)).T[None])


def test_sharded_queries_sample_a_grid(mode):
    volume = noise(1, 2, 3, 4, 5).to(mode.device).requires_grad_()
    compare(
        mode,
        lambda x: F.grid_sample(volume, x.view(1, -1, 1, 1, 3), align_corners=True),
        noise(7, 3).tanh(),
        volume,
    )


def test_quantiles_and_searches(mode):
    x, q = noise(11, 3), torch.tensor([0, 0.33, 1], dtype=torch.float64, device=mode.device)
    for how in ("linear", "nearest", "midpoint"):
        compare(
            mode,
            lambda y, how=how: [y.quantile(q, d, True, interpolation=how) for d in (None, 0, 1)],
            x,
        )
    x[3, 1] = torch.nan
    mode.check(mode.shard(x).quantile(0.5, 0), x.quantile(0.5, 0))
    mode.check(mode.shard(x).nanquantile(0.5, 0), x.nanquantile(0.5, 0))
    table, values = torch.randint(6, (13,)).sort().values * 2, torch.randint(-1, 13, (9, 2))
    for asked in (values.to(mode.device), mode.shard(values)):
        for right in (False, True):
            mode.check(
                torch.searchsorted(mode.shard(table), asked, right=right),
                torch.searchsorted(table, values, right=right),
            )
        mode.check(torch.isin(asked, mode.shard(table.flip(0))), torch.isin(values, table))


@pytest.mark.ranks(2, 3)
def test_multinomial_follows_its_weights(mode):
    weights = mode.shard(torch.tensor([0.0, 1, 0, 3, 4, 0]))
    mode.check(
        weights.multinomial(4000, True).bincount(minlength=6) / 4000,
        [0, 1 / 8, 0, 3 / 8, 0.5, 0],
        0.05,
    )
    mode.check(weights.multinomial(3).sort().values, [1, 3, 4])
    rows = mode.shard(torch.tensor([0.0, 1, 3]).repeat(2000, 1))
    for replacement in (False, True):
        mode.check((rows.multinomial(1, replacement) == 2).double().mean(), 0.75, 0.04)
    with pytest.raises(meshdp.MeshError, match="negative"):
        (-weights).multinomial(1)


def test_tall_matrices(mode):
    a, b = noise(11, 3), noise(11, 2).to(mode.device)
    driver = "gels" if mode.device.type == "cuda" else "gelsd"

    def pod(x):
        u, s, vh = torch.linalg.svd(x, full_matrices=False)
        return u.abs(), s, vh.abs(), (u * s) @ vh

    compare(mode, torch.linalg.qr, a)
    compare(mode, pod, a)
    compare(mode, lambda x: torch.linalg.lstsq(x, b, driver=driver)[:2], a)


@torch.library.custom_op("meshdp_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


@pytest.mark.ranks(2, 3)
def test_a_user_adds_a_rule(mode):
    doubled.register_autograd(lambda ctx, g: 2 * g)
    with pytest.raises(UnsupportedOpError):
        doubled(mode.shard(noise(5)))
    register_rule(doubled)(lambda x: apply_to_rows(doubled, x))
    compare(mode, doubled, noise(5, 2))
    compare(mode, torch.ops.meshdp_tests.doubled, noise(5, 2))
    with pytest.raises(meshdp.MeshError, match="a row for each"):
        apply_to_rows(torch.sum, mode.shard(noise(5)))


@pytest.mark.parametrize("options", [{"fused": True}, {"foreach": True}])
def test_optimizers_step_sharded_parameters(mode, options):
    start, ends = noise(7, 2), []
    for p in (mode.leaf(start), start.clone().requires_grad_()):
        for optimizer in (
            torch.optim.AdamW([p], **options),
            torch.optim.SGD([p], 0.1, 0.9, **options),
        ):
            for _ in range(2):
                p.grad = p.detach().sin()
                optimizer.step()
        ends.append(p)
    mode.check(*ends)
