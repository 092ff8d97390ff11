"""Compiles and runs a Triton kernel. This needs Triton's assembler and a C compiler."""

import torch
import triton
import triton.language as tl


@triton.jit
def odd_numbers(source, target, size, block: tl.constexpr):
    positions = tl.program_id(0) * block + tl.arange(0, block)
    inside = positions < size
    tl.store(target + positions, 2 * tl.load(source + positions, mask=inside) + 1, mask=inside)


numbers = torch.arange(1000.0, device="cuda")
result = torch.zeros(1024, device="cuda")
odd_numbers[(8,)](numbers, result, 1000, block=128)
assert result.tolist() == [*range(1, 2000, 2), *[0] * 24]
print("the kernel works")
