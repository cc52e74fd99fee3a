import itertools
from unittest import mock

import pytest
import torch

from meshdp import Mesh, MeshError, primitives
from meshdp.calculus import _derivatives
from meshdp.core.operators import corners
from tests.calculus.meshes import (
    F64,
    blob,
    check_derivatives,
    embedded,
    faulty,
    loop,
    rotation,
    sheet,
    solid,
    tensor,
    wire,
    without_cells,
)
from tests.harness.shapes import mesh_of, random_normal, shuffled, square

SOURCES, METHODS, TYPES = ("points", "cells"), ("lsq", "dec"), ("intrinsic", "extrinsic")


def positions(mesh, source):
    return mesh.points if source == "points" else mesh.to(torch.float64).cell_centroids


def position_gradient(mesh, source, *options):
    return mesh.gradient(positions(mesh, source), *options, data_source=source)


def test_linear_fields_are_exact_on_flat_and_volume_meshes(mode):
    segments = Mesh(tensor([[0], [0.1], [0.5], [0.6], [1]]), [[0, 1], [2, 1], [2, 3], [3, 4]])
    shapes = [(segments, 1), (segments, 3), (sheet(), 2), (sheet(), 3), (sheet(), 4), (solid(), 3)]
    for flat, n_dims in shapes:
        dense, projector = embedded(flat, n_dims)
        mesh, slopes = mode.shard(dense), random_normal(n_dims, 2, 2)
        for source, method in itertools.product(SOURCES, METHODS):
            field = torch.einsum("ni,ijk->njk", positions(dense, source), slopes) + 3
            expected = torch.einsum("hi,ijk->hjk", projector, slopes).expand(len(field), -1, -1, -1)
            for kind in TYPES[: 1 + (mesh.codimension > 0)]:
                mode.check(mesh.gradient(mode.shard(field), method, kind, source), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])
def test_boundary_layers_of_aspect_ratio_1e5(mode, dtype):
    box, rectangle = primitives.tetrahedral_box(2, **F64), primitives.rectangle(4, 4, **F64)
    caps = mesh_of([[0, 0], [1, 0], [0.4, 1], [1.5, 1]], [[0, 1, 2], [1, 3, 2]])  # no short edge
    for flat, n_dims in [(box, 3), (rectangle, 2), (rectangle, 3), (caps, 2), (caps, 3)]:
        stretch = tensor([1, 1, 1e-5][-flat.n_spatial_dims :])
        dense, projector = embedded(shuffled(Mesh(flat.points * stretch, flat.cells)), n_dims)
        mesh = mode.shard(dense.to(dtype))
        # Rounding to float32 tilts a sliver out of its plane, which changes the right answer.
        is_tilted = dtype == torch.float32 and dense.codimension
        tolerance = 1e-2 if is_tilted else 1e-6 if dtype == torch.float32 else 1e-10
        for options in [("points", "lsq"), ("points", "dec"), ("cells", "lsq")][
            : 2 + (flat is not caps)
        ]:
            found = position_gradient(mesh, *options)
            assert found.dtype == positions(mesh, options[0]).dtype
            mode.check(found, projector.expand(len(found), -1, -1), tolerance)


def test_wall_normal_slope_in_a_curved_boundary_layer(mode):
    grid = primitives.rectangle(12, 6, **F64)
    angle, height = grid.points[:, 0] * 0.6, grid.points[:, 1] * 3e-6
    outward = torch.stack([angle.cos(), angle.sin()], 1)
    mesh = mode.shard(Mesh(outward * (1 + height[:, None]), grid.cells))
    field = height + 0.3 * angle**2
    found = mode.full(mesh.gradient(mode.shard(field)))
    mode.check((found * outward).sum(1), torch.ones_like(angle), 0.02)
    found = mode.full(mesh.gradient(mode.shard(field[grid.cells].mean(1))))
    mode.check((found * outward[grid.cells].mean(1)).sum(1), torch.ones(144, **F64), 0.05)


