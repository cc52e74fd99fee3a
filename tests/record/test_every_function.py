"""Every public function, method and transform takes polygons or polyhedra, and a domain."""

import inspect
import math
import pkgutil
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import pytest
import torch
from tensordict import TensorDict

import meshdp
from meshdp import DomainMesh, Mesh, MeshError, PolyMesh, datapipes, primitives
from meshdp.core.cells import noting
from meshdp.faces import with_patches

F64 = {"dtype": torch.float64}
PROBES = torch.tensor([[0.3, 0.2, 0.1], [0.6, 0.7, 0.75]], **F64)
UP = torch.tensor([0, 0, 1.0], **F64)


def with_fields(mesh):
    """`x` and `r` on points, `p = x` on cells, and a patch on each side of x = 1/2."""
    x = mesh.cell_centroids[:, 0]
    points = {"x": mesh.points[:, 0].clone(), "r": mesh.points.clone()}
    cells = {"p": x.clone(), "patch_id": (x > 0.5).long()}
    return mesh.replace(point_data=points, cell_data=cells, patch_names=["near", "far"])


@cache
def shape(name):
    """The unit cube as bricks, its skin of 24 squares, or its floor of 16."""
    if name == "square":
        return meshdp.projections.project(shape("floor"), 2)
    if name == "bricks":
        return with_fields(primitives.polyhedral_box(2, **F64))
    if name == "walled":
        skin = shape("bricks").get_boundary_mesh()
        floor = skin.slice_cells(skin.cell_centroids[:, 2] == 0)
        types = dict.fromkeys(floor.patch_names, "wall")
        return with_patches(shape("bricks"), noting(floor, patch_types=types))
    skin = primitives.hexahedral_box(4 if name == "floor" else 2, **F64).get_boundary_mesh()
    if name == "floor":
        skin = skin.slice_cells(skin.cell_centroids[:, 2] == 0).flip_normals()
    if name == "open":
        skin = skin.slice_cells(torch.arange(1, 24))
    return with_fields(skin.clean())


class Case(NamedTuple):
    shape: str
    read: Any  # takes the result to a value
    answer: Any  # that value, or a function of the mesh that gives it
    args: Any = ()  # the arguments after the mesh, or a function of the mesh that gives them
    tolerance: float = 1e-9
    options: Any = None  # likewise, the arguments that have names


def same(x):
    return x


def total(x):
    return x.sum(0)


def largest(x):
    return x.abs().max()


def size(mesh):
    return mesh.cell_areas.sum()


def own_size(mesh):
    assert isinstance(mesh, PolyMesh)
    return size(mesh)


def mended(result):
    return own_size(result[0])


def n_links(adjacency):
    return len(adjacency.indices)


def highest(mesh):
    assert isinstance(mesh, PolyMesh)
    return mesh.bounds[1]


def field(*key):
    return lambda mesh: getattr(mesh, key[0])[key[1:]]


def each_point(value):
    return lambda mesh: torch.tensor(value, **F64).expand(mesh.n_points, *torch.tensor(value).shape)


def lifted(mesh):
    return mesh.points * 0 + UP.to(mesh.device)


def wind(mesh):
    return (mesh.cell_centroids * 0 + UP.to(mesh.device),)


def doubled(mesh):
    return (2 * mesh.points,)


def on_the_rim(mesh):
    return {"fixed": meshdp.boundaries.get_boundary_vertices(mesh), "values": "x"}


