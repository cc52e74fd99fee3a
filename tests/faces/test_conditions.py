"""A field's conditions: lending them, keeping them, and losing them."""

import pickle

import numpy as np
import pytest
import torch

import meshdp
from meshdp import MeshError, datapipes as dp, projections, smoothing, spatial
from meshdp.boundaries import get_boundary_vertices
from meshdp.calculus import interpolate_to_faces
from meshdp.cutting import contour
from tests.cli.commands import command
from tests.faces.cases import NAMES, SOLVED, plane_flow, solved
from tools.foam_cases import PATCHES, box, tiled, write_case

pytestmark = pytest.mark.ranks(0, 3)


def check(mode, mesh, tolerance=1e-10):
    """The solver's stored gradients and divergence have followed the mesh as fields do."""
    lent = mesh.gradient(mesh.cell_data["U"] * 1, like="U")
    mode.check(lent.flatten(1), mesh.cell_data["grad(U)"], tolerance)
    mode.check(mesh.gradient("p"), mesh.cell_data["grad(p)"], tolerance)
    mode.check(mesh.divergence("phi"), mesh.cell_data["div(phi)"], tolerance, scale=10)


def test_the_boundary_is_the_files(mode, tmp_path):
    case = mode.once(lambda: write_case(tmp_path, box((3, 2, 2)), ranks=np.arange(12) % 3))
    volume, surface = (meshdp.read(case, mode.dm, manifold_dim=dim) for dim in (3, 2))
    assert (
        volume.patch_names == list(PATCHES) and volume.patch_types == ["patch"] * 4 + ["wall"] * 2
    )
    for mesh in (volume, volume.repartition()):
        rim = mesh.get_boundary_mesh()
        assert (rim.patch_names, rim.orientation) == (list(PATCHES), "out_of_fluid")
        mode.check(rim.cell_centroids, surface.cell_centroids)
        mode.check(rim.cell_normals, surface.cell_normals)
        for key in ("patch_id", "U", "p"):
            mode.check(rim.cell_data[key], surface.cell_data[key])
    floor, roof = (rim.select_patches(name) for name in ("floor", "roof"))
    mode.check(floor.cell_data["U"], torch.zeros(6, 3))
    mode.check(roof.cell_data["U"], mode.full(roof.cell_centroids) * torch.tensor([1, 1, 0]))
    renamed = volume.replace(patch_names=list("abcdef"))
    assert renamed.get_boundary_mesh().select_patches("e").patch_types[4] == "wall"
    with pytest.raises(MeshError, match="get_boundary_mesh"):
        volume.select_patches("roof")


def test_a_prediction_gets_the_conditions_and_not_the_values(mode):
    mesh = mode.shard(solved("planes"))
    faces, ones = mesh.faces, torch.ones_like(mesh.cell_data["T"])
    values = mode.full(interpolate_to_faces(mesh, 5 * ones, like="T"))
    normals = mode.full(faces.area_vectors / faces.area_vectors.norm(dim=1, keepdim=True))
    depths = (mode.full(faces.centers - mesh.cell_centroids[faces.owner]) * normals).sum(1)
    expected = {"inlet": 1 + 0 * depths, "side": 5 + 2 * depths, "plate0": 0 * depths - 1}
    expected["sky"] = 0.3 * 3 + 0.7 * (5 - depths)
    for k, name in [*enumerate(mesh.patch_names), (-1, "inside")]:
        rows = mode.full(faces.patch_id) == k
        mode.check(values[rows], expected.get(name, 5 + 0 * depths)[rows])

    velocity = mode.full(interpolate_to_faces(mesh, ones[:, None].expand(-1, 3), like="U"))
    slips = torch.isin(mode.full(faces.patch_id), torch.tensor([2, 3, 4]))
    mode.check(velocity[slips], (1 - normals * normals.sum(1, keepdim=True))[slips])
    sky = mode.full(faces.patch_id) == 5  # half given, and half the cell's, where the flow grazes
    more = mode.full(interpolate_to_faces(mesh, 2 * ones[:, None].expand(-1, 3), like="U"))
    assert ((more - velocity)[sky] - 0.5).abs().max() < 0.25


