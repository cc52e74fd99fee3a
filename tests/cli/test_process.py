"""What a shell sees: output, exit status and signals."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from torch.distributed import TCPStore

import meshdp
from meshdp.cli import _steps, main
from meshdp.cli._report import as_json, as_text
from tests.harness.shapes import square

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture
def surface(tmp_path):
    meshdp.write(square(cell_data={"p": [3.0, 5]}), tmp_path / "square.mdp")
    return str(tmp_path / "square.mdp")


def start(*argv, **environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": ROOT}
    return subprocess.Popen([sys.executable, *argv], env=os.environ | environment, **options)


def as_torchrun_would(*argv):
    """Two ranks' joined stdout and stderr, and their statuses.

    torchrun's own store listens on every interface, so this one stands in for it, on loopback.
    """
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "2"}
    shared["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    shared["TORCHELASTIC_USE_AGENT_STORE"] = "True"
    ranks = [start("-m", "meshdp", *argv, RANK=r, LOCAL_RANK=r, **shared) for r in "01"]
    try:
        out, err = map("".join, zip(*(rank.communicate() for rank in ranks)))
    finally:
        for rank in ranks:
            rank.kill()
    return out, err, [rank.returncode for rank in ranks]


def test_help_does_not_load_torch():
    out, imports = start("-X", "importtime", "-m", "meshdp", "--help").communicate()
    assert all(name in out for name in ("info", "prep", "convert", "forces", "repair", "render"))
    assert "meshdp.cli" in imports and "torch" not in imports and "numpy" not in imports


def test_a_header_or_a_first_read_loads_nothing_heavy(tmp_path):
    files = [str(tmp_path / name) for name in ("a.vtu", "a.mdp")]
    for file in files:
        meshdp.write(square(), file)
    program = """
import json, sys, meshdp, meshdp.cli
for file in sys.argv[1:]:
    assert meshdp.cli.main(["info", "--header", file]) == 0
    meshdp.read(file)
import meshdp.datapipes, meshdp.metrics
print(json.dumps(list(sys.modules)))

import torch._dynamo
from meshdp.core.tensor import place_like
assert torch._dynamo.trace_rules.is_callable_allowed(place_like)
"""
    process = start("-c", program, *files)
    out, err = process.communicate()
    assert process.returncode == 0, err
    heavy = {"torch._dynamo", "torch._inductor", "torch.distributed.tensor", "sympy", "warp"}
    heavy |= {"vtkmodules", "pyvista", "trimesh", "h5py", "matplotlib", "scipy", "bs4", "fsspec"}
    assert heavy.isdisjoint(json.loads(out.splitlines()[-1]))


def test_geometry_and_its_gradients_load_no_sympy():
    program = """
import sys, meshdp
wall = meshdp.primitives.wing()
wall.points.requires_grad_()
hits = meshdp.spatial.intersect_rays(wall, [[0.3, 0.5, 1.0]], [[0.0, 0, -1]])
(wall.integrate("p") + wall.point_normals.sum() + hits.distance.sum()).backward()
assert wall.points.grad.abs().max() > 0 and "sympy" not in sys.modules
"""
    process = start("-c", program)
    err = process.communicate()[1]
    assert process.returncode == 0, err


def test_text_and_json(surface, capsys):
    assert main(["forces", surface, "--pressure", "p"]) == 0
    assert capsys.readouterr().out.splitlines()[0].split(None, 1) == ["force", "[0, 0, -4]"]
    assert main(["forces", surface, "--pressure", "p", "--json", "--ranks", "1"]) == 0
    assert json.loads(capsys.readouterr().out)["force"] == [0, 0, -4]
    assert as_json({"a": [float("nan"), 1.5]}) == '{"a": [null, 1.5]}'
    assert as_text({"group": {"a\x1b\n": True}}) == "group\n  'a\\x1b\\n'  yes"


def test_progress_goes_to_a_terminal_alone(surface, tmp_path, capsys, monkeypatch):
    argv = ["convert", surface, str(tmp_path / "out.mdp"), "--overwrite"]
    assert main(argv) == 0 and "reading" not in capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(argv) == 0 and "meshdp: reading" in capsys.readouterr().err


def test_bad_input_is_one_line(surface, capsys, monkeypatch):
    def fails(argv, status, words):
        assert main(argv) == status
        out, err = capsys.readouterr()
        assert out == "" and err.count("\n") == 1 and err.startswith("meshdp: error: ")
        assert words in err

    fails([], 2, "COMMAND")
    fails(["forces", surface], 2, "--pressure")
    fails(["info", surface, "--ranks", "0"], 2, "from 1 up")
    fails(["render", surface, "a.png", "--halo", "--field", "p"], 2, "not allowed")
    fails(["info", "two\nlines.vtp"], 1, "no such file")
    fails(["convert", surface, surface], 1, "pass --overwrite")
    monkeypatch.setattr(_steps.io, "start_read", lambda *_, **__: bytes(1 << 60))
    fails(["forces", surface, "--pressure", "p"], 1, "out of memory")
    assert main(["forces", surface, "--pressure", "p", "--traceback"]) == 1
    assert "Traceback" in capsys.readouterr().err
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    fails(["info", surface, "--ranks", "2"], 2, "started 4")


def test_an_error_on_several_ranks_is_printed_once(surface, capfd):
    assert main(["forces", surface, "--pressure", "q", "--ranks", "2"]) == 1
    out, err = capfd.readouterr()
    assert out == "" and err.count("\n") == 1 and "no field 'q'" in err


def test_under_a_launcher(surface):
    out, _, statuses = as_torchrun_would("forces", surface, "--pressure", "p", "--json")
    assert statuses == [0, 0] and json.loads(out)["force"] == [0, 0, -4]
    out, err, statuses = as_torchrun_would("forces", surface, "--pressure", "q")
    assert statuses == [1, 1] and out == "" and err.count("\n") == 1 and "no field 'q'" in err


def test_ctrl_c_is_quiet(surface):
    """The signal comes while the command waits for its ranks."""
    script = (
        "import sys, time, meshdp.cli, meshdp;"
        "meshdp.launch = lambda *a, **k: (print('waiting', flush=True), time.sleep(100));"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "sys.exit(meshdp.cli.main(sys.argv[1:]))"
    )
    process = start("-c", script, "info", surface, "--ranks", "2")
    assert process.stdout.readline() == "waiting\n"
    os.kill(process.pid, signal.SIGINT)
    assert process.communicate() == ("", "") and process.returncode == 130
