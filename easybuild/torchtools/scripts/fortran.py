"""Calls the BLAS and LAPACK routines that libtorch uses, and has plain Python matrix arithmetic to check them."""

from __future__ import annotations

import ctypes
import functools
import operator
import random
from typing import Any

import torch

# A list of columns, as Fortran stores it.
Matrix = Any
_EPSILON = {"s": 2.0**-23, "c": 2.0**-23, "d": 2.0**-52, "z": 2.0**-52}


class MissingRoutine(Exception):
    """The routine is linked in without being exported, or libtorch does not use it."""


@functools.lru_cache(None)
def torch_library() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)


def find_routine(symbol: str) -> Any:
    """Look up a routine as the dynamic linker does: in the global scope first, then in libtorch's libraries."""
    for scope in (ctypes.CDLL(None), torch_library()):
        if hasattr(scope, symbol):
            return getattr(scope, symbol)
    raise MissingRoutine(symbol)


class Precision:
    """The routines whose names begin with one letter."""

    def __init__(self, letter: str) -> None:
        self.letter, self.is_complex, self.epsilon = letter, letter in "cz", _EPSILON[letter]
        self.real: Any = ctypes.c_float if letter in "sc" else ctypes.c_double
        self._random = random.Random(0)

    def draw(self, rows: int, columns: int, diagonal: float = 0.0) -> Matrix:
        """Return random numbers that are exact in single precision. `diagonal=rows` makes the diagonal dominant."""

        def number() -> complex:
            parts = [self._random.choice((-1, 1)) * self._random.randint(16, 64) / 128 for _ in "ri"]
            return complex(*parts) if self.is_complex else parts[0]

        return [[number() + (diagonal if row == column else 0) for row in range(rows)] for column in range(columns)]

    def array(self, matrix: Matrix) -> Any:
        flat = [value for column in matrix for value in column]
        if self.is_complex:
            flat = [part for value in flat for part in (value.real, value.imag)]
        return (self.real * len(flat))(*flat)

    def empty(self, count: int) -> Any:
        return (self.real * (2 * count))()

    def read(self, array: Any, rows: int, columns: int = 1) -> Matrix:
        flat = list(map(complex, array[::2], array[1::2])) if self.is_complex else array[:]
        return [flat[start : start + rows] for start in range(0, rows * columns, rows)]

    def call(self, name: str, *arguments: Any, result: Any = None) -> Any:
        """Call a routine in Fortran's way: pass everything by reference, followed by the length of each string."""
        routine = find_routine(f"{self.letter}{name}_")
        routine.restype = result
        lengths = [ctypes.c_size_t(1) for each in arguments if isinstance(each, str)]
        return routine(*map(self._by_reference, arguments), *lengths)

    def _by_reference(self, value: Any) -> Any:
        if isinstance(value, str):
            return value.encode()
        if isinstance(value, int):
            return integers(1, value)
        return self.array([[value]]) if isinstance(value, float) else value


def integers(count: int, *first: int) -> Any:
    return (ctypes.c_int * count)(*first)


def transposed(a: Matrix) -> Matrix:
    return list(zip(*a))


def adjoint(a: Matrix) -> Matrix:
    return [[value.conjugate() for value in row] for row in zip(*a)]


def times(a: Matrix, b: Matrix) -> Matrix:
    rows = transposed(a)
    return [[sum(map(operator.mul, row, column)) for row in rows] for column in b]


def plus(a: Matrix, b: Matrix, factor: float = 1.0) -> Matrix:
    return [[x + factor * y for x, y in zip(one, other)] for one, other in zip(a, b)]


def scaled_columns(a: Matrix, factors: Any) -> Matrix:
    return [[value * factor for value in column] for column, factor in zip(a, factors)]


def upper(a: Matrix) -> Matrix:
    return [[value if row <= number else 0.0 for row, value in enumerate(column)] for number, column in enumerate(a)]


def unit_lower(a: Matrix) -> Matrix:
    return [[x if row > number else float(row == number) for row, x in enumerate(col)] for number, col in enumerate(a)]
