"""Fit a small transformer over all cells of one surface, with the sequence spread over the ranks.

    python examples/train_attention.py --ranks 3 --bf16
    python examples/train_attention.py car.vtp --field pressure --cells 20000

Without a file it fits the analytic pressure on a sphere in Stokes flow.
"""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

import meshdp
from meshdp import Mesh, primitives
from meshdp.datapipes import CenterMesh, SubsampleMesh


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(x).view(len(x), 3, self.heads, -1).permute(1, 2, 0, 3)
        attended = F.scaled_dot_product_attention(q, k, v)  # keys and values go round the ring
        x = x + self.join(attended.transpose(0, 1).flatten(1))
        return x + self.feed(x)


def fit(
    mesh: Mesh, field: str = "pressure", steps: int = 20, bf16: bool = False
) -> tuple[list[float], nn.Module]:
    """Each step's loss, and the model with the last step's gradients."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 32), Block(32, 4), Block(32, 4), nn.Linear(32, 1))
    model.to(mesh.device)
    features = torch.cat([mesh.cell_centroids / mesh.points.std(), mesh.cell_normals], 1)
    target = mesh.cell_data[field]
    target = (target - target.mean()) / target.std()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)
    losses = []
    for _ in range(steps):
        with torch.autocast(mesh.device.type, torch.bfloat16, enabled=bf16):
            loss = F.mse_loss(model(features).squeeze(1), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, model


def run(dm: DeviceMesh | None, args: argparse.Namespace) -> list[float]:
    if args.file is None:
        mesh = primitives.stokes_sphere(3, device_mesh=dm)
    else:
        mesh = meshdp.read(args.file, dm, fields=[args.field], dtype=torch.float32)
    if args.field not in mesh.cell_data:
        mesh = mesh.point_data_to_cell_data()
    mesh = SubsampleMesh(n_cells=min(args.cells, mesh.n_cells))(CenterMesh()(mesh))
    return fit(mesh, args.field, args.steps, args.bf16)[0]


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help="a surface with a scalar field")
    parser.add_argument("--field", default="pressure")
    parser.add_argument("--cells", type=int, default=2000, help="the most cells to attend over")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    losses = meshdp.launch(run, args.ranks, args, device=args.device)
    print(f"loss {losses[0]:.5f} at first, {losses[-1]:.5f} after {len(losses)} steps")


if __name__ == "__main__":
    main()
