"""Elementwise operators against plain Python, at sizes around the width of a vector."""

import math

import pytest
import torch
from support.dtypes import FLOATS, name_dtype
from support.layouts import LAYOUTS, lay_out
from support.pointwise import Pointwise
from support.sweep import Problem, Row, Setting, over, sweep
from tables.everything import POINTWISE

# Vectors hold 2 to 64 elements and loops take two at a time: with a tail, whole vectors, and less than one.
SETTINGS = (Setting((3, 3, 5, 7), LAYOUTS), Setting((2, 4, 4, 4), threads=4), Setting((3,)))


class AtExtremes:
    """The same row of a table, with other values."""

    def __init__(self, row: Pointwise) -> None:
        self.name, self.call, self.needs, self.row = row.name, row.call, row.needs, row
        self.dtypes = [dtype for dtype in row.dtypes if dtype in FLOATS]

    def problem(self, dtype: torch.dtype, _shape: tuple[int, ...]) -> Problem:
        return self.row.extreme_problem(dtype)


@over(POINTWISE)
def test_values(row: Row) -> None:
    sweep(row, SETTINGS)


@over(AtExtremes(row) for row in POINTWISE if row.extremes != "none" and torch.float32 in row.dtypes)
def test_extremes(row: Row) -> None:
    sweep(row, [Setting((), ("contiguous", "strided"))])


@pytest.mark.parametrize("dtype, bits", [(torch.float32, torch.int32), (torch.float64, torch.int64)], ids=name_dtype)
@pytest.mark.parametrize("layout", ["contiguous", "strided"])
def test_nextafter(dtype: torch.dtype, bits: torch.dtype, layout: str) -> None:
    # Neighbouring positive floats have neighbouring bit patterns.
    values = torch.linspace(0.5, 9, 67, dtype=dtype)
    for target, step in ((math.inf, 1), (0, -1)):
        moved = torch.nextafter(lay_out(values, layout), torch.full_like(values, target))
        assert moved.view(bits).tolist() == [pattern + step for pattern in values.view(bits).tolist()]


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=name_dtype)
def test_complex_abs_does_not_overflow_on_the_way(dtype: torch.dtype) -> None:
    for scale in (torch.finfo(dtype).max / 8, torch.finfo(dtype).tiny * 8):
        sizes = torch.tensor([complex(3 * scale, -4 * scale)] * 35, dtype=dtype).abs().tolist()
        assert sizes == pytest.approx([5 * scale] * 35, rel=4 * torch.finfo(dtype).eps, abs=0)
