"""Checks an elementwise operator at the size of a model's activations, by repeating one row."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from support.batching import Claim, check_claims, queue_claims, send
from support.calls import as_tuple, compute_gradients, run_other_forms
from support.compare import Expected
from support.dtypes import name_dtype
from support.pointwise import CYCLE, Pointwise
from support.repetition import find_extremes, repeat_to

_ROW = (1, 32 * CYCLE)
_SHAPE = (2**14 + 3, _ROW[1])
# Beside the operands and their gradients: results, and the steps of a backward formula.
_OTHER_TENSORS = 8


def estimate_elementwise_memory(row: Pointwise, dtype: torch.dtype) -> int:
    return math.prod(_SHAPE) * dtype.itemsize * (2 * len(row.domains) + _OTHER_TENSORS)


def check_elementwise(row: Pointwise, dtype: torch.dtype, device: str) -> None:
    check_claims(queue_claims(_solve(row, dtype, device), device))


def _solve(row: Pointwise, dtype: torch.dtype, device: str) -> Iterator[Claim]:
    def claim(what: str, actual: Tensor, expected: Expected) -> Iterator[Claim]:
        for extreme in find_extremes(actual.detach(), _ROW):
            yield expected, extreme, f"{row.name} ({name_dtype(dtype)}, {_SHAPE}): {what}"

    problem = row.problem(dtype, _ROW)
    inputs = [repeat_to(send(each, device), _SHAPE) for each in problem.inputs]
    results = as_tuple(row.call(*inputs))
    yield from claim("the result", results[0], problem.outputs[0])
    for what, others in run_other_forms(row.call, inputs, results, "contiguous", "contiguous"):
        yield from claim(what, others[0], problem.outputs[0])
    if problem.gradients:
        wanted = [inputs[position].requires_grad_() for position in problem.gradients]
        result = as_tuple(row.call(*inputs))[0]
        upstream = repeat_to(send(problem.upstream, device, result.dtype), _SHAPE)
        gradients = compute_gradients(result, wanted, upstream)
        for (position, expected), gradient in zip(problem.gradients.items(), gradients):
            yield from claim(f"the gradient of input {position}", gradient, expected)
