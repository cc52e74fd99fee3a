"""Teaching ShardTensor an op that it has no rule for."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from meshdp.core.tensor import ShardTensor, on_rows, user_rule
from meshdp.errors import MeshTypeError

F = TypeVar("F", bound=Callable[..., Any])


def register_rule(op: Any) -> Callable[[F], F]:
    """A decorator: call `rule(*args, **kwargs)` in place of `op` when an argument is sharded.

    Parameters
    ----------
    op : callable
        A torch function, an entry of `torch.ops`, or the result of `torch.library.custom_op`.

    Notes
    -----
    The rule runs on every rank, and autograd records what it does. It may return `NotImplemented`
    to leave the call to earlier rules. For an op that treats each row alone, use `apply_to_rows`.
    """
    if not callable(op):
        raise MeshTypeError(f"register_rule takes an op or a torch function, got {op!r}")
    return partial(user_rule, op)


def apply_to_rows(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `fn` on this rank's rows of the sharded arguments, and join its results. Differentiable.

    `fn` must treat each row alone, and keep the sharded dimension in its place. Plain tensors are
    passed whole, as parameters, and their gradients are summed over the ranks.
    """
    given = dict[Any, Any](enumerate(args)) | kwargs
    dims = {key: x.shard_dim for key, x in given.items() if isinstance(x, ShardTensor)}
    return on_rows(fn, args, kwargs, dims) if dims else fn(*args, **kwargs)
