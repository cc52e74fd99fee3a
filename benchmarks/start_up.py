"""What a command or a first read waits for, in fresh processes, beside a bare `import torch`."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import meshdp
from benchmarks.measure import print_table

HELP_SECONDS, BEYOND_TORCH_SECONDS = 0.3, 0.5


def clock_and_cpu(arguments):
    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    began = time.perf_counter(), cpu()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began[0], cpu() - began[1]


def run(scale, repeats, targets):
    with tempfile.TemporaryDirectory() as folder:
        vtu, mdp, solid = (Path(folder, name) for name in ("a.vtu", "a.mdp", "solid.vtu"))
        for file in (vtu, mdp):
            meshdp.write(meshdp.primitives.box_surface(8), file)
        meshdp.write(meshdp.primitives.polyhedral_box(4), solid)
        header = "-m", "meshdp", "info", "--header"
        read = "-c", "import sys, meshdp; meshdp.read(sys.argv[1])"
        jobs = {
            "import torch": ("-c", "import torch"),
            "meshdp --help": ("-m", "meshdp", "--help"),
            "meshdp info --header, .vtu": (*header, vtu),
            "meshdp info --header, .mdp": (*header, mdp),
            "import and read, triangles": (*read, vtu),
            "import and read, polyhedra": (*read, solid),
        }
        # In turns, so that a change in the machine's load meets all alike. The first fills caches.
        turns = [[clock_and_cpu(job) for job in jobs.values()] for _ in range(repeats + 1)]
    medians, rows = np.median(turns[1:], 0), []
    for name, (clock, cpu) in zip(jobs, medians):
        beyond = clock - medians[0, 0]
        shown = [f"{clock:.2f}", f"{cpu:.2f}", f"{beyond:+.2f}", f"{cpu - medians[0, 1]:+.2f}"]
        if "--help" in name:
            shown = [targets.figure(shown[0], clock < HELP_SECONDS, name), shown[1], "", ""]
        elif "--header" in name:
            shown[2] = targets.figure(shown[2], beyond <= BEYOND_TORCH_SECONDS, name)
        rows.append([name, *shown])
    header = ["process", "clock, s", "CPU, s", "clock beyond torch, s", "CPU beyond torch, s"]
    print_table("Start-up", header, rows)
