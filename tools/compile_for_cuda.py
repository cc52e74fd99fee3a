"""Compile every Warp kernel for CUDA, in each precision. No GPU is needed."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import warp as wp

import meshdp
from meshdp.core.kernels import KERNEL_DTYPES, load


def compile_for_cuda(job: tuple[str, torch.dtype | None, int | None]) -> int:
    module = load(*job)
    with tempfile.TemporaryDirectory() as folder:
        wp.compile_aot_module(module, arch=90, module_dir=folder, use_ptx=True)
        assert list(Path(folder).glob("*.ptx")), f"{module.__name__} gave no PTX"
    return sum(isinstance(value, wp.Kernel) for value in vars(module).values())


def main() -> None:
    package, jobs = Path(meshdp.__file__).parent, []
    for path in sorted(package.rglob("*.py")):
        source = path.read_text()
        if "\n@kernel" in source:
            name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            dtypes = KERNEL_DTYPES if "precision(__name__)" in source else [None]
            dtypes = [*dtypes, torch.int64] if "real is wp.int64" in source else dtypes
            dtypes = [torch.int32, torch.int64] if "integer, _ = " in source else dtypes
            block = 1 if "block_size(__name__)" in source else None
            jobs += [(name, dtype, block) for dtype in dtypes]
    with ProcessPoolExecutor() as pool:
        counts = list(pool.map(compile_for_cuda, jobs))
    assert all(counts)
    print(f"compiled {sum(counts)} kernels in {len(jobs)} modules for CUDA")


if __name__ == "__main__":
    main()