def test_creases_and_knife_edges_are_exact(mode):
    cube = mode.shard(shuffled(primitives.box_surface((2, 3, 4), **F64)))
    flat = primitives.rectangle(4, 3, **F64)
    x, y = (flat.points - 0.5).unbind(1)
    knife = mode.shard(Mesh(torch.stack([x.abs(), y, 0.02 * x], 1), flat.cells))
    for mesh, source, rows in [
        (cube, "points", slice(None)),
        (cube, "cells", slice(None)),
        (knife, "points", (x == 0) & (y.abs() < 0.5)),
    ]:
        normals = mode.full(mesh.point_normals if source == "points" else mesh.cell_normals)[rows]
        expected = torch.eye(3) - normals[:, :, None] * normals[:, None]
        mode.check(mode.full(position_gradient(mesh, source))[rows], expected)
    assert position_gradient(knife, "cells").norm(dim=1).max() < 1 + 1e-9


def test_winding_and_baffles_do_not_spoil_the_tangent_plane(mode):
    sphere = primitives.icosphere(2, **F64)
    flips = random_normal(sphere.n_cells, 1) > 0
    mixed = torch.where(flips, sphere.cells.flip(1), sphere.cells)
    expected = torch.eye(3) - sphere.points[:, :, None] * sphere.points[:, None]
    for cells in (mixed, torch.cat([sphere.cells, sphere.cells.flip(1)])):
        mesh = mode.shard(Mesh(sphere.points, cells))
        mode.check(position_gradient(mesh, "points"), expected, 0.12)


def test_rank_deficient_stencils_give_the_shortest_gradient(mode):
    for dtype in (torch.float32, torch.float64):
        along = rotation(3)[0]
        needles = Mesh(tensor([0, 1, 2.5, 3])[:, None] * along, [[0, 1, 2], [1, 3, 2]]).to(dtype)
        found = position_gradient(mode.shard(needles), "points")
        mode.check(found, torch.outer(along, along).expand(4, 3, 3))
        pair = position_gradient(mode.shard(square(dtype)), "cells")
        mode.check(pair, tensor([[1, -1, 0], [-1, 1, 0], [0, 0, 0]]).expand(2, 3, 3) / 2)
        tilted, projector = embedded(sheet(), 3)
        tilted = mode.shard(tilted.translate([5, 0, 0]).to(dtype))
        found = tilted.gradient((tilted.points**2).sum(1), "lsq", "extrinsic")
        normal_part = mode.full(found).double() @ (torch.eye(3) - projector)
        assert normal_part.abs().max() < 1e-3


def test_degenerate_and_empty_meshes_stay_finite(mode):
    for dense in (faulty(), without_cells(3), without_cells(0)):
        mesh = mode.shard(dense)
        points = mesh.points.requires_grad_()
        results = [position_gradient(mesh, *o) for o in itertools.product(SOURCES, METHODS)]
        results += [position_gradient(mesh, "points", "lsq", "extrinsic"), mesh.laplacian(points)]
        assert all(x.isfinite().all() for x in results)
        sum(x.square().sum() for x in results).backward()
        assert points.grad.isfinite().all()
    found = mode.full(position_gradient(mode.shard(faulty()), "points"))
    mode.check(found[:3], torch.diag(tensor([1, 1, 0])).expand(3, 3, 3))
    assert not found[5:].any()


def test_gradient_converges_on_a_sphere(mode):
    errors = {}
    for level in (2, 3):
        mesh = mode.shard(primitives.icosphere(level, **F64))
        for source, method in itertools.product(SOURCES, METHODS):
            x = mode.full(positions(mesh, source))
            x = x / x.norm(dim=1, keepdim=True)
            exact = torch.stack([x[:, 1], x[:, 0], 0 * x[:, 0]], 1) - 2 * x[:, :1] * x[:, 1:2] * x
            found = mesh.gradient(mode.shard(x[:, 0] * x[:, 1]), method, data_source=source)
            errors.setdefault((source, method), []).append((mode.full(found) - exact).norm(dim=1))
    for coarse, fine in errors.values():
        assert fine.mean() < 0.5 * coarse.mean() and fine.max() < 0.05


