"""`score` of files that are not read whole."""

import numpy as np
import pytest
import torch

import meshdp
from meshdp import DomainMesh, Mesh, metrics, primitives
from meshdp.errors import MeshValueError
from tests.io.streams.files import small_tiles, with_fields, write_inline
from tests.io.streams.test_curating import steps_taken


def truth_and_guess():
    truth = with_fields(primitives.polyhedral_box(6, dtype=torch.float64))
    truth = truth.with_data(cell_data={"p": 1e5 + truth.cell_data["p"]})
    wrong = {"p": truth.cell_data["p"] + truth.cell_centroids[:, 1]}, {"T": truth.points[:, 0]}
    return truth, truth.with_data(wrong[1], wrong[0])


@pytest.mark.rounds("the ranks join their tiles' sums")
@pytest.mark.parametrize("sorted_ones", ["", "guess", "truth", "guess, truth"])
def test_streamed_scores_are_numpys(mode, tmp_path, sorted_ones):
    truth, guess = truth_and_guess()
    wall = primitives.icosphere(0, dtype=torch.float64)
    wall.cell_data["p"] = wall.cell_areas

    def written(name, mesh):
        if name not in sorted_ones:
            return write_inline(mesh, tmp_path / f"{name}.vtu") or tmp_path / f"{name}.vtu"
        DomainMesh(mesh.repartition(), {"wall": wall}).save(tmp_path / f"{name}.mdp")
        return tmp_path / f"{name}.mdp"

    with small_tiles(), steps_taken() as steps:
        paths = mode.once(lambda: [written("guess", guess), written("truth", truth)])
        found = metrics.score(*paths, device_mesh=mode.dm)
    assert steps.called and ("wall" in found.parts) == ("," in sorted_ones)
    weights = {"p": truth.cell_areas.numpy(), "T": truth.point_areas.numpy()}
    for key, data in (("p", "cell_data"), ("T", "point_data")):
        (true, ours), w = (getattr(x, data)[key].numpy() for x in (truth, guess)), weights[key]
        squares = (w * (ours - true) ** 2).sum()
        mode.check(found[key].relative_l2, np.sqrt(squares / (w * true**2).sum()), 1e-10)
        mode.check(
            found[key].r2, 1 - squares / (w * (true - np.average(true, weights=w)) ** 2).sum(), 1e-9
        )
        mode.check(found[key].max_absolute, np.abs(ours - true).max())


@pytest.mark.rounds("the ranks join their tiles' sums")
def test_a_cloud_is_carried_to_each_tile_and_other_cells_are_refused(mode, tmp_path):
    truth, guess = truth_and_guess()
    cloud = Mesh(truth.cell_centroids[::2], None, {"p": guess.cell_data["p"][::2]})
    meshes = {"cloud.mdp": cloud, "moved.mdp": guess.translate([0.1, 0, 0]), "truth.vtu": truth}
    mode.once(lambda: [meshdp.write(x, tmp_path / name) for name, x in meshes.items()])
    cloudy, moved, true = (tmp_path / name for name in meshes)
    with small_tiles(), steps_taken() as steps:
        found = metrics.score(cloudy, true, device_mesh=mode.dm)
        with pytest.raises(MeshValueError, match="don't have the same cells"):
            metrics.score(moved, true, device_mesh=mode.dm)
    assert steps.called
    mode.check(found["p"].mean_absolute, metrics.score(cloud, truth)["p"].mean_absolute, 1e-9)
