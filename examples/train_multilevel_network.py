"""Train a graph network that pools a mesh through coarser levels, and unpools it again.

    python examples/train_multilevel_network.py --ranks 2

The data is synthetic. A few points of a torus are marked, and the network predicts each point's
distance to the nearest mark. That is many edges away, so a message reaches it only through the
coarse levels: run it with --levels 0 to compare.
"""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

import meshdp
from meshdp import Mesh, primitives, sampling, spatial
from meshdp.fields import scatter_aggregate
from meshdp.remeshing import Level, coarsen


class Exchange(nn.Module):
    """One round of messages, both ways along each segment of an edge graph."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = nn.Sequential(
            nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, width)
        )

    def forward(self, x: Tensor, graph: Mesh) -> Tensor:
        edges = torch.cat([graph.cells, graph.cells.flip(1)])
        return x + scatter_aggregate(self.message(x[edges].flatten(1)), edges[:, 0], x)


class MultilevelNetwork(nn.Module):
    """A U-Net on graphs. Nothing here knows that the mesh may be sharded."""

    def __init__(self, n_levels: int, width: int = 16) -> None:
        super().__init__()
        self.encode, self.decode = nn.Linear(1, width), nn.Linear(width, 1)
        self.down = nn.ModuleList(Exchange(width) for _ in range(n_levels + 1))
        self.up = nn.ModuleList(Exchange(width) for _ in range(n_levels))

    def forward(self, marks: Tensor, graph: Mesh, levels: list[Level]) -> Tensor:
        x, finer = self.down[0](self.encode(marks[:, None]), graph), []
        for exchange, level in zip(self.down[1:], levels):
            finer.append((x, graph))
            graph = level.mesh
            pooled = scatter_aggregate(x, level.cluster, graph.points, aggregation="max")
            x = exchange(pooled, graph)
        for exchange, level in zip(self.up, reversed(levels)):
            skipped, graph = finer.pop()
            x = exchange(skipped + x[level.cluster], graph)  # unpooling is a look-up
        return self.decode(x).squeeze(1)


def train(
    dm: DeviceMesh | None,
    n_levels: int = 3,
    steps: int = 100,
    n_around: int = 96,
    dtype: torch.dtype = torch.float32,
) -> list[float]:
    """Each step's mean squared error, as a share of the target's variance."""
    mesh = primitives.torus(n_major=n_around, n_minor=n_around // 4, dtype=dtype, device_mesh=dm)
    marked = mesh.points[sampling.farthest_points(mesh.points, 3)]
    distance = spatial.knn(marked, mesh.points, 1).distances[:, 0]
    marks, target = 5 * (distance == 0).to(dtype), (distance - distance.mean()) / distance.std()
    graph = mesh.to_edge_graph()
    levels = coarsen(mesh, 0.25, levels=n_levels) if n_levels else []

    torch.manual_seed(0)
    model = MultilevelNetwork(n_levels).to(mesh.device, dtype)
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=1e-2), []
    for _ in range(steps):
        loss = F.mse_loss(model(marks, graph, levels), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--levels", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args(argv)
    losses = meshdp.launch(train, args.ranks, args.levels, args.steps, device=args.device)
    for step in sorted({*range(0, len(losses), 20), len(losses) - 1}):
        print(f"step {step:4d}  loss {losses[step]:.4f}")


if __name__ == "__main__":
    main()
