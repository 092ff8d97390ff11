"""Gets a second opinion on a call of an operator: from plain Python, another dtype or layout, or its decomposition."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_flatten

from .invocation import HALVES, REFUSALS, Invocation, calls_within, copy_of, is_inexact, is_plain, name_of

MATH_FUNCTIONS = (
    "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "tanh", "asinh",
    "acosh", "atanh", "erf", "erfc", "lgamma", "sqrt",
)  # fmt: skip
_WIDER = {**dict.fromkeys((*HALVES, torch.float32), torch.float64), torch.complex64: torch.complex128}
_NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}
_OTHER_INTEGER = {
    **dict.fromkeys((torch.uint8, torch.int8, torch.int16, torch.int32), torch.int64),
    **{torch.int64: torch.int32, torch.bool: torch.uint8},
}
_MOST_IN_PYTHON = 4096
# Far above the rounding errors of single precision.
_TOLERANCE, _FLOOR = 1e-4, 1e-6
_SHAKE = 64 * torch.finfo(torch.float32).eps
# Beyond it, single precision has no numbers.
_LARGEST = 3e38


class Disagreement(NamedTuple):
    actual: str
    wanted: str
    # Where the second value was computed.
    witness: str
    # The calls that it was computed by, unless that was the same operator.
    stands_on: Sequence[Invocation] = ()


def audit(call: Invocation, closely: bool) -> Disagreement | None:
    """Raise FaultyCopy if it is copying that is wrong. An operator that refuses the other dtype cannot be judged."""
    subject = call.subject
    try:
        if call.name in MATH_FUNCTIONS and subject.dtype in (torch.float32, torch.float64):
            return _against_math(call)
        if call.name in ("dot", "vdot") and subject.dtype not in HALVES and subject.numel() <= _MOST_IN_PYTHON:
            return _against_a_sum(call)
        if call.name in ("copy", "to_copy", "clone"):
            return _against_the_source(call)
        found = _against_a_float(call) if is_inexact(subject.dtype) else _against_an_integer(call)
        if closely:
            return found or _against_its_decomposition(call) or _against_contiguous_inputs(call)
        return found
    except REFUSALS:
        return None


def in_other_dtypes(call: Invocation) -> Invocation:
    """The call that gives the second opinion."""
    dtype = call.subject.dtype
    if not is_inexact(dtype):
        return _in_dtypes(call, {dtype: _OTHER_INTEGER[dtype]}, "cpu")
    return _in_dtypes(call, _NARROWER if dtype in _NARROWER and not call.subject.is_cuda else _WIDER, "cpu")


def _values(tensor: Tensor) -> list[Any]:
    values = [tensor.tolist()]
    for _ in range(tensor.dim()):
        values = [value for part in values for value in part]
    return (
        values if len(values) <= _MOST_IN_PYTHON else values[: _MOST_IN_PYTHON // 2] + values[-_MOST_IN_PYTHON // 2 :]
    )


def _against_math(call: Invocation) -> Disagreement | None:
    result = call.results()[0]
    for given, actual in zip(_values(call.subject), _values(result)):
        try:
            wanted = getattr(math, call.name)(given)
        except (ValueError, OverflowError):
            continue
        is_in_range = math.isfinite(given) and abs(wanted) < torch.finfo(result.dtype).max / 2
        if is_in_range and result.dtype not in HALVES and not abs(actual - wanted) <= _TOLERANCE * abs(wanted) + _FLOOR:
            return Disagreement(f"{call.name}({given:.9g}) is {actual:.9g}", f"{wanted:.9g}", "Python's math")
    return None


def _against_a_sum(call: Invocation) -> Disagreement | None:
    pairs = zip(*map(_values, call.tensors[:2]))
    terms = [(x.conjugate() if call.name == "vdot" else x) * y for x, y in pairs]
    actual, wanted = call.results()[0].item(), sum(terms)
    is_wrong = is_inexact(call.subject.dtype) and abs(actual - wanted) > _TOLERANCE * sum(map(abs, terms)) + _FLOOR
    return Disagreement(f"{actual:.9g}", f"{wanted:.9g}", "plain Python") if is_wrong else None


def _against_the_source(call: Invocation) -> Disagreement | None:
    source, result = call.tensors[-1], call.results()[0]
    # Whole numbers are cut and wrap around, and a real number loses the imaginary part.
    is_faithful = result.dtype == source.dtype or (
        is_inexact(result.dtype) and result.is_complex() >= source.is_complex()
    )
    if not is_faithful or not _is_comparable(result, source):
        return None
    info = torch.finfo(result.dtype) if is_inexact(result.dtype) else None
    for given, actual in zip(_values(source), _values(result)):
        is_in_range = not info or info.tiny < abs(given) < info.max
        if is_in_range and abs(actual - given) > (info.eps * abs(given) if info else 0):
            return Disagreement(f"{actual:.9g}", f"{given:.9g}", "its input")
    return None


def _against_its_decomposition(call: Invocation) -> Disagreement | None:
    """Find what is wrong in every dtype alike, with PyTorch's own definition of the operator by simpler ones."""
    definition = decomposition_table.get(call.operator)
    if not definition or call.subject.dtype not in (torch.float32, torch.float64):
        return None
    wide = _in_dtypes(call, _WIDER, "cpu")
    for number, (actual, wanted) in enumerate(zip(call.results(), wide.results(definition))):
        if _is_comparable(actual, wanted) and _worst(actual, wanted, _TOLERANCE, []):
            shaken = [_shaken(call, _WIDER, sign * _SHAKE).results(definition)[number] for sign in (1, -1)]
            if example := _worst(actual, wanted, _TOLERANCE, shaken):
                return Disagreement(*example, "its definition by simpler operators", calls_within(wide, definition))
    return None


