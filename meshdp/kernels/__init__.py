"""The bridge from plain local torch tensors to Warp. Internal: it knows nothing of ranks."""

__all__: list[str] = []
