"""Each rank rasterises its own cells, and one reduction keeps the nearest colour of each pixel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.kernels import Kernels, chunk_on, launch_scatter
from meshdp.visualization._camera import Camera

# A pixel is one int64, whose high bits are its depth. Below them is the face that covers it, and
# later the rank and the colour. So the least is the nearest, and then the lowest cell.
FACE_BITS = 37
_LEVELS = (1 << 63 - FACE_BITS) - 2
_NOTHING = torch.iinfo(torch.int64).max
_CHUNK = 1 << 16
_TO_LIGHT = (-0.34, -0.5, -0.8)

# From cell ids (n,), their local point ids (n, k) and those points' weights (n, k), to RGB (n, 3).
Paint = Callable[[Tensor, Tensor, Tensor], Tensor]
# From triangles' local point ids (n, 3), to whether the edge opposite each is to be drawn.
Outline = Callable[[Tensor], Tensor] | None


def _on_triangles(
    corners: Tensor, edge_width: float, is_drawn: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Corner weights and brightness, where `corners` are relative to the pixel."""
    after, before = corners.roll(-1, 1), corners.roll(1, 1)
    areas = after[..., 0] * before[..., 1] - after[..., 1] * before[..., 0]
    weights = (areas / areas.sum(1, keepdim=True)).nan_to_num(1 / 3).clamp(0, 1)
    sides = after - before
    normal = torch.linalg.cross(sides[:, 0], sides[:, 1])
    light = corners.new_tensor(_TO_LIGHT)
    facing = ((normal * light).sum(1) / normal.norm(dim=1)).nan_to_num(1).abs()
    brightness = (0.5 + 0.5 * facing / light[2].abs()).clamp(max=1.06)  # face on is exactly 1
    if edge_width:
        gaps = areas.abs() / sides[..., :2].norm(dim=2)
        distance = (gaps if is_drawn is None else gaps.masked_fill(~is_drawn, torch.inf)).amin(1)
        brightness = brightness * (1 - 0.55 * (edge_width / 2 + 0.5 - distance).clamp(0, 1))
    return weights, brightness


def _on_strokes(ends: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """End weights and brightness, where `ends` are relative to the pixel."""
    a, along = ends[:, 0, :2], ends[:, -1, :2] - ends[:, 0, :2]
    t = (-(a * along).sum(1) / along.square().sum(1)).nan_to_num(0).clamp(0, 1)
    off = (a + t[:, None] * along).square().sum(1) / radius**2
    return torch.stack([1 - t, t], 1)[:, : ends.shape[1]], 1 - 0.35 * off


def _depth_buffer(camera: Camera, cells: Tensor, radius: float) -> Tensor:
    kernels = Kernels("meshdp.visualization._raster_kernels")
    out = torch.full(camera.shape, _NOTHING, device=cells.device)
    levels = _LEVELS / (camera.depth + radius)
    inputs: dict[str, Any] = dict(points=camera.points, cells=cells, levels=levels, out=out)
    if cells.shape[1] > 2:
        launch_scatter(kernels.triangles, len(cells), len(out), **inputs)
    else:
        launch_scatter(kernels.strokes, len(cells), len(out), **inputs, radius=radius)
    return out.view(-1)


def rasterize(
    camera: Camera,
    cells: Tensor,
    group: Group,
    paint: Paint,
    radius: float,
    edge_width: float,
    outline: Outline,
) -> Tensor:
    """All ranks' `cells` as RGBA bytes, with each 2 by 2 of the camera's pixels averaged."""
    pixels, (height, width) = _depth_buffer(camera, cells, radius), camera.shape
    n_vertices, shifts = cells.shape[1], pixels.new_tensor([16, 8, 0])
    columns = torch.arange(min(n_vertices, 3), device=cells.device)
    for covered in (pixels != _NOTHING).nonzero()[:, 0].split(chunk_on(cells.device, _CHUNK)):
        depth, face = pixels[covered] >> FACE_BITS, pixels[covered] & (1 << FACE_BITS) - 1
        ids = cells[face[:, None] >> 2, ((face[:, None] & 3) + columns) % n_vertices]
        place = torch.stack([covered % width, covered // width, 0 * covered], 1)
        corners = camera.points[ids] - place[:, None]
        if n_vertices > 2:
            weights, brightness = _on_triangles(
                corners, edge_width, outline(ids) if outline else None
            )
        else:
            weights, brightness = _on_strokes(corners, radius)
        color = (paint(face >> 2, ids, weights) * brightness[:, None]).clamp(0, 1)
        packed = ((255 * color).round().long() << shifts).sum(1)
        pixels[covered] = depth << FACE_BITS | packed
    pixels = group.least(pixels, 24).view(height, width)

    def summed(x: Tensor) -> Tensor:
        return x[::2, ::2] + x[::2, 1::2] + x[1::2, ::2] + x[1::2, 1::2]

    is_covered = pixels != _NOTHING
    colors, count = (pixels * is_covered & 0xFFFFFF).int(), summed(is_covered.int())
    channels = [summed(colors >> shift & 255) // count.clamp(min=1) for shift in (16, 8, 0)]
    return torch.stack([*channels, count * 255 // 4], 2).byte()
