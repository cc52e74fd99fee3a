"""`read_chunks` and `map_chunks`."""

from unittest import mock

import pytest
import torch

import meshdp
from meshdp import io, primitives
from meshdp.errors import MeshFileExistsError, MeshKeyError, MeshValueError
from tests.harness import real_mesh
from tests.io.streams.files import SHAPES, small_tiles, with_fields, write_inline

SOURCES = [("polyhedra", "a.vtu"), ("hexahedra", "a.mdp"), ("triangles", "a.vtk")]


def written(shape, path):
    mesh = with_fields(SHAPES[shape]()).to(torch.float64)
    mesh = mesh.with_data(cell_data={"p": mesh.cell_data["p"], "U": mesh.cell_data["flow", "U"]})
    with small_tiles():
        if path.suffix == ".vtu":
            write_inline(mesh, path)
        else:
            meshdp.write(mesh.repartition() if path.suffix == ".mdp" else mesh, path)
    return mesh


@pytest.mark.parametrize(("shape", "name"), SOURCES)
@pytest.mark.parametrize("rings", [None, 0, 1])
def test_chunks_own_each_cell_once(tmp_path, shape, name, rings):
    mesh, owned = written(shape, tmp_path / name), []
    with small_tiles():
        chunks = list(io.read_chunks(tmp_path / name, 50, rings=rings, fields=["p"]))
    for chunk in chunks:
        ids = chunk.cell_data["source_cell"]
        own = ids if rings is None else ids[chunk.cell_data["owned"]]
        owned.append(own)
        assert len(own) <= 50 and "U" not in chunk.cell_data
        assert torch.equal(chunk.cell_data["p"], mesh.cell_data["p"][ids])
        assert torch.equal(chunk.cell_centroids, mesh.cell_centroids[ids])
        spread = mesh.cell_centroids[own].var(0).sum() / mesh.cell_centroids.var(0).sum()
        if rings is None:
            assert spread > 0.8
            assert abs(chunk.integrate(torch.ones(len(ids))) / mesh.cell_areas.sum() - 1) < 0.3
        else:
            near = mesh.get_cell_to_cells_adjacency(mesh.n_manifold_dims).expand_to_pairs()
            ring = near[1][torch.isin(near[0], own)] if rings else own
            assert spread < 0.8 and set(ids.tolist()) == {*own.tolist(), *ring.tolist()}
    assert torch.cat(owned).sort().values.tolist() == list(range(mesh.n_cells))
    assert len(chunks) == -(-mesh.n_cells // 50)


@pytest.mark.parametrize(
    ("shape", "name", "output"),
    [(*x, output) for x, output in zip(SOURCES, ("b.vtu", "b.mdp", "b.vtp"))]
    + [("polyhedra", "a.vtu", "b.mdp")],
)
def test_a_gradient_by_chunks_is_the_whole_meshs(mode, tmp_path, shape, name, output):
    mode.once(lambda: written(shape, tmp_path / name) and None)
    whole, sizes = meshdp.read(tmp_path / name), []

    def slopes(chunk):
        sizes.append(int(chunk.cell_data["owned"].sum()))
        return {"slopes": {"p": chunk.to(mode.device).gradient("p")}}

    with small_tiles():
        options = {"n_cells": 40, "rings": 2, "device_mesh": mode.dm}
        io.map_chunks(slopes, tmp_path / name, tmp_path / output, **options)
    found = meshdp.read(tmp_path / output)
    assert mode.group.sum(sum(sizes)) == whole.n_cells and sizes and "p" not in found.cell_data
    mode.check(found.cell_data["slopes", "p"], whole.gradient("p"), 1e-11)
    mode.check(found.points, whole.points, 0)
    mode.check(found.cell_centroids, whole.cell_centroids, 0)


def test_chunks_of_a_case_keep_its_boundary_conditions(mode, tmp_path):
    case = real_mesh("ahmed") / "case"
    options = {"n_cells": 3000, "rings": 2, "fields": ["p"], "device_mesh": mode.dm}
    io.map_chunks(lambda x: {"slopes": x.gradient("p")}, case, tmp_path / "a.vtu", **options)
    solvers = meshdp.read(case, fields=["grad(p)"]).cell_data["grad(p)"]
    mode.check(meshdp.read(tmp_path / "a.vtu").cell_data["slopes"], solvers)


def test_a_failed_prediction_goes_on_only_with_the_same_model(mode, tmp_path):
    mesh, calls = with_fields(primitives.hexahedral_box(6)), []
    mode.once(lambda: write_inline(mesh, tmp_path / "a.vtu"))

    def predict(name, factor, n_calls=99):
        def model(chunk):
            if len(calls) == n_calls:
                raise MeshValueError("out of memory")
            calls.append(chunk.n_cells)
            return {"q": factor * chunk.cell_data["p"]}

        calls.clear()
        with small_tiles():
            files = tmp_path / "a.vtu", tmp_path / name
            io.map_chunks(model, *files, n_cells=18, device_mesh=mode.dm)
        mode.check(meshdp.read(files[1]).cell_data["q"], factor * mesh.cell_data["p"], 0)
        return mode.group.sum(len(calls))

    for name, factor, n_calls in (("b.mdp", 2, 12 - 2 * mode.ranks + 1), ("c.mdp", 3, 13)):
        with pytest.raises(MeshValueError, match="out of memory"):
            predict(name, 2, n_calls=2)
        assert predict(name, factor) == n_calls
    with pytest.raises(MeshFileExistsError):
        predict("b.mdp", 2)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["a.vtu", "b.mdp", "c.mdp"]


def test_bad_arguments_and_results_are_named(mode, tmp_path):
    source, output = tmp_path / "a.mdp", tmp_path / "b.mdp"
    mode.once(lambda: written("hexahedra", source) and None)
    options = {"n_cells": 100, "device_mesh": mode.dm}
    with small_tiles():
        with pytest.raises(MeshValueError, match=r"fn's 'q' has shape \(3,\) for 72 cells"):
            io.map_chunks(lambda x: {"q": torch.ones(3)}, source, output, **options)
        with pytest.raises(MeshKeyError, match="no field 'nu'"):
            io.map_chunks(dict, source, output, fields=["nu"], **options)
        with pytest.raises(MeshValueError, match=r"and no b\.stl"):
            io.map_chunks(dict, source, tmp_path / "b.stl", **options)


@pytest.mark.parametrize("name", ["a.vtu", "a.mdp"])
def test_a_global_value_may_be_among_the_fields(tmp_path, name):
    with small_tiles():
        meshdp.write(with_fields(primitives.hexahedral_box(6)), tmp_path / name)
        chunks = list(io.read_chunks(tmp_path / name, 100, fields=["p", "Re"]))
    assert [float(x.global_data["Re"]) for x in chunks] == [5.0] * 3


def test_a_prediction_starts_again_if_a_second_file_of_its_source_has_changed(tmp_path):
    def write(mesh):
        meshdp.write(mesh, tmp_path / "a.vtu", overwrite=True)

    def slopes(chunk):
        return {"q": chunk.gradient("p")}

    def failing(chunk):
        raise MeshValueError("out of memory")

    entry = '<DataSet timestep="0" file="a.vtu"/>'
    source = tmp_path / "a.pvd"
    source.write_text(f'<VTKFile type="Collection"><Collection>{entry}</Collection></VTKFile>')
    old, new = (with_fields(primitives.hexahedral_box(n)).to(torch.float64) for n in (5, 6))
    pages = mock.patch("meshdp.io._streams.chunks._PAGE", 8)
    blocks = mock.patch("meshdp.io._streams.neighbours._BLOCK", 4)
    with small_tiles(), pages, blocks, mock.patch("meshdp.io._streams.workshop.PATIENCE", 0):
        write(old)
        with pytest.raises(MeshValueError, match="out of memory"):
            io.map_chunks(failing, source, tmp_path / "b.mdp", n_cells=50, rings=2)
        write(new)
        io.map_chunks(slopes, source, tmp_path / "b.mdp", n_cells=50, rings=2)
    torch.testing.assert_close(meshdp.read(tmp_path / "b.mdp").cell_data["q"], new.gradient("p"))
