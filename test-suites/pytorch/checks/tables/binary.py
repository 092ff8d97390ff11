"""Elementwise functions of two or three tensors, and of a tensor and a number."""

import cmath
import math
import operator

import torch
from support import scalars
from support.calls import Call
from support.dtypes import ALL, BOOL, FLOATS, INEXACT, INTEGERS, NUMBERS, REALS, SINGLE_DOUBLE
from support.pointwise import NONZERO, POSITIVE, WIDE, Domain, Pointwise
from support.scalars import divide, maximum, minimum, power, softplus, truncated_quotient

PAIR = (WIDE, WIDE)
TRIPLE = (WIDE, WIDE, WIDE)
QUOTIENT = (Domain(-7, 7, integers=(-(2**20), 2**20)), NONZERO)
SHIFT = (WIDE, Domain(0, 0, integers=(0, 7)))
POWER = (Domain(0.3, 4, integers=(-3, 3)), Domain(-2, 3, integers=(0, 4)))
BITS = INTEGERS + BOOL
COMPARISONS = {"eq": ALL, "ne": ALL, "lt": REALS + BOOL, "le": REALS + BOOL, "gt": REALS + BOOL, "ge": REALS + BOOL}


def with_number(name, function, number, domain=WIDE, dtypes=NUMBERS, **options):
    """Make a row whose second operand is a number, for which most kernels have a separate loop."""
    call = Call(name, number)
    return Pointwise(f"{name}.{number}", lambda x: function(x, number), (domain,), dtypes, call=call, **options)


def scalar_overload(name):
    return lambda x: getattr(torch.ops.aten, name).Scalar(x, 3)


def predicate(name, function, dtypes):
    return Pointwise(name, function, PAIR, dtypes, gradient=False)


def fmod(x, y):
    return x - y * truncated_quotient(x, y) if isinstance(x, int) else math.fmod(x, y)


def ignoring_nan(choose):
    return lambda x, y: y if math.isnan(x) else x if math.isnan(y) else choose(x, y)


ARITHMETIC = [
    Pointwise("add", operator.add, PAIR, ALL),
    Pointwise("add.alpha", lambda x, y: x + 3 * y, PAIR, NUMBERS, call=Call("add", alpha=3), floor=8, slack=2,
              extremes="none"),
    Pointwise("sub", operator.sub, PAIR, NUMBERS),
    Pointwise("rsub", lambda x, y: y - x, PAIR, NUMBERS),
    Pointwise("mul", operator.mul, PAIR, ALL),
    Pointwise("div", divide, QUOTIENT, NUMBERS),
    # Rounding a 16-bit quotient before truncating it can move it to the next integer.
    Pointwise("div.trunc", truncated_quotient, QUOTIENT, SINGLE_DOUBLE + INTEGERS,
              call=Call("div", rounding_mode="trunc"), extremes="none"),
    Pointwise("div.floor", operator.floordiv, QUOTIENT, REALS, call=Call("div", rounding_mode="floor"),
              extremes="none"),
    Pointwise("floor_divide", operator.floordiv, QUOTIENT, REALS, gradient=False, extremes="none"),
    Pointwise("remainder", operator.mod, QUOTIENT, REALS, floor=4, gradient=False, extremes="none"),
    Pointwise("fmod", fmod, QUOTIENT, REALS, gradient=False, extremes="none"),
    Pointwise("pow", power, POWER, NUMBERS, complex=operator.pow),
    Pointwise("maximum", maximum, PAIR, REALS + BOOL),
    Pointwise("minimum", minimum, PAIR, REALS + BOOL),
    Pointwise("fmax", ignoring_nan(max), PAIR, REALS),
    Pointwise("fmin", ignoring_nan(min), PAIR, REALS),
    Pointwise("atan2", math.atan2, (NONZERO, NONZERO)),
    Pointwise("hypot", math.hypot, (NONZERO, NONZERO)),
    Pointwise("copysign", math.copysign, (NONZERO, NONZERO), extremes="finite"),
    Pointwise("logaddexp", lambda x, y: max(x, y) + softplus(-abs(x - y)), PAIR, floor=4, slack=2, extremes="finite"),
    Pointwise("logaddexp2", lambda x, y: math.log2(2**x + 2**y), PAIR, floor=4, slack=2, extremes="none"),
    Pointwise("heaviside", lambda x, y: y if x == 0 else int(x > 0), PAIR, REALS, gradient=False, extremes="finite"),
    Pointwise("xlogy", lambda x, y: x * math.log(y), (WIDE, POSITIVE), slack=2, extremes="none"),
    Pointwise("complex", complex, PAIR, SINGLE_DOUBLE, extremes="none"),
    Pointwise("polar", cmath.rect, (POSITIVE, WIDE), SINGLE_DOUBLE, extremes="none"),
    Pointwise("gcd", math.gcd, (NONZERO, NONZERO), INTEGERS),
]  # fmt: skip