def test_scale_and_distance_from_the_origin_do_not_matter(mode):
    dense = blob()
    field = dense.points[:, 0] ** 2
    expected = dense.gradient(field), dense.laplacian(field)
    for factor, dtype in itertools.product((1e-9, 1e9), (torch.float32, torch.float64)):
        mesh = mode.shard(dense.scale(factor).to(dtype))
        mode.check(mesh.gradient(mode.shard(field.to(dtype))), expected[0] / factor)
        mode.check(mesh.laplacian(mode.shard(field.to(dtype))), expected[1] / factor**2)
    far = mode.shard(Mesh(sheet().points + 4.75e6, sheet().cells))
    mode.check(position_gradient(far, "points"), torch.eye(2, **F64).expand(25, 2, 2))


def test_divergence_and_curl(mode):
    matrix = random_normal(3, 3)
    spin = matrix - matrix.T
    mesh, flat, sphere = mode.shard(solid()), mode.shard(sheet()), mode.shard(blob())
    field = mesh.points @ matrix.to(mode.device)
    mode.check(mesh.divergence(field), matrix.trace().expand(27))
    mode.check(mesh.curl(field), torch.stack([spin[1, 2], spin[2, 0], spin[0, 1]]).expand(27, 3))
    stress = torch.stack([field, 2 * field], 2)
    mode.check(mesh.divergence(stress, "dec"), matrix.trace() * tensor([1, 2]).expand(27, 2))
    field = flat.cell_centroids @ matrix[:2, :2].to(mode.device)
    mode.check(flat.curl(field), spin[0, 1].expand(32))
    mode.check(sphere.divergence(sphere.points), [2.0] * 42)
    mode.check(sphere.divergence(sphere.points, gradient_type="extrinsic"), [3.0] * 42, 1e-10)


def test_divergence_theorem(mode):
    mesh = mode.shard(solid(3))
    field, skin = mesh.points.sin() * mesh.points.roll(1, 1), mesh.get_boundary_mesh()
    mode.check(mesh.integrate(mesh.divergence(field, "dec")), skin.integrate_flux(field))


def test_kernels_match_their_formulas_and_ranks_match_dense(mode):
    for dense in (
        blob(),
        sheet(),
        solid(),
        faulty(),
        primitives.mobius_strip(n_around=9, n_across=2, **F64),
    ):
        mesh, twin = mode.shard(dense), Mesh(dense.points, dense.cells)
        for source, method, kind in itertools.product(SOURCES, METHODS, TYPES):
            field = random_normal(len(positions(dense, source)), 2)
            found = mesh.gradient(mode.shard(field), method, kind, source)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(corners, "KERNEL_DTYPES", ())
                expected = twin.gradient(field, method, kind, source)
            mode.check(found, expected, 1e-11)


def test_gradients_are_differentiable_in_points_and_fields(mode):
    for mesh, source, method, kind, second in [
        (blob(), "points", "lsq", "intrinsic", True),
        (blob(), "points", "lsq", "extrinsic", False),
        (blob(), "points", "dec", "intrinsic", False),
        (blob(), "cells", "dec", "intrinsic", False),
        (sheet(), "cells", "lsq", "intrinsic", False),
        (solid(), "points", "lsq", "intrinsic", False),
        (wire(), "points", "lsq", "intrinsic", False),
        (wire(), "cells", "lsq", "intrinsic", False),
        (loop(), "points", "dec", "intrinsic", False),
    ]:
        field = random_normal(len(positions(mesh, source)), 2)
        options = method, kind, source
        check_derivatives(mode, lambda m, u, o=options: m.gradient(u, *o), mesh, field, second)
    # With fixed points the backward pass is the cached operator's transpose.
    mesh, field = mode.shard(blob()), mode.leaf(random_normal(42))
    probe, other = mode.shard(random_normal(42, 3, seed=1)), mode.shard(random_normal(42, seed=2))
    (mesh.gradient(field) * probe).sum().backward()
    mode.check(mode.full(field.grad * other).sum(), mode.full(mesh.gradient(other) * probe).sum())


