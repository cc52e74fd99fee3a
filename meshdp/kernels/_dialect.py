"""What a `*_kernels.py` file imports. Importing this loads Warp."""

from collections.abc import Callable
from typing import Any

import warp as wp

wp.config.log_level = wp.LOG_WARNING

# Typed as Any, since mypy can't read Warp's annotations.
Ints: Any = wp.array(dtype=wp.int32)
Longs: Any = wp.array(dtype=wp.int64)
Longs2: Any = wp.array2d(dtype=wp.int64)
Ints2: Any = wp.array2d(dtype=wp.int32)
Singles: Any = wp.array(dtype=wp.float32)
Doubles: Any = wp.array(dtype=wp.float64)
Doubles2: Any = wp.array2d(dtype=wp.float64)
DoubleVectors: Any = wp.array(dtype=wp.vec3d)
Flags: Any = wp.array(dtype=wp.bool)


def precision(module_name: str) -> tuple[Any, Any]:
    """The scalar and 3-vector types that `load` asked this copy of a module for."""
    return (wp.float32, wp.vec3f) if module_name.endswith("_f32") else (wp.float64, wp.vec3d)


def array(dtype: Any, ndim: int = 1) -> Any:
    return wp.array(dtype=dtype, ndim=ndim)


def kernel(fn: Callable[..., None]) -> Any:
    """A Warp kernel with no generated adjoint, which would race between CPU threads.

    Fused multiply-add is off: it breaks the exact antisymmetry of cross products.
    """
    made = wp.kernel(fn, enable_backward=False)
    if made.module.options["fuse_fp"]:
        wp.set_module_options({"fuse_fp": False, "enable_backward": False}, made.module)
    return made