def _against_contiguous_inputs(call: Invocation) -> Disagreement | None:
    """Find what is wrong for one layout, be it in every dtype or in the only one that a kernel has."""
    is_precise = call.subject.dtype in (torch.float32, torch.float64) and not call.subject.is_cuda
    if not is_precise or "as_strided" in call.name or all(each.is_contiguous() for each in call.tensors):
        return None
    plain = call.converted(lambda each: each.contiguous() if isinstance(each, Tensor) else each)
    for number, (actual, wanted) in enumerate(zip(call.results(), plain.results())):
        if _is_comparable(actual, wanted) and is_inexact(actual.dtype) and _worst(actual, wanted, _TOLERANCE, []):
            shaken = [_shaken(plain, {}, sign * _SHAKE).results()[number] for sign in (1, -1)]
            if example := _worst(actual, wanted, _TOLERANCE, shaken):
                return Disagreement(*example, "contiguous tensors", calls_within(plain))
    return None


def _shaken(call: Invocation, dtypes: Any, size: float) -> Invocation:
    generator = torch.Generator().manual_seed(0)

    def noise(flat: Tensor) -> Tensor:
        return 1 + size * (torch.rand(flat.shape, generator=generator, dtype=torch.float64) - 0.5).to(flat)

    return _in_dtypes(call, dtypes, "cpu", noise)


def _in_dtypes(call: Invocation, dtypes: Any, device: Any = None, factors: Any = None) -> Invocation:
    def convert(value: Any) -> Any:
        if isinstance(value, Tensor):
            return copy_of(
                value, dtypes.get(value.dtype, value.dtype), device, factors if is_inexact(value.dtype) else None
            )
        if isinstance(value, torch.device):
            return torch.device(device or value)
        return dtypes.get(value, value) if isinstance(value, torch.dtype) else value

    return call.converted(convert)


def _against_a_float(call: Invocation) -> Disagreement | None:
    dtype, is_on_gpu = call.subject.dtype, call.subject.is_cuda
    dtypes = _NARROWER if dtype in _NARROWER and not is_on_gpu else _WIDER
    if dtypes is _NARROWER:
        # Both sides have to start from the same numbers.
        call = _in_dtypes(_in_dtypes(call, _NARROWER), {narrow: wide for wide, narrow in _NARROWER.items()})
    coarse = [each.dtype for each in call.tensors if each.dtype in HALVES]
    has_tf32 = torch.backends.cuda.matmul.allow_tf32 or ("conv" in call.name and torch.backends.cudnn.allow_tf32)
    coarse += [torch.float16] * (is_on_gpu and dtype == torch.float32 and has_tf32)
    epsilon = torch.finfo(coarse[0] if coarse else torch.float32).eps
    try:
        wanteds = _in_dtypes(call, dtypes, "cpu").results()
    except RuntimeError:
        # Kernels for inference often end at single precision, and the gradient scaler's takes no other scale.
        dtypes = dict.fromkeys(HALVES, torch.float32)
        wanteds = _in_dtypes(call, dtypes, "cpu").results() if dtype in HALVES or is_on_gpu else []
    actuals = call.results()
    tolerance = 2 * epsilon if coarse else _TOLERANCE
    for number, (actual, wanted) in enumerate(zip(actuals, wanteds)):
        if _is_comparable(actual, wanted) and _worst(actual, wanted, tolerance, []):
            # What changes this much with the inputs' last bits is ill-conditioned, and not wrong.
            shaken = [
                _shaken(call, dtypes, sign * (epsilon if coarse else _SHAKE)).results()[number] for sign in (1, -1)
            ]
            if dtypes is _NARROWER and is_inexact(actual.dtype):
                # Single precision may not see what is unsteady, as when it takes a tiny singular value for zero.
                shaken += [wanted + _shaken(call, {}, sign * _SHAKE).results()[number] - actual for sign in (1, -1)]
            if example := _worst(actual, wanted, tolerance, shaken):
                return Disagreement(*example, name_of(dtypes.get(dtype, dtype)) + " on the CPU" * is_on_gpu)
    return None


