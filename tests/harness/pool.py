"""Long-lived rank processes that run test bodies."""

import ast
import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
import types
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path

import cloudpickle
import pytest
import torch
import torch.distributed as dist
from _pytest.assertion.rewrite import rewrite_asserts

import meshdp
from meshdp.comm._start import start_process_group, use_loopback
from tests.harness import standin
from tests.harness.mode import Mode

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.harness.pool", "meshdp.mesh"])
_GRACE_SECONDS = 2


@cache
def _load(name, path):
    """Import a test module with pytest's assertion messages."""
    source = Path(path).read_bytes()
    tree = ast.parse(source)
    rewrite_asserts(tree, source, path)
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    exec(compile(tree, path, "exec"), module.__dict__)
    return module


def _serve(pipe, folder, rank, ranks, device, transport, nccl, environment):
    os.environ.update(environment, LOCAL_RANK=str(rank))
    if device == standin.NAME:
        standin.install()
    if nccl:  # it refuses two ranks on one GPU, unless it takes them for two hosts
        gpu = rank % torch.cuda.device_count()
        os.environ.update(NCCL_HOSTID=f"rank{rank}", LOCAL_RANK=str(gpu))
    torch.set_num_threads(1)
    use_loopback()
    store = dist.FileStore(f"{folder}/store", ranks)
    backend = None if nccl or ranks <= torch.cuda.device_count() else "gloo"
    start_process_group(torch.device(device), 3600, store, rank, ranks, backend)
    with open(f"{folder}/stack-{rank}", "w") as stack:
        faulthandler.enable(stack, all_threads=False)
        faulthandler.register(signal.SIGUSR1, stack, all_threads=False)
        dm = meshdp.init(device=device, transport=transport)
        while True:
            try:
                module, path, name, arguments = pipe.recv()
            except EOFError:
                os._exit(0)
            try:
                body = getattr(_load(module, path), name)
                torch.manual_seed(0)
                body(mode=(mode := Mode(dm, device)), **cloudpickle.loads(arguments))
                pipe.send(("passed", mode.bits))
            except pytest.skip.Exception as skip:
                pipe.send(("skipped", str(skip)))
            except BaseException:
                pipe.send(("failed", traceback.format_exc()))


class Pool:
    """Ranks that are started on first use, and again after a failure."""

    def __init__(self, ranks, device, transport, nccl):
        self.ranks, self.choices, self.processes = ranks, (device, transport, nccl), []

    def _start(self):
        self.folder, self.pipes = tempfile.TemporaryDirectory(), []
        for rank in range(self.ranks):
            ours, theirs = _context.Pipe()
            arguments = theirs, self.folder.name, rank, self.ranks, *self.choices, dict(os.environ)
            self.processes.append(_context.Process(target=_serve, args=arguments))
            self.processes[-1].start()
            theirs.close()
            self.pipes.append(ours)

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()
        if self.processes:
            self.folder.cleanup()
        self.processes = []

    def run(self, body, arguments, timeout):
        """Run a test body on all ranks, and fail if any fails, dies or hangs. Gives its `Bits`."""
        if not self.processes:
            self._start()
        path = sys.modules[body.__module__].__file__
        for pipe in self.pipes:
            pipe.send((body.__module__, path, body.__name__, cloudpickle.dumps(arguments)))
        try:
            outcomes = self._collect(time.monotonic() + timeout)
        except BaseException:
            self.stop()
            raise
        kinds = {kind for kind, _ in outcomes}
        if kinds == {"skipped"}:
            pytest.skip(outcomes[0][1])
        if kinds != {"passed"}:
            self.stop()
            reports = {}
            for rank, (kind, text) in enumerate(outcomes):
                reports.setdefault((kind, "" if kind == "passed" else text), []).append(rank)
            lines = [f"ranks {ranks} {kind}\n{text}" for (kind, text), ranks in reports.items()]
            pytest.fail("\n".join(lines), pytrace=False)
        return outcomes[0][1]

    def _collect(self, deadline):
        outcomes = {}
        while len(outcomes) < self.ranks and time.monotonic() < deadline:
            waiting = [pipe for rank, pipe in enumerate(self.pipes) if rank not in outcomes]
            for pipe in wait(waiting, deadline - time.monotonic()):
                rank = self.pipes.index(pipe)
                try:
                    outcomes[rank] = pipe.recv()
                except (EOFError, OSError):
                    outcomes[rank] = "died", self._stack(rank)
                if outcomes[rank][0] in ("failed", "died"):
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        for rank in set(range(self.ranks)) - set(outcomes):
            os.kill(self.processes[rank].pid, signal.SIGUSR1)
            time.sleep(0.2)
            outcomes[rank] = "hung", self._stack(rank)
        return [outcomes[rank] for rank in range(self.ranks)]

    def _stack(self, rank):
        path = Path(self.folder.name, f"stack-{rank}")
        return "\n".join(path.read_text().splitlines()[:16]) if path.exists() else ""
