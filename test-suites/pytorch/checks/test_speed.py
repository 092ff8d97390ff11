"""Finds common causes of a correct but slow build. To measure the speed, use `eb-pytorch benchmark`."""

from __future__ import annotations

import time
from collections.abc import Callable

import pytest
import torch
from support import features
from support.dtypes import SINGLE_DOUBLE, name_dtype
from support.layouts import threads


def least_processor_time(action: Callable[[], object]) -> float:
    """Time an action by the best of a few rounds, each long enough for a coarse clock."""
    rounds = []
    for _ in range(3):
        start, calls = time.thread_time(), 0
        while (seconds := time.thread_time() - start) < 0.03:
            action()
            calls += 1
        rounds.append(seconds / calls)
    return min(rounds)


@pytest.mark.parametrize("dtype", SINGLE_DOUBLE, ids=name_dtype)
def test_blas_beats_elementwise_arithmetic(dtype: torch.dtype) -> None:
    # A tuned BLAS is several times faster than this loop, on any processor, and a plain one is slower.
    features.need("speed")
    a, result = torch.rand(2, 256, 256, dtype=dtype)
    pairs = list(zip(a.split(1, 1), a.split(1, 0)))
    with threads(1):
        # Transposed, as in a linear layer. For a @ a, the reference BLAS is vectorised and as fast as the loop.
        blas = least_processor_time(lambda: a @ a.T)
        elementwise = least_processor_time(lambda: [result.addcmul_(column, row) for column, row in pairs])
    assert blas < elementwise, f"a matrix product takes {blas / elementwise:.1f} times as long as a loop over addcmul"


def test_convolution_uses_onednn() -> None:
    features.need("speed", "onednn")
    with torch.autograd.profiler.profile() as profile:
        torch.nn.functional.conv2d(torch.ones(4, 16, 32, 32), torch.ones(16, 16, 3, 3))
    assert "aten::mkldnn_convolution" in [event.name for event in profile.function_events]
