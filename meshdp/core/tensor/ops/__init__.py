"""The torch rules of ShardTensor, a file for each family. Importing them registers them."""

# isort: off
# Rules that stay local come first: a later rule for the same op is tried before them.
from meshdp.core.tensor.ops import pointwise, memory, along, views, joining
from meshdp.core.tensor.ops import reductions, indexing, scatter, ordering
from meshdp.core.tensor.ops import searching, products, linalg, tall, random
from meshdp.core.tensor.ops import layers, batched, losses, attention, graph_layers
