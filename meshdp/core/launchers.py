"""Finding this process's place in a job that torchrun, mpirun or srun started."""

import os
import re
import zlib
from typing import NamedTuple

from meshdp.errors import MeshValueError

# The variables for the rank, the rank count, the rank on this host, and this job's name. An inner
# launcher comes first, since it inherits the variables of the one round it.
_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", ()),
    (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    ),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", ()),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
)
_TASKS_ON_THIS_HOST = "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"


class Task(NamedTuple):
    rank: int
    size: int
    local_rank: int
    job: str | None  # None if the launcher has said where the ranks meet

    @property
    def is_on_one_host(self) -> bool:
        for name in _TASKS_ON_THIS_HOST:
            if name in os.environ:
                return int(os.environ[name]) == self.size
        return os.environ.get("SLURM_STEP_NUM_NODES") == "1"

    def meeting_place(self) -> tuple[str, int]:
        """Rank 0's host and port, for a job on several hosts."""
        host = os.environ.get("MASTER_ADDR")
        nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_JOB_NODELIST")
        if not host and nodes:  # as in "gpu[07-09,12],cpu3"
            host = re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]
        if not host:
            raise MeshValueError(
                f"this is rank {self.rank} of {self.size} on several hosts: set MASTER_ADDR to the "
                "host of rank 0, and export it to every rank"
            )
        name = self.job or os.environ.get("SLURM_JOB_ID")
        port = 20000 + zlib.crc32(name.encode()) % 10000 if name else 29500
        return host, int(os.environ.get("MASTER_PORT", port))


def this_task() -> Task | None:
    """None if no launcher started this process, or if mpirun or srun started it alone."""
    for rank, size, local_rank, names in _VARIABLES:
        if rank in os.environ and size in os.environ:
            if rank == "PMI_RANK" and local_rank not in os.environ and "SLURM_PROCID" in os.environ:
                continue  # srun's own
            job = None if rank == "RANK" else "-".join(os.environ.get(name, "") for name in names)
            task = Task(
                int(os.environ[rank]),
                int(os.environ[size]),
                int(os.environ.get(local_rank, 0)),
                job,
            )
            return task if job is None or task.size > 1 else None
    return None
