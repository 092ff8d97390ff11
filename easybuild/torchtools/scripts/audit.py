"""Checks one call of an operator against a reference: plain Python, another dtype or layout, or a decomposition."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_flatten

from .invocation import HALVES, REFUSALS, Invocation, copy_tensor, is_inexact, is_plain, is_wrong_copy, name_dtype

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
_PERTURBATION = 64 * torch.finfo(torch.float32).eps
# The largest number that single precision can represent, rounded down.
_LARGEST = 3e38


class Disagreement(NamedTuple):
    actual: str
    wanted: str
    # How the reference value was computed.
    reference_name: str
    # The calls that computed the reference value. Empty if the same operator computed it.
    reference_calls: Sequence[Invocation] = ()


def audit(call: Invocation, closely: bool) -> Disagreement | None:
    """Return how the call differs from its reference, or None. Raise FaultyCopy if copying the inputs goes wrong.

    An operator that rejects the other dtype cannot be checked, and also gives None.
    """
    subject = call.subject
    try:
        if call.name in MATH_FUNCTIONS and subject.dtype in (torch.float32, torch.float64):
            return _compare_with_math(call)
        if call.name in ("dot", "vdot") and subject.dtype not in HALVES and subject.numel() <= _MOST_IN_PYTHON:
            return _compare_with_sum(call)
        if call.name in ("copy", "to_copy", "clone"):
            return _compare_with_source(call)
        found = _compare_with_other_float(call) if is_inexact(subject.dtype) else _compare_with_other_integer(call)
        if closely:
            return found or _compare_with_decomposition(call) or _compare_with_contiguous(call)
        return found
    except REFUSALS:
        return None


def make_reference_call(call: Invocation) -> Invocation:
    """Return the same call in the dtype that serves as its reference."""
    dtype = call.subject.dtype
    if not is_inexact(dtype):
        return _convert_call(call, {dtype: _OTHER_INTEGER[dtype]}, "cpu")
    return _convert_call(call, _NARROWER if dtype in _NARROWER and not call.subject.is_cuda else _WIDER, "cpu")


def _list_values(tensor: Tensor) -> list[Any]:
    values = [tensor.tolist()]
    for _ in range(tensor.dim()):
        values = [value for part in values for value in part]
    half = _MOST_IN_PYTHON // 2
    return values if len(values) <= _MOST_IN_PYTHON else values[:half] + values[-half:]


def _compare_with_math(call: Invocation) -> Disagreement | None:
    result = call.results()[0]
    for given, actual in zip(_list_values(call.subject), _list_values(result)):
        try:
            wanted = getattr(math, call.name)(given)
        except (ValueError, OverflowError):
            continue
        is_in_range = math.isfinite(given) and abs(wanted) < torch.finfo(result.dtype).max / 2
        if is_in_range and result.dtype not in HALVES and not abs(actual - wanted) <= _TOLERANCE * abs(wanted) + _FLOOR:
            return Disagreement(f"{call.name}({given:.9g}) is {actual:.9g}", f"{wanted:.9g}", "Python's math")
    return None


def _compare_with_sum(call: Invocation) -> Disagreement | None:
    pairs = zip(*map(_list_values, call.tensors[:2]))
    terms = [(x.conjugate() if call.name == "vdot" else x) * y for x, y in pairs]
    actual, wanted = call.results()[0].item(), sum(terms)
    is_wrong = is_inexact(call.subject.dtype) and abs(actual - wanted) > _TOLERANCE * sum(map(abs, terms)) + _FLOOR
    return Disagreement(f"{actual:.9g}", f"{wanted:.9g}", "plain Python") if is_wrong else None


def _compare_with_source(call: Invocation) -> Disagreement | None:
    source, result = call.tensors[-1], call.results()[0]
    # A conversion to an integer truncates and wraps around. A conversion to a real drops the imaginary part.
    is_faithful = result.dtype == source.dtype or (
        is_inexact(result.dtype) and result.is_complex() >= source.is_complex()
    )
    if not is_faithful or not _is_comparable(result, source):
        return None
    for given, actual in zip(_list_values(source), _list_values(result)):
        if is_wrong_copy(given, actual, result.dtype):
            return Disagreement(f"{actual:.9g}", f"{given:.9g}", "its input")
    return None


def _compare_with_decomposition(call: Invocation) -> Disagreement | None:
    """Compare with PyTorch's decomposition into simpler operators. This finds errors that affect every dtype."""
    definition = decomposition_table.get(call.operator)
    if not definition or call.subject.dtype not in (torch.float32, torch.float64):
        return None
    wide = _convert_call(call, _WIDER, "cpu")
    for number, (actual, wanted) in enumerate(zip(call.results(), wide.results(definition))):
        if _is_comparable(actual, wanted) and _find_worst(actual, wanted, _TOLERANCE, []):
            perturbed = _run_perturbed(call, _WIDER, number, function=definition)
            if example := _find_worst(actual, wanted, _TOLERANCE, perturbed):
                return Disagreement(*example, "its decomposition", wide.record_inner_calls(definition))
    return None


