"""Array types, constants, and the `kernel` decorator."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import warp as wp

wp.config.log_level = wp.LOG_WARNING

# Typed as Any, since mypy can't read Warp's annotations.
Ints: Any = wp.array(dtype=wp.int32)
Longs: Any = wp.array(dtype=wp.int64)
Longs2: Any = wp.array2d(dtype=wp.int64)
Ints2: Any = wp.array2d(dtype=wp.int32)
Doubles: Any = wp.array(dtype=wp.float64)
Doubles2: Any = wp.array2d(dtype=wp.float64)
DoubleVectors: Any = wp.array(dtype=wp.vec3d)
Flags: Any = wp.array(dtype=wp.bool)


def double(value: float) -> Any:
    """A float64 constant. A bare literal in a kernel is float32."""
    return wp.constant(wp.float64(value))


ZERO, HALF, ONE, TWO, PI, INF, NAN = map(double, (0, 0.5, 1, 2, math.pi, math.inf, math.nan))

_PREAMBLE = Path(__file__).with_name("indexing.h").read_text()
if os.environ.get("MESHDP_CHECK_BOUNDS", "0") not in ("", "0"):
    _PREAMBLE = "#define MESHDP_CHECK_BOUNDS\n" + _PREAMBLE
_OPTIONS = {
    "enable_backward": False,  # a generated adjoint would race between CPU threads
    "fuse_fp": False,  # fused multiply-add breaks the exact antisymmetry of cross products
    "extra_build_options": wp.ModuleBuildOptions(extra_cpu_preamble=_PREAMBLE),
}


def precision(module_name: str) -> tuple[Any, Any]:
    """The scalar and 3-vector types that `load` asked this copy of a module for."""
    kinds = {"f32": (wp.float32, wp.vec3f), "i64": (wp.int64, wp.vec3l)}
    return kinds.get(module_name[-3:], (wp.float64, wp.vec3d))


def block_size(module_name: str) -> Any:
    """The block size that `load` asked this copy of a module for."""
    return wp.constant(int(module_name.split("_")[-2].removeprefix("x")))


def array(dtype: Any, ndim: int = 1) -> Any:
    return wp.array(dtype=dtype, ndim=ndim)


def kernel(fn: Callable[..., None]) -> Any:
    """A Warp kernel with no generated adjoint. Its array indices must not be negative."""
    made = wp.kernel(fn, enable_backward=False)
    if made.module.options["fuse_fp"]:
        wp.set_module_options(_OPTIONS, made.module)
    return made