def test_field_dtypes_and_stale_weights(mode):
    mesh = mode.shard(primitives.rectangle(2, 2, size=2))
    x = mesh.points[:, 0].clone()
    for field, dtype, slope in [
        (x.long(), torch.float64, 1),
        (x.bfloat16(), torch.float32, 1),
        (x * 1j, torch.complex64, 1j),
    ]:
        found = mesh.gradient(field)
        assert found.dtype == dtype
        mode.check(found, torch.tensor([[slope, 0]] * 9, dtype=dtype), 1e-6)
    assert mesh.gradient(mesh.points[:, :0]).shape == (9, 2, 0)
    mesh.points *= 2
    mode.check(mesh.gradient(x), [[0.5, 0]] * 9)


def test_compute_derivatives_adds_nested_fields(mode):
    dense = sheet()
    point_data = {"p": dense.points[:, 0], "flow": {"u": dense.points}, "n": torch.arange(25)}
    mesh = mode.shard(dense.with_data(point_data, {"t": dense.cell_centroids[:, 1]}))
    everything = mesh.compute_point_derivatives()
    added = set(everything.point_data.keys(True, True)) - set(mesh.point_data.keys(True, True))
    assert added == {"p_gradient", ("flow", "u_gradient")}
    mode.check(everything.point_data["p_gradient"], [[1.0, 0]] * 25)
    for keys in (("flow", "u"), "flow", ["p", ("flow", "u")], ("p", "flow")):
        found = mesh.compute_point_derivatives(keys).point_data["flow", "u_gradient"]
        mode.check(found, torch.eye(2).expand(25, 2, 2))
    mode.check(mesh.compute_cell_derivatives("t").cell_data["t_gradient"], [[0, 1.0]] * 32)
    for message, call in {
        "overwrite_keys": lambda: everything.compute_point_derivatives("p"),
        "no field 'q'": lambda: mesh.compute_cell_derivatives(["q"]),
        "method must": lambda: mesh.gradient("p", "fem"),
        "gradient_type must": lambda: mesh.gradient("p", gradient_type="both"),
        r"shape \(n, 2": lambda: mesh.divergence("p"),
        "no field 't'": lambda: mesh.laplacian("t", "points"),
        "point cloud": lambda: Mesh(mesh.points).gradient(mesh.points, "dec"),
    }.items():
        with pytest.raises(MeshError, match=message):
            call()


def test_a_gradient_of_very_many_points_keeps_no_weights_and_has_the_same_bits(mode):
    for dense in (
        primitives.torus(1, 0.4, 9, 7),
        primitives.disk(3),
        primitives.tetrahedral_box(2),
    ):
        field = dense.points.sin().flip(1)
        expected = dense.gradient(field)
        with (
            mock.patch("meshdp.calculus._derivatives.MOST_KEPT", 0),
            mock.patch("meshdp.calculus._fit.RUN", 5),
            mock.patch("meshdp.calculus._derivatives.fit_weights", side_effect=AssertionError),
        ):
            found = mode.shard(dense.clone()).gradient(mode.shard(field))
        mode.check(found, expected, 0)


def test_a_large_fit_keeps_its_weights_once_it_is_repeated(mode):
    mesh = mode.shard(primitives.disk(4, dtype=torch.float64))
    field, slope = 3 * mesh.points[:, 0], torch.zeros(mesh.n_points, mesh.n_spatial_dims)
    slope[:, 0] = 3
    with (
        mock.patch.object(_derivatives, "ALWAYS_KEPT", 0),
        mock.patch.object(_derivatives, "fit_weights", wraps=_derivatives.fit_weights) as built,
    ):
        for n_built in (mode.device.type != "cpu", 1, 1):
            mode.check(mesh.gradient(field), slope)
            assert built.call_count == n_built