n_cells, n_points = attrgetter("n_cells"), attrgetter("n_points")
CORNERS = torch.cartesian_prod(*[torch.tensor([0, 1.0], **F64)] * 3)
HALF = ([0.3, 0, 0], [1, 0, 0])
CASES = {
    "boundaries.feature_edges": Case("skin", len, 24),
    "boundaries.feature_vertices": Case("skin", total, 20),
    "boundaries.get_boundary_cells": Case("floor", total, 12),
    "boundaries.get_boundary_edges": Case("floor", len, 16),
    "boundaries.get_boundary_mesh": Case("bricks", own_size, 6.0),
    "boundaries.get_boundary_vertices": Case("floor", total, 16),
    "boundaries.is_manifold": Case("skin", same, True),
    "boundaries.is_watertight": Case("open", same, False),
    "calculus.compute_cell_derivatives": Case(
        "bricks", lambda m: m.cell_data["p_gradient"].mean(0), [1.0, 0, 0], ("p",)
    ),
    "calculus.compute_point_derivatives": Case(
        "bricks", field("point_data", "x_gradient"), each_point([1, 0, 0]), ("x",)
    ),
    "calculus.curl": Case("bricks", largest, 0.0, ("r",)),
    "calculus.divergence": Case("bricks", same, each_point(3), ("r",)),
    "calculus.exterior_derivative": Case("skin", largest, 0.5, lambda m: (m.point_data["x"],)),
    "calculus.face_flux": Case("bricks", same, lambda m: m.faces.area_vectors[:, 2], wind),
    "calculus.gradient": Case("bricks", same, each_point([1, 0, 0]), ("x",)),
    "calculus.hodge_star": Case("skin", total, 3.0, lambda m: (m.point_data["x"],)),
    "calculus.integrate": Case("bricks", same, 0.5, ("p",)),
    "calculus.integrate_flux": Case("skin", same, 3.0, ("r",)),
    "calculus.interpolate_to_faces": Case("bricks", largest, 1.0, wind),
    "calculus.laplacian": Case(
        "floor", lambda x: x[shape("floor").points[:, 0] == 0.5], [0.0] * 5, ("x",)
    ),
    "calculus.q_criterion": Case("bricks", same, each_point(3), ("r",)),
    "calculus.simplices": Case("skin", len, 48, (1,)),
    "calculus.surface_forces": Case("skin", attrgetter("force"), [-1.0, 0, 0], ("p",)),
    "curvature.gaussian_curvature_cells": Case("floor", lambda k: k.abs().min(), 0.0),
    "curvature.gaussian_curvature_vertices": Case("skin", lambda k: (k > 1e-9).sum(), 8),
    "curvature.mean_curvature_vertices": Case("skin", lambda h: (h > 1e-9).sum(), 20),
    "cutting.clip": Case("bricks", size, 0.3, HALF),
    "cutting.clip_by_field": Case("bricks", size, 0.3, ("x", 0.3)),
    "cutting.contour": Case("bricks", size, 1.0, ("x", 0.3)),
    "cutting.section": Case("skin", size, 4.0, HALF),
    "datapipes.CenterMesh": Case("bricks", highest, [0.5] * 3),
    "datapipes.CoarsenMesh": Case("skin", lambda m: 10 <= m.n_points <= 16, True, (0.5,)),
    "datapipes.Compose": Case("skin", own_size, 24.0, ([datapipes.ScaleMesh(2.0)],)),
    "datapipes.ComputeCellCentroids": Case(
        "bricks", field("cell_data", "centroids"), attrgetter("cell_centroids")
    ),
    "datapipes.ComputeClusters": Case("skin", own_size, 6.0, (0.5,)),
    "datapipes.ComputeKNNGraph": Case("skin", n_cells, 26 * 3, (3,)),
    "datapipes.ComputeRadiusGraph": Case("skin", n_cells, 96, (0.6,)),
    "datapipes.ComputeSDF": Case(
        "floor", lambda m: largest(m.point_data["sdf"]), 0.0, (shape("skin"),)
    ),
    "datapipes.ComputeSurfaceNormals": Case(
        "floor", lambda m: total(m.cell_data["normals"]), [0.0, 0, 16]
    ),
    "datapipes.DecimateMesh": Case("floor", size, 1.0, (20,)),
    "datapipes.DropMeshFields": Case("skin", lambda m: len(m.point_data.keys()), 1, (["x"],)),
    "datapipes.FlipBoundaryOrientation": Case("skin", attrgetter("enclosed_volume"), -1.0),
    "datapipes.MeshToTensorDict": Case("skin", itemgetter("points"), attrgetter("points")),
    "datapipes.NonDimensionalize": Case(
        "skin", own_size, 1.5, options={"speed": 1.0, "length": 2.0}
    ),
    "datapipes.NormalizeMeshFields": Case("skin", lambda m: m.cell_data["p"].sum(), 0.0, ("p",)),
    "datapipes.RandomRotateMesh": Case("bricks", own_size, 1.0),
    "datapipes.RandomScaleMesh": Case("bricks", own_size, 8.0, ((2.0, 2.0),)),
    "datapipes.RandomTranslateMesh": Case("bricks", own_size, 1.0),
    "datapipes.RenameMeshFields": Case(
        "skin", lambda m: m.point_data["y"].max(), 1.0, ({"x": "y"},)
    ),
    "datapipes.RotateMesh": Case("skin", highest, [0.0, 0, 1], (math.pi, "z")),
    "datapipes.SampleFarthestPoints": Case("skin", n_points, 5, (5,)),
    "datapipes.ScaleMesh": Case("bricks", own_size, 8.0, (2.0,)),
    "datapipes.SetGlobalField": Case("skin", field("global_data", "Re"), 5, ("Re", 5)),
    "datapipes.StackFields": Case(
        "skin", lambda m: total(m.point_data["s"]), [13.0] * 2, ({"s": ["x", "x"]},)
    ),
    "datapipes.SubsampleMesh": Case("skin", lambda m: m.cell_data["weight"].sum(), 6.0, (8,)),
    "datapipes.ToCellCentroids": Case("bricks", attrgetter("points"), attrgetter("cell_centroids")),
    "datapipes.TranslateMesh": Case("skin", highest, [1.0, 1, 2], (UP,)),
    "datapipes.VoxelDownsample": Case("skin", n_points, 1, (5.0,)),
    "datapipes.collate_meshes": Case("bricks", own_size, 2.0),
    "datapipes.unbatch": Case("bricks", lambda parts: own_size(parts[1]), 1.0),
    "deformation.closed_surface_volume_energy": Case(
        "skin", same, 0.0, doubled, options={"target_ratio": 8.0}
    ),
    "deformation.free_form_deform": Case("bricks", highest, [1.0, 1, 2], (UP.expand(2, 2, 2, 3),)),
    "deformation.lattice_box": Case("bricks", attrgetter("extent"), [1.0] * 3),
    "deformation.morph": Case(
        "bricks", highest, [1.0, 1, 2], (CORNERS[7:], UP[None]), options={"radius": 0.1}
    ),
    "deformation.radial_basis_function_deform": Case("bricks", own_size, 8.0, (CORNERS, CORNERS)),
    "deformation.shrinkwrap": Case("floor", highest, [1.0, 1, 1], (shape("floor").translate(UP),)),
    "deformation.simplex_inversion_energy": Case("bricks", same, 0.0, doubled),
    "deformation.simplex_strain_energy": Case("bricks", same, 16.875, doubled),
    "deformation.sobolev_deform": Case(
        "bricks", highest, [1.0, 1, 2], lambda m: (lifted(m),), 1e-6, {"length_scale": 0.3}
    ),
    "deformation.surface_bending_energy": Case("skin", same, 0.0, doubled),
    "fields.cell_data_to_point_data": Case("skin", lambda m: m.point_data["p"].mean(), 0.5),
    "fields.point_data_to_cell_data": Case(
        "skin", field("cell_data", "x"), field("cell_data", "p")
    ),
    "geometry.bounds": Case("bricks", same, [[0.0] * 3, [1] * 3]),
    "geometry.cell_areas": Case("skin", same, [0.25] * 24),
    "geometry.cell_centroids": Case("skin", total, [12.0] * 3),
    "geometry.cell_normals": Case("floor", total, [0.0, 0, 16]),
    "geometry.enclosed_volume": Case("skin", same, 1.0),
    "geometry.point_areas": Case("bricks", total, 1.0),
    "geometry.point_normals": Case("floor", same, each_point([0, 0, 1])),
    "metrics.score": Case(
        "bricks",
        lambda x: x["p"].mean_absolute,
        0.5,
        lambda m: (m.with_data({}, {"p": 2 * m.cell_data["p"]}),),
    ),
    "neighbors.connected_components": Case("bricks", largest, 0),
    "neighbors.get_cell_to_cells_adjacency": Case("skin", n_links, 96),
    "neighbors.get_cell_to_points_adjacency": Case("skin", n_links, 96),
    "neighbors.get_facet_mesh": Case("skin", size, 24.0),
    "neighbors.get_point_to_cells_adjacency": Case("skin", n_links, 96),
    "neighbors.get_point_to_points_adjacency": Case("skin", n_links, 96),
    "neighbors.k_ring": Case("skin", n_links, 96, (1,)),
    "neighbors.local_patch": Case("skin", lambda p: p.mesh.cell_areas.unique().sum() <= 0.25, True),
    "neighbors.to_dual_graph": Case("skin", n_cells, 48),
    "neighbors.to_edge_graph": Case("skin", size, 24.0),
    "neighbors.to_point_cloud": Case("bricks", attrgetter("points"), attrgetter("points")),
    "projections.embed": Case("square", own_size, 1.0, (3,)),
    "projections.extrude": Case("floor", size, 2.0, (2 * UP,)),
    "projections.project": Case("floor", own_size, 1.0, (2,)),
    "remeshing.coarsen": Case("skin", len, 1, (0.5,)),
    "remeshing.decimate": Case("floor", size, 1.0, (20,)),
    "repair.clean_mesh": Case("bricks", mended, 1.0),
    "repair.fill_holes": Case("open", mended, 6.0),
    "repair.fix_orientation": Case("skin", lambda r: r[0].enclosed_volume, 1.0),
    "repair.merge_points": Case("bricks", mended, 1.0),
    "repair.remove_degenerate_cells": Case("bricks", mended, 1.0),
    "repair.remove_duplicate_cells": Case("bricks", mended, 1.0),
    "repair.remove_isolated_points": Case("bricks", mended, 1.0),
    "repair.repair_mesh": Case("open", mended, 6.0),
    "sampling.find_containing_cells": Case("bricks", lambda r: (r.cell >= 0).sum(), 2, (PROBES,)),
    "sampling.sample_data_at_points": Case("bricks", itemgetter("r"), PROBES, (PROBES, "points")),
    "sampling.sample_random_points_on_cells": Case("floor", lambda x: largest(x[:, 2]), 0.0),
    "sampling.sample_surface": Case("skin", lambda m: m.point_data["weight"].sum(), 6.0, (30,)),
    "sampling.transfer_fields": Case(
        "bricks", field("point_data", "r"), PROBES, (Mesh(PROBES),), options={"keys": "r"}
    ),
    "smoothing.smooth_field": Case("bricks", same, each_point([0, 0, 1]), lambda m: (lifted(m),)),
    "smoothing.smooth_implicit": Case("floor", own_size, 1.0, (0.3,)),
    "smoothing.smooth_laplacian": Case("floor", own_size, 1.0),
    "smoothing.smooth_taubin": Case("bricks", own_size, 1.0),
    "solvers.geodesic_distance": Case(
        "floor", same, field("point_data", "x"), lambda m: (m.point_data["x"] == 0,), 1e-3
    ),
    "solvers.project_flux": Case(
        "bricks",
        same,
        lambda m: m.faces.area_vectors[:, 2],
        lambda m: (m.faces.area_vectors[:, 2],),
        options={"like": None},
    ),
    "solvers.solve_poisson": Case(
        "bricks",
        same,
        field("point_data", "x"),
        lambda m: (0 * m.point_data["x"],),
        1e-7,
        on_the_rim,
    ),
    "spatial.BVH": Case("skin", attrgetter("bounds"), [[0.0] * 3, [1] * 3]),
    "spatial.closest_points": Case("skin", attrgetter("distance"), [0.1, 0.25], (PROBES,)),
    "spatial.frontal_area": Case("skin", same, 2**0.5, ([1.0, 1, 0],)),
    "spatial.intersect_rays": Case(
        "skin", attrgetter("distance"), [0.9, 0.25], (PROBES, UP.expand(2, 3))
    ),
    "spatial.signed_distance_field": Case("skin", attrgetter("distance"), [-0.1, -0.25], (PROBES,)),
    "spatial.wall_distance": Case("walled", same, lambda m: m.cell_centroids[:, 2]),
    "spatial.winding_number": Case("skin", same, [1.0, 1.0], (PROBES,), 0.02),
    "subdivision.subdivide": Case("skin", size, 6.0),
    "transformations.displace": Case("bricks", own_size, 8.0, ("r",)),
    "transformations.flip_normals": Case("skin", attrgetter("enclosed_volume"), -1.0),
    "transformations.merge": Case("bricks", own_size, 2.0),
    "transformations.repartition": Case("bricks", own_size, 1.0),
    "transformations.restore_order": Case("bricks", attrgetter("points"), attrgetter("points")),
    "transformations.rotate": Case("bricks", highest, [0.0, 0, 1], (math.pi, "z")),
    "transformations.scale": Case("bricks", own_size, 8.0, (2.0,)),
    "transformations.select_patches": Case("bricks", own_size, 0.5, ("far",)),
    "transformations.slice_cells": Case("skin", own_size, 0.5, ([3, 7],)),
    "transformations.slice_points": Case(
        "skin", own_size, 1.0, lambda m: (m.point_data["x"] == 0,)
    ),
    "transformations.split": Case("bricks", size, 1.0),
    "transformations.transform": Case("bricks", own_size, 8.0, (2 * torch.eye(3, **F64),)),
    "transformations.translate": Case("bricks", highest, [1.0, 1, 2], (UP,)),
    "validation.quality_metrics": Case("skin", lambda q: q.batch_size[0], 24),
    "validation.self_intersections": Case("skin", len, 0),
    "validation.statistics": Case("skin", itemgetter("n_cells"), 24),
    "validation.topology_summary": Case("skin", attrgetter("euler_characteristic"), 2),
    "validation.validate": Case("bricks", bool, True),
    "visualization.draw": Case("skin", lambda p: max(p.pixels.shape), 800),
}
# What these are given in place of the mesh itself.
FIRST = {
    "datapipes.collate_meshes": lambda x: [x, x],
    "datapipes.unbatch": lambda x: datapipes.collate_meshes([x, x]),
    "transformations.merge": lambda x: [x, x],
    "transformations.restore_order": lambda x: meshdp.transformations.repartition(x),
}
CONVERSIONS = {"io.to_pyvista", "io.to_trimesh", "io.write", "cutting.polylines"}  # tested below
PACKAGES = sorted({name.split(".")[0] for name in CASES})


