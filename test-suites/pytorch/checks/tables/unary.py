"""Elementwise functions of one tensor."""

import cmath
import math

import torch
from support import scalars
from support.calls import Call
from support.dtypes import ALL, BOOL, COMPLEX, INEXACT, INTEGERS, NUMBERS, REALS
from support.pointwise import NONZERO, POSITIVE, UNIT, WIDE, Domain, Pointwise
from support.scalars import clamp, divide, exp, log, logarithmic, saturating, sigmoid, softplus, whole


def analytic(name, domain=WIDE, real=None, complex=None, **options):
    """Make a row for a function that `math` and `cmath` have too."""
    return Pointwise(name, real or getattr(math, name), (domain,), INEXACT, complex or getattr(cmath, name), **options)


def activation(name, function, call=None, **options):
    # Infinities get multiplied by zero in some paths and not in others.
    return Pointwise(name, function, call=call, **{"floor": 4, "extremes": "finite", **options})


def gelu(x):
    return x / 2 * math.erfc(-x / math.sqrt(2))


def gelu_tanh(x):
    return x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def elu(x, alpha=1.0):
    return x if x > 0 else alpha * math.expm1(x)


def sign(x):
    return (x > 0) - (x < 0)


FUNCTIONS = [
    analytic("sin"),
    analytic("cos"),
    analytic("tan", Domain(-1.3, 1.3)),
    analytic("asin", UNIT),
    analytic("acos", UNIT),
    analytic("atan"),
    analytic("sinh", real=saturating(math.sinh, odd=True)),
    analytic("cosh", real=saturating(math.cosh)),
    analytic("tanh"),
    analytic("asinh"),
    analytic("acosh", Domain(1.2, 9)),
    analytic("atanh", UNIT, real=lambda x: x * math.inf if abs(x) == 1 else math.atanh(x)),
    analytic("exp", real=exp),
    analytic("exp2", real=saturating(lambda x: 2.0**x), complex=lambda z: 2**z),
    analytic("expm1", real=saturating(math.expm1), complex=lambda z: cmath.exp(z) - 1),
    analytic("log", POSITIVE, log),
    analytic("log2", POSITIVE, logarithmic(math.log2), lambda z: cmath.log(z, 2)),
    analytic("log10", POSITIVE, logarithmic(math.log10)),
    analytic("log1p", Domain(-0.7, 9), logarithmic(math.log1p, pole=-1), lambda z: cmath.log(1 + z)),
    analytic("sqrt", POSITIVE),
    analytic("rsqrt", POSITIVE, lambda x: divide(1, math.sqrt(x)), lambda z: 1 / cmath.sqrt(z), slack=2),
    analytic("reciprocal", NONZERO, lambda x: divide(1, x), lambda z: 1 / z),
    analytic("sigmoid", real=sigmoid, complex=lambda z: 1 / (1 + cmath.exp(-z))),
    Pointwise("erf", math.erf, (Domain(-3, 3),), floor=0.2),
    Pointwise("erfc", math.erfc, (Domain(-3, 3),)),
    Pointwise("erfinv", scalars.erfinv, (UNIT,), extremes="none"),
    Pointwise("lgamma", scalars.lgamma, (POSITIVE,), floor=1),
    Pointwise("digamma", scalars.digamma, (POSITIVE,), floor=1, extremes="none"),
    Pointwise("i0", scalars.bessel_i0, extremes="none", gradient=False),
    Pointwise("sinc", lambda x: math.sin(math.pi * x) / (math.pi * x), (NONZERO,), floor=1, gradient=False,
              extremes="none"),
    Pointwise("logit", lambda x: math.log(x / (1 - x)), (Domain(0.1, 0.9),), floor=1, slack=2, extremes="none"),
]  # fmt: skip

