"""One set of parameters on all ranks, and few sums of their gradients."""

from typing import Any, TypeVar

from torch import nn
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.comm import group_of, is_compiling
from meshdp.core.kernels import needs_grad
from meshdp.core.tensor import close_buckets, is_sharded, open_buckets
from meshdp.errors import MeshTypeError, MeshValueError

T = TypeVar("T", bound=nn.Module)
_MOST_BUCKET_BYTES, _FEWEST_BUCKETS = 25 << 20, 4


def _before_forward(model: nn.Module, inputs: Any) -> None:
    if not is_compiling():
        parameters = [p for p in model.parameters() if needs_grad(p) and not is_sharded(p)]
        share = -(-sum(p.nbytes for p in parameters) // _FEWEST_BUCKETS)
        open_buckets(parameters, max(min(share, _MOST_BUCKET_BYTES), 1))


def _after_forward(model: nn.Module, inputs: Any, output: Any) -> None:
    if not is_compiling():
        close_buckets()


def synchronize(model: T, dm: DeviceMesh | None) -> T:
    """Give every rank the first rank's parameters and buffers, and sum gradients in a few buckets.

    Without it gradients are just as right, but each use of a parameter waits for its own sum. With
    it the sums run beside the backward pass of each later `model(...)`.

    Parameters
    ----------
    model : nn.Module
        It is changed in place, and returned. Wrap it in DDP afterwards, if you use that.
    dm : DeviceMesh
        Of any number of dimensions. Gradients are summed over the ranks that share the model's
        input.
    """
    if not isinstance(model, nn.Module):
        raise MeshTypeError(f"synchronize takes an nn.Module, got {type(model).__name__}")
    lines: list[Any] = [dm]
    if isinstance(dm, DeviceMesh) and dm.ndim > 1:
        lines = [DeviceMesh.from_group(ranks, dm.device_type) for ranks in dm.get_all_groups()]
    named = {
        name: x
        for name, x in (*model.named_parameters(), *model.named_buffers())
        if not is_sharded(x)
    }
    if any(map(nn.parameter.is_lazy, named.values())):
        raise MeshValueError("the model has lazy parameters: call it once before synchronize")
    for group in map(group_of, lines):
        group.require_same_entries({name: (x.dtype, tuple(x.shape)) for name, x in named.items()})
        for x in named.values() if group.size > 1 else ():
            x.detach().copy_(group.broadcast(x))
    if not vars(model).get("_sums_in_buckets"):
        vars(model)["_sums_in_buckets"] = True
        model.register_forward_pre_hook(_before_forward, prepend=True)
        model.register_forward_hook(_after_forward, always_call=True)
    return model
