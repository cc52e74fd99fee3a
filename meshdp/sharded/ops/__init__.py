"""The torch rules of ShardTensor, a file for each family. Importing them registers them."""

# isort: off
# Rules that stay local come first: a later rule for the same op is tried before them.
from meshdp.sharded.ops import _pointwise, _along, _views, _joining  # noqa: F401
from meshdp.sharded.ops import _reductions, _indexing, _scatter, _ordering  # noqa: F401
from meshdp.sharded.ops import _products, _linalg, _random  # noqa: F401
from meshdp.sharded.ops import _layers, _losses, _attention  # noqa: F401

__all__: list[str] = []