def _compare_with_contiguous(call: Invocation) -> Disagreement | None:
    """Compare with contiguous inputs. This finds errors in one layout, even if a kernel has only one dtype."""
    is_precise = call.subject.dtype in (torch.float32, torch.float64) and not call.subject.is_cuda
    if not is_precise or "as_strided" in call.name or all(each.is_contiguous() for each in call.tensors):
        return None
    plain = call.converted(lambda each: each.contiguous() if isinstance(each, Tensor) else each)
    for number, (actual, wanted) in enumerate(zip(call.results(), plain.results())):
        if _is_comparable(actual, wanted) and is_inexact(actual.dtype) and _find_worst(actual, wanted, _TOLERANCE, []):
            perturbed = _run_perturbed(plain, {}, number)
            if example := _find_worst(actual, wanted, _TOLERANCE, perturbed):
                return Disagreement(*example, "contiguous tensors", plain.record_inner_calls())
    return None


def _run_perturbed(
    call: Invocation, dtypes: Any, output: int, size: float = _PERTURBATION, function: Callable[..., Any] | None = None
) -> list[Tensor]:
    """Return one output for inputs that are changed by a relative noise of `size`, and for the opposite noise."""

    def run(scale: float) -> Tensor:
        generator = torch.Generator().manual_seed(0)

        def noise(flat: Tensor) -> Tensor:
            return 1 + scale * (torch.rand(flat.shape, generator=generator, dtype=torch.float64) - 0.5).to(flat)

        return _convert_call(call, dtypes, "cpu", noise).results(function)[output]

    return [run(size), run(-size)]


def _convert_call(call: Invocation, dtypes: Any, device: Any = None, factors: Any = None) -> Invocation:
    def convert(value: Any) -> Any:
        if isinstance(value, Tensor):
            noise = factors if is_inexact(value.dtype) else None
            return copy_tensor(value, dtypes.get(value.dtype, value.dtype), device, noise)
        if isinstance(value, torch.device):
            return torch.device(device or value)
        return dtypes.get(value, value) if isinstance(value, torch.dtype) else value

    return call.converted(convert)


def _compare_with_other_float(call: Invocation) -> Disagreement | None:
    dtype, is_on_gpu = call.subject.dtype, call.subject.is_cuda
    dtypes = _NARROWER if dtype in _NARROWER and not is_on_gpu else _WIDER
    if dtypes is _NARROWER:
        # Both sides have to start from the same numbers.
        call = _convert_call(_convert_call(call, _NARROWER), {narrow: wide for wide, narrow in _NARROWER.items()})
    coarse = [each.dtype for each in call.tensors if each.dtype in HALVES]
    has_tf32 = torch.backends.cuda.matmul.allow_tf32 or ("conv" in call.name and torch.backends.cudnn.allow_tf32)
    if is_on_gpu and dtype == torch.float32 and has_tf32:
        coarse.append(torch.float16)
    epsilon = torch.finfo(coarse[0] if coarse else torch.float32).eps
    try:
        wanteds = _convert_call(call, dtypes, "cpu").results()
    except RuntimeError:
        # Many inference kernels have no double precision, and the gradient scaler needs a float32 scale.
        dtypes = dict.fromkeys(HALVES, torch.float32)
        wanteds = _convert_call(call, dtypes, "cpu").results() if dtype in HALVES or is_on_gpu else []
    actuals = call.results()
    tolerance = 2 * epsilon if coarse else _TOLERANCE
    for number, (actual, wanted) in enumerate(zip(actuals, wanteds)):
        if _is_comparable(actual, wanted) and _find_worst(actual, wanted, tolerance, []):
            # If the last bits of the inputs change the result this much, the problem is ill-conditioned.
            perturbed = _run_perturbed(call, dtypes, number, epsilon if coarse else _PERTURBATION)
            if dtypes is _NARROWER and is_inexact(actual.dtype):
                # Single precision may hide the instability, for example by rounding a tiny singular value to 0.
                perturbed += [wanted + each - actual for each in _run_perturbed(call, {}, number)]
            if example := _find_worst(actual, wanted, tolerance, perturbed):
                reference = name_dtype(dtypes.get(dtype, dtype))
                return Disagreement(*example, f"{reference} on the CPU" if is_on_gpu else reference)
    return None