def call(name, mesh, given):
    package, member = name.split(".")
    function, case = getattr(import_module(f"meshdp.{package}"), member), CASES[name]
    args, options = (x(mesh) if callable(x) else x for x in (case.args, case.options or {}))
    if not (inspect.isclass(function) and issubclass(function, datapipes.MeshTransform)):
        return function(FIRST.get(name, same)(given), *args, **options)
    transform = function(*args, **options)
    return (transform.fit(given) if member == "NormalizeMeshFields" else transform)(given)


def check(mode, name, result):
    case = CASES[name]
    answer = case.answer(shape(case.shape)) if callable(case.answer) else case.answer
    mode.check(case.read(result), answer, case.tolerance, scale=1, same_bits=False)


@contextmanager
def naming(name):
    try:
        yield
    except Exception as error:
        error.add_note(f"in {name}")
        raise


@pytest.mark.parametrize("package", PACKAGES)
def test_every_function_takes_polygons_or_polyhedra(mode, package):
    for name in (name for name in CASES if name.startswith(package)):
        with naming(name):
            mesh = mode.shard(shape(CASES[name].shape))
            check(mode, name, call(name, mesh, mesh))


def interiors(result):
    if isinstance(result, list):
        return [interiors(x) for x in result]
    if isinstance(result, TensorDict):
        return result["interior"]
    if isinstance(result, DomainMesh):
        return result.interior.replace(global_data=result.global_data)
    return result


