"""meshdp's operations and their first gradients have dense's bits on any split and thread count.

The right answers are stated in each feature's own tests.
"""

import math
from functools import cache

import pytest
import torch

from meshdp import Mesh, calculus, datapipes, primitives, repair, sampling, smoothing, spatial
from meshdp.core.rows import Layout, exact_sums
from meshdp.core.tensor import unwrap
from meshdp.fields import scatter_aggregate
from meshdp.projections import extrude
from meshdp.testing._compare import _flattened
from tests.calculus.meshes import F64, embedded, jittered
from tests.harness.shapes import random_normal
from tests.test_kernels import threads

TURN = {"transform_point_data": ["u"], "transform_cell_data": ["t"]}
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["32", "64"])


def fan(n):
    """Every triangle has one point, so that very many terms meet there."""
    rim = primitives.circle(n, **F64).points
    points = torch.nn.functional.pad(torch.cat([rim, rim[:1] * 0]), (0, 1))
    ids = torch.arange(n - 1)
    return Mesh(points, torch.stack([ids, ids + 1, torch.full_like(ids, n)], 1))


SHAPES = {
    "surface": lambda: primitives.torus(1, 0.4, 17, 9, **F64).slice_cells(slice(3, None)),
    "fan": lambda: fan(400),
    "solid": lambda: primitives.tetrahedral_box(3, **F64),
    "loop": lambda: primitives.circle(71, **F64),
    "sheet in 4D": lambda: embedded(primitives.rectangle(6, 5, **F64), 4)[0],
    "large": lambda: primitives.torus(1, 0.4, 190, 100, **F64).slice_cells(slice(3, None)),
}


@cache
def example(shape, dtype):
    mesh = jittered(SHAPES[shape](), 0.002)
    n, m, d = mesh.n_points, mesh.n_cells, mesh.n_spatial_dims
    patches = torch.arange(m) % 3
    return mesh.with_data(
        {"p": random_normal(n, seed=1), "u": random_normal(n, d, seed=2)},
        {
            "w": random_normal(m, 11, seed=3),
            "t": random_normal(m, d, d, seed=4),
            "patch_id": patches,
        },
        {"v": random_normal(d, seed=5), "s": random_normal(1, seed=6)[0]},
    ).to(dtype)


def on_any(m):
    v, s = m.global_data["v"], m.global_data["s"]
    yield "geometry", lambda: (m.cell_areas, m.cell_centroids, m.point_areas, m.bounds)
    yield "to points", lambda: m.cell_data_to_point_data().point_data
    yield "by area", lambda: m.cell_data_to_point_data(weighting="area").point_data
    yield "to cells", lambda: m.point_data_to_cell_data().cell_data
    yield (
        "aggregates",
        lambda: [
            scatter_aggregate(m.cell_data["w"], m.cells[:, -1], m.points, weights, how)
            for weights, how in ((m.cell_areas, "mean"), (None, "sum"), (None, "max"))
        ],
    )
    yield "integrals", lambda: (m.integrate("u"), m.integrate("w"))
    for key in ("u", "w"):
        for method in ("lsq", "dec"):
            yield f"{method} gradient of {key}", lambda: m.gradient(key, method)  # noqa: B023
    yield "operators", lambda: (m.laplacian("u"), m.divergence("u", gradient_type="extrinsic"))
    yield (
        "forms",
        lambda: (
            calculus.exterior_derivative(m, m.point_data["u"]),
            calculus.exterior_derivative(
                m, m.cell_data["w"], m.n_manifold_dims - 1, transpose=True
            ),
            calculus.hodge_star(m, calculus.exterior_derivative(m, m.point_data["p"]), 1),
        ),
    )
    yield "Gaussian curvature", lambda: m.gaussian_curvature_cells
    yield "quality", lambda: (m.quality_metrics, m.statistics)
    yield (
        "smoothing",
        lambda: (smoothing.smooth_taubin(m, 2).points, smoothing.smooth_field(m, "w", 3)),
    )
    yield (
        "transforms",
        lambda: m.translate(v).scale(v, v, **TURN).transform(torch.outer(v, v), **TURN),
    )
    yield (
        "parts",
        lambda: m.slice_cells([5, 5, 5, 9, 5]).slice_points(slice(2, None)).pad(m.n_points + 300),
    )
    yield "repartition", m.repartition
    yield (
        "facets",
        lambda: (m.get_facet_mesh(data_aggregation="area_weighted"), m.get_boundary_mesh()),
    )
    yield "subdivision", m.subdivide
    yield "sampling", lambda: sampling.sample_surface(m, 500, 0)
    yield "welding", lambda: Mesh.merge([m, m.translate(v * 1e-6), m]).clean(1e-4)
    yield "pipes", lambda: datapipes.SubsampleMesh(40, seed=1)(datapipes.CenterMesh()(m))
    yield "statistics", lambda: datapipes.NormalizeMeshFields(["u", "w"]).fit(m)(m)
    if m.codimension:
        yield "mean curvature", lambda: m.mean_curvature_vertices
        yield "extrusion", lambda: extrude(m, v)
    if m.n_spatial_dims <= 3:
        queries = m.point_data["u"][:200]
        yield (
            "closest",
            lambda: m.sample_data_at_points(queries, "points", project_onto_nearest_cell=True),
        )
        yield (
            "neighbours",
            lambda: (
                spatial.knn(m.points, queries, 9),
                spatial.radius_search(m.points, queries, 0.3, return_distances=True),
            ),
        )
    if m.codimension == 1:
        yield "normals", lambda: (m.cell_normals, m.point_normals, m.compute_point_normals("area"))
        yield "volume and flux", lambda: (m.enclosed_volume, m.integrate_flux("t"))
        loads = {"reference_pressure": s, "center": v, "convention": "body"}
        yield "forces", lambda: calculus.surface_forces(m, "p", "u", **loads)
        yield (
            "distances",
            lambda: (
                spatial.signed_distance_field(m, queries),
                spatial.intersect_rays(m, queries * 3, -queries, max_dist=50).point.nan_to_num(),
            ),
        )
    if m.codimension == 1 and m.n_spatial_dims == 3:
        yield "rotation", lambda: m.rotate(s, v, v, **TURN)
        yield "repair", lambda: repair.repair_mesh(m)
        for name in ("loop", "butterfly"):
            yield name, lambda: m.subdivide(1, name, smooth_fields=True)  # noqa: B023


