"""Vector and tensor fields under a linear map of space."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from meshdp.core.cells.base import MeshBase
from meshdp.core.fields import GROUPS, Key, expand_keys, key_name, map_items
from meshdp.core.kernels import is_float, wide_dtype
from meshdp.core.tensor import for_each_row
from meshdp.errors import MeshValueError

Turning = bool | Sequence[Key] | Mapping[Key, Any] | None

# Files store a tensor in 3D as 9 components, or if it is symmetric as xx yy zz xy yz xz. For each
# of those widths: the component at each place of the matrix, and the place of each component.
_FLAT = {9: (list(range(9)),) * 2, 6: ([0, 3, 5, 3, 1, 4, 5, 4, 2], [0, 4, 8, 1, 5, 2])}


def times_matrix(x: Tensor, matrix: Tensor) -> Tensor:
    """`x @ matrix.T` for rows `(n, ..., D)`. The rounding of torch's product depends on n."""
    entries = for_each_row(matrix, x)[(slice(None), *[None] * (x.ndim - 2))]
    first, *others = (x[..., j, None] * entries[..., j] for j in range(x.shape[-1]))
    return sum(others, first)


def _is_flat_tensor(x: Tensor, skip: int, matrix_shape: Sequence[int]) -> bool:
    return tuple(matrix_shape) == (3, 3) and x.ndim == skip + 1 and x.shape[-1] in _FLAT


def is_directed(x: Tensor, skip: int, matrix_shape: Sequence[int]) -> bool:
    """Whether a field has the shape of a vector or tensor, after `skip` dimensions of rows."""
    is_full = x.ndim > skip and all(n == matrix_shape[1] for n in x.shape[skip:])
    return is_float(x) and (is_full or _is_flat_tensor(x, skip, matrix_shape))


def turned_group(data: TensorDict, name: str, matrix: Tensor, which: Turning) -> Any:
    skip, n_dims = int(name != "global_data"), matrix.shape[1]
    if which is None or which is False:
        return data
    asked = None if which is True else expand_keys(data, which, name)

    def turn(path: tuple[str, ...], x: Tensor) -> Tensor:
        if asked is not None and path not in asked:
            return x
        if not is_directed(x, skip, matrix.shape):
            if asked is None:
                return x
            raise MeshValueError(
                f"{name}[{key_name(path)}] can't turn as a vector or tensor in {n_dims}D: "
                f"it is {x.dtype} of shape {tuple(x.shape)}"
            )
        turned = (x if skip else x[None]).to(wide_dtype(x.dtype))
        spread, kept = _FLAT[x.shape[-1]] if _is_flat_tensor(x, skip, matrix.shape) else ([], [])
        if spread:
            turned = torch.stack([turned[:, i] for i in spread], 1).unflatten(1, (3, 3))
        for _ in range(turned.ndim - 1):  # each index in turn, until they are back in order
            turned = times_matrix(turned.movedim(1, -1), matrix)
        if kept:
            turned = torch.stack([turned[:, i // 3, i % 3] for i in kept], 1)
        return (turned if skip else turned[0]).to(x.dtype)

    return map_items(data, turn)


def turned_fields(mesh: MeshBase, matrix: Tensor, turning: Sequence[Turning]) -> dict[str, Any]:
    """Each data group by name, with the fields that its entry of `turning` chooses mapped."""
    return {
        n: turned_group(getattr(mesh, n), n, matrix, which) for n, which in zip(GROUPS, turning)
    }
