"""`meshdp decimate`."""

from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from meshdp import remeshing
from meshdp.cli._steps import FileName, progress, read_to_rewrite, sizes, write


def decimate(
    source: FileName,
    target: FileName,
    dm: DeviceMesh | None = None,
    *,
    cells: int,
    overwrite: bool = False,
    preserve_boundaries: bool = True,
    preserve_patches: bool = True,
    **reading: Any,
) -> dict[str, Any]:
    """Write a surface with fewer triangles."""
    mesh = read_to_rewrite(source, target, dm, overwrite, **reading)
    progress(dm, f"decimating {mesh.n_cells:,} cells")
    small = remeshing.decimate(
        mesh, cells, preserve_boundaries=preserve_boundaries, preserve_patches=preserve_patches
    )
    return write(small, target, overwrite) | sizes(small) | {"n_cells_before": mesh.n_cells}
