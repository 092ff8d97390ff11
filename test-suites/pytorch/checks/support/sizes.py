"""Checks an operator at a large size, in every element, against a small reference.

Most large operands are batches of independent rows. Such an operand repeats a few random rows, so the reference only
has to compute those, in double precision on the CPU. The GPU still gets the full size, and chooses its kernel by it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from support.batching import Claim, check_claims, queue_claims, send
from support.calls import as_tuple, compute_gradients
from support.compare import Expected
from support.draws import Draw, normal
from support.dtypes import HALVES, epsilon, name_dtype, smallest
from support.repetition import count_repetitions, find_extremes, repeat_to

IN_USE = (*HALVES, torch.float32)
# The error of an element, relative to its size plus a typical size. Libraries change their algorithm with the card, so
# these are far above the rounding errors of one card.
_ERROR = {torch.bfloat16: 2**-6, torch.float16: 2**-8, torch.float32: 1e-4, torch.float64: 1e-10}
# The error of a 16-bit result's overall scale. Rounding averages out, if there are enough elements.
_BIAS_IN_16_BITS, _ELEMENTS_FOR_BIAS = 2**-7, 256
# Primes, so that a kernel which is off by a power of two reads other values. The second is for long rows.
_PERIOD, _SHORT_PERIOD, _LONG = 7, 3, 2**17
# Sums over a whole batch must fit into float16.
_LARGEST_GRADIENT = 2**12


@dataclass(frozen=True)
class Sized:
    """An operator with its sizes.

    `axes` has a letter for each axis of the operands and of the results, as in "Tk Ok -> TO". A capital letter marks an
    axis whose elements are independent of each other, and so can be repeated.
    """

    operator: str
    call: Callable[..., Any]
    axes: str
    # For the first operands. The others are drawn from a normal distribution.
    draws: Sequence[Draw] = ()
    dtypes: Sequence[torch.dtype] = IN_USE
    # The reference, if it is not `call` itself.
    definition: Callable[..., Any] | None = None
    backward: bool = True
    # Multiplies the allowed error of an element. With 0, it must be the correctly rounded result.
    slack: float = 1
    # Is added to the allowed error of the gradients.
    gradient_error: float = 0
    # The number of different elements along a repeated axis, if the usual number does not suit.
    period: int = 0
    # True if the CPU would take too long. The definition must then use other kernels than the operator.
    has_reference_on_gpu: bool = False
    needs: Sequence[str] = ()
    since: tuple[int, ...] = ()
    capability: tuple[int, ...] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)

    def at(self, **sizes: int | Sequence[int]) -> list[Sized]:
        """Return a row for each combination of the sizes."""
        choices = ([each] if isinstance(each, int) else each for each in sizes.values())
        return [replace(self, sizes=dict(zip(sizes, chosen))) for chosen in itertools.product(*choices)]

    def but(self, variant: str = "", **changes: Any) -> Sized:
        return replace(self, operator=".".join(filter(None, [self.operator, variant])), **changes)

    @property
    def name(self) -> str:
        return f"{self.operator}-{'x'.join(map(str, self.sizes.values()))}"

    @property
    def operand_axes(self) -> list[str]:
        return self.axes.partition("->")[0].split()

    @property
    def result_axes(self) -> str:
        return self.axes.partition("->")[2].strip()

    def enlarge(self, axes: str, shape: Sequence[int]) -> tuple[int, ...]:
        """Return the full shape for a small one."""
        letters = axes.ljust(len(shape))
        return tuple(self.sizes[letter] if letter.isupper() else size for letter, size in zip(letters, shape))


@dataclass(frozen=True)
class Reference:
    """The small problem, in double precision."""

    operands: list[Tensor]
    results: list[Tensor]
    upstream: Tensor | None = None
    # By the position of the operand.
    gradients: Mapping[int, Tensor] = field(default_factory=dict)


def compute_reference(row: Sized, device: str = "cpu") -> Reference:
    sizes = _shrink(row)
    draws = itertools.chain(row.draws, itertools.repeat(normal))
    operands = [_round(draw([sizes[each] for each in axes], row.sizes)) for axes, draw in zip(row.operand_axes, draws)]
    inputs = [each.to(device).detach().requires_grad_(row.backward and each.is_floating_point()) for each in operands]
    results = as_tuple((row.definition or row.call)(*inputs))
    values = [each.detach() for each in results]
    if not row.backward:
        return Reference(operands, values)
    # A result that is repeated adds to a shared operand's gradient that many times.
    upstream = _round(torch.randn(results[0].shape))
    weighted = (upstream * _count_copies(row, row.result_axes, upstream)).to(device)
    positions = [position for position, each in enumerate(inputs) if each.requires_grad]
    totals = compute_gradients(results[0], [inputs[position] for position in positions], weighted)
    gradients = {
        position: total / _count_copies(row, row.operand_axes[position], total).to(device)
        for position, total in zip(positions, totals)
    }
    largest = max(_LARGEST_GRADIENT, *(each.abs().max().item() for each in gradients.values()))
    scale = 2.0 ** math.floor(math.log2(_LARGEST_GRADIENT / largest))
    return Reference(operands, values, upstream * scale, {key: each * scale for key, each in gradients.items()})


def _shrink(row: Sized) -> dict[str, int]:
    lengths = (math.prod(row.sizes[each] for each in axes if each.islower()) for axes in row.operand_axes)
    period = row.period or (_SHORT_PERIOD if max(lengths) * _PERIOD > _LONG else _PERIOD)
    return {letter: min(size, period) if letter.isupper() else size for letter, size in row.sizes.items()}


def _round(tensor: Tensor) -> Tensor:
    """Return numbers that every dtype holds exactly, so that one reference serves all of them."""
    return tensor.half().bfloat16().double() if tensor.is_floating_point() else tensor


def _count_copies(row: Sized, axes: str, small: Tensor) -> Tensor:
    counts = torch.ones((), dtype=torch.float64)
    for letter, period in zip(axes.ljust(small.dim()), small.shape):
        counts = counts.unsqueeze(-1) * (count_repetitions(row.sizes[letter], period) if letter.isupper() else 1)
    return counts


def estimate_memory(row: Sized, reference: Reference, dtype: torch.dtype) -> int:
    """Return the bytes for the operands and results, for their gradients, and as many again for temporary tensors."""
    tensors = [*zip(row.operand_axes, reference.operands), *((row.result_axes, each) for each in reference.results)]
    size = sum(
        math.prod(row.enlarge(axes, each.shape)) * (dtype if each.is_floating_point() else each.dtype).itemsize
        for axes, each in tensors
    )
    return size * (4 if row.backward else 2)


def check_at_size(row: Sized, reference: Reference, dtype: torch.dtype, device: str) -> None:
    check_claims(queue_claims(_solve(row, reference, dtype, device), device))


def _solve(row: Sized, reference: Reference, dtype: torch.dtype, device: str) -> Iterator[Claim]:
    def enlarge(axes: str, small: Tensor) -> Tensor:
        narrow = small.to(dtype) if small.is_floating_point() else small
        return repeat_to(send(narrow, device), row.enlarge(axes, small.shape))

    def claim(what: str, axes: str, actual: Tensor, wanted: Tensor, error: float = 0) -> Iterator[Claim]:
        what = f"{row.operator} ({name_dtype(dtype)}, {shapes}): {what}"
        assert actual.shape == row.enlarge(axes, wanted.shape), f"{what} has the shape {tuple(actual.shape)}"
        summed = math.prod(row.sizes[each] for each in row.result_axes if each.isupper() and each not in axes)
        expected = _expect(wanted, dtype, row.slack + error / _ERROR[dtype], summed)
        for extreme in find_extremes(actual.detach(), wanted.shape):
            yield expected, extreme, what

    operands = list(map(enlarge, row.operand_axes, reference.operands))
    shapes = " and ".join(str(tuple(each.shape)) for each in operands)
    # Inference has separate kernels.
    for actual, wanted in zip(as_tuple(row.call(*operands)), reference.results):
        yield from claim("the result", row.result_axes, actual, wanted)
    if reference.upstream is None:
        return
    inputs = [operands[position].requires_grad_() for position in reference.gradients]
    actual = as_tuple(row.call(*operands))[0]
    yield from claim("the result in training", row.result_axes, actual, reference.results[0])
    gradients = compute_gradients(actual, inputs, enlarge(row.result_axes, reference.upstream).to(actual.dtype))
    for (position, wanted), gradient in zip(reference.gradients.items(), gradients):
        what = f"the gradient of input {position}"
        yield from claim(what, row.operand_axes[position], gradient, wanted, row.gradient_error)


def _expect(values: Tensor, dtype: torch.dtype, slack: float, summed: int) -> Expected:
    """Return what to expect of values that are each a sum over `summed` elements of repeated axes."""
    if not values.is_floating_point():
        return Expected(values)
    if not slack:
        return Expected(values.to(dtype).double())
    # Some rows are far larger than others, such as the first ones of causal attention.
    squares = values * values
    typical = torch.maximum(squares.mean(), squares.mean(-1, keepdim=True)).sqrt()
    # Repeated terms repeat their rounding errors too, so these add up and do not cancel.
    drift = summed * epsilon(torch.float32 if dtype in HALVES else dtype) / 2
    allowed = (values.abs() + typical) * (slack * _ERROR[dtype] + drift) + slack * smallest(dtype)
    has_bias_limit = dtype in HALVES and values.count_nonzero() >= _ELEMENTS_FOR_BIAS
    return Expected(values, allowed, _BIAS_IN_16_BITS + drift if has_bias_limit else None)
