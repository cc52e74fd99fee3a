"""Programs written against a release keep working, and what a release stored still opens."""

import json
import pickle
import re
from functools import cache

import pytest
import torch

import meshdp
from meshdp import MeshError, datapipes, primitives
from tools.record_release import RELEASES, interface, stored_domain, stored_mesh

each_release = pytest.mark.parametrize(
    "release", [p.parent for p in sorted(RELEASES.glob("*/interface.json"))], ids=lambda p: p.name
)
current = cache(interface)
INTERNAL_BASES = {"Members", "SimplexMesh", "PolytopeMesh"}  # no program could import these
# What 0.2.0 broke on purpose, and the changelog's words for it.
UPGRADE_STEPS = {
    r"--no-split changed its takes|changed the default of split": "Pass `split=True`, or `--split`",
    r"--convention changed its takes|changed the default of convention": '`convention="body"`',
    r"opposite.duplicates changed its takes|default of opposite_": '`opposite_duplicates="remove"`',
    r"sample_data_at_points changed the default of data_source": '`data_source="cells"`',
    r"changed the default of method": "which has none",
    r"to_point_data changed the default of weighting": '`weighting="unweighted"`',
    r"(Sample|FileInfo)( changed its items| lost bases|\.\w+ is gone)": "no longer tuples",
}


def broken_calls(old, new):
    """How a call that fitted the old parameters could now fail, or do something else."""
    by_name = {name: (i, kind, default) for i, (name, kind, default) in enumerate(new)}
    for i, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR"):
            if kind not in [k for _, k, _ in new]:
                yield f"takes no *{name}"
        elif name not in by_name:
            yield f"lost {name}"
        else:
            place, new_kind, new_default = by_name[name]
            if kind != "KEYWORD_ONLY" and (place, new_kind) != (i, kind):
                yield f"moved {name}"
            if default not in (None, new_default):
                yield f"changed the default of {name}"
    for name, kind, default in new:
        if default is None and not kind.startswith("VAR") and name not in [p[0] for p in old]:
            yield f"now needs {name}"


def without_receiver(parameters):
    """Nobody passes a method's own object by name."""
    is_method = parameters and parameters[0][0] in ("self", "mesh")
    return [["own", *parameters[0][1:]], *parameters[1:]] if is_method else parameters


def breaks(old, new):
    for name, was in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        now = new[name]
        parameters = (x.get("parameters", []) for x in (was, now))
        for fault in broken_calls(*map(without_receiver, parameters)):
            yield f"{name} {fault}"
        for key in ("bases", "fields", "choices"):
            if set(was.get(key, ())) - set(now.get(key, ())) - INTERNAL_BASES:
                yield f"{name} lost {key}"
        for key in ("items", "takes", "settable"):  # unpacking breaks on an added item too
            if key in was and was[key] != now.get(key):
                yield f"{name} changed its {key}"
        if ("parameters" in was) != ("parameters" in now):
            yield f"{name} changed between a method and an attribute"


def recorded(release):
    return json.loads((release / "interface.json").read_text())


def unpickled(release, name):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


@each_release
def test_no_name_argument_or_flag_is_lost(release):
    changelog = (RELEASES.parents[1] / "CHANGELOG.md").read_text()
    assert all(step in changelog for step in UPGRADE_STEPS.values())
    found = breaks(recorded(release), current())
    is_older = release.name.startswith("0.1")
    assert [
        x for x in found if not (is_older and any(re.search(p, x) for p in UPGRADE_STEPS))
    ] == []


def test_additions_pass_and_removals_do_not():
    a, b = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]
    old, optional = {"f": {"parameters": [a, b]}}, ["c", "KEYWORD_ONLY", "None"]
    assert not list(breaks(old, {"f": {"parameters": [a, b, optional]}, "g": {}}))
    for parameters in ([a], [b, a], [a, [*b[:2], "2"]], [a, b, ["c", "KEYWORD_ONLY", None]]):
        assert list(breaks(old, {"f": {"parameters": parameters}}))
    assert list(breaks(old, {})) == ["f is gone"]


@each_release
def test_pickles_find_every_public_class_and_function(release):
    for name, entry in recorded(release).items():
        if "pickled_as" in entry:
            module, attribute = entry["pickled_as"].split(":")
            found = pickle.loads(f"c{module}\n{attribute}\n.".encode())
            home, _, public = name.rpartition(".")
            assert found is getattr(__import__(home, fromlist=[public]), public), name


