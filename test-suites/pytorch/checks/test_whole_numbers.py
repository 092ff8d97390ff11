"""Sums of 16-bit floats, without the wide tolerance that an unknown order of summation usually needs.

Sums of small whole numbers are exact in any order and any precision.
"""

from __future__ import annotations

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from support.compare import Expected
from support.dtypes import HALVES, epsilon
from support.operators import Draw, Operator
from support.sweep import LARGE, TINY, WHOLE_VECTORS, WITH_TAIL, Problem, Row, over, sweep
from tables.indexing import COPIES, EMBEDDING, INDEXING
from tables.layers import LOSSES, NORMALISATION
from tables.products import PRODUCTS
from tables.windows import CONVOLUTIONS, taps
from torch import Tensor


def sparse_vectors(draw: Draw, *shape: int) -> list[Tensor]:
    """Draw vectors with about fifty ones. A longer sum would exceed 256, above which bfloat16 skips integers."""
    size = math.prod(shape)
    return [(draw.indices(max(size // 50, 1), size) == 0).to(draw.dtype)] * 2


ROWS = [
    *(row for row in (*COPIES, *INDEXING, *CONVOLUTIONS) if row.half_sums),
    *(row for row in EMBEDDING if not row.name.endswith("mean")),
    *(replace(row, inputs=sparse_vectors) if row.name == "dot" else row for row in PRODUCTS if row.half_sums),
    *(row for row in LOSSES if row.name == "nll_loss"),
    # For the gradient of their bias.
    *(
        row
        for row in NORMALISATION
        if row.name.startswith(("batch_", "group_", "instance_")) or row.name == "layer_norm"
    ),
    Operator("sum_pool2d", lambda x: sum(taps(x, 3, 1, 1)), lambda x: F.avg_pool2d(x, 3, 1, 1, divisor_override=1)),
]


class DrawWhole(Draw):
    """Draws half zeros, and as many ones as minus ones, so that sums stay small."""

    def __call__(self, *shape: int, low: float = -1, high: float = 1) -> Tensor:
        if low > 0:
            return super().__call__(*shape, low=low, high=high)
        return (self.indices(2, *shape) - self.indices(2, *shape)).to(self.dtype)


class WithWholeNumbers:
    def __init__(self, row: Operator) -> None:
        self.name, self.call, self.needs, self.row = row.name, row.call, row.needs, row
        self.dtypes = [dtype for dtype in row.dtypes if dtype in HALVES]

    def problem(self, dtype: torch.dtype, shape: tuple[int, ...]) -> Problem:
        def tightly(expected: Expected) -> Expected:
            values = expected.values
            is_whole = torch.equal(values, values.round())
            allowed = (values.abs() + 0.5) * epsilon(dtype) if is_whole else torch.full_like(values, math.inf)
            return Expected(values, allowed)

        loose = self.row.problem(dtype, shape, DrawWhole)
        gradients = {position: tightly(expected) for position, expected in loose.gradients.items()}
        return Problem(loose.inputs, list(map(tightly, loose.outputs)), loose.upstream, gradients)


@over(map(WithWholeNumbers, ROWS))
def test_sums_are_exact(row: Row) -> None:
    sweep(row, [WITH_TAIL, WHOLE_VECTORS, TINY, *LARGE])