def outcomes(mesh, full, with_gradient):
    """Each result, and the gradient of a random weighting of each operation's results."""
    variables = {name: x for name, x in _flattened(mesh, "") if x.is_floating_point()}
    for x in variables.values():
        x.requires_grad_(with_gradient)
    for name, operation in on_any(mesh):
        results = dict(_flattened(operation(), name))
        yield from ((key, full(y).detach()) for key, y in results.items())
        if outputs := [y for y in results.values() if y.requires_grad]:
            seeds = [random_normal(*y.shape, 1)[..., 0].to(y.device, y.dtype) for y in outputs]
            found = torch.autograd.grad(outputs, list(variables.values()), seeds, allow_unused=True)
            yield from (
                (f"{name}, d{k}", full(g)) for k, g in zip(variables, found) if g is not None
            )


def differences(ours, theirs):
    ours, theirs = dict(ours), dict(theirs)
    assert ours.keys() == theirs.keys()
    return [
        name for name, x in ours.items() if x.numpy().tobytes() != theirs[name].numpy().tobytes()
    ]


@pytest.fixture(autouse=True)
def only_on_the_cpu(request):
    if request.config.getoption("device") != "cpu":
        pytest.skip("a GPU adds in no fixed order")


@pytest.mark.ranks(3)
@pytest.mark.parametrize("shape", [name for name in SHAPES if name != "large"])
def test_any_split(mode, shape):
    cases = [(torch.float64, True), (torch.float32, True), (torch.float32, False)]
    for dtype, with_gradient in cases[: 3 if shape == "surface" else 1]:
        dense, sharded = example(shape, dtype).clone(), mode.shard(example(shape, dtype).clone())
        assert not differences(*(outcomes(m, mode.full, with_gradient) for m in (sharded, dense)))


@pytest.mark.ranks(0)
@pytest.mark.slow
def test_any_thread_count(mode):
    found = []
    for n in (1, 3):
        with threads(n):
            found.append(list(outcomes(example("large", torch.float32).clone(), mode.full, True)))
    assert not differences(*found)


@pytest.mark.ranks(2, 3)
@each_dtype
@pytest.mark.parametrize("n_rows", [2, 500], ids=["crowded", "spread"])
def test_torchs_scatters_and_the_gradients_of_its_gathers(mode, n_rows, dtype):
    index = torch.randint(n_rows, (2000,))
    for width in ((), (3,), (20,)):
        start, terms = (random_normal(n, *width, dtype=dtype) for n in (n_rows, len(index)))
        spread = index.view(-1, *[1] * len(width)).expand_as(terms)
        expected = start.index_add(0, index, terms)
        ids, rows = mode.shard(index), mode.shard(terms, variant=1)
        for target in (start, mode.shard(start)):
            mode.check(target.index_add(0, ids, rows), expected, 0)
            mode.check(target.clone().scatter_add_(0, mode.shard(spread), rows), expected, 0)
            mode.check(target.index_put((ids,), rows, accumulate=True), expected, 0)
            table = target.clone().requires_grad_()
            table[ids].backward(rows)
            mode.check(table.grad, torch.zeros_like(start).index_add(0, index, terms), 0)


def test_exact_sums_are_right_where_plain_ones_are_not(mode):
    for seed, scale in enumerate((1e-300, 1, 1e300)):
        terms = random_normal(3000, 2, seed=seed) * 10 ** (4 * random_normal(3000, 1) - 16) * scale
        terms = torch.cat([terms, -terms[:2900]])
        index = torch.arange(len(terms)) % 2
        rows, ids = (unwrap(mode.shard(x)) for x in (terms, index))
        found = exact_sums(rows, Layout.of_local(mode.group, len(rows)), ids, 3)
        expected = [[math.fsum(terms[index == i, j].tolist()) for j in range(2)] for i in range(3)]
        mode.check(found, expected, 2**-52)
    odd = torch.tensor(
        [[1, torch.inf, torch.inf, torch.nan, 0], [2, -1e308, -torch.inf, 1, 0]], **F64
    )
    rows = unwrap(mode.shard(odd))
    found = exact_sums(rows, Layout.of_local(mode.group, len(rows)))
    mode.check(found, [[3, torch.inf, torch.nan, torch.nan, 0]], 0)
