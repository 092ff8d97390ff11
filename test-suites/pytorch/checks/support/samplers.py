"""Checks that random numbers have the right distribution, on any device. The limits are six standard errors."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from support.calls import compute_gradients
from support.compare import assert_close
from support.dtypes import FLOATS, SINGLE_DOUBLE, epsilon
from support.features import is_old
from support.layouts import lay_out, threads
from support.sweep import LARGE, TINY, WHOLE_VECTORS, WITH_TAIL

COUNT = 40_003
# Old versions have no Bernoulli kernel for float16.
DTYPES = [dtype for dtype in FLOATS if dtype != torch.float16 or not is_old()]


def _first_of_dirichlet(x: Tensor) -> Tensor:
    return torch._sample_dirichlet(torch.stack([x + 2, x + 2], 1))[:, 0]


# How to draw from a tensor of zeros, and the mean, variance and kurtosis that result.
DISTRIBUTIONS = {
    "uniform": (lambda x: x.uniform_(-1, 3), 1, 4 / 3, 1.8),
    "normal": (lambda x: x.normal_(1, 2), 1, 4, 3),
    "bernoulli": (lambda x: x.bernoulli_(0.25), 0.25, 3 / 16, 7 / 3),
    "exponential": (lambda x: x.exponential_(2), 0.5, 0.25, 9),
    "integers": (lambda x: x.random_(0, 10), 4.5, 8.25, 1.8),
    "geometric": (lambda x: x.geometric_(0.5), 2, 2, 9.5),
    "log_normal": (lambda x: x.log_normal_(1, 0.5).log(), 1, 0.25, 3),
    "cauchy": (lambda x: x.cauchy_().atan(), 0, math.pi**2 / 12, 1.8),
    "normal_of_tensors": (lambda x: torch.normal(x + 1, x + 2), 1, 4, 3),
    "bernoulli_of_tensors": (lambda x: torch.bernoulli(x + 0.25), 0.25, 3 / 16, 7 / 3),
    "poisson": (lambda x: torch.poisson(x + 4), 4, 4, 3.25),
    "poisson_of_high_rates": (lambda x: torch.poisson(x + 20), 20, 20, 3.05),
    "binomial": (lambda x: torch.binomial(x + 40, x + 0.5), 20, 10, 2.95),
    "gamma": (lambda x: torch._standard_gamma(x + 3), 3, 3, 5),
    "dirichlet": (_first_of_dirichlet, 0.5, 0.05, 15 / 7),
}
_IN_ALL_DTYPES = ("uniform", "normal", "bernoulli", "exponential", "integers")


def check_distribution(name: str, device: str) -> None:
    fill, mean, variance, kurtosis = DISTRIBUTIONS[name]
    # No parameter makes the exponential sampler deterministic, so only a large count shows an error of a few percent.
    count = COUNT * 15 if name == "exponential" else COUNT
    for dtype in DTYPES if name in _IN_ALL_DTYPES else SINGLE_DOUBLE:
        for layout in ("contiguous", "strided"):
            values = fill(lay_out(torch.zeros(count, dtype=dtype), layout, device)).cpu().double()
            rounding = 2 * epsilon(dtype)
            assert abs(values.mean().item() - mean) < math.sqrt(variance) * (6 / math.sqrt(count) + rounding)
            assert abs(values.var().item() / variance - 1) < 6 * math.sqrt((kurtosis - 1) / count) + rounding
            if name.startswith(("bernoulli", "integers", "geometric", "poisson", "binomial")):
                assert torch.equal(values, values.round()), "the samples are not whole numbers"


def check_gradients_of_draws(device: str) -> None:
    """Check that the mean gradient of a sample is the derivative of its distribution's mean."""
    for dtype in SINGLE_DOUBLE:
        shape = torch.full((COUNT,), 3, dtype=dtype, device=device, requires_grad=True)
        gamma, beta = torch.distributions.Gamma(shape, 1), torch.distributions.Beta(shape, torch.ones_like(shape))
        for distribution, slope in ((gamma, 1), (beta, 1 / 16)):
            (gradients,) = compute_gradients(distribution.rsample(), [shape], torch.ones_like(shape))
            assert abs(gradients.mean().item() - slope) < 6 * gradients.std().item() / math.sqrt(COUNT) + slope / 500


def check_multinomial(device: str) -> None:
    draws = torch.multinomial(torch.tensor([1.0, 0, 3], device=device), COUNT, replacement=True).tolist()
    assert set(draws) == {0, 2}
    assert abs(draws.count(0) / COUNT - 0.25) < 6 * math.sqrt(3 / 16 / COUNT)
    assert sorted(torch.multinomial(torch.tensor([1.0, 0, 3, 2], device=device), 3).tolist()) == [0, 2, 3]


def check_dropout(dtype: torch.dtype, fused: bool, device: str) -> None:
    for shape, layouts, count in (WITH_TAIL, WHOLE_VECTORS, TINY, *LARGE):
        for layout in layouts:
            x = lay_out(torch.full(shape, 3, dtype=dtype), layout, device).requires_grad_()
            with threads(count):
                result = torch.native_dropout(x, 0.75, True)[0] if fused else torch.dropout(x, 0.75, True)
                (gradient,) = compute_gradients(result, [x], x.detach())
            kept = result != 0
            assert_close(result, kept * 12.0, f"the result ({layout}, {shape})")
            assert_close(gradient, kept * 12.0, f"the gradient ({layout}, {shape})")
            assert abs(kept.double().mean().item() - 0.25) < 6 * math.sqrt(3 / 16 / x.numel())
