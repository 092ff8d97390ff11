"""Samplers with parameters that make them deterministic. A statistic would not show an error of 0.1%."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from support.dtypes import COMPLEX, FLOATS, INEXACT, REALS, SINGLE_DOUBLE
from support.operators import Draw, Operator, one
from torch import Tensor


def row(name: str, definition: Any, call: Any, dtypes: Any = FLOATS, inputs: Any = one, **more: Any) -> Operator:
    return Operator(name, definition, call, inputs, dtypes, **{"gradients": (), **more})


def filling(name: str, value: float, *parameters: float, dtypes: Any = FLOATS) -> Operator:
    return row(name, lambda x: torch.full_like(x, value), lambda x: getattr(x, name)(*parameters), dtypes)


def zeros_and_ones(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw.mask(*shape).to(draw.dtype)]


def one_in_each_row(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    return [F.one_hot(draw.indices(w, n * c * h), w).to(draw.dtype)]


def subtract_twin(draw: Callable[[Tensor], Tensor], fill: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Subtract two samplers that must give the same numbers from the same seed."""

    def call(x: Tensor) -> Tensor:
        generator = torch.cuda.default_generators[x.device.index] if x.is_cuda else torch.default_generator
        state, first = generator.get_state(), draw(x)
        generator.set_state(state)
        return first - fill(torch.empty_like(x))

    return call


def by_majority(fill: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Draw three times. CUDA's uniform numbers include one, so a certain event fails once in 30 million draws."""

    def call(x: Tensor) -> Tensor:
        first, second, third = (fill(x).clone() for _ in range(3))
        return first.where(first == second, third)

    return call


def first_try_succeeds(x: Tensor) -> Tensor:
    # A GPU computes in float32, which rounds any closer probability to one.
    return x.geometric_(1 - 1e-7)


def in_both_parts(name: str, *parameters: float) -> Operator:
    return row(
        f"{name}.complex", lambda x: torch.full_like(x, 3 + 3j), lambda x: getattr(x, name)(*parameters), COMPLEX
    )


def poisson_over_its_rate(x: Tensor) -> Tensor:
    """At this rate, an error of 0.05% is sixteen standard deviations."""
    return (torch.poisson(x * 0 + 1e9) / 1e6).round() / 1000


def slope_at_the_peak(slope: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """With a large concentration, a sample at the peak has the mean's derivative. The kernels approximate it."""
    return lambda x: (slope(x * 0 + 2**14) * 2000).round() / 2000


DETERMINISTIC = [
    in_both_parts("uniform_", 3, 3),
    in_both_parts("normal_", 3, 0),
    filling("uniform_", 3, 3, 3),
    filling("normal_", 3, 3, 0),
    filling("log_normal_", math.e, 1, 1e-30),
    filling("cauchy_", 3, 3, 1e-30),
    row("geometric_", torch.ones_like, by_majority(first_try_succeeds), REALS),
    row("bernoulli_", torch.ones_like, by_majority(lambda x: x.bernoulli_(1)), (*REALS, torch.bool)),
    filling("random_", 7, 7, 8, dtypes=REALS),
    row("randint_like", lambda x: torch.full_like(x, 7), lambda x: torch.randint_like(x, 7, 8), REALS),
    row("randint_like.high", torch.zeros_like, lambda x: torch.randint_like(x, 1), REALS),
    row("rand_like", torch.zeros_like, subtract_twin(torch.rand_like, Tensor.uniform_), INEXACT, exact=True),
    row("randn_like", torch.zeros_like, subtract_twin(torch.randn_like, Tensor.normal_), INEXACT, exact=True),
    row("normal.means", torch.clone, lambda x: torch.normal(x, 0.0)),
    row("normal.deviations", lambda x: torch.full_like(x, 3), lambda x: torch.normal(3.0, x * 0)),
    row("normal.both", torch.clone, lambda x: torch.normal(x, x * 0)),
    row("bernoulli", torch.clone, lambda x: torch.bernoulli(x), inputs=zeros_and_ones),
    row("bernoulli_.tensor", torch.clone, lambda x: torch.empty_like(x).bernoulli_(x), inputs=zeros_and_ones),
    row("binomial", lambda x: x * 7, lambda x: torch.binomial(x * 0 + 7, x), SINGLE_DOUBLE, zeros_and_ones),
    row("multinomial", lambda x: x.argmax(1, keepdim=True).expand(-1, 3), lambda x: torch.multinomial(x, 3, True),
        inputs=one_in_each_row, exact=True),
    row("standard_gamma", torch.ones_like, lambda x: torch._standard_gamma(x * 0 + 1e32) / 1e32, SINGLE_DOUBLE),
    row("poisson", torch.ones_like, poisson_over_its_rate, SINGLE_DOUBLE),
    row("standard_gamma_grad", torch.ones_like, slope_at_the_peak(lambda a: torch._standard_gamma_grad(a, a)),
        SINGLE_DOUBLE),
    row("dirichlet_grad", torch.ones_like,
        slope_at_the_peak(lambda a: torch._dirichlet_grad(a * 0 + 0.5, a, 2 * a) * 2 * a), SINGLE_DOUBLE),
    row("sample_dirichlet", lambda x: torch.ones_like(x[..., 0]),
        lambda x: torch._sample_dirichlet(x.abs() + 1).sum(-1), SINGLE_DOUBLE),
    row("rrelu_with_noise", lambda x: x.where(x > 0, x / 4), lambda x: F.rrelu(x.contiguous(), 0.25, 0.25, True),
        SINGLE_DOUBLE, gradients=None),
]  # fmt: skip