@each_release
def test_a_stored_mesh_opens(mode, release):
    for mesh in (unpickled(release, "mesh"), meshdp.Mesh.load(release / "mesh.mdp")):
        assert mesh.global_data["solver"] == "synthétique"
        assert mesh.global_data["speed"] == 30
        mesh = mode.shard(mesh.with_data(global_data={}))
        mode.check_mesh(mesh, stored_mesh().with_data(global_data={}))
        mode.check(mesh.enclosed_volume, 4.0)


@pytest.mark.ranks(1)
@pytest.mark.devices("cpu", why="the shard names a group of CPU ranks")
@each_release
def test_a_pickled_shard_opens_on_its_rank(mode, release):
    mesh = unpickled(release, "sharded_mesh")
    assert mesh.is_sharded
    mode.check(mesh.enclosed_volume, 4.0)


@each_release
def test_stored_results_open(release):
    assert unpickled(release, "adjacency").to_list() == [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]
    assert unpickled(release, "report").point_map.tolist() == [0, 1, 2, 3]
    assert unpickled(release, "validation").is_valid
    assert unpickled(release, "file_info") == meshdp.io.describe(release / "mesh.mdp")


@each_release
def test_stored_transforms_and_statistics_open(release):
    normalized = (torch.tensor([1.0, 2.0, 3.0, 6.0]) - 3) / 3.5**0.5
    mesh = unpickled(release, "transforms")(stored_mesh())
    assert mesh.enclosed_volume == pytest.approx(32)
    torch.testing.assert_close(mesh.cell_data["p"], normalized)
    saved = datapipes.NormalizeMeshFields.load(release / "statistics.json")
    torch.testing.assert_close(saved(stored_mesh()).cell_data["p"], normalized)


@each_release
def test_a_stored_loader_state_resumes(release):
    circles = [primitives.circle(n) for n in range(3, 9)]
    whole = [mesh.n_points for mesh in datapipes.MeshLoader(circles, shuffle=True, seed=5)]
    loader = datapipes.MeshLoader(circles, shuffle=True)
    loader.load_state_dict(json.loads((release / "loader.json").read_text()))
    assert [mesh.n_points for mesh in loader] == whole[1:]


later_releases = pytest.mark.parametrize(
    "release", [p.parent for p in sorted(RELEASES.glob("*/domain.pickle"))], ids=lambda p: p.name
)


@later_releases
def test_a_stored_domain_opens(mode, release):
    for domain in (unpickled(release, "domain"), meshdp.read(release / "domain.mdp")):
        mode.check_domain(domain := mode.shard(domain), stored_domain())
        known = (
            None
            if release.name.startswith("0.1")
            else stored_domain().boundaries["walls"].orientation
        )
        assert domain.boundaries["walls"].orientation == known
        scaled = unpickled(release, "scales")(domain).interior
        mode.check(scaled.cell_data["U"], scaled.cell_centroids.flip(1))
    assert unpickled(release, "domain_info") == meshdp.io.describe(release / "domain.mdp")


@later_releases
def test_stored_subsamples_and_batches_are_known_for_what_they_are(mode, release):
    read = meshdp.read(release / "sample.mdp", mode.dm, fields=["p"])
    for sample in (mode.shard(unpickled(release, "subsample")), read):
        mode.check(sample.integrate("p"), 9.0)
        with pytest.raises(MeshError, match="subsample"):
            sample.gradient("p")
    mode.check(mode.shard(unpickled(release, "batch")).integrate("p"), [9.0, 9])
    sample = unpickled(release, "sample")
    assert (sample, sample.path) == (datapipes.Sample(1, 2, 3, 4), "run_3.vtp")


@pytest.mark.parametrize("run", sorted(RELEASES.glob("*/run.mdp")), ids=lambda p: p.parent.name)
def test_a_stored_run_has_its_times_conditions_and_faces(mode, run):
    for mesh in (
        mode.shard(unpickled(run.parent, "run")),
        meshdp.read(run, mode.dm, fields=["p", "phi"]),
    ):
        assert mesh.patch_types == ["patch"] * 4 + ["wall"] * 2
        mode.check(mesh.global_data["TimeValue"], [1.0, 2])
        mode.check(mesh.gradient("p")[..., 0], [[57.5, 58.5], [0.5, 0.5]])
        mode.check(mesh.face_data["phi"][0], [1.0, 1])
