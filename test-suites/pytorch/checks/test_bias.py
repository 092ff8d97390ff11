"""Finds small errors in a few elements. A single result would hide them in 16-bit rounding or behind a zero."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from support.dtypes import FLOATS
from support.sweep import LARGE, SMALLEST, TINY, WHOLE_VECTORS, WITH_TAIL, Setting, over
from support.trials import DrawableRow, try_repeatedly
from tables.backends import BACKENDS
from tables.everything import POINTWISE, RESIZING, SHAPED
from tables.layers import NORMALISATION

# Sparse tensors have no last elements.
DENSE_BACKENDS = [row for row in BACKENDS if not row.name.startswith("sparse.")]


def in_floats(rows: Iterable[DrawableRow]) -> Iterator[DrawableRow]:
    for row in rows:
        if {torch.float32, torch.float64} <= set(row.dtypes):
            yield replace(row, dtypes=tuple(dtype for dtype in row.dtypes if dtype in FLOATS))


@over(in_floats((*POINTWISE, *SHAPED, *DENSE_BACKENDS)))
def test_few_elements(row: DrawableRow) -> None:
    is_noisy = row.slack > 1 or getattr(row, "half_sums", False)
    try_repeatedly(
        row, [TINY, Setting(WITH_TAIL.shape, ("contiguous", "strided", "channels_last"))], 32 if is_noisy else 12
    )


@over(in_floats(RESIZING))
def test_few_elements_of_other_sizes(row: DrawableRow) -> None:
    try_repeatedly(row, [SMALLEST, Setting((1, 2, 5, 7))], 32)


@over(in_floats(row for row in NORMALISATION if row.half_sums and row.name != "layer_norm.long"))
def test_gradients_of_weights(row: DrawableRow) -> None:
    """Check gradients that sum over the whole batch, in some kernels with 16 bits. Zeros add no rounding error."""
    try_repeatedly(row, [WITH_TAIL, WHOLE_VECTORS], 16, terms=128)
    try_repeatedly(row, LARGE, 3, terms=256)
