"""Vector and tensor fields under a linear map of space."""

from collections.abc import Sequence
from typing import Any

from tensordict import TensorDict
from torch import Tensor

from meshdp.core.cells.base import MeshBase
from meshdp.core.fields import GROUPS, Key, expand_keys, key_name, map_items
from meshdp.core.kernels import wide_dtype
from meshdp.core.tensor import for_each_row
from meshdp.errors import MeshValueError

Turning = bool | Sequence[Key] | None


def times_matrix(x: Tensor, matrix: Tensor) -> Tensor:
    """`x @ matrix.T` for rows `(n, ..., D)`. The rounding of torch's product depends on n."""
    entries = for_each_row(matrix, x)[(slice(None), *[None] * (x.ndim - 2))]
    first, *others = (x[..., j, None] * entries[..., j] for j in range(x.shape[-1]))
    return sum(others, first)


def is_directed(x: Tensor, skip: int, n_dims: int) -> bool:
    is_float = x.is_floating_point() or x.is_complex()
    return is_float and x.ndim > skip and all(n == n_dims for n in x.shape[skip:])


def _turned_group(data: TensorDict, name: str, matrix: Tensor, which: Turning) -> Any:
    skip, n_dims = int(name != "global_data"), matrix.shape[1]
    if which is None or which is False:
        return data
    asked = None if which is True else expand_keys(data, which, name)

    def turn(path: tuple[str, ...], x: Tensor) -> Tensor:
        if asked is not None and path not in asked:
            return x
        if not is_directed(x, skip, n_dims):
            if asked is None:
                return x
            raise MeshValueError(
                f"{name}[{key_name(path)}] can't turn as a vector or tensor in {n_dims}D: "
                f"it is {x.dtype} of shape {tuple(x.shape)}"
            )
        turned = (x if skip else x[None]).to(wide_dtype(x.dtype))
        for _ in range(x.ndim - skip):  # each index in turn, until they are back in order
            turned = times_matrix(turned.movedim(1, -1), matrix)
        return (turned if skip else turned[0]).to(x.dtype)

    return map_items(data, turn)


def turned_fields(mesh: MeshBase, matrix: Tensor, turning: Sequence[Turning]) -> dict[str, Any]:
    """Each data group by name, with the fields that its entry of `turning` chooses mapped."""
    return {
        n: _turned_group(getattr(mesh, n), n, matrix, which) for n, which in zip(GROUPS, turning)
    }
