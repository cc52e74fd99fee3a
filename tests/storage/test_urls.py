"""Meshes in an object store, which is moto on loopback, with faults injected."""

import threading
from contextlib import contextmanager, nullcontext, suppress
from unittest import mock

import pytest
import torch

import meshdp
from meshdp import DomainMesh, Mesh, MeshError, primitives
from meshdp.core.files import (
    OutputKind,
    located,
    matching,
    names_in,
    read_ranges,
    remote,
    uploads,
    urls,
    write_whole,
)
from meshdp.errors import (
    MeshFileError,
    MeshFileExistsError,
    MeshFileNotFoundError,
    MeshOSError,
    MeshValueError,
)
from meshdp.io import _deals, _subsamples, describe
from tests.cli.commands import command
from tests.harness.domains import channel
from tests.harness.shapes import square
from tests.io.formats import samples
from tests.io.test_two_writers import version, version_at
from tests.storage.test_domains import THEIRS
from tests.storage.test_mdp import small_blocks
from tools.foam_cases import Style, box, write_case

THREE_RANKS = pytest.mark.ranks(0, 3)  # each request to moto takes some milliseconds


@contextmanager
def hurried():
    with (
        mock.patch.object(urls, "FIRST_PAUSE_SECONDS", 0.001),
        mock.patch.multiple(remote, RENEW_SECONDS=0.05, STALE_SECONDS=0.2),
    ):
        yield


