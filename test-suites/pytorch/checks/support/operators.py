"""Operators that are not elementwise, checked against their definition in double precision.

A definition is written with simpler operators, each of which is checked in turn, down to plain Python. Autograd
derives the gradients from the definition, and so does not use the operator's backward kernel either.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from support.calls import Call, as_tuple, compute_gradients
from support.compare import Expected, expect_within_rounding
from support.dtypes import FLOATS, HALVES, INEXACT, epsilon, widest
from support.sweep import Problem

# Libraries sum in different orders. With this slack, single precision is still checked to five digits.
LIBRARY_SLACK = 4


class Draw:
    """Seeded inputs of one dtype."""

    def __init__(self, dtype: torch.dtype, seed: int = 0) -> None:
        self.dtype = dtype
        self.generator = torch.Generator().manual_seed(seed)

    def _unit(self, *shape: int) -> Tensor:
        return torch.rand(shape, dtype=torch.float64, generator=self.generator)

    def __call__(self, *shape: int, low: float = -1.75, high: float = 2.25) -> Tensor:
        """Draw a tensor. Its mean is not zero, so long sums do not cancel, and is small, so they fit in float16."""
        if self.dtype == torch.bool:
            return self.mask(*shape)
        values = self._unit(*shape) * (high - low) + low
        if self.dtype.is_complex:
            values = torch.complex(values, self._unit(*shape) * (high - low) / 2 - (high - low) / 4)
        if self.dtype not in INEXACT:
            values = (values * 4).to(torch.int64)
            values = values if self.dtype.is_signed else values.abs()
        return values.to(self.dtype)

    def weights(self, *shape: int) -> Tensor:
        """Draw weights that are scaled by the fan-in, as a layer's are."""
        if self.dtype not in INEXACT:
            return self(*shape)
        bound = 1.5 / math.sqrt(math.prod(shape[1:]))
        return self(*shape, low=-bound, high=bound)

    def positive(self, *shape: int) -> Tensor:
        return self(*shape, low=0.5, high=2)

    def distinct(self, *shape: int) -> Tensor:
        """Draw values with no ties along the last dimension, in any dtype."""
        ranks = self._unit(*shape).argsort(-1) - (shape[-1] // 3 if self.dtype.is_signed else 0)
        return ((ranks + 0.5) / 8 if self.dtype in INEXACT else ranks).to(self.dtype)

    def indices(self, limit: int, *shape: int) -> Tensor:
        return (self._unit(*shape) * limit).to(torch.int64)

    def permutation(self, *shape: int) -> Tensor:
        return self._unit(*shape).argsort(-1)

    def mask(self, *shape: int) -> Tensor:
        return self._unit(*shape) < 0.6


def one(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw(*shape)]


def two(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw(*shape), draw(*shape)]


@dataclass(frozen=True)
class Operator:
    name: str
    definition: Callable[..., Any]
    call: Any = None  # by default the function of that name
    inputs: Callable[..., Sequence[Tensor]] = one  # from a Draw and the four sizes of an image batch
    dtypes: Sequence[torch.dtype] = FLOATS
    gradients: Sequence[int] | None = None  # positions of the inputs; by default all that can have one
    exact: bool = False  # the operator only moves values
    slack: float = 1  # for kernels that round more than once
    half_sums: bool = False  # some kernel keeps running sums in 16 bits
    needs: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "call", self.call or Call(self.name))

    def sample(self, dtype: torch.dtype, shape: tuple[int, ...], seed: int) -> list[Tensor]:
        return list(self.inputs(Draw(dtype, seed), *shape))

    def differentiable(self, inputs: Sequence[Tensor]) -> list[int]:
        positions = range(len(inputs)) if self.gradients is None else self.gradients
        return [at for at in positions if inputs[at].dtype in INEXACT]

    def problem(self, dtype: torch.dtype, shape: tuple[int, ...], source: type[Draw] = Draw) -> Problem:
        draw = source(dtype)
        inputs = list(self.inputs(draw, *shape))
        wide = [_widen(tensor) for tensor in inputs]
        wanted = {at: wide[at].requires_grad_() for at in self.differentiable(inputs)}
        results = as_tuple(self.definition(*wide))
        largest = max(tensor.numel() for tensor in (*inputs, *results))
        expect = functools.partial(self._expect, dtype, largest, results[0].numel() == 1)
        outputs = [Expected(result.detach()) if self.exact else expect(result) for result in results]
        if not results[0].requires_grad:
            return Problem(inputs, outputs)
        upstream = _widen(draw(*results[0].shape, low=-1, high=1.25) if results[0].numel() > 1 else draw.positive())
        upstream = (upstream.to(results[0].dtype) if results[0].is_complex() else upstream.real).view(results[0].shape)
        gradients = compute_gradients(results[0], list(wanted.values()), upstream)
        return Problem(inputs, outputs, upstream, dict(zip(wanted, map(expect, gradients))))

    def _expect(self, dtype: torch.dtype, largest: int, is_scalar: bool, values: Tensor) -> Expected:
        # If a result has far fewer elements than the operands, each of its elements is a sum of many terms.
        terms = max(largest // max(values.numel(), 1), 1)
        if dtype not in HALVES:
            return expect_within_rounding(values, dtype, terms, self.slack * LIBRARY_SLACK)
        slack = self.slack * (2 + math.sqrt(terms) if self.half_sums else 1)
        if is_scalar and values.numel() > 1:
            # The whole gradient shares a rounded factor, such as 1 / size, which is subnormal if the size is large.
            return expect_within_rounding(values, dtype, terms, slack * max(2 * largest * torch.finfo(dtype).tiny, 1))
        expected = expect_within_rounding(values, dtype, terms, slack)
        # Rounding errors average out, unless a sum grows so large that further terms no longer change it.
        if expected.bias is None or (self.half_sums and terms > 16):
            return expected
        return replace(expected, bias=epsilon(dtype) * (1 + 2 * slack / math.sqrt(values.count_nonzero().item() + 1)))


def _widen(tensor: Tensor) -> Tensor:
    if tensor.dtype == torch.bool:
        return tensor.clone()
    return tensor.to(widest(tensor.dtype) if tensor.dtype in INEXACT else torch.int64, copy=True)
