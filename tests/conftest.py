"""A test that takes `mode` runs dense, on 2 ranks, and on 3 uneven ranks."""

import os
import signal

import pytest
import torch

import meshdp
from meshdp.core.comm import TRANSPORTS
from tests.harness import standin
from tests.harness.mode import Mode
from tests.harness.object_store import Bucket, running_store
from tests.harness.pool import Pool

UNDER_TORCHRUN = "TORCHELASTIC_RUN_ID" in os.environ
DENSE = 0
_pools, _first_bits = {}, {}


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda", standin.NAME])
    parser.addoption("--nccl", action="store_true", help="use NCCL even if ranks share a GPU")
    parser.addoption(
        "--ranks", type=int, help="run the tests of 3 ranks on this many, and no others"
    )
    parser.addoption("--quick", action="store_true", help="run no ranks, and no slow tests")
    parser.addoption("--two-ranks", action="store_true", help="run unmarked tests on 2 ranks")
    parser.addoption("--transport", default="ring", choices=TRANSPORTS)
    parser.addoption("--hang-after", type=int, default=300, help="seconds until a test fails")


def pytest_configure(config):
    config.addinivalue_line("markers", "ranks(*counts): run on these rank counts; 0 is dense")
    config.addinivalue_line("markers", "slow: it compiles, or starts processes of its own")
    config.addinivalue_line("markers", "rounds(why): its bits may differ between modes")
    config.addinivalue_line("markers", "devices(*types, why): run only on these device types")
    if config.getoption("device") == standin.NAME:
        standin.install()


def pytest_unconfigure():
    for pool in _pools.values():
        pool.stop()


@pytest.fixture(scope="session")
def store_port():
    with running_store() as port:
        yield port


@pytest.fixture
def bucket(store_port):
    """An empty bucket in an S3 store on loopback. A test that takes `mode` can take it too."""
    return Bucket(store_port)


def pytest_generate_tests(metafunc):
    if "mode" in metafunc.fixturenames:
        if "monkeypatch" in metafunc.fixturenames:
            pytest.fail("a rank would never undo its monkeypatch: use mock.patch", pytrace=False)
        marker = metafunc.definition.get_closest_marker("ranks")
        counts = marker.args if marker else (DENSE, 3)
        if marker is None and (UNDER_TORCHRUN or metafunc.config.getoption("two_ranks")):
            counts = DENSE, 2, *[3] * UNDER_TORCHRUN
        if many := metafunc.config.getoption("ranks"):
            counts = [many] * (3 in counts)
        metafunc.parametrize("mode", counts, ids=[f"{n}ranks" if n else "dense" for n in counts])


def _ranks_of(item):
    return item.callspec.params["mode"] if "mode" in item.fixturenames else DENSE


def pytest_collection_modifyitems(config, items):
    """Keep the tests that suit the device, and under torchrun its rank count."""
    device = config.getoption("device")

    def suits(item):
        if marker := item.get_closest_marker("devices"):
            return device in marker.args
        return device == "cpu" or "mode" in item.fixturenames

    items[:] = filter(suits, items)
    if config.getoption("quick"):
        items[:] = [x for x in items if not (_ranks_of(x) or x.get_closest_marker("slow"))]
    if config.getoption("two_ranks"):
        items[:] = [
            x for x in items if "mode" in x.fixturenames and not x.get_closest_marker("ranks")
        ]
    if UNDER_TORCHRUN:
        world = int(os.environ["WORLD_SIZE"])
        fits = list(map(_ranks_of, items))
        config.hook.pytest_deselected(items=[i for i, n in zip(items, fits) if n != world])
        items[:] = [item for item, n in zip(items, fits) if n == world]


def _hung(signum, frame):
    pytest.fail("the test hung")


def _require_same_bits(item, bits):
    """The first mode in which a test runs gives the bits that the others must have."""
    if not item.get_closest_marker("rounds"):
        case = item.callspec.id.partition("-")[2]  # the mode comes first
        first = _first_bits.setdefault((item.path, item.originalname, case), bits)
        if differences := list(bits.differences(first)):
            pytest.fail("other bits than in the first mode:\n" + "\n".join(differences), False)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    device, timeout = (pyfuncitem.config.getoption(name) for name in ("device", "hang_after"))
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    ranks = arguments.pop("mode", None)
    if ranks and not UNDER_TORCHRUN:
        choices = map(pyfuncitem.config.getoption, ("transport", "nccl"))
        pool = _pools.setdefault(ranks, Pool(ranks, device, *choices))
        _require_same_bits(pyfuncitem, pool.run(pyfuncitem.obj, arguments, timeout))
        return True
    if ranks is not None:
        mode = Mode(meshdp.init(device=device, timeout=timeout) if ranks else None, device)
        for name in sorted(arguments.keys() & {"bucket", "tmp_path"}):
            arguments[name] = mode.group.broadcast_object(arguments[name])
        arguments["mode"] = mode
    torch.manual_seed(0)
    signal.signal(signal.SIGALRM, _hung)
    signal.alarm(timeout)
    try:
        pyfuncitem.obj(**arguments)
    finally:
        signal.alarm(0)
    if ranks is not None:
        _require_same_bits(pyfuncitem, mode.bits)
    return True
