"""A halo on global tensors, for a user's own local code."""

from typing import Any

from torch import Tensor

from meshdp.core.tensor import (
    INDEX_DTYPES,
    common_group,
    index_halo,
    is_sharded,
    layout_of,
    unwrap,
    wrap,
)
from meshdp.errors import MeshTypeError, MeshValueError


class Halo:
    """The rows that this rank's part of an index refers to, as one plain local array.

    `halo.gather(x)[halo.local_index]` is this rank's part of `x[index]`. The local rows are all
    of this rank's own rows of `like` and the remote ones that it refers to (ghosts), in global
    order. On dense tensors both moves are the identity.

    Parameters
    ----------
    index : Tensor
        Global row ids of any shape, checked for range. If it is plain and `like` is sharded,
        each rank passes the ids that it needs.
    like : Tensor
        Has the rows, and the layout, that the ids refer to.

    Attributes
    ----------
    local_index : Tensor
        This rank's part of `index`, renumbered to local rows. int64.
    n_rows : int
        The number of local rows.
    own : slice
        This rank's own rows among them.

    Notes
    -----
    Building one is a collective that sends the ghost ids, unless `index` has a plan already.
    Each move sends only ghost rows.
    """

    def __init__(self, index: Tensor, like: Tensor) -> None:
        if not isinstance(index, Tensor) or index.dtype not in INDEX_DTYPES:
            kind = getattr(index, "dtype", type(index).__name__)
            raise MeshTypeError(f"index must be an int64 or int32 tensor, got {kind}")
        self._halo = halo = index_halo(index, layout_of(like), common_group(index, like))
        self.local_index = halo.index.view(unwrap(index).shape)
        self.n_rows, self.own = halo.n_rows, halo.own

    @property
    def global_ids(self) -> Tensor:
        """The global id of each local row, ascending."""
        return self._halo.global_ids

    def gather(self, x: Tensor) -> Tensor:
        """The local rows of `x`, as a plain tensor that may share its memory. Differentiable."""
        if len(x) != self._halo.layout.total:
            raise MeshValueError(f"expected {self._halo.layout.total} rows, got {len(x)}")
        if is_sharded(x) and not self._halo.layout.is_sharded:
            raise MeshValueError("this Halo was built for a plain tensor, but x is sharded")
        return self._halo.gather(unwrap(x, self._halo.layout))

    def scatter_add(self, rows: Tensor) -> Any:
        """Sum all ranks' local rows into a tensor laid out like `like`. The adjoint of `gather`."""
        if is_sharded(rows) or len(rows) != self.n_rows:
            raise MeshValueError(f"expected a plain tensor of {self.n_rows} rows, got {rows.shape}")
        return wrap(self._halo.collect(rows), self._halo.layout)
