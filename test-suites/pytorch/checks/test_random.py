"""Random numbers have their distribution, and repeat with the seed. The limits are six standard errors."""

from __future__ import annotations

import math
from collections.abc import Callable

import pytest
import torch
from support.calls import gradients_of
from support.compare import assert_close
from support.dtypes import FLOATS, epsilon, name_of
from support.features import is_old
from support.layouts import laid_out, threads
from support.sweep import LARGE, TINY, WHOLE_VECTORS, WITH_TAIL
from torch import Tensor

COUNT = 40_003
# Old versions have no Bernoulli kernel for float16.
DTYPES = [dtype for dtype in FLOATS if dtype != torch.float16 or not is_old()]
# How to fill a tensor, and the mean, variance and kurtosis that result.
DISTRIBUTIONS = {
    "uniform": (lambda x: x.uniform_(-1, 3), 1, 4 / 3, 1.8),
    "normal": (lambda x: x.normal_(1, 2), 1, 4, 3),
    "bernoulli": (lambda x: x.bernoulli_(0.25), 0.25, 3 / 16, 7 / 3),
    "exponential": (lambda x: x.exponential_(2), 0.5, 0.25, 9),
    "integers": (lambda x: x.random_(0, 10), 4.5, 8.25, 1.8),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution(name: str) -> None:
    fill, mean, variance, kurtosis = DISTRIBUTIONS[name]
    for dtype in DTYPES:
        for layout in ("contiguous", "strided"):
            values = fill(laid_out(torch.zeros(COUNT, dtype=dtype), layout)).double()
            rounding = 2 * epsilon(dtype)
            assert abs(values.mean().item() - mean) < math.sqrt(variance) * (6 / math.sqrt(COUNT) + rounding)
            assert abs(values.var().item() / variance - 1) < 6 * math.sqrt((kurtosis - 1) / COUNT) + rounding


@pytest.mark.parametrize("draw", [torch.rand, torch.randn, torch.randperm], ids=lambda draw: draw.__name__)
def test_seed_decides_whatever_the_threads(draw: Callable[..., Tensor]) -> None:
    def drawn(seed: int, count: int) -> Tensor:
        with threads(count):
            return draw(COUNT, generator=torch.Generator().manual_seed(seed))

    assert torch.equal(drawn(1, 1), drawn(1, 4))
    assert not torch.equal(drawn(1, 1), drawn(2, 1))


def test_permutation_has_each_number_once() -> None:
    assert sorted(torch.randperm(COUNT).tolist()) == list(range(COUNT))


def test_multinomial_follows_the_weights() -> None:
    draws = torch.multinomial(torch.tensor([1.0, 0, 3]), COUNT, replacement=True).tolist()
    assert set(draws) == {0, 2}
    assert abs(draws.count(0) / COUNT - 0.25) < 6 * math.sqrt(3 / 16 / COUNT)
    assert sorted(torch.multinomial(torch.tensor([1.0, 0, 3, 2]), 3).tolist()) == [0, 2, 3]


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("fused", [False, True], ids=["dropout", "native_dropout"])
def test_dropout_zeroes_or_scales(dtype: torch.dtype, fused: bool) -> None:
    for shape, layouts, count in (WITH_TAIL, WHOLE_VECTORS, TINY, *LARGE):
        for layout in layouts:
            x = laid_out(torch.full(shape, 3, dtype=dtype), layout).requires_grad_()
            with threads(count):
                result = torch.native_dropout(x, 0.75, True)[0] if fused else torch.dropout(x, 0.75, True)
                (gradient,) = gradients_of(result, [x], x.detach())
            kept = result != 0
            assert_close(result, kept * 12.0, f"the result ({layout}, {shape})")
            assert_close(gradient, kept * 12.0, f"the gradient ({layout}, {shape})")
            assert abs(kept.double().mean().item() - 0.25) < 6 * math.sqrt(3 / 16 / x.numel())
