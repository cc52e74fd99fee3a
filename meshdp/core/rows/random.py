"""Random numbers that depend on (seed, global id) alone, and so not on the split."""

import math

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.kernels import Kernels, block_on, empty, launch


def _signed(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


def _mix(x: Tensor) -> Tensor:
    """The SplitMix64 finaliser, in place, on wrapping int64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x ^= (x >> shift) & ((1 << 64 - shift) - 1)
        x *= _signed(factor)
    return x


def _state(seed: int | Tensor, like: Tensor, stream: int) -> Tensor:
    seed = seed if isinstance(seed, Tensor) else like.new_tensor(_signed(seed))
    return _mix(_mix(seed + 1) + _signed(stream * 0xD1342543DE82EF95))


def random_bits(seed: int | Tensor, ids: Tensor, stream: int = 0) -> Tensor:
    """64 random bits for each local int64 id. Streams are independent of each other."""
    return _mix(ids * _signed(0x9E3779B97F4A7C15) + _state(seed, ids, stream))


def uniform(seed: int | Tensor, ids: Tensor, stream: int = 0) -> Tensor:
    """float64 in [0, 1)."""
    return (random_bits(seed, ids, stream) & ((1 << 53) - 1)).double() * 2.0**-53


def keep_mask(seed: int | Tensor, firsts: Tensor, length: int, chance: float) -> Tensor:
    """`uniform(seed, ids) >= chance`, for runs of `length` ids from each of `firsts`. One
    kernel."""
    out, step = (
        empty((firsts.numel(), length), torch.bool, firsts.device),
        block_on(firsts.device, 1024),
    )
    launch(
        Kernels("meshdp.core.rows.random_kernels").keep_mask,
        len(out) * -(-length // step),
        state=_state(seed, firsts, 0).view(1),
        firsts=firsts.reshape(-1),
        least=math.ceil(chance * 2**53),
        step=step,
        out=out,
        grain=64,
    )
    return out.view(*firsts.shape, length)


def standard_normal(seed: int | Tensor, ids: Tensor, stream: int = 0) -> Tensor:
    """Standard normal float64, from streams `stream` and `stream + 1`."""
    radius = (-2 * torch.log1p(-uniform(seed, ids, stream))).sqrt()
    return radius * torch.cos(2 * math.pi * uniform(seed, ids, stream + 1))


def shared_seed(seed: int | None, group: Group) -> int:
    """`seed`, or if it is None a draw from rank 0's torch generator (a collective)."""
    if seed is not None:
        return seed
    return group.all_gather_ints([int(torch.randint(1 << 62, (), device="cpu"))])[0][0]
