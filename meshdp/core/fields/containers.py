"""The one import of tensordict, which would otherwise import torch's compiler.

It marks a few of its functions for the compiler as it loads. Here it does so with our decorators,
which have the same effect.
"""

from unittest.mock import patch

import torch

from meshdp.core.tensor import allow_in_graph, assume_constant_result

with patch.multiple(
    torch.compiler, allow_in_graph=allow_in_graph, assume_constant_result=assume_constant_result
):
    from tensordict import NonTensorData, TensorDict, TensorDictBase, is_non_tensor

__all__ = ["NonTensorData", "TensorDict", "TensorDictBase", "is_non_tensor"]
