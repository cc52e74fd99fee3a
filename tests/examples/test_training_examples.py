"""The training examples give the dense run's losses."""

import pytest
import torch

import meshdp
from examples import train_attention, train_graph_network, train_with_continuity
from meshdp import primitives

pytestmark = pytest.mark.slow


@pytest.mark.ranks(1, 2, 3, 4)
def test_the_graph_network_trains_as_dense(mode, tmp_path):
    groups = 2 if mode.ranks == 4 else 1  # a 2 x 2 DeviceMesh, with DDP across it
    if groups > 1 and mode.device.type == "standin":
        pytest.skip("DistributedDataParallel needs a backend for the device")

    def dense_run():
        train_graph_network.write_synthetic_data(tmp_path, n_samples=4, subdivisions=2)
        return train_graph_network.train(None, tmp_path, dtype=torch.float64, accumulate=groups)

    expected = mode.once(dense_run)
    losses = train_graph_network.train(mode.dm, tmp_path, groups=groups, dtype=torch.float64)
    assert len(losses) == 20
    assert losses == pytest.approx(expected, rel=0, abs=1e-8)
    assert sum(losses[-4:]) < 0.5 * sum(losses[:4])


@pytest.mark.ranks(3)
@pytest.mark.parametrize("bf16", [False, True])
def test_the_attention_model_trains_as_dense(mode, bf16):
    mesh, tolerance = primitives.stokes_sphere(1, device=mode.device), 3e-2 if bf16 else 1e-5
    sharded = mode.shard(mesh, [30, 0, 12], [11, 46, 23])
    (_, ours), (_, dense) = (train_attention.fit(m, steps=1, bf16=bf16) for m in (sharded, mesh))
    size = max(float(p.grad.abs().max()) for p in dense.parameters())
    assert 0.1 < size < 10
    for a, b in zip(ours.parameters(), dense.parameters()):
        mode.check(a.grad, b.grad, tolerance, size)
    losses, expected = (train_attention.fit(m, steps=6, bf16=bf16)[0] for m in (sharded, mesh))
    mode.check(torch.tensor(losses), expected, tolerance)
    assert losses[-1] < 0.5 * losses[0]


@pytest.mark.ranks(2)
def test_the_attention_example_takes_a_file(mode, tmp_path):
    path = tmp_path / "sphere.mdp"
    meshdp.write(primitives.stokes_sphere(2, data_source="points", device_mesh=mode.dm), path)
    losses = train_attention.run(
        mode.dm, train_attention.parse([str(path), "--cells=90", "--steps=5"])
    )
    assert losses[-1] < losses[0]


def test_the_graph_network_runs_from_its_command_line(capsys):
    train_graph_network.main(["--steps", "11", "--ranks", "1"])
    first, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert last < first


@pytest.mark.ranks(0, 3)
def test_a_continuity_loss_and_a_projection_lower_the_imbalance(mode):
    found = train_with_continuity.run(mode.dm, train_with_continuity.parse(["--steps=12"]))
    alone, penalised, projected = (gap for gap, _ in found.values())
    assert projected < 1e-6 * penalised < 1e-6 * alone
