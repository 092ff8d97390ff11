"""Tells whether this release has an operator's kernel for a device."""

import pytest
import torch

KINDS = ("", "Sparse", "SparseCsr", "Quantized", "NestedTensor")


def need_kernels(device: str, *operators: str) -> None:
    """Skip unless these operators have kernels. They are private, and each release adds and removes some."""
    keys = [kind + device.upper() for kind in KINDS]
    for name in operators:
        exists = torch._C._dispatch_has_kernel(name)
        if not exists or not any(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys):
            pytest.skip(f"this PyTorch has no {device} kernel of {name}")