ARITHMETIC = [
    Pointwise("abs", abs, dtypes=NUMBERS),
    Pointwise("neg", lambda x: -x, dtypes=NUMBERS),
    Pointwise("deg2rad", math.radians, slack=2),
    Pointwise("rad2deg", math.degrees, slack=2),
    Pointwise("square", lambda x: x * x, dtypes=NUMBERS),
    Pointwise("sign", sign, dtypes=REALS + BOOL),
    Pointwise("sgn", sign, dtypes=NUMBERS, complex=lambda z: z / abs(z)),
    Pointwise("angle", cmath.phase, dtypes=COMPLEX),
    Pointwise("conj_physical", lambda z: z.conjugate(), dtypes=COMPLEX),
    Pointwise("floor", whole(math.floor), dtypes=REALS),
    Pointwise("ceil", whole(math.ceil), dtypes=REALS),
    Pointwise("trunc", whole(math.trunc), dtypes=REALS),
    Pointwise("round", whole(round), dtypes=REALS),
    Pointwise("frac", lambda x: math.modf(x)[0], extremes="finite"),
    Pointwise("clamp", lambda x: clamp(x, 1, 3), dtypes=REALS, call=Call("clamp", 1, 3)),
    Pointwise("clamp_min", lambda x: scalars.maximum(x, 2), dtypes=REALS, call=Call("clamp_min", 2)),
    Pointwise("clamp_max", lambda x: scalars.minimum(x, 2), dtypes=REALS, call=Call("clamp_max", 2)),
    Pointwise("nan_to_num", lambda x: 2 if math.isnan(x) else x if math.isfinite(x) else sign(x) * 3,
              call=Call("nan_to_num", 2, 3, -3)),
    Pointwise("bitwise_not", lambda x: not x if isinstance(x, bool) else ~x, dtypes=INTEGERS + BOOL),
    Pointwise("logical_not", lambda x: not x, dtypes=ALL, gradient=False),
    Pointwise("isnan", cmath.isnan, dtypes=NUMBERS, gradient=False),
    Pointwise("isinf", cmath.isinf, dtypes=NUMBERS, gradient=False),
    Pointwise("isneginf", lambda x: x == -math.inf, gradient=False),
    Pointwise("isposinf", lambda x: x == math.inf, gradient=False),
    Pointwise("isfinite", cmath.isfinite, dtypes=NUMBERS, gradient=False),
    Pointwise("signbit", lambda x: math.copysign(1, x) < 0, dtypes=REALS, gradient=False, extremes="finite"),
    Pointwise("sqrt.integers", math.sqrt, (Domain(0, 0, integers=(0, 100)),), INTEGERS, call=torch.sqrt),
]  # fmt: skip

ACTIVATIONS = [
    Pointwise("relu", lambda x: scalars.maximum(x, 0), dtypes=REALS),
    activation("relu6", lambda x: clamp(x, 0, 6)),
    activation("leaky_relu", lambda x: max(x, x / 8), Call("leaky_relu", 0.125)),
    activation("rrelu", lambda x: max(x, x / 4), Call("rrelu", 0.125, 0.375)),
    activation("threshold", lambda x: x if x > 1 else 5, Call("threshold", 1, 5), dtypes=REALS),
    activation("hardtanh", lambda x: clamp(x, -2, 3), Call("hardtanh", -2, 3)),
    activation("gelu", gelu),
    activation("gelu.in_place", gelu, lambda x: torch.ops.aten.gelu_(x.clone())),
    activation("gelu.tanh", gelu_tanh, Call("gelu", approximate="tanh")),
    activation("silu", lambda x: x * sigmoid(x)),
    activation("mish", lambda x: x * math.tanh(softplus(x))),
    activation("elu", elu),
    activation("celu", lambda x: 2 * elu(x / 2), Call("celu", 2.0)),
    activation("selu", lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    activation("softplus", lambda x: x if x > 20 else softplus(x)),
    activation("logsigmoid", lambda x: -softplus(-x)),
    activation("hardsigmoid", lambda x: clamp(x / 6 + 0.5, 0, 1)),
    activation("hardswish", lambda x: x * clamp(x / 6 + 0.5, 0, 1)),
    activation("hardshrink", lambda x: x if abs(x) > 2 else 0, Call("hardshrink", 2)),
    activation("softshrink", lambda x: x - clamp(x, -2, 2), Call("softshrink", 2)),
    activation("softsign", lambda x: x / (1 + abs(x)), slack=2),
]

UNARY = FUNCTIONS + ARITHMETIC + ACTIVATIONS
