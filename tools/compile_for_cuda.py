"""Compile every Warp kernel for CUDA, in each precision. No GPU is needed."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import warp as wp

from meshdp.core.kernels import imported, kernel_variants


def compile_for_cuda(job: tuple[str, torch.dtype | None, int | None]) -> int:
    module = imported(*job)
    with tempfile.TemporaryDirectory() as folder:
        wp.compile_aot_module(module, arch=90, module_dir=folder, use_ptx=True)
        assert list(Path(folder).glob("*.ptx")), f"{module.__name__} gave no PTX"
    return sum(isinstance(value, wp.Kernel) for value in vars(module).values())


def main() -> None:
    jobs = kernel_variants(torch.device("cuda"))
    with ProcessPoolExecutor() as pool:
        counts = list(pool.map(compile_for_cuda, jobs))
    assert all(counts)
    print(f"compiled {sum(counts)} kernels in {len(jobs)} modules for CUDA")


if __name__ == "__main__":
    main()
