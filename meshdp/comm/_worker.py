"""One rank of `launch`."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

from meshdp.comm._start import init, start_process_group, use_loopback
from meshdp.core.comm import pickled, portable

_LINGER_SECONDS = 2.0


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _run(folder: Path, rank: int, size: int, device: str, timeout: float) -> None:
    use_loopback()
    store = dist.FileStore(str(folder / "store"), size)
    start_process_group(torch.device(device), timeout, store, rank, size)
    device_mesh = init(device=device)
    with open(folder / "job", "rb") as file:
        fn, args = pickle.load(file)
    result = fn(device_mesh, *args)
    if rank == 0:
        (folder / "result").write_bytes(pickled(result))
    # Rows that this rank has sent may still be on their way, so it stays until all are done.
    # A barrier would not do: it could pair with a collective that only some ranks called.
    store.set(f"done-{rank}", "1")
    waiting = time.monotonic() + _LINGER_SECONDS
    everyone = [f"done-{other}" for other in range(size)]
    while not store.check(everyone) and time.monotonic() < waiting:
        time.sleep(0.005)


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends all ranks
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    folder, rank, size = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    code = 0
    try:
        _run(folder, rank, size, sys.argv[4], float(sys.argv[5]))
    except BaseException as error:
        code = 1
        draft = folder / f"draft-{rank}"
        draft.write_bytes(pickled((portable(error), traceback.format_exc())))
        draft.replace(folder / f"error-{rank}")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)  # tearing down a group with a missing rank can block


if __name__ == "__main__":
    _main()