WITH_NUMBERS = [
    with_number("add", operator.add, 3),
    with_number("sub", operator.sub, 3),
    with_number("rsub", lambda x, y: y - x, 3),
    with_number("mul", operator.mul, 3),
    with_number("div", divide, 3, dtypes=INEXACT),
    with_number("remainder", operator.mod, 3, dtypes=REALS, floor=4, extremes="none"),
    with_number("floor_divide", operator.floordiv, 3, dtypes=REALS, gradient=False, extremes="none"),
    with_number("pow", operator.pow, 2),
    with_number("pow", operator.pow, 3, slack=2),
    *(
        with_number("pow", power, exponent, POSITIVE, INEXACT, complex=lambda z, e=exponent: z**e, slack=2,
                    extremes="none")
        for exponent in (0.5, -0.5, -1, -2, 1.75)
    ),
    # Python's operators wrap the number in a tensor; backward formulas call these overloads instead.
    *(Pointwise(f"{name}.scalar", lambda x, function=function: function(x, 3), call=scalar_overload(name),
                gradient=False, extremes="none")
      for name, function in (("add", operator.add), ("sub", operator.sub), ("mul", operator.mul), ("div", divide))),
    Pointwise("pow.of_number", lambda x: 1.5**x, dtypes=INEXACT, call=lambda x: 1.5**x, extremes="finite"),
    *(with_number(name, getattr(operator, name), 2, dtypes=REALS, gradient=False) for name in COMPARISONS),
]  # fmt: skip

LOGIC = [
    *(predicate(name, getattr(operator, name), dtypes) for name, dtypes in COMPARISONS.items()),
    predicate("logical_and", lambda x, y: bool(x and y), ALL),
    predicate("logical_or", lambda x, y: bool(x or y), ALL),
    predicate("logical_xor", lambda x, y: bool(x) != bool(y), ALL),
    Pointwise("bitwise_and", operator.and_, PAIR, BITS),
    Pointwise("bitwise_or", operator.or_, PAIR, BITS),
    Pointwise("bitwise_xor", operator.xor, PAIR, BITS),
    Pointwise("bitwise_left_shift", operator.lshift, SHIFT, INTEGERS),
    Pointwise("bitwise_right_shift", operator.rshift, SHIFT, INTEGERS),
    Pointwise("lshift", operator.lshift, SHIFT, INTEGERS, call=operator.lshift),
    Pointwise("rshift", operator.rshift, SHIFT, INTEGERS, call=operator.rshift),
]

FUSED = {"floor": 16, "slack": 2, "extremes": "none"}
TERNARY = [
    Pointwise("addcmul", lambda x, y, z: x + 2 * y * z, TRIPLE, NUMBERS, call=Call("addcmul", value=2), **FUSED),
    Pointwise("addcdiv", lambda x, y, z: x + 2 * y / z, (*PAIR, NONZERO), INEXACT, call=Call("addcdiv", value=2),
              **FUSED),
    Pointwise("lerp", lambda x, y, w: x + w * (y - x), (*PAIR, Domain(0, 1)), INEXACT, floor=8, extremes="none"),
    Pointwise("lerp.number", lambda x, y: x + (y - x) / 4, PAIR, INEXACT, call=Call("lerp", 0.25), floor=8,
              extremes="none"),
    Pointwise("clamp.tensors", scalars.clamp, (WIDE, Domain(-4, 0), Domain(1, 4)), REALS, call=Call("clamp"),
              extremes="none"),
    Pointwise("where", lambda x, y: x if x > y else -y, PAIR, REALS, call=lambda x, y: torch.where(x > y, x, -y)),
    Pointwise("prelu", lambda x: max(x, x / 8), dtypes=FLOATS, extremes="finite",
              call=lambda x: torch.prelu(x, x.new_full((1,), 0.125))),
]  # fmt: skip

BINARY = ARITHMETIC + WITH_NUMBERS + LOGIC + TERNARY
