"""What Warp's own mesh queries and plain torch do for the triangle rows on a GPU.

Each entry has a peer's name, its call, and what of meshdp's result it must match.
"""

import torch
import torch.nn.functional as F
import warp as wp

wp.config.log_level = wp.LOG_WARNING
Vectors, Floats = wp.array(dtype=wp.vec3), wp.array(dtype=float)


@wp.kernel(enable_backward=False)
def _signed(mesh: wp.uint64, queries: Vectors, out: Floats):
    i = wp.tid()
    hit = wp.mesh_query_point_sign_winding_number(mesh, queries[i], 1.0e30)
    out[i] = hit.sign * wp.length(queries[i] - wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v))


@wp.kernel(enable_backward=False)
def _closest(mesh: wp.uint64, queries: Vectors, out: Floats):
    i = wp.tid()
    hit = wp.mesh_query_point_no_sign(mesh, queries[i], 1.0e30)
    out[i] = wp.length(queries[i] - wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v))


@wp.kernel(enable_backward=False)
def _rays(mesh: wp.uint64, origins: Vectors, directions: Vectors, out: Floats):
    i = wp.tid()
    hit = wp.mesh_query_ray(mesh, origins[i], directions[i], 1.0e30)
    out[i] = wp.where(hit.result, float(hit.face), -1.0)


def _query(kernel, case, *vectors):
    points, ids = wp.from_torch(case.points, wp.vec3), wp.from_torch(case.cells.int().view(-1))
    mesh = wp.Mesh(points, ids, support_winding_number=kernel is _signed)
    out = case.points.new_empty(len(case.queries))
    given = [wp.from_torch(x, wp.vec3) for x in vectors]
    wp.launch(kernel, len(out), [mesh.id, *given, wp.from_torch(out)], device=points.device)
    wp.synchronize_device(points.device)
    return out


def _crosses(case):
    a, b, c = case.points[case.cells].unbind(1)
    return torch.linalg.cross(b - a, c - a)


def _areas_and_normals(case):
    lengths = (crosses := _crosses(case)).norm(dim=1, keepdim=True)
    return lengths[:, 0] / 2, crosses / lengths


def _at_points(case, values):
    sums = values.new_zeros(len(case.points), values.shape[1])
    for corner in case.cells.unbind(1):
        sums.index_add_(0, corner, values)
    return sums


def point_normals(case):
    return F.normalize(_at_points(case, _crosses(case)), eps=0)


def _cell_to_point(case):
    sums = _at_points(case, F.pad(case.cell_field, (0, 1), value=1))
    return sums[:, :-1] / sums[:, -1:]


def _edge_keys(case):
    a, b = case.cells, case.cells.roll(-1, 1)
    return (torch.minimum(a, b) * len(case.points) + torch.maximum(a, b)).view(-1)


def point_pairs(case):
    a, b, n = case.cells.view(-1), case.cells.roll(-1, 1).view(-1), len(case.points)
    keys = torch.cat([a * n + b, b * n + a]).unique()
    return keys // n, keys % n


def _cell_neighbours(case):
    """Of a closed manifold surface only, where each edge has two sides."""
    sides = _edge_keys(case).argsort().view(-1, 2)
    across = torch.empty_like(case.cells).view(-1).index_put_((sides,), sides.flip(1) // 3)
    return across.view(-1, 3).sort(1).values.view(-1)


def _smoothed(case, relaxation=0.01):
    (rows, columns), x = point_pairs(case), case.points
    counts = torch.bincount(rows, minlength=len(x))[:, None]
    for _ in range(20):
        x = x.lerp(torch.zeros_like(x).index_add_(0, rows, x[columns]) / counts, relaxation)
    return x


def _nearest(case):
    blocks = case.queries.split(4096)
    return torch.cat([torch.cdist(x, case.points).topk(8, largest=False)[0] for x in blocks])


PEERS = {
    "areas and normals": ("torch", lambda c: _areas_and_normals(c)[1], lambda x: x[1]),
    "area-weighted point normals": ("torch", point_normals, lambda x: x),
    "cell to point": ("torch", _cell_to_point, lambda x: x),
    "point adjacency": ("torch", lambda c: point_pairs(c)[1], lambda x: x.indices),
    "cell adjacency": ("torch", _cell_neighbours, lambda x: x.indices),
    "watertight": (
        "torch",
        lambda c: (_edge_keys(c).unique(return_counts=True)[1] == 2).all().item(),
        lambda x: x,
    ),
    "20 uniform smoothing steps": ("torch", _smoothed, lambda x: x),
    "weld soup": (
        "torch",
        lambda c: len(c.soup.points.unique(dim=0, return_inverse=True)[0]),
        lambda x: x.n_points,
    ),
    "signed distance": ("Warp", lambda c: _query(_signed, c, c.queries), lambda x: x),
    "closest points": ("Warp", lambda c: _query(_closest, c, c.queries), lambda x: x.distance),
    "rays": ("Warp", lambda c: _query(_rays, c, c.queries, c.directions), lambda x: x.cell),
    "8 nearest": ("torch", _nearest, lambda x: x.distances),
}