def test_a_url_is_like_a_path(bucket, tmp_path):
    for name in ("run_1/a [1].vtu", "run_1/deep/b.vtu", "run_2/a.vtu", "run_2/.c.vtu", "run_10"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    root = located(bucket.upload(tmp_path, "runs"))

    def seen(top):
        patterns = "run_*", "*/*.vtu", "**/b.vtu", "run_1/deep", "no/*", "run_10/*"
        found = [*(top.glob(p) for p in patterns), *(matching(top / p) for p in patterns)]
        kinds = [(x.exists(), x.is_dir(), x.is_file()) for x in (top, top / "run_10", top / "run")]
        listed = [sorted(str(x.relative_to(top)) for x in each) for each in (*found, top.iterdir())]
        return listed, kinds, names_in(top, True), names_in(top / "no", False)

    assert seen(root) == seen(tmp_path)
    file = root / "run_2/../run_1" / "a [1].vtu"
    assert str(file) == bucket / "runs/run_1/a [1].vtu" and file.read_text() == "run_1/a [1].vtu"
    assert (file.read_range(12, 99), file.read_range(99, 1)) == (b"vtu", b"")
    with mock.patch.object(urls, "REQUEST_BYTES", 4):
        read_ranges(file, ranges := [(at, memoryview(bytearray(n))) for at, n in ((0, 1), (2, 9))])
    assert [bytes(data) for _, data in ranges] == [b"r", b"n_1/a [1]"]
    write_whole(root / "new", b"one", overwrite=False)
    write_whole(root / "new", b"one", overwrite=False, if_same=True)
    with pytest.raises(MeshFileExistsError):
        write_whole(root / "new", b"two", overwrite=False, if_same=True)
    assert located(f"file://{tmp_path}") == tmp_path


@THREE_RANKS
@pytest.mark.rounds("each mode has formats of its own")
@pytest.mark.parametrize("suffixes", ["obj.gz mdp", "ply zarr", "stl pvtu", "vtkhdf vtu"])
def test_a_url_gives_what_a_disk_does(mode, bucket, tmp_path, suffixes):
    name = f"é 1.{suffixes.split()[mode.ranks > 1]}"
    dense = square(cell_data={"p": torch.tensor([1.0, 2])})
    for path in (tmp_path / name, bucket / name):
        meshdp.write(mode.shard(dense), path)
    mode.check_mesh(meshdp.read(bucket / name, mode.dm), meshdp.read(tmp_path / name), tolerance=0)
    assert describe(bucket / name, mode.dm) == describe(tmp_path / name)
    assert ".meshdp" not in str(mode.once(bucket.keys))


@pytest.mark.ranks(0)
def test_domains_cases_and_commands(mode, bucket, tmp_path):
    command(mode, "convert", THEIRS / "tetrahedron.zarr", bucket / "a.mdp")
    mode.check(DomainMesh.load(bucket / "a.mdp", mode.dm).interior.cell_areas, [4.0])
    assert command(mode, "info", bucket / "a.mdp", "--header")["parts"]["wall"]["n_cells"] == 4
    command(mode, "render", THEIRS / "wall.zarr", bucket / "wall.png")
    assert located(bucket / "wall.png").read_range(1, 3) == b"PNG"
    mode.once(lambda: write_case(tmp_path / "case", box((2, 2, 1)), style=Style(packed=True)))
    case = mode.once(lambda: bucket.upload(tmp_path / "case", "case"))
    mode.check_mesh(*(meshdp.read(x, fields="p") for x in (case, tmp_path / "case")), tolerance=0)


def test_other_formats_and_mistakes(bucket, tmp_path):
    DomainMesh(None, {"wall": channel().boundaries["wall"]}).save(bucket / "a.pdmsh")
    assert meshdp.read(bucket / "a.pdmsh", split=True).boundaries["wall"].cell_areas.sum() == 2
    (tmp_path / "a.su2").write_text(samples.SU2)
    url = bucket.upload(tmp_path / "a.su2", "a.su2")
    assert torch.equal(
        meshdp.read(url, split=True).cells, meshdp.read(tmp_path / "a.su2", split=True).cells
    )
    with pytest.raises(MeshFileError, match="only from a disk"):
        meshdp.read(bucket.upload(tmp_path / "a.su2", "a.case"), split=True)
    with pytest.raises(MeshFileExistsError, match=r"not a \.mdp"):
        square().save(bucket.upload(tmp_path / "a.su2", "notes"), overwrite=True)
    for missing in (bucket / "b.mdp", f"{bucket}-none/b.vtu"):
        with pytest.raises(MeshFileNotFoundError, match=missing):
            meshdp.read(missing, split=True)
    with pytest.raises(MeshFileNotFoundError, match="bucket"):
        square().save(f"{bucket}-none/b.mdp")
    with pytest.raises(MeshValueError, match="nosuch"):
        meshdp.read("nosuch://b/a.mdp", split=True)
    without = mock.patch("fsspec.core.get_filesystem_class", side_effect=ImportError)
    with without, pytest.raises(MeshOSError, match=r"meshdp\[remote\]"):
        meshdp.read(url, split=True)


@pytest.mark.ranks(3)
def test_ranks_upload_their_own_parts_of_one_array(mode, bucket):
    dense = Mesh(torch.arange(1_500_000, dtype=torch.float64).view(-1, 1))
    sharded = mode.shard(dense, [800_000, 0, 700_000])
    with mock.patch.object(uploads, "PART_BYTES", 5 << 20), mode.sends_at_most(2 << 20):
        meshdp.write(sharded, bucket / "a.mdp", for_sampling=False)
    assert len(mode.once(bucket.keys)) == 3
    assert Mesh.load(bucket / "a.mdp", mode.dm).points.equal(sharded.rebalance().points)


@THREE_RANKS
def test_reads_are_ranged_and_concurrent(mode, bucket, tmp_path):
    with small_blocks():
        plane = primitives.plane(200, 200)
        mode.once(lambda: meshdp.write(plane, tmp_path / "a.mdp", for_sampling=False))
    url = mode.once(lambda: bucket.upload(tmp_path / "a.mdp", "a.mdp"))
    size = sum(file.stat().st_size for file in tmp_path.rglob("*.npy"))

    def share():
        return sum(n for _, key, n, _ in mode.once(bucket.requests) if ".npy" in key) / size

    mode.once(bucket.requests)
    meshdp.read(url, mode.dm)
    assert 1 <= share() < 1.01
    threads, read_range = set(), urls.Url.read_range

    def noting(*arguments):
        threads.add(threading.get_ident())
        return read_range(*arguments)

    with (
        mock.patch.object(_subsamples, "N_BLOCKS", 6),
        mock.patch.object(_deals, "DEALT_FROM", 0),  # as a large store that is not dealt is read
        mock.patch.object(urls.Url, "read_range", noting),
    ):
        mesh = meshdp.read(url, mode.dm, subsample=300, seed=0)
        mode.check_mesh(mesh, meshdp.read(tmp_path / "a.mdp", subsample=300, seed=0))
    assert share() < 0.25 and len(threads) > 2


@THREE_RANKS
def test_reads_outlast_errors_and_short_answers(mode, bucket, tmp_path):
    for suffix in ["mdp"] if mode.dm else ["mdp", "zarr", "vtu"]:
        check_faults(mode, bucket, tmp_path, suffix)


def check_faults(mode, bucket, tmp_path, suffix):
    mode.once(bucket.fail)
    mode.once(lambda: meshdp.write(square(), tmp_path / f"a.{suffix}"))
    url = mode.once(lambda: bucket.upload(tmp_path / f"a.{suffix}", f"a.{suffix}"))
    faults = [("error", "GET"), ("short", "GET"), ("error", "HEAD")]
    for how, method in faults + [("cut", "GET"), ("busy", "GET")] * (
        suffix == "mdp" and not mode.dm
    ):
        mode.once(lambda how=how, method=method: bucket.fail(how, method))
        with hurried():
            mode.check_mesh(meshdp.read(url, mode.dm), square(), tolerance=0, same_bits=False)
        assert how in [request[3] for request in mode.once(bucket.requests)]
    for how, message in (("short", "failed 5 times: it sent"), ("denied", "injected")):
        mode.once(lambda how=how: bucket.fail(how, key=r"npy|/c/|vtu", times=99))
        with hurried(), pytest.raises(MeshOSError, match=f"{url}.*{message}"):
            meshdp.read(url, mode.dm)


@pytest.mark.parametrize("suffix", ["mdp", "zarr"])
def test_a_write_commits_last_and_outlasts_errors(bucket, suffix):
    url, head = bucket / f"a.{suffix}", {"mdp": "manifest.json", "zarr": "zarr.json"}[suffix]
    bucket.fail("lost", "PUT")
    with hurried():
        meshdp.write(version(0), url)
    puts = [key for method, key, *_ in bucket.requests() if method == "PUT" and key[:2] == "a."]
    assert puts[-1] == f"a.{suffix}/{head}" not in puts[:-2]
    before = bucket.keys()
    bucket.fail("error", "PUT", key=r"-1\.npy|cells/c", times=99)
    for name in (url, bucket / f"b.{suffix}"):
        with hurried(), pytest.raises(MeshOSError, match="failed 5 times"):
            meshdp.write(version(1), name, overwrite=True)
    assert bucket.keys() == before and version_at(url) == 0


class Killed(BaseException):
    pass


@pytest.mark.parametrize("suffix", ["mdp", "pmsh", "pvtu"])
@pytest.mark.parametrize("first", [True, False])
def test_a_kill_at_any_change_to_the_store(tmp_path, suffix, first):
    """In fsspec's store in memory. From the kill on, no request of that writer has any effect."""
    request, meshes = urls.Url.request, [version(0), version(1)]
    root, outcomes = located(f"memory://{tmp_path.name}"), set()
    for fatal in range(0, 999, 1 if suffix == "pvtu" else 2 + 7 * (suffix == "pmsh")):
        path, steps = root / f"{fatal}/a.{suffix}", iter(range(10**6))
        if not first:
            meshdp.write(meshes[0], path)
        is_dead = threading.Event()

        def dying(url, call, steps=steps, fatal=fatal, is_dead=is_dead):
            is_change = {"pipe_file", "put_file", "cp_file", "rm_file"} & {*call.__code__.co_names}
            if is_change and next(steps) >= fatal:
                is_dead.set()
            if is_dead.is_set():
                raise Killed
            return request(url, call)

        with mock.patch.object(urls.Url, "request", dying), suppress(Killed):
            with mock.patch.object(remote._Lease, "_renew"):
                meshdp.write(meshes[1], path, overwrite=True)
            break
        with (
            suppress(MeshFileNotFoundError, MeshFileError)
            if first or suffix == "pmsh"
            else nullcontext()
        ):
            version_at(path)
        with mock.patch.multiple(remote, RENEW_SECONDS=0.001, STALE_SECONDS=0.001):
            try:  # the next writer finishes or undoes the commit, even if it is then refused
                meshdp.write(meshes[0], path)
                outcomes.add(None)
            except MeshFileExistsError:
                outcomes.add(version_at(path))
            meshdp.write(meshes[0], path, overwrite=True)
        meshdp.write(meshes[0], clean := root / f"clean{fatal}/a.{suffix}")
        assert len(path.parent.files()) == len(clean.parent.files())
    assert outcomes == {None if first else 0, 1}


@pytest.mark.ranks(2)
@pytest.mark.parametrize("suffix", ["mdp", "zarr"])
def test_two_jobs_write_one_url(mode, bucket, suffix):
    """Each rank is a job of its own, with a dense mesh."""
    for overwrite in (False, True):
        mode.group.barrier()
        try:
            with mock.patch.object(remote, "RENEW_SECONDS", 0.2):
                meshdp.write(version(mode.rank), bucket / f"a.{suffix}", overwrite=overwrite)
            has_written = True
        except MeshError as error:
            assert "another process" in str(error) or isinstance(error, MeshFileExistsError)
            has_written = False
        writers = mode.group.all_gather_objects(has_written)
        assert sum(writers) == 1 or (overwrite and all(writers))
        assert writers[mode.once(lambda: version_at(bucket / f"a.{suffix}"))]


def test_a_writer_that_stalls_loses_its_lease_and_commits_nothing(bucket):
    url = located(bucket / "a.vtp")
    with mock.patch.multiple(remote, RENEW_SECONDS=0.05, STALE_SECONDS=60):
        rival = remote.RemoteStage(url, OutputKind())
        rival.open(overwrite=True)
        with pytest.raises(MeshOSError, match="another process"):
            meshdp.write(version(1), url)
        rival.close()
    with hurried():
        with mock.patch.object(remote._Lease, "_renew"):
            rival = remote.RemoteStage(url, OutputKind())
            draft = rival.open(overwrite=True)
        meshdp.write(version(1), url)
    draft.write_bytes(b"late")
    with pytest.raises(MeshOSError, match="another process"):
        rival.commit(overwrite=True)
    rival.close()
    assert version_at(url) == 1 and bucket.keys() == ["a.vtp"]
