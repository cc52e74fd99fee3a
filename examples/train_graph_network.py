"""Train a graph network to predict a surface field, with each mesh spread over the ranks.

    python examples/train_graph_network.py --ranks 2
    python examples/train_graph_network.py results/ --field pressure --ranks 4 --groups 2

Without a folder it trains on synthetic data: ellipsoids that carry a Newtonian pressure.
"""

import argparse
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

import meshdp
from meshdp import Mesh, primitives
from meshdp.datapipes import CenterMesh, MeshDataset, MeshLoader, NormalizeMeshFields


def write_synthetic_data(folder: Path, n_samples: int = 8, subdivisions: int = 3) -> None:
    """Ellipsoids of different sizes in a wind along +x, with Cp = 2 cos² on the windward side."""
    generator = torch.Generator().manual_seed(0)
    for i in range(n_samples):
        axes = 0.5 + torch.rand(3, dtype=torch.float64, generator=generator)
        mesh = primitives.icosphere(subdivisions - i % 2, dtype=torch.float64).scale(axes)
        mesh.point_data["pressure"] = 2 * mesh.point_normals[:, 0].clamp(max=0) ** 2
        mesh.repartition().save(folder / f"ellipsoid_{i}.mdp")


def mlp(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.LayerNorm(width)
    )


class GraphNetwork(nn.Module):
    """Ordinary PyTorch: nothing here knows that the mesh may be sharded."""

    def __init__(self, width: int = 32, depth: int = 2) -> None:
        super().__init__()
        self.encode = mlp(6, width)
        self.messages = nn.ModuleList(mlp(2 * width + 3, width) for _ in range(depth))
        self.updates = nn.ModuleList(mlp(2 * width, width) for _ in range(depth))
        self.decode = nn.Linear(width, 1)

    def forward(self, points: Tensor, normals: Tensor, edges: Tensor) -> Tensor:
        x = self.encode(torch.cat([points, normals], 1))
        offsets = points[edges].diff(dim=1).squeeze(1)
        for message, update in zip(self.messages, self.updates):
            sent = message(torch.cat([x[edges].flatten(1), offsets], 1))
            received = torch.zeros_like(x).index_add_(0, edges[:, 0], sent)
            x = x + update(torch.cat([x, received], 1))
        return self.decode(x).squeeze(1)


def loss_of(model: nn.Module, mesh: Mesh, field: str) -> Tensor:
    edges = torch.stack(mesh.get_point_to_points_adjacency().expand_to_pairs(), 1)
    return F.mse_loss(model(mesh.points, mesh.point_normals, edges), mesh.point_data[field])


def train(
    dm: DeviceMesh | None,
    folder: Path,
    field: str = "pressure",
    steps: int = 20,
    groups: int = 1,
    dtype: torch.dtype = torch.float32,
    accumulate: int = 1,
) -> list[float]:
    """Each step's loss, averaged over its samples: `accumulate` of them in each of the `groups`."""
    device = "cpu" if dm is None else dm.device_type
    torch.manual_seed(0)
    model: nn.Module = GraphNetwork().to(device, dtype)
    data_parallel = None
    if dm is not None and groups > 1:
        grid = init_device_mesh(
            device, (groups, dm.size() // groups), mesh_dim_names=("data", "mesh")
        )
        dm, data_parallel = grid["mesh"], grid["data"]
        model = nn.parallel.DistributedDataParallel(model, process_group=data_parallel.get_group())

    options = {"device_mesh": dm, "fields": [field], "dtype": dtype}
    normalize = NormalizeMeshFields([field], "points").fit(MeshDataset(folder, **options))
    dataset = MeshDataset(folder, [CenterMesh(), normalize], **options)
    loader = MeshLoader(
        dataset, accumulate, shuffle=True, data_parallel=data_parallel, collate_fn=list
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    losses: list[float] = []
    while len(losses) < steps:
        for meshes in loader:
            loss = torch.stack([loss_of(model, mesh, field) for mesh in meshes]).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if data_parallel is not None:
                loss = meshdp.ShardTensor.from_local(loss.detach()[None], data_parallel).mean()
            losses.append(loss.item())
            if len(losses) == steps:
                break
    return losses


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="surfaces with a scalar point field")
    parser.add_argument("--field", default="pressure")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--groups", type=int, default=1, help="data-parallel groups of ranks")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args(argv)
    if args.groups < 1 or args.ranks % args.groups:
        parser.error("--groups must divide --ranks")
    with tempfile.TemporaryDirectory() as scratch:
        if args.folder is None:
            write_synthetic_data(Path(scratch))
        job = args.folder or Path(scratch), args.field, args.steps, args.groups
        losses = meshdp.launch(train, args.ranks, *job, device=args.device)
    for step in sorted({*range(0, len(losses), 10), len(losses) - 1}):
        print(f"step {step:4d}  loss {losses[step]:.5f}")


if __name__ == "__main__":
    main()
