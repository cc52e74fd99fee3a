"""How much memory a device has left."""

import os
import re
from contextlib import suppress
from pathlib import Path

import torch


def _entry(path: Path, pattern: str) -> int:
    found = re.search(pattern, path.read_text(), re.MULTILINE)
    if found is None:
        raise ValueError(f"{path} has no such entry")
    return int(found[1])


def _free_host_bytes() -> int:
    """What the machine has available, or this process's control groups if they allow less."""
    free = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):
        free.append(_entry(Path("/proc/meminfo"), r"^MemAvailable:\s*(\d+)") * 1024)
    with suppress(OSError):
        for name in re.findall(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
            for level in (Path(name), *Path(name).parents):
                folder = "/sys/fs/cgroup" / level
                with suppress(OSError, ValueError):
                    limit = _entry(folder / "memory.max", r"^(\d+)")
                    free.append(limit - _entry(folder / "memory.stat", r"^anon (\d+)"))
    return min(free)


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return _free_host_bytes()
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused
