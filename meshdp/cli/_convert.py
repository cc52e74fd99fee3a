"""`meshdp convert`."""

from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from meshdp.cli._steps import FileName, read_to_rewrite, sizes, write


def convert(
    source: FileName,
    target: FileName,
    dm: DeviceMesh | None = None,
    *,
    overwrite: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    """Write a mesh in another format, in the same order."""
    mesh = read_to_rewrite(source, target, dm, overwrite, takes_domain=True, **reading)
    return write(mesh, target, overwrite) | sizes(mesh)
