"""Functions of Python numbers that give infinities and NaN as IEEE 754 does, where `math` raises or differs."""

from __future__ import annotations

import math
from collections.abc import Callable

Function = Callable[[float], float]


def saturating(function: Function, odd: bool = False) -> Function:
    def saturated(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.copysign(math.inf, x) if odd else math.inf

    return saturated


def logarithmic(function: Function, pole: float = 0) -> Function:
    return lambda x: -math.inf if x == pole else function(x)


def whole(function: Function) -> Function:
    return lambda x: function(x) if math.isfinite(x) else x


exp = saturating(math.exp)
log = logarithmic(math.log)


def divide(x: float, y: float) -> float:
    return x / y if y else x * math.copysign(math.inf, y)


def truncated_quotient(x: float, y: float) -> float:
    quotient = abs(x) // abs(y)
    return quotient if (x < 0) == (y < 0) else -quotient


def maximum(x: float, y: float) -> float:
    return x + y if math.isnan(x) or math.isnan(y) else max(x, y)


def minimum(x: float, y: float) -> float:
    return x + y if math.isnan(x) or math.isnan(y) else min(x, y)


def clamp(x: float, low: float, high: float) -> float:
    return minimum(maximum(x, low), high)


def sigmoid(x: float) -> float:
    return 1 / (1 + exp(-x))


def softplus(x: float) -> float:
    return maximum(x, 0) + math.log1p(exp(-abs(x)))


def power(x: float, y: float) -> float:
    if isinstance(x, int) and isinstance(y, int):
        return x**y
    if x == 0 and y < 0:
        raise ZeroDivisionError
    return math.pow(x, y)


def lgamma(x: float) -> float:
    return math.inf if x <= 0 and x.is_integer() else math.lgamma(x)


def digamma(x: float) -> float:
    shift = sum(1 / (x + k) for k in range(40))
    x += 40
    return math.log(x) - 1 / (2 * x) - 1 / (12 * x**2) + 1 / (120 * x**4) - 1 / (252 * x**6) + 1 / (240 * x**8) - shift


def erfinv(y: float) -> float:
    x = 0.0
    for _ in range(12):  # Newton's method
        x -= (math.erf(x) - y) * math.sqrt(math.pi) / 2 * math.exp(x * x)
    return x


def bessel_i0(x: float) -> float:
    return math.fsum((x / 2) ** (2 * k) / math.factorial(k) ** 2 for k in range(25))