def _compare_with_other_integer(call: Invocation) -> Disagreement | None:
    dtype = call.subject.dtype
    limit = 1 if dtype == torch.bool else min(torch.iinfo(dtype).max, 2**14)
    numbers = [each for each in tree_flatten(call.arguments)[0] if isinstance(each, int) and not isinstance(each, bool)]
    # Results may correctly differ between the two dtypes if a value overflows, wraps around or is shifted out.
    if dtype != torch.bool and any(abs(each) > limit or (each < 0 and not dtype.is_signed) for each in numbers):
        return None
    # A fraction is true as a bool, and zero as an integer.
    if dtype == torch.bool and any(isinstance(each, float) and 0 < abs(each) < 1 for each in call.arguments):
        return None
    if any(each.numel() and not is_inexact(each.dtype) and each.long().abs().max() > 2**30 for each in call.tensors):
        return None
    for actual, wanted in zip(call.results(), make_reference_call(call).results()):
        if dtype == torch.bool and call.name == "bitwise_not":
            wanted = wanted % 2
        if not _is_comparable(actual, wanted) or (is_inexact(actual.dtype) and actual.dtype != wanted.dtype):
            continue
        narrow = min(actual.dtype, wanted.dtype, key=lambda each: 0 if each == torch.bool else _bytes(each))
        if example := _find_worst(actual.to(narrow), wanted.to(narrow), _TOLERANCE, []):
            return Disagreement(*example, name_dtype(_OTHER_INTEGER[dtype]))
    return None


def _bytes(dtype: torch.dtype) -> int:
    return torch.empty(0, dtype=dtype).element_size()


def _is_comparable(actual: Any, wanted: Any) -> bool:
    both = all(isinstance(each, Tensor) and is_plain(each) for each in (actual, wanted))
    return both and actual.shape == wanted.shape and actual.numel() > 0


def _is_beyond_rounding(actual: Tensor, wanted: Tensor, tolerance: float) -> bool:
    """Return True if the error is large, affects all elements or affects the last ones. 16-bit rounding does not."""
    error, size = ((each.abs().nan_to_num(0, 0, 0)) for each in (actual - wanted, wanted))
    is_far = error.max() > size.max() / 4
    parts = (slice(None), slice(-4, None))
    return bool(is_far or any(error[part].sum() > tolerance * size[part].sum() for part in parts))


def _find_worst(actual: Tensor, wanted: Tensor, tolerance: float, shifted: Sequence[Tensor]) -> tuple[str, str] | None:
    """Return the worst pair of elements beyond the tolerance. Python confirms it, since torch may be faulty."""
    wide = torch.complex128 if actual.is_complex() or wanted.is_complex() else torch.float64
    one, other = actual.to("cpu", wide), wanted.to(wide)
    size = other.abs().nan_to_num(0, 0, 0)
    allowed = torch.zeros_like(size)
    if is_inexact(actual.dtype):
        typical = (size.clamp(max=1e100).square().sum() / size.count_nonzero().clamp(min=1)).sqrt()
        allowed = tolerance * (size + typical / 4) + max(_FLOOR, torch.finfo(actual.dtype).tiny)
    for each in shifted:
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
