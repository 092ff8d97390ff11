"""Elementwise operators, checked against plain Python.

Python computes a short cycle of values and derivatives, which is then repeated to any size.
"""

from __future__ import annotations

import functools
import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from support.calls import Call
from support.compare import Expected, bias_limit, rounding_error
from support.dtypes import FLOATS, HALVES, INEXACT, smallest, widest
from support.sweep import Problem

CYCLE = 67  # a prime, so that each value visits each lane of a vector
STEP = 1e-5
DIFFERENCE_ERROR = 1e-7  # of a central difference with that step, away from poles


class Domain(NamedTuple):
    """Where a function is defined and well conditioned."""

    low: float
    high: float
    mirrored: bool = False  # the negatives too
    integers: tuple[int, int] | None = None  # by default the whole range of the dtype


WIDE = Domain(-7, 7)
UNIT = Domain(-0.9, 0.9)
POSITIVE = Domain(0.2, 9)
NONZERO = Domain(0.3, 5, mirrored=True, integers=(2, 100))


@dataclass(frozen=True)
class Pointwise:
    name: str
    real: Callable[..., Any]
    domains: Sequence[Domain] = (WIDE,)
    dtypes: Sequence[torch.dtype] = FLOATS
    complex: Callable[..., Any] | None = None  # by default the real function
    call: Any = None  # by default the function of that name
    floor: float = 0  # the size of the terms that cancel in a result near zero
    slack: float = 1  # for kernels that round more than once
    gradient: bool = True
    extremes: str = "all"  # or 'finite', or 'none' if PyTorch promises nothing for them
    needs: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "call", self.call or Call(self.name))

    def sample(self, dtype: torch.dtype, shape: tuple[int, ...], seed: int) -> list[Tensor]:
        return [repeated(tensor.roll(seed), shape) for tensor in _cycle(self, dtype).inputs]

    def differentiable(self, inputs: Sequence[Tensor]) -> list[int]:
        return list(range(len(inputs))) if self.gradient else []

    def problem(self, dtype: torch.dtype, shape: tuple[int, ...]) -> Problem:
        cycle = _cycle(self, dtype)
        repeat = functools.partial(repeated, shape=shape)

        def repeat_expected(expected: Expected) -> Expected:
            allowed = None if expected.allowed is None else repeat(expected.allowed)
            return Expected(repeat(expected.values), allowed, expected.bias if math.prod(shape) >= 32 else None)

        return Problem(
            [repeat(tensor) for tensor in cycle.inputs],
            [repeat_expected(cycle.outputs[0])],
            None if cycle.upstream is None else repeat(cycle.upstream),
            {position: repeat_expected(expected) for position, expected in cycle.gradients.items()},
            is_pointwise=True,
        )

    def extreme_problem(self, dtype: torch.dtype) -> Problem:
        """Use zeros, the ends of the range, arguments that need range reduction or overflow, infinities and NaN."""
        info = torch.finfo(dtype)
        sizes = [0.0, info.tiny * 4, 1e-4, 1.0, 20.0, 80.0, 200.0, 3e4]
        if self.extremes == "all":
            sizes += [min(1e10, info.max / 8), info.max / 4, math.inf]
        values = [sign * size for size in sizes for sign in (1, -1)]
        if self.extremes == "all":
            values.append(math.nan)
        values = torch.tensor(values, dtype=dtype).tolist()
        rows = list(itertools.product(*[values] * min(len(self.domains), 2)))
        # Repeat a single operand three times, so that each value is also processed in a whole vector.
        rows = [(*row, *[0.5] * (len(self.domains) - 2)) for row in rows] * (3 if len(self.domains) == 1 else 1)
        results = [_evaluate(self.real, row) for row in rows]
        exact = torch.tensor([0 if result is None else result for result in results], dtype=torch.float64)
        overflowed = torch.where(exact.abs() > info.max, exact * math.inf, exact)
        allowed = self.allowed_error(overflowed, dtype).nan_to_num(0, 0, 0) + info.tiny
        # Unchecked: what Python cannot compute, and what may or may not round to infinity.
        unknown = torch.tensor([result is None for result in results]) | ((exact.abs() / info.max - 1).abs() < 0.05)
        inputs = [torch.tensor(column, dtype=dtype) for column in zip(*rows)]
        return Problem(inputs, [Expected(overflowed, allowed.masked_fill(unknown, math.inf))])

    def allowed_error(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        # The parts of a complex number cancel in nearly every function.
        floor = max(self.floor, 1) if dtype.is_complex else self.floor
        # Terms cancel before a 16-bit result is rounded, unless the kernel rounds more than once.
        cancelling = rounding_error(torch.float32 if dtype in HALVES and self.slack == 1 else dtype)
        return (values.abs() * rounding_error(dtype) + floor * cancelling) * self.slack + smallest(dtype)


def repeated(cycle: Tensor, shape: tuple[int, ...]) -> Tensor:
    count = math.prod(shape)
    return cycle.repeat(count // len(cycle) + 1)[:count].view(shape)


def _evaluate(function: Callable[..., Any], row: Sequence[float]) -> float | None:
    try:
        result = function(*row)
    except ValueError:
        return math.nan
    except (OverflowError, ZeroDivisionError):
        return None
    return float(result)


def _draw(domain: Domain, dtype: torch.dtype, generator: random.Random) -> list[Any]:
    if dtype == torch.bool:
        return [generator.random() < 0.5 for _ in range(CYCLE)]
    signs = [-1 if domain.mirrored and dtype.is_signed and generator.random() < 0.5 else 1 for _ in range(CYCLE)]
    if dtype not in INEXACT:
        info = torch.iinfo(dtype)
        low, high = domain.integers or (info.min, info.max)
        low, high = max(low, info.min), min(high, info.max)
        ranges = itertools.cycle([(low, high), (max(low, -9), min(high, 9))])
        values = [sign * generator.randint(*bounds) for sign, bounds in zip(signs, ranges)]
        return [*values[3:], low, high, max(low, 0)]
    values = [sign * generator.uniform(domain.low, domain.high) for sign in signs]
    for position in range(3, CYCLE, 7):
        # Halves and whole numbers are where rounding goes wrong.
        half = round(values[position] * 2) / 2
        if half and domain.low < (abs(half) if domain.mirrored else half) < domain.high:
            values[position] = half
    if dtype.is_complex:
        # Avoid the real axis, where the branch cuts and poles are.
        values = [complex(value, generator.choice((-1, 1)) * generator.uniform(0.3, 0.9)) for value in values]
    return torch.tensor(values, dtype=dtype).tolist()


@functools.lru_cache(maxsize=16)
def _cycle(row: Pointwise, dtype: torch.dtype) -> Problem:
    generator = random.Random(0)
    columns = [_draw(domain, dtype, generator) for domain in row.domains]
    if len(columns) > 1 and row.domains[0] == row.domains[1]:
        columns[1][1::5] = columns[0][1::5]  # comparisons need equal pairs
    inputs = [torch.tensor(column, dtype=dtype) for column in columns]
    function = row.complex if dtype.is_complex and row.complex else row.real
    rows = list(zip(*columns))
    results = [function(*row) for row in rows]
    if all(isinstance(result, int) for result in results) and dtype not in INEXACT:
        return Problem(inputs, [Expected(torch.tensor([(result + 2**63) % 2**64 - 2**63 for result in results]))])
    is_complex = any(isinstance(result, complex) for result in results)
    values = torch.tensor(results, dtype=torch.complex128 if is_complex else torch.float64)
    precision = dtype if dtype in INEXACT else torch.float32
    output = Expected(values, row.allowed_error(values, precision), bias_limit(dtype, CYCLE, row.slack))
    if not row.gradient or dtype not in INEXACT:
        return Problem(inputs, [output])
    upstream = _draw(Domain(0.5, 2, mirrored=True), dtype, generator)
    upstream = upstream if is_complex else [value.real for value in upstream]
    gradients = {
        position: _gradient(function, rows, position, upstream, dtype, row.slack) for position in range(len(inputs))
    }
    return Problem(inputs, [output], torch.tensor(upstream, dtype=values.dtype), gradients)


def _gradient(
    function: Callable[..., Any],
    rows: Sequence[tuple[Any, ...]],
    position: int,
    upstream: Sequence[Any],
    dtype: torch.dtype,
    slack: float,
) -> Expected:
    # Backward formulas are a few operators in a row, each of which rounds.
    error = slack * (3 * rounding_error(dtype) + DIFFERENCE_ERROR)
    values, allowed = [], []
    for row, weight in zip(rows, upstream):
        total, smooth, middle = 0, True, function(*row)
        for direction in (1, 1j) if dtype.is_complex else (1,):
            below, above = (
                function(*row[:position], row[position] + direction * step, *row[position + 1 :])
                for step in (-STEP, STEP)
            )
            slope = (above - below) / (2 * STEP)
            smooth &= abs(above + below - 2 * middle) / STEP < 1e-3 * (1 + abs(slope))
            total += direction * (weight.conjugate() * slope).real
        values.append(total if smooth else math.nan)
        allowed.append(error * (abs(total) + abs(weight) / 2) if smooth else math.inf)
    gradient = torch.tensor(values, dtype=widest(dtype))
    return Expected(gradient, torch.tensor(allowed, dtype=torch.float64), bias_limit(dtype, CYCLE, slack))
