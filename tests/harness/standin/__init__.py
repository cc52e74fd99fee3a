"""A stand-in for a GPU, whose memory is the host's. docs/testing.md says what it shows."""

from functools import cache

NAME = "standin"


@cache
def install():
    """Register the device with torch, Warp and meshdp, for the rest of this process."""
    from meshdp.comm._start import DEVICE_TYPES
    from tests.harness.standin import attention, backend, kernels, nccl

    backend.register(attention.OPERATORS)
    kernels.register()
    nccl.register()
    DEVICE_TYPES.append(NAME)
