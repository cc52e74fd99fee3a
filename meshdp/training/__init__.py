"""Training a model whose inputs are sharded."""

from meshdp.training._synchronize import synchronize

__all__ = ["synchronize"]
