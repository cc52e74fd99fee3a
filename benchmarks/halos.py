"""Halo sizes and neighbours for many parts, counted on the partition with no communication."""

import torch

from benchmarks.measure import print_table
from meshdp import Mesh

_PROJECTED_CELLS = 500e6


def _owners(ids: torch.Tensor, total: int, parts: int) -> torch.Tensor:
    base, extra = divmod(total, parts)
    ends = torch.tensor([base + (part < extra) for part in range(parts)]).cumsum(0)
    return torch.bucketize(ids, ends, right=True)


def count(title: str, mesh: Mesh) -> None:
    """For `points[cells]`, in float32, on even shards of the repartitioned mesh."""
    mesh, rows = mesh.repartition(), []
    # A part's boundary grows as its size to the power (d - 1) / d.
    growth = (_PROJECTED_CELLS / mesh.n_cells) ** (1 - 1 / mesh.n_manifold_dims)
    for parts in (8, 32, 128, 512):
        owner = _owners(mesh.cells, mesh.n_points, parts)
        user = _owners(torch.arange(mesh.n_cells), mesh.n_cells, parts)[:, None].expand_as(owner)
        ghosts = (user * mesh.n_points + mesh.cells)[owner != user].unique()
        user, owner = ghosts // mesh.n_points, _owners(ghosts % mesh.n_points, mesh.n_points, parts)
        links = (user * parts + owner).unique()
        most_bytes = 12 * int(user.bincount().max())
        rows.append(
            [
                parts,
                f"{len(ghosts) / mesh.n_points:.1%}",
                f"{most_bytes / 1e3:.0f}",
                int((links // parts).bincount().max()),
                f"{most_bytes * growth / 1e6:.2f}",
            ]
        )
    header = [
        "parts",
        "ghosts",
        "most kB a rank",
        "most neighbours",
        "MB at 500M cells",
    ]
    print_table(f"Halos: {title}, {mesh.n_cells:,} cells", header, rows)
