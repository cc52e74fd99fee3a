"""A kernel's own small arrays."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect.basics import array


def _scratch_of(kind: Any) -> Any:
    @wp.func
    def scratch(local: kind) -> kind:  # type: ignore[valid-type]
        """A copy of a local array's header, which the compiler knows that no store can change.

        It also drops the size from the type. Warp would build a generic function for one size only.
        """
        return local

    return scratch


_TABLES = (array(kind, 2) for kind in (wp.float64, wp.float32, wp.int64, wp.int32))
scratch, *_overloads = map(_scratch_of, (*_TABLES, array(wp.vec3i)))
for _overload in _overloads:
    scratch.add_overload(_overload)
