"""Decides whether two ways to compute an operator's results really differ.

The inputs may be ill-conditioned. So a difference counts only if it is far larger than the effect of the inputs' last
bits on the result, and if it occurs again with other values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from support.dtypes import HALVES, INEXACT, epsilon, widest
from support.references import Compute
from support.samples import Sample, count_elements

# An error of 0.1% must be found, or of 3% in 16-bit dtypes.
TOLERANCE, BIAS = 3e-4, 0.02
REPEATS = 4


class Difference(NamedTuple):
    what: str
    text: str
    # The relative amount by which a 16-bit result is too large. Rounding errors do not repeat the same amount.
    excess: float = 0.0


def find_disagreement(
    sample: Sample, actual: Compute, reference: Compute, dtype: torch.dtype, redraw: Callable[[Sample, int], Sample]
) -> str | None:
    """Describe how the two differ on a sample, or return None. The rounding errors of `dtype` are allowed."""
    found = _find_differences(sample, actual, reference, dtype)
    for seed in range(1, REPEATS + 1):
        again = _find_differences(redraw(sample, seed), actual, reference, dtype) if found else []
        found = [each for each in found if any(_is_the_same(each, other) for other in again)]
    return f"{found[0].what}: {found[0].text}" if found else None


def _is_the_same(one: Difference, other: Difference) -> bool:
    return one.what == other.what and abs(one.excess - other.excess) <= abs(one.excess) / 2


def _find_differences(sample: Sample, actual: Compute, reference: Compute, dtype: torch.dtype) -> list[Difference]:
    wanted, results = reference(sample), actual(sample)
    comparable = (what for what, each in results.items() if what in wanted and each.shape == wanted[what].shape)
    suspects = [what for what in comparable if not _is_close(results[what], wanted[what], dtype)]
    if dtype in HALVES:
        # Some kernels keep long sums in 16 bits. Index outputs depend on ties, which are common in 16 bits.
        is_short = {what: 16 * wanted[what].numel() >= count_elements(sample.tensors) for what in suspects}
        suspects = [
            what for what in suspects if is_short[what] and (what == "result 0" or wanted[what].dtype in INEXACT)
        ]
    if not suspects:
        return []
    size = epsilon(dtype) if dtype in HALVES else 32 * epsilon(torch.float32)
    perturbed = [reference(sample.perturbed(sign * size, seed)) for seed, sign in enumerate((1, -1))]
    found = (
        _find_difference(what, results[what], wanted[what], dtype, [each[what] for each in perturbed])
        for what in suspects
    )
    return list(filter(None, found))


def _is_close(actual: Tensor, wanted: Tensor, dtype: torch.dtype) -> bool:
    if actual.dtype not in INEXACT or wanted.dtype not in INEXACT:
        return torch.equal(actual, wanted.to(actual.dtype))
    share = BIAS if dtype in HALVES else TOLERANCE
    return torch.allclose(actual.to(wanted.dtype), wanted, share, 1e-6, equal_nan=True)


def _find_difference(
    what: str, actual: Tensor, wanted: Tensor, dtype: torch.dtype, perturbed: Sequence[Tensor]
) -> Difference | None:
    if any(each.shape != wanted.shape for each in perturbed):
        return None
    if actual.dtype not in INEXACT or wanted.dtype not in INEXACT:
        wrong = actual != wanted.to(actual.dtype)
        if actual.dtype == torch.bool:
            wrong &= (wanted == 0) | (wanted == 1)
        for each in perturbed:
            wrong &= each == wanted
        return _describe_first(what, actual, wanted, wrong)
    coarsest = max(dtype, actual.dtype, key=epsilon)
    limits = torch.finfo(coarsest if coarsest in HALVES else torch.float32)
    # A value near the end of the range may overflow in an intermediate step.
    is_in_range = wanted.abs() < limits.max / 1024
    values, error = (each.where(is_in_range, 0.0) for each in (wanted, actual.to(widest(actual.dtype)) - wanted))
    noise = sum((each - wanted).abs().nan_to_num(math.inf).where(is_in_range, 0.0) for each in perturbed)
    if coarsest in HALVES:
        return _find_bias(what, error.real.nan_to_num(0, 0, 0), values.real, noise + 4 * limits.tiny)
    size = values.abs()
    # If all results are near zero, they consist of the rounding errors of larger terms.
    floor = 1e-5 if size.max() > 1e-3 else 1e-3
    return _describe_first(what, actual, wanted, ~(error.abs() <= TOLERANCE * (size + size.mean() / 2) + noise + floor))


def _describe_first(what: str, actual: Tensor, wanted: Tensor, wrong: Tensor) -> Difference | None:
    if not wrong.any():
        return None
    flags = wrong.flatten().tolist()
    first = flags.index(True)
    one, other = (each.flatten()[first].item() for each in (actual, wanted))
    text = f"{sum(flags)} of {len(flags)} elements are wrong; element {first} is {one!r} and should be {other!r}"
    return Difference(what, text)


def _find_bias(what: str, error: Tensor, wanted: Tensor, noise: Tensor) -> Difference | None:
    """Find a common bias of all elements or of the last one. Correct 16-bit kernels have large single errors."""
    errors, sizes, noises = (each.flatten() for each in (error * wanted.sign(), wanted.abs(), noise))
    total, excess = sizes.sum().item(), errors.sum().item()
    if total and abs(excess) > max(BIAS * total, noises.sum().item()):
        return Difference(what, f"the value is scaled by {1 + excess / total:.3f}", excess / total)
    # Check the last element only if it is large: a small one may come from cancellation.
    last, excess = sizes[-1].item(), errors[-1].item()
    if last > sizes.mean() / 2 and abs(excess) > max(BIAS * last, noises[-1].item()):
        return Difference(f"the end of {what}", f"the value is scaled by {1 + excess / last:.3f}", excess / last)
    if "result" in what and errors.abs().sum() > total / 4 + 4 * noises.sum():
        return _describe_first(what, wanted + error, wanted, error.abs() > wanted.abs() / 4)
    return None
