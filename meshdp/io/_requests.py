"""Checking the arguments of a read."""

import math
from collections.abc import Iterable
from typing import Any

import torch

from meshdp.core import checked_count
from meshdp.core.comm import Group
from meshdp.core.fields import Key, as_paths
from meshdp.core.rows import shared_seed
from meshdp.errors import MeshTypeError
from meshdp.io._pieces import ALL_TIMES, Request
from meshdp.io._subsamples import Subsample, checked_subsample

Times = float | Iterable[float] | str | None


def seed_for(group: Group, subsample: Subsample, seed: int | None) -> int | None:
    """The caller's, or one from rank 0's generator if a subsample needs it. A collective."""
    if group.any(subsample is not None and seed is None):
        drawn = shared_seed(None, group)
        return drawn if seed is None else seed
    return seed


def checked_request(
    group: Group,
    *,
    fields: Key | Iterable[Key] | None = None,
    dtype: torch.dtype | None = None,
    manifold_dim: int | str | None = None,
    split: bool = False,
    patches: str | Iterable[str] | None = None,
    time: Times = None,
    region: str | None = None,
    subsample: Subsample = None,
    seed: int | None = 0,
    interior: bool = True,
    stand_in: Any = None,
) -> Request:
    """From the arguments of `read` or `read_domain`."""
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise MeshTypeError(f"dtype must be a floating-point torch.dtype, got {dtype!r}")
    is_auto = manifold_dim is None or (isinstance(manifold_dim, str) and manifold_dim == "auto")
    return Request(
        group,
        _checked_keys(fields),
        None if is_auto else checked_count(manifold_dim, "manifold_dim"),
        split=bool(split),
        patches=_checked_names(patches),
        dtype=dtype,
        subsample=checked_subsample(subsample),
        seed=0 if seed is None else checked_count(seed, "seed"),
        interior=bool(interior),
        stand_in=stand_in,
        **_checked_choice(time, region),
    )


def _checked_choice(time: Any, region: Any) -> dict[str, Any]:
    if region is not None and not isinstance(region, str):
        raise MeshTypeError(f"region must be a name, got {region!r}")
    if isinstance(time, str) and time == ALL_TIMES:
        return {"times": time, "region": region}
    if isinstance(time, Iterable) and not isinstance(time, str) and not _is_number(time):
        if not (times := tuple(map(_checked_time, time))):
            raise MeshTypeError("time must list at least one time")
        return {"times": times, "region": region}
    return {"time": None if time is None else _checked_time(time), "region": region}


def _is_number(x: Any) -> bool:
    return hasattr(x, "__float__") and math.prod(getattr(x, "shape", ())) == 1


def _checked_time(time: Any) -> float:
    if not (_is_number(time) and math.isfinite(float(time))):
        raise MeshTypeError(f"time must be a finite number, a list of them or 'all', got {time!r}")
    return float(time)


def _checked_keys(fields: Any) -> tuple[tuple[str, ...], ...] | None:
    if fields is None:
        return None
    if not isinstance(fields, Iterable):
        raise MeshTypeError(f"fields must be a list of keys, got {fields!r}")
    return tuple(sorted(set(as_paths(fields))))


def _checked_names(patches: Any) -> tuple[str, ...] | None:
    if patches is None:
        return None
    names = (
        tuple(patches)
        if isinstance(patches, Iterable) and not isinstance(patches, str)
        else (patches,)
    )
    if not names or not all(isinstance(name, str) for name in names):
        raise MeshTypeError(f"patches must be one or more names, got {patches!r}")
    return names