def _against_an_integer(call: Invocation) -> Disagreement | None:
    dtype = call.subject.dtype
    limit = 1 if dtype == torch.bool else min(torch.iinfo(dtype).max, 2**14)
    numbers = [each for each in tree_flatten(call.arguments)[0] if isinstance(each, int) and not isinstance(each, bool)]
    # What overflows, wraps around or is shifted out rightly differs between the two.
    if dtype != torch.bool and any(abs(each) > limit or (each < 0 and not dtype.is_signed) for each in numbers):
        return None
    # A fraction is true as a bool, and zero as an integer.
    if dtype == torch.bool and any(isinstance(each, float) and 0 < abs(each) < 1 for each in call.arguments):
        return None
    if any(each.numel() and not is_inexact(each.dtype) and each.long().abs().max() > 2**30 for each in call.tensors):
        return None
    for actual, wanted in zip(call.results(), in_other_dtypes(call).results()):
        if dtype == torch.bool and call.name == "bitwise_not":
            wanted = wanted % 2
        if not _is_comparable(actual, wanted) or (is_inexact(actual.dtype) and actual.dtype != wanted.dtype):
            continue
        narrow = min(actual.dtype, wanted.dtype, key=lambda each: (each != torch.bool) * _bytes(each))
        if example := _worst(actual.to(narrow), wanted.to(narrow), _TOLERANCE, []):
            return Disagreement(*example, name_of(_OTHER_INTEGER[dtype]))
    return None


def _bytes(dtype: torch.dtype) -> int:
    return torch.empty(0, dtype=dtype).element_size()


def _is_comparable(actual: Any, wanted: Any) -> bool:
    both = all(isinstance(each, Tensor) and is_plain(each) for each in (actual, wanted))
    return both and actual.shape == wanted.shape and actual.numel() > 0


def _is_beyond_rounding(actual: Tensor, wanted: Tensor, tolerance: float) -> bool:
    """Healthy kernels for 16 bits miss single elements by a few roundings. A wrong one misses all, the end, or far."""
    error, size = ((each.abs().nan_to_num(0, 0, 0)) for each in (actual - wanted, wanted))
    is_far = error.max() > size.max() / 4
    return bool(
        is_far or any(error[part].sum() > tolerance * size[part].sum() for part in (slice(None), slice(-4, None)))
    )


def _worst(actual: Tensor, wanted: Tensor, tolerance: float, shaken: Sequence[Tensor]) -> tuple[str, str] | None:
    """Give the element that differs most, if too much. Python confirms it, as our own operators may be at fault."""
    wide = torch.complex128 if actual.is_complex() or wanted.is_complex() else torch.float64
    one, other = actual.to("cpu", wide), wanted.to(wide)
    size = other.abs().nan_to_num(0, 0, 0)
    allowed = torch.zeros_like(size)
    if is_inexact(actual.dtype):
        typical = (size.clamp(max=1e100).square().sum() / size.count_nonzero().clamp(min=1)).sqrt()
        allowed = tolerance * (size + typical / 4) + max(_FLOOR, torch.finfo(actual.dtype).tiny)
    for each in shaken:
        allowed = allowed + (each.to(wide) - other).abs().nan_to_num(math.inf)
    if tolerance > _TOLERANCE and not _is_beyond_rounding(one.flatten(), other.flatten(), tolerance):
        return None
    excess = ((one - other).abs() - allowed).nan_to_num(-1, -1, -1).where(size < _LARGEST, -1.0)
    position = excess.flatten().argmax().item()
    index: list[int] = []
    for length in reversed(actual.shape):
        position, rest = divmod(position, length)
        index.insert(0, rest)
    found, expected = actual[tuple(index)].item(), wanted[tuple(index)].item()
    is_wrong = allowed[tuple(index)].item() < abs(found - expected) < math.inf and abs(expected) < _LARGEST
    return (f"{found:.9g}", f"{expected:.9g}") if is_wrong else None
