"""Tables that have a row for each run, as the global data of a run that has been read."""

from pathlib import Path
from typing import Any

import torch

from meshdp.core.cells import A, first_part
from meshdp.core.files import Location
from meshdp.io._domains import layouts


def checked_tables(tables: Any) -> Any:
    """They have the form of a layout's "global_data", and start from the current folder."""
    layouts.entries({"global_data": tables}, "global_data")
    return tables or None


def table_values(run: Location, tables: Any) -> dict[str, Any]:
    """The run's row of each. It doesn't communicate."""
    return layouts.global_values(Path(), {"global_data": tables}, None, run)


def with_values(mesh: A, values: dict[str, Any], dtype: torch.dtype | None) -> A:
    """They replace the file's own of the same names, as a layout's do."""

    def placed(x: Any) -> Any:
        if isinstance(x, dict):
            return {name: placed(inner) for name, inner in x.items()}
        if not isinstance(x, torch.Tensor):
            return x
        return x.to(first_part(mesh).device, dtype if x.is_floating_point() else None)

    if not values:
        return mesh
    return mesh.with_data(global_data=dict(mesh.global_data.items()) | placed(values))  # type: ignore[return-value]
