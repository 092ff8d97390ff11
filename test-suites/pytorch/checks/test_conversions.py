"""Compares conversions between dtypes, broadcasting and factory functions with plain Python."""

from __future__ import annotations

import math
import operator
from typing import Any

import pytest
import torch
from support.compare import assert_close
from support.dtypes import ALL, FLOATS, INEXACT, NUMBERS, REALS, name_dtype
from support.features import is_old
from support.layouts import lay_out, threads
from support.operators import Draw
from support.pointwise import repeated
from support.sweep import LARGE, TINY, WHOLE_VECTORS, WITH_TAIL

SIGNIFICANT_BITS = {torch.float64: 53, torch.float32: 24, torch.float16: 11, torch.bfloat16: 8}
SIGNIFICANT_BITS.update({torch.complex128: 53, torch.complex64: 24})


def converted(value: Any, dtype: torch.dtype) -> Any:
    if dtype == torch.bool:
        return value != 0
    if dtype not in INEXACT:
        return math.trunc(value.real)

    def rounded(part: float) -> float:
        fraction, exponent = math.frexp(part)
        return math.ldexp(round(math.ldexp(fraction, SIGNIFICANT_BITS[dtype])), exponent - SIGNIFICANT_BITS[dtype])

    return complex(rounded(value.real), rounded(value.imag)) if dtype.is_complex else rounded(value.real)


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize("source", ALL, ids=name_dtype)
def test_conversion(source: torch.dtype) -> None:
    # The last two values lie halfway between two bfloat16 numbers, and must round to the even one.
    values = [0, *(step * 1.83 + 0.011 for step in range(64)), 1 + 2**-8, 1 + 3 * 2**-8]
    cycles = {}
    for target in ALL:
        signs = (1, -1) if source.is_signed and target.is_signed else (1,)
        cycle = [converted(value * signs[at % len(signs)] * (1 + 0.5j), source) for at, value in enumerate(values)]
        results = [converted(value, target) for value in cycle]
        cycles[target] = torch.tensor(cycle, dtype=source), torch.tensor(results, dtype=target)
    for shape, layouts, count in (WITH_TAIL, WHOLE_VECTORS, TINY, *LARGE):
        with threads(count):
            for target, (cycle, results) in cycles.items():
                tensor, wanted = repeated(cycle, shape), repeated(results, shape)
                for layout in layouts:
                    actual = lay_out(tensor, layout).to(target, copy=True)
                    assert actual.dtype == target
                    assert torch.equal(actual, wanted), f"to {name_dtype(target)} ({layout}, {shape})"


@pytest.mark.parametrize("dtype", FLOATS, ids=name_dtype)
def test_conversion_of_extremes(dtype: torch.dtype) -> None:
    info = torch.finfo(dtype)
    values = [math.inf, -math.inf, info.max, info.tiny, info.tiny * info.eps, -0.0, math.nan] * 9
    narrowed = torch.tensor(values, dtype=torch.float64).to(dtype)
    assert list(map(repr, narrowed.double().tolist())) == list(map(repr, values))


@pytest.mark.parametrize("dtype", REALS, ids=name_dtype)
def test_broadcasting(dtype: torch.dtype) -> None:
    # Kernels have a separate loop for an operand that is constant along a row, on either side.
    draw = Draw(dtype)
    matrix, column = draw(3, 131), draw(3, 1)
    for function in (operator.add, operator.mul, operator.lt):
        for order in (1, -1):
            rows = zip(matrix.tolist(), column.tolist())
            wanted = [[function(*(x, y)[::order]) for x in row] for row, (y,) in rows]
            assert_close(function(*(matrix, column)[::order]), torch.tensor(wanted, dtype=torch.float64))


@pytest.mark.parametrize(
    "first, second, promoted",
    [
        (torch.uint8, torch.int8, torch.int16),
        (torch.int64, torch.float16, torch.float16),
        (torch.bfloat16, torch.float16, torch.float32),
        (torch.float64, torch.complex64, torch.complex128),
    ],
    ids=name_dtype,
)
def test_type_promotion(first: torch.dtype, second: torch.dtype, promoted: torch.dtype) -> None:
    result = torch.full((67,), 200, dtype=first) + torch.full((67,), 100, dtype=second)
    assert result.dtype == promoted
    assert result.tolist() == [300] * 67


@pytest.mark.parametrize("dtype", NUMBERS, ids=name_dtype)
def test_factories(dtype: torch.dtype) -> None:
    for size, count in ((3, 1), (64, 4), (101, 1), (70_001, 4)):
        with threads(count):
            for made, value in ((torch.zeros, 0), (torch.ones, 1)):
                assert made(size, dtype=dtype).tolist() == [value] * size
            assert torch.full((size,), 7, dtype=dtype).tolist() == [7] * size
            if dtype in REALS and (size < 128 or dtype.itemsize > 2):
                assert torch.arange(size, dtype=dtype).tolist() == list(range(size))
            if dtype in INEXACT:
                wanted = torch.tensor([1 + 2 * step / (size - 1) for step in range(size)], dtype=torch.float64)
                if size < 128 or dtype.itemsize > 2:
                    assert_close(torch.linspace(1, 3, size, dtype=dtype), wanted, slack=2)
    if dtype != torch.bfloat16 or not is_old():
        assert torch.eye(2, 3, dtype=dtype).tolist() == [[1, 0, 0], [0, 1, 0]]
