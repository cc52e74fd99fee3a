"""The per-rank half runs in the test pool, and one test starts ranks as a user would."""

import pytest
import torch

from meshdp import ShardTensor
from meshdp.testing import assert_matches_dense
from meshdp.testing._compare import _find_fault
from tests.harness.shapes import random_normal, tetrahedron_surface


@pytest.mark.ranks(2, 3)
def test_right_code_passes(mode):
    def fn(mesh, x, weight, layer):
        return {"n": layer(mesh.point_normals @ weight), "m": mesh.scale(2), "s": x.sum().item()}

    inputs = (
        tetrahedron_surface(),
        random_normal(9),
        random_normal(3, 2),
        torch.nn.Linear(2, 2).double(),
    )
    assert _find_fault(mode.dm, fn, inputs, {2}, None) is None


@pytest.mark.ranks(2, 3)
def test_a_wrong_gradient_is_named(mode):
    def fn(x):
        y = x.sin()
        return y + (y.detach() if isinstance(y, ShardTensor) else y)

    fault = _find_fault(mode.dm, fn, [random_normal(9)], set(), None)
    assert fault.startswith("the gradient of inputs[0] differs")
    assert "the gradient of sin at test_assert_matches_dense.py" in fault


def test_the_first_wrong_op_is_named():
    def fn(x):
        y = x * 2
        rows = y.to_local() if isinstance(y, ShardTensor) else y
        return (y - rows.detach().mean()).exp()

    with pytest.raises(
        AssertionError, match=r"on 2 ranks, the result differs.* differs: detach at"
    ):
        assert_matches_dense(fn, random_normal(9), ranks=2)


def test_nothing_to_shard_is_refused():
    with pytest.raises(ValueError, match="nothing to compare"):
        assert_matches_dense(torch.sin, torch.tensor(1.0))
