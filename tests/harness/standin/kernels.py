"""The CPU runs the stand-in's kernels, in the variants that a GPU gets."""

import torch

from meshdp.core.kernels import launching, signatures


def register():
    launching.signature_of = lambda kernel, device, n_first: signatures.signature_of(
        kernel, torch.device("cpu"), n_first
    )
