"""Random numbers have the right distribution, and the same seed gives the same numbers."""

from __future__ import annotations

from collections.abc import Callable

import pytest
import torch
from support import samplers
from support.dtypes import name_dtype
from support.layouts import threads
from support.samplers import COUNT
from support.sweep import TINY, WHOLE_VECTORS, WITH_TAIL, Row, Setting, over, sweep
from tables.samplers import DETERMINISTIC
from torch import Tensor


@pytest.mark.parametrize("name", samplers.DISTRIBUTIONS)
def test_distribution(name: str) -> None:
    samplers.check_distribution(name, "cpu")


@over(DETERMINISTIC)
def test_without_a_choice(row: Row) -> None:
    with_tail = Setting(WITH_TAIL.shape, ("contiguous", "strided", "channels_last"))
    sweep(row, [with_tail, WHOLE_VECTORS, TINY, Setting((3, 38, 17, 19), threads=1)])


def test_gradients_of_draws() -> None:
    samplers.check_gradients_of_draws("cpu")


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
    samplers.check_multinomial("cpu")


@pytest.mark.parametrize("dtype", samplers.DTYPES, ids=name_dtype)
@pytest.mark.parametrize("fused", [False, True], ids=["dropout", "native_dropout"])
def test_dropout_zeroes_or_scales(dtype: torch.dtype, fused: bool) -> None:
    samplers.check_dropout(dtype, fused, "cpu")
