"""Single operators."""

from __future__ import annotations

import torch
from measuring import Case, Inputs
from torch.nn import functional


def gemm(inputs: Inputs, size: int, batch: int) -> Case:
    shape = (size, size) if batch == 1 else (batch, size, size)
    left, right = inputs.uniform(*shape), inputs.uniform(*shape)
    product = torch.empty_like(left)
    return Case(lambda: torch.matmul(left, right, out=product), 2 * batch * size**3, "FLOP")


def convolution(inputs: Inputs, batch: int, channels: int, size: int, kernel: int, groups: int) -> Case:
    images = inputs.uniform(batch, channels, size, size)
    weight, bias = inputs.uniform(channels, channels // groups, kernel, kernel), inputs.uniform(channels)
    positions = batch * (size + 1 - kernel % 2) ** 2
    return Case(
        lambda: functional.conv2d(images, weight, bias, padding=kernel // 2, groups=groups),
        2 * positions * weight.numel(),
        "FLOP",
    )


def attention(inputs: Inputs, batch: int, heads: int, length: int, head_size: int) -> Case:
    query, key, value = (inputs.uniform(batch, heads, length, head_size, scale=2) for _ in range(3))
    return Case(
        lambda: functional.scaled_dot_product_attention(query, key, value),
        4 * batch * heads * length**2 * head_size,
        "FLOP",
    )


def elementwise(inputs: Inputs, operators: str, elements: int) -> Case:
    first, second = inputs.uniform(elements), inputs.uniform(elements).abs() + 0.5
    # Write into existing tensors, or this would measure the allocator.
    out = [torch.empty_like(first) for _ in range(4)]
    steps = {
        "arithmetic": lambda: (
            torch.add(first, second, out=out[0]),
            torch.mul(first, second, out=out[1]),
            torch.div(first, second, out=out[2]),
            torch.clamp(first, min=0, out=out[3]),
        ),
        "transcendental": lambda: (
            torch.exp(first, out=out[0]),
            torch.log(second, out=out[1]),
            torch.tanh(first, out=out[2]),
            torch.erf(first, out=out[3]),
        ),
        "reduction": lambda: (second.mean(), first.amax(), first.var(), torch.linalg.vector_norm(first)),
    }
    return Case(steps[operators], len(out) * elements, "element", comparable=list)


def lapack(inputs: Inputs, routine: str, size: int) -> Case:
    noise, right = inputs.uniform(size, size), inputs.uniform(size, 16)
    # Symmetric, positive definite and well conditioned, without a product that could differ between builds.
    matrix = noise + noise.T + torch.eye(size).to(noise) * (2 * size**0.5 + 4)
    # Factors are unique only up to signs, so their products are compared.
    cases = {
        "solve": Case(lambda: torch.linalg.solve(matrix, right)),
        "cholesky": Case(lambda: torch.linalg.cholesky(matrix)),
        "qr": Case(lambda: torch.linalg.qr(matrix), comparable=lambda found: [found.R.abs(), found.Q @ found.R]),
        "eigh": Case(
            lambda: torch.linalg.eigh(matrix),
            comparable=lambda found: [found[0], found[1] * found[0] @ found[1].T],
        ),
        "svd": Case(lambda: torch.linalg.svd(noise), comparable=lambda found: [found.S, found.U * found.S @ found.Vh]),
    }
    return cases[routine]