def test_an_assigned_field_has_none(mode):
    mesh = mode.shard(solved("moving"))
    plain, exact = mesh.gradient(mesh.cell_data["U"] * 1), mesh.gradient("U")
    assert (plain - exact).abs().max() > 0.1
    mode.check(
        dp.RenameMeshFields(cell_data={"U": ("flow", "u")})(mesh).gradient(("flow", "u")), exact
    )
    mode.check(mesh.compute_cell_derivatives("U").cell_data["U_gradient"], exact)
    mesh.cell_data["U"] = mesh.cell_data["U"] * 1
    mode.check(mesh.gradient("U"), plain)
    mode.check(mesh.repartition().restore_order().gradient("U"), plain, 1e-9)
    for options, words in (
        ({"like": "U"}, "no boundary conditions"),
        ({"like": "p"}, "rows of shape"),
    ):
        with pytest.raises(MeshError, match=words):
            mesh.gradient("U", **options)


@pytest.mark.parametrize("name", NAMES[:3])
def test_they_follow_the_mesh(mode, name):
    mesh = mode.shard(solved(name))
    check(mode, mesh.rotate(0.7, [1, 2, 3]).translate([1, 2, 3]).scale([1, -1, 1]))
    check(mode, dp.NonDimensionalize(speed=2.0, length=3.0, reference_pressure=1.0)(mesh))


def test_they_follow_copies_and_batches(mode):
    mesh = mode.shard(solved("cyclic"))
    batch = dp.collate_meshes([mesh, mesh.repartition()])
    for each in (
        batch,
        dp.unbatch(batch)[1],
        pickle.loads(pickle.dumps(mesh)),
        mesh.flip_normals(),
    ):
        check(mode, each)
    check(mode, mesh.gather().to(torch.float32), 1e-4)
    mode.check(spatial.wall_distance(batch)[: mesh.n_cells], spatial.wall_distance(mesh))


def test_scaling_and_normalizing_keep_the_boundary_values(mode):
    mesh = mode.shard(solved("planes"))
    mode.check(mesh.scale(4.0).gradient("T"), mesh.gradient("T") / 4)
    normalize = dp.NormalizeMeshFields(["U", "T"]).fit(mesh)
    rim, scaled = mesh.get_boundary_mesh(), normalize(mesh).get_boundary_mesh()
    for key in ("U", "T"):
        mode.check(scaled.cell_data[key], normalize.normalize_tensor(rim.cell_data[key], key))


def test_cells_at_a_cut_are_fitted(mode):
    mesh = mode.shard(solved("moving"))
    part = mesh.slice_cells(mode.full(torch.arange(36) % 4 < 3))
    is_clear = torch.arange(27) % 3 < 2
    slopes = mode.full(part.gradient("U"))
    mode.check(slopes[is_clear].flatten(1), mode.full(part.cell_data["grad(U)"])[is_clear], 1e-10)
    mode.check(slopes[~is_clear], mode.full(part.gradient("U", "lsq"))[~is_clear])
    other = mesh.slice_cells(mode.full(torch.arange(36) % 4 > 0))
    mode.check(other.divergence("phi"), other.cell_data["div(phi)"], 1e-10)
    assert part.get_boundary_mesh().select_patches("unnamed").n_cells == 9


def test_a_fit_takes_the_boundary_values(mode, tmp_path):
    mesh = meshdp.read(mode.once(lambda: write_case(tmp_path, box((3, 3, 3)))), mode.dm)
    slopes = mode.full(mesh.gradient(-mesh.cell_centroids[:, 1], "lsq", like="p"))
    mode.check(slopes[4], [0.0, -1, 0])  # `left` has p = -y
    lifted = mode.full(mesh.gradient(1 - mesh.cell_centroids[:, 1], "lsq", like="p"))
    assert lifted[4, 0] > 0.25 and abs(lifted[13, 0]) < 1e-12


def test_a_store_keeps_them(mode, tmp_path):
    mesh, path = mode.shard(solved("cyclic")), tmp_path / "a.mdp"
    mesh.save(path)
    check(mode, loaded := meshdp.read(path, mode.dm))
    assert loaded.patch_types == mesh.patch_types
    assert meshdp.io.describe(path) == meshdp.io.describe_mesh(mesh)
    some = meshdp.read(path, mode.dm, fields="p")
    mode.check(some.gradient("p"), mesh.cell_data["grad(p)"], 1e-10)
    assert not list(some.face_data.keys())
    mode.check(meshdp.read(path, mode.dm, patches="casing").cell_data["U"], [[0, 0, 0.5]] * 12)
    with pytest.warns(UserWarning, match="face_data 'phi' is left out"):
        meshdp.write(mesh, tmp_path / "a.vtu")
    assert meshdp.read(tmp_path / "a.vtu", mode.dm).patch_names == []
    for source in (path, SOLVED / "cyclic"):
        with pytest.raises(MeshError, match="'phi' is on the faces"):
            meshdp.read(source, mode.dm, fields="phi", subsample=3)


