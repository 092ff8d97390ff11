"""References for an operator that we have no definition of: the operator itself, NumPy, and finite differences."""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from support.calls import compute_gradients
from support.dtypes import INEXACT, widest
from support.samples import Sample, leaves

Results = dict[str, Tensor]
Compute = Callable[[Sample], Results]
STEP = 1e-6


@functools.lru_cache(256)
def _weights(shape: torch.Size, seed: int) -> Tensor:
    """Return multiples of 1/16, which are exact in every floating-point dtype."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(4, 20, shape, generator=generator).double() / 16


def _forward(call: Callable[..., Any], sample: Sample) -> Results:
    returned = leaves(sample.normalise(call(*sample.arguments, **sample.options)))
    tensors = (_as_tensor(each) for each in returned if isinstance(each, (Tensor, numbers.Number)))
    return {f"result {number}": each for number, each in enumerate(tensors)}


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(torch.complex64) if value.dtype == torch.complex32 else value.to_dense()
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def _loss(results: Results, seed: int) -> Tensor:
    wide = (each.to(widest(each.dtype)).real for each in results.values() if each.requires_grad)
    terms = (each * _weights(each.shape, seed).to(each.device, non_blocking=True) for each in wide)
    return functools.reduce(torch.add, (each.sum() for each in terms))


def _gradient(position: int) -> str:
    return f"the gradient of input {position}"


def compute_results(call: Callable[..., Any], sample: Sample) -> Results:
    """Return the results of a call, and the gradients of the inputs that require one."""
    return fetch_results(start_results(call, sample))


def fetch_results(results: Results) -> Results:
    return {what: each.cpu() for what, each in results.items()}


def start_results(call: Callable[..., Any], sample: Sample) -> Results:
    """As `compute_results`, but leave the results on their device, which may still be computing them."""
    results = _forward(call, sample)
    tensors = sample.tensors
    # The gradient shows if a kernel overwrites its input. Integers have no gradient, so compare the input itself.
    if tensors and tensors[0].dtype not in INEXACT and tensors[0].layout == torch.strided:
        results["the first input afterwards"] = tensors[0]
    wanted = {_gradient(at): each for at, each in enumerate(tensors) if each.requires_grad}
    if wanted and any(each.requires_grad for each in results.values()):
        loss = _loss(results, sample.seed)
        # Many operators support fewer dtypes and arguments in the backward pass than in the forward pass.
        with contextlib.suppress(RuntimeError):
            gradients = compute_gradients(loss, list(wanted.values()), torch.ones_like(loss), allow_unused=True)
            results.update({what: each.to_dense() for what, each in zip(wanted, gradients) if each is not None})
    return {what: each.detach() for what, each in results.items()}


def cache_for_sample(sample: Sample, compute: Compute) -> Compute:
    """Return `compute`, with the results for this one sample cached."""
    known = functools.cache(lambda: compute(sample))
    return lambda other: known() if other is sample else compute(other)


def compute_with_numpy(reference: Callable[..., Any], sample: Sample) -> Results:
    def as_array(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(as_array, value))
        return value.detach().numpy() if isinstance(value, Tensor) else value

    options = {name: as_array(each) for name, each in sample.options.items()}
    return {"result 0": torch.tensor(next(leaves(reference(*as_array(sample.arguments), **options))).copy())}


def make_slope_functions(call: Callable[..., Any], sample: Sample) -> tuple[Compute, Compute]:
    """Return two functions for the slope along each input: one uses the gradient, the other finite differences."""
    found = compute_results(call, sample)
    is_precise = all(
        each.dtype == widest(each.dtype) for each in found.values() if each.is_floating_point() or each.is_complex()
    )
    # Move each element in the direction of its gradient, so that the terms cannot cancel.
    directions = {
        at: _weights(each.shape, 0).copysign(found[_gradient(at)])
        for at, each in enumerate(sample.tensors)
        if is_precise and _gradient(at) in found
    }

    def by_gradient(sample: Sample) -> Results:
        gradients = compute_results(call, sample._replace(seed=0))
        return {_gradient(at): (gradients[_gradient(at)] * each).sum() for at, each in directions.items()}

    def loss_after(sample: Sample, at: int, step: float) -> Tensor:
        moves = iter([directions[at] * step if other == at else None for other in range(len(sample.tensors))])
        moved = sample.with_tensors(lambda each: each.clone() if (by := next(moves)) is None else each + by)
        return _loss(_forward(call, moved), 0).detach()

    def difference(sample: Sample, at: int) -> Tensor:
        before, middle, after = (loss_after(sample, at, step) for step in (-STEP, 0, STEP))
        is_smooth = abs(after - 2 * middle + before) <= 1e-4 * abs(after - before)
        return (after - before) / (2 * STEP) * (1 if is_smooth else math.nan)

    return by_gradient, lambda sample: {_gradient(at): difference(sample, at) for at in directions}
