"""Find errors that are no larger than rounding, by running an operator on many inputs.

Rounding errors have both signs, so they average out over the trials. A wrong kernel makes the same error each time,
even if only in a single element. Each trial is compared with the same call in float64, which the sweeps check.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, Union

import torch
from torch import Tensor

from support.calls import as_tuple, compute_gradients, run_other_forms
from support.compare import rounding_error
from support.dtypes import HALVES, epsilon
from support.layouts import differs_from_contiguous, lay_out, threads
from support.operators import LIBRARY_SLACK, Draw, Operator
from support.pointwise import Pointwise
from support.sweep import Setting, describe, for_each_dtype

DrawableRow = Union[Operator, Pointwise]
COARSEST = torch.bfloat16  # its values fit every other dtype
WATCHED = 256  # elements at the end of each result: the tail, and whole vectors before it
STANDARD_ERRORS = 6


class Trial(NamedTuple):
    inputs: list[Tensor]
    upstream: Tensor | None  # the gradient of the first result


def try_repeatedly(row: DrawableRow, settings: Sequence[Setting], count: int, terms: int | None = None) -> None:
    """Check a row for bias over many inputs.

    `terms` limits the check to short results, with about that many non-zero numbers in the upstream gradient.
    """

    @functools.cache
    def prepare(shape: tuple[int, ...]) -> tuple[list[Trial], dict[str, Tensor]]:
        trials = [_draw(row, shape, seed, terms) for seed in range(count)]
        wanted = _run_all(row, trials, torch.float64, "contiguous")
        return trials, {what: matrix for what, matrix in wanted.items() if not terms or matrix.shape[1] < WATCHED}

    def find_failures(dtype: torch.dtype) -> list[str]:
        if dtype == torch.float64:
            return []  # This dtype is the reference.
        failures = []
        for shape, layouts, thread_count in settings:
            with threads(thread_count):
                trials, wanted = prepare(shape)
                for layout in (each for each in layouts if differs_from_contiguous(each, trials[0].inputs)):
                    try:
                        _compare(row, trials, wanted, dtype, layout)
                    except AssertionError as error:
                        failures.append(describe(error, row, dtype, layout, trials[0].inputs))
        return failures

    for_each_dtype(row, find_failures)


def _draw(row: DrawableRow, shape: tuple[int, ...], seed: int, terms: int | None) -> Trial:
    inputs = row.sample(COARSEST, shape, seed)
    result = as_tuple(row.call(*_convert(inputs, torch.float64, "contiguous")))[0]
    if not result.is_floating_point() or not row.differentiable(inputs):
        return Trial(inputs, None)
    draw = Draw(COARSEST, ~seed)
    upstream = draw(*result.shape, low=-1, high=1.25)
    if terms:
        upstream *= draw.indices(max(result.numel() // terms, 1), *result.shape) == 0
    return Trial(inputs, upstream)


def _convert(tensors: Sequence[Tensor], dtype: torch.dtype, layout: str) -> list[Tensor]:
    converted = (tensor.to(dtype) if tensor.dtype == COARSEST else tensor for tensor in tensors)
    return [lay_out(tensor, layout, position=position) for position, tensor in enumerate(converted)]


def _run(row: DrawableRow, trial: Trial, dtype: torch.dtype, layout: str) -> dict[str, Tensor]:
    inputs = _convert(trial.inputs, dtype, layout)
    results = as_tuple(row.call(*inputs))
    forms = [("the result", results), *run_other_forms(row.call, inputs, results, layout, "contiguous")]
    found = {f"{what}, part {at}" if at else what: part for what, parts in forms for at, part in enumerate(parts)}
    if trial.upstream is not None:
        wanted = {at: inputs[at].requires_grad_() for at in row.differentiable(inputs)}
        result = found["the result in training"] = as_tuple(row.call(*inputs))[0]
        upstream = lay_out(trial.upstream.to(result.dtype), layout, position=1)
        gradients = compute_gradients(result, list(wanted.values()), upstream)
        found.update((f"the gradient of input {at}", gradient) for at, gradient in zip(wanted, gradients))
    return {what: tensor.detach().flatten() for what, tensor in found.items() if tensor.is_floating_point()}


def _run_all(row: DrawableRow, trials: Sequence[Trial], dtype: torch.dtype, layout: str) -> dict[str, Tensor]:
    """Return for each result a matrix with one row per trial."""
    runs = [_run(row, trial, dtype, layout) for trial in trials]
    # The size of a result may depend on the values.
    sizes = {what: min(WATCHED, *(len(run[what]) for run in runs)) for what in runs[0]}
    return {what: torch.stack([run[what][-size:] for run in runs]).double() for what, size in sizes.items() if size}


def _compare(
    row: DrawableRow, trials: Sequence[Trial], wanted: dict[str, Tensor], dtype: torch.dtype, layout: str
) -> None:
    # Constants such as a ninth are rounded too, and the same way each time.
    limit = 2 * epsilon(dtype)
    if dtype not in HALVES:
        # These dtypes need no averaging. A few trials are enough to cover an element that happens to be zero.
        trials, limit = trials[:8], row.slack * LIBRARY_SLACK * rounding_error(dtype)
    actual = _run_all(row, trials, dtype, layout)
    for what in wanted:
        size = min(actual[what].shape[1], wanted[what].shape[1])
        assert_unbiased(actual[what][:, -size:], wanted[what][: len(trials), -size:], limit, what)


def assert_unbiased(actual: Tensor, wanted: Tensor, limit: float, what: str) -> None:
    """Assert that no column, nor the last few together, is scaled by more than the limit and chance allow."""
    present = wanted.count_nonzero().item()
    if not present:
        return
    # Normalise, so that no trial outweighs the others.
    scale = wanted.abs() + wanted.abs().sum() / present
    signal, error = wanted / scale, (actual - wanted) / scale
    weights, products = (signal * signal).sum(0), (signal * error).sum(0)
    scatter = error - signal * (products / weights).nan_to_num(0, 0, 0)
    noise = ((scatter * scatter).sum() / max(present - weights.count_nonzero().item(), 1)).sqrt()
    weights, products = weights.flip(0), products.flip(0)
    for place, weight, product in (
        ("the last {} elements", weights.cumsum(0), products.cumsum(0)),
        ("element {} from the end", weights, products),
    ):
        excess = product.abs() - limit * weight - STANDARD_ERRORS * noise * weight.sqrt()
        worst = int(excess.argmax())
        assert excess[worst] <= 0, (
            f"{what} is {1 + product[worst] / weight[worst]:.5f} times that in float64, in {place.format(worst + 1)}, "
            f"on average over {len(actual)} inputs"
        )
