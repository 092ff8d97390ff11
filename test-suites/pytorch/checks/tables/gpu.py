"""The rows of the other tables, adapted where the kernels of a correct GPU build differ from the CPU's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from support.dtypes import FLOATS, HALVES, INTEGERS
from support.sweep import Row

from tables.everything import POINTWISE, SHAPED
from tables.layers import ATTENTION, RECURRENT
from tables.samplers import by_majority
from tables.windows import average_pool

ROWS = {row.name: row for row in (*POINTWISE, *SHAPED)}


def from_fresh_memory(row: Row) -> Row:
    def call(*tensors: torch.Tensor) -> torch.Tensor:
        # The multiplication by 1 gives the upstream gradient fresh memory too.
        return row.call(*(tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors)) * 1

    return replace(row, call=call)


def without(name: str, *dtypes: torch.dtype) -> Row:
    return replace(ROWS[name], dtypes=tuple(dtype for dtype in ROWS[name].dtypes if dtype not in dtypes))


DIFFERENT = [
    replace(ROWS["bernoulli"], call=by_majority(ROWS["bernoulli"].call)),
    # There are no such kernels, or none for the gradient.
    *(without(name, *INTEGERS) for name in ("mm", "bmm", "mv", "dot")),
    *(without(f"embedding_bag.{kind}", torch.bfloat16) for kind in ("max", "weighted")),
    # With padding and channels last the gradient is wrong: https://github.com/pytorch/pytorch/issues/188344
    average_pool(2, 2, 1, 0),
    # These compute a square root or a sixth in float32 precision, for every dtype.
    replace(ROWS["weight_norm"], dtypes=(torch.float32,)),
    *(replace(ROWS[name], dtypes=(torch.float32, *HALVES)) for name in ("hardsigmoid", "hardswish")),
    # Running sums stay in 16 bits.
    *(replace(ROWS[f"cumsum.{dim}"], slack=8, half_sums=True) for dim in ("last", "outer")),
    # Fused attention crashes on an unaligned address. The shuffle rejects tensors that are not contiguous.
    *map(from_fresh_memory, ATTENTION),
    from_fresh_memory(replace(ROWS["channel_shuffle"], dtypes=FLOATS)),
    # cuDNN also needs contiguous weights, and its recurrent layers are accurate to only four digits.
    *(from_fresh_memory(replace(row, slack=16)) for row in RECURRENT),
]


def on_gpu(dtypes: Sequence[torch.dtype]) -> list[Row]:
    rows = {**ROWS, **{row.name: row for row in DIFFERENT}}.values()
    narrowed = (replace(row, dtypes=tuple(dtype for dtype in row.dtypes if dtype in dtypes)) for row in rows)
    return [row for row in narrowed if row.dtypes]