def test_a_domain_works_or_is_told_to_give_its_interior(mode):
    for name, case in CASES.items():
        with naming(name):
            mesh = mode.shard(shape(case.shape))
            try:
                result = call(name, mesh, DomainMesh(mesh))
            except MeshError as error:
                assert ".interior" in str(error)
            else:
                check(mode, name, interiors(result))


@pytest.mark.parametrize("name", ["skin", "bricks"])
def test_the_other_methods_keep_the_cells(mode, name, tmp_path):
    mesh = mode.shard(shape(name))
    mesh.save(tmp_path / "a.mdp")
    results = [Mesh.load(tmp_path / "a.mdp", mode.dm), mesh.clean(), mesh.rebalance()]
    results += [mesh.clone(), mesh.detach(), mesh.to(torch.float64), mesh.gather()]
    results += [mesh.pad(100, 100), mesh.pad_to_next_power(), mesh.with_kinds({"r": "position"})]
    for result in results:
        mode.check(own_size(result), size(shape(name)), same_bits=False)


def test_conversions_take_polygons(mode, tmp_path):
    skin = mode.shard(shape("skin"))
    meshdp.write(skin, tmp_path / "skin.vtp")
    mode.check(own_size(meshdp.read(tmp_path / "skin.vtp", mode.dm)), 6.0, same_bits=False)
    assert meshdp.io.to_pyvista(skin.gather()).n_cells == 24
    assert meshdp.io.to_trimesh(skin.gather()).volume == pytest.approx(1)
    outline = meshdp.cutting.polylines(meshdp.cutting.section(skin, *HALF))
    mode.check(size(outline), 4.0, same_bits=False)


def test_no_function_of_a_mesh_is_left_out():
    tested, missing = {*CASES, *CONVERSIONS, "io.update_case"}, []  # which tests/io gives cases
    found = {}
    for package in (p.name for p in pkgutil.iter_modules(meshdp.__path__)):
        if not package.startswith("_") and package not in ("core", "cli", "mesh"):
            module = import_module(f"meshdp.{package}")
            found |= {f"{package}.{name}": getattr(module, name) for name in module.__all__}
    covered = {found[name] for name in tested} | {datapipes.MeshTransform}
    for name, value in found.items():
        if inspect.isclass(value) and issubclass(value, Exception):
            continue
        first = next(iter(inspect.signature(value).parameters.values()), None)
        is_transform = inspect.isclass(value) and issubclass(value, datapipes.MeshTransform)
        takes_mesh = first and first.name in (
            "mesh",
            "meshes",
            "reference_mesh",
            "batch",
            "predicted",
        )
        is_result = inspect.isclass(value) and issubclass(value, tuple)
        if (is_transform or takes_mesh) and not is_result and value not in covered:
            missing.append(name)
    assert missing == []
