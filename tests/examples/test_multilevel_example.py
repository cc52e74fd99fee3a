import pytest
import torch

from examples.train_multilevel_network import train


@pytest.mark.ranks(2)
def test_the_multilevel_network_trains_as_dense(mode):
    job = {"n_levels": 2, "n_around": 24, "dtype": torch.float64}
    dense = mode.once(lambda: train(None, steps=25, **job))
    assert train(mode.dm, steps=3, **job) == pytest.approx(dense[:3], rel=1e-9)
    assert dense[-1] < 0.8  # of the variance, which is what a constant would leave
