"""Array types, constants, and the `kernel` decorator."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import warp as wp

from meshdp.core.kernels.compiling import BOUNDS_VARIABLE, is_switched_on, takes_short_cuts
from meshdp.core.kernels.loading import KERNEL_DTYPES

wp.config.log_level = wp.LOG_WARNING

FLOATS, INTEGERS = KERNEL_DTYPES, (torch.int32, torch.int64)  # for a module's `Variants`

# Typed as Any, since mypy can't read Warp's annotations.
Ints: Any = wp.array(dtype=wp.int32)
Longs: Any = wp.array(dtype=wp.int64)
Longs2: Any = wp.array2d(dtype=wp.int64)
Ints2: Any = wp.array2d(dtype=wp.int32)
Doubles: Any = wp.array(dtype=wp.float64)
Doubles2: Any = wp.array2d(dtype=wp.float64)
DoubleVectors: Any = wp.array(dtype=wp.vec3d)
Spans: Any = wp.array(dtype=wp.vec2i)
Flags: Any = wp.array(dtype=wp.bool)


def double(value: float) -> Any:
    """A float64 constant. A bare literal in a kernel is float32."""
    return wp.constant(wp.float64(value))


ZERO, HALF, ONE, TWO, PI, INF, NAN = map(double, (0, 0.5, 1, 2, math.pi, math.inf, math.nan))

_OPTIONS: dict[str, Any] = {
    "enable_backward": False,  # a generated adjoint would race between CPU threads
    "fuse_fp": False,  # fused multiply-add breaks the exact antisymmetry of cross products
}
if takes_short_cuts(wp):
    _header = "#define MESHDP_CHECK_BOUNDS\n" * is_switched_on(BOUNDS_VARIABLE)
    _header += Path(__file__).with_name("indexing.h").read_text()
    _OPTIONS["extra_build_options"] = wp.ModuleBuildOptions(extra_cpu_preamble=_header)


def precision(module_name: str) -> tuple[Any, Any]:
    """The scalar and 3-vector types that `Kernels` asked this copy of a module for."""
    kinds = {"f32": (wp.float32, wp.vec3f), "i32": (wp.int32, None), "i64": (wp.int64, wp.vec3l)}
    return kinds.get(module_name[-3:], (wp.float64, wp.vec3d))


def block_size(module_name: str) -> Any:
    """The block size that `Kernels` asked this copy of a module for. The original has 1."""
    found = re.search(r"_x(\d+)_[fi]\d+$", module_name)
    return wp.constant(int(found[1]) if found else 1)


def array(dtype: Any, ndim: int = 1) -> Any:
    return wp.array(dtype=dtype, ndim=ndim)


def kernel(fn: Callable[..., None]) -> Any:
    """A Warp kernel with no generated adjoint. Its array indices must not be negative."""
    made = wp.kernel(fn, enable_backward=False)
    if made.module.options["fuse_fp"]:
        wp.set_module_options(_OPTIONS, made.module)
    return made


@wp.func
def larger(a: wp.float64, b: wp.float64) -> wp.float64:
    """One instruction, where `wp.max` also looks for NaN. Gives b if either is NaN."""
    return wp.where(a > b, a, b)


@wp.func
def smaller(a: wp.float64, b: wp.float64) -> wp.float64:
    return wp.where(a < b, a, b)
