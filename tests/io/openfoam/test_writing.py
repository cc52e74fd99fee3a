"""Writing a volume as a new case. `tests/real_solvers` runs `checkMesh` on such cases."""

import pytest
import torch

import meshdp
from meshdp import MeshError, primitives
from meshdp.io._openfoam.case import Case
from meshdp.io._openfoam.parts import Part
from tests.cli.commands import command
from tests.faces.cases import solved
from tests.faces.test_markers import GMSH

pytestmark = pytest.mark.ranks(0, 3)


def check_order(case):
    part = Part(Case(case, None, None, strict=True), 0)
    owner, neighbour = (part.cells_at(x, 0, part.n_inner).tolist() for x in ("owner", "neighbour"))
    pairs = list(zip(owner, neighbour))
    assert pairs == sorted(pairs) and all(a < b for a, b in pairs)
    assert len(part.faces(0, part.n_faces).values.unique()) == part.n_points


@pytest.mark.parametrize("name", ["cyclic", "planes"])
def test_a_solvers_volume_keeps_its_patches_and_gradients(mode, tmp_path, name):
    mesh = mode.shard(solved(name).repartition())
    with pytest.warns(UserWarning, match="face_data 'div|face_data 'phi"):
        meshdp.write(mesh, path := tmp_path / "new/case.foam")
    new = meshdp.read(path, mode.dm)
    check_order(path)
    assert (new.patch_names, new.patch_types) == (mesh.patch_names, mesh.patch_types)
    mode.check(new.global_data["TimeValue"], [0.03])
    mode.check(new.cell_areas, mesh.cell_areas)
    mode.check(new.gradient("U").flatten(1), mesh.cell_data["grad(U)"], 1e-10)
    mode.check(new.gradient("p"), mesh.cell_data["grad(p)"], 1e-10)
    with pytest.raises(MeshError, match="overwrite=True"):
        meshdp.write(new, path)


def test_a_temperature_keeps_its_dimensions(mode, tmp_path):
    def write():
        box = primitives.hexahedral_box(2, dtype=torch.float64)
        meshdp.write(box.with_data(cell_data={"T": box.cell_areas}), tmp_path / "a/case.foam")
        file = tmp_path / "a/0/T"
        file.write_bytes(file.read_bytes().replace(b"[0 0 0 0 0 0 0]", b"[0 2 -2 -1 0]"))

    mode.once(write)
    meshdp.write(meshdp.read(tmp_path / "a", mode.dm), tmp_path / "a.mdp")
    meshdp.write(meshdp.read(tmp_path / "a.mdp", mode.dm), tmp_path / "b/case.foam")
    assert b"dimensions [0 2 -2 -1 0 0 0];" in (tmp_path / "b/0/T").read_bytes()


def test_any_volume_becomes_a_case(mode, tmp_path):
    box = primitives.polyhedral_box(3, dtype=torch.float64).scale([-1.0, 1, 1])
    box = box.slice_cells(box.cell_centroids[:, 2] < 0.6)  # with points that no cell uses
    box.point_data["height"], box.cell_data["a", "b"] = box.points[:, 2], box.cell_areas
    box.cell_data["patch_id"] = (box.cell_centroids[:, 0] < -0.5).long()
    with pytest.warns(UserWarning, match="is left out"):
        meshdp.write(mode.shard(box.replace(patch_names=["air", "oil"])), tmp_path / "a.foam")
    new = meshdp.read(tmp_path, mode.dm)
    check_order(tmp_path)
    assert new.patch_names == ["defaultFaces"] and new.n_points < box.n_points
    assert b"oil" in (tmp_path / "constant/polyMesh/cellZones").read_bytes()
    mode.check(new.cell_areas, box.cell_areas)
    mode.check(new.point_data["height"], new.points[:, 2])
    mode.check(new.get_boundary_mesh().enclosed_volume, box.cell_areas.sum(), same_bits=False)
    with pytest.raises(MeshError, match="needs a volume"):
        meshdp.write(new.get_boundary_mesh(), tmp_path / "b/a.foam")


def test_a_meshers_names_become_words(mode, tmp_path):
    source, case = tmp_path / "a.msh", tmp_path / "case"
    mode.once(lambda: source.write_text(GMSH.replace("lid", "1; #calc lid")))
    command(mode, "convert", source, case / "a.foam")
    surface = meshdp.read(case, mode.dm, manifold_dim=2)
    assert surface.patch_names == ["floor", "_1___calc_lid", "defaultFaces"]
    mode.check(surface.cell_areas, [0.5, 1.5, 1, 1])
    assert {x.name for x in case.iterdir()} == {"a.foam", "constant", "system"}