def test_empty_faces_are_no_walls(mode, tmp_path):
    mesh = meshdp.read(case := plane_flow(mode, tmp_path), mode.dm)
    heights = mesh.cell_centroids[:, 1]
    mode.check(spatial.wall_distance(mesh), heights)
    mode.check(spatial.wall_distance(mesh, patches="back"), 4 - heights)
    domain, measure = meshdp.read_domain(case, mode.dm), dp.ComputeSDF(store_as="cell_data")
    for each in (measure(mesh), measure(domain).interior):
        mode.check(each.cell_data["sdf"], heights)

    assert int(get_boundary_vertices(mesh).sum()) == 2 * (30 - 12)
    bent = mesh.displace(
        0.1 * mesh.points[:, :1].sin() * torch.tensor([0, 1, 0], device=mesh.device)
    )
    smooth = smoothing.smooth_laplacian(bent, relaxation_factor=0.5)
    mode.check(smooth.points[:, 2], mesh.points[:, 2])
    assert (smooth.points - bent.points).abs().max() > 0.01

    sides = ["back", "front", "left", "right"]
    for sample in (
        dp.SubsampleMesh(n_cells=3)(domain),
        meshdp.read_domain(case, mode.dm, subsample=3),
    ):
        assert sample.boundary_names == sides
    mode.check(
        meshdp.read(case, mode.dm, manifold_dim=2, subsample=9).cell_data["weight"], [2.0] * 9
    )
    command(mode, "curate", case, tmp_path / "out")
    curated = meshdp.read(tmp_path / "out" / "plane.mdp", mode.dm)
    assert curated.boundary_names == sides
    mode.check(curated.interior.restore_order().gradient("p"), mesh.gradient("p"))


def test_a_field_of_the_walls_has_their_statistics(mode, tmp_path):
    case = mode.once(lambda: write_case(tmp_path / "case", tiled(2)))
    domain = meshdp.read_domain(case, mode.dm, fields="wallShearStress")
    walls = domain.merge_boundaries(["tile*", "roof"]).cell_data["wallShearStress"]
    command(mode, "curate", case, tmp_path / "out")
    fitted = dp.NormalizeMeshFields("wallShearStress").fit(domain)
    for each in (fitted, dp.NormalizeMeshFields.load(tmp_path / "out" / "statistics.json")):
        mode.check(each.statistics["wallShearStress"].mean, walls.mean(0))


def test_a_plane_flow_as_a_plane_mesh(mode, tmp_path):
    mesh = meshdp.read(plane_flow(mode, tmp_path), mode.dm).scale([1, 1, 0.5])
    mesh.face_data["flux"] = meshdp.calculus.face_flux(mesh, "U")
    mesh.cell_data["vorticity"] = mesh.curl("U")
    upright = mesh.rotate(torch.pi / 2, "x")  # so y becomes z
    for flat in (projections.project(mesh, 2), projections.project(upright, 2)):
        assert (flat.n_points, flat.n_cells, flat.patch_names) == (30, 20, list(PATCHES[:4]))
        mode.check(flat.cell_areas, [1.0] * 20)
        mode.check(flat.gradient("U"), mesh.gradient("U")[:, :2, :2])
        mode.check(flat.gradient("p"), mesh.gradient("p")[:, :2])
        mode.check(flat.cell_data["vorticity"], flat.curl("U"), scale=1)
        mode.check(flat.divergence("flux"), mesh.divergence("flux"))
        mode.check(flat.laplacian("p"), mesh.laplacian("p"))
        mode.check(spatial.wall_distance(flat), flat.cell_centroids[:, 1])
        mode.check(flat.get_boundary_mesh().enclosed_volume, 20.0)
    with pytest.raises(MeshError, match="one cell thick"):
        projections.project(mode.shard(solved("moving")), 2)


def test_a_contour_takes_the_solvers_values_at_the_points(mode):
    mesh = mode.shard(solved("planes"))
    mesh = mesh.with_data({}, {"p": mesh.cell_data["p"]})
    level = float(solved("planes").cell_data["p"].median())
    expected = contour(mesh.cell_data_to_point_data(), "p", level)
    assert expected.n_cells
    mode.check(contour(mesh, "p", level).points, expected.points)


def test_a_plane_flows_volume_is_flat(mode, tmp_path):
    mesh = meshdp.read(plane_flow(mode, tmp_path), mode.dm)
    x, y, _ = mode.full(mesh.points).unbind(1)
    is_inside = (x > 0) & (x < 5) & (y > 0) & (y < 4)
    mode.check(mode.full(mesh.gaussian_curvature_vertices)[is_inside], [0.0] * 24, scale=1)
