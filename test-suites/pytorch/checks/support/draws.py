"""Random operands for the checks at large sizes, each with a property that an operator or its reference needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

# The sizes of all axes, by their letters.
Sizes = Mapping[str, int]
# Gets the shape of the operand.
Draw = Callable[[Sequence[int], Sizes], Tensor]


def normal(shape: Sequence[int], _sizes: Sizes) -> Tensor:
    return torch.randn(shape)


def logits(shape: Sequence[int], _sizes: Sizes) -> Tensor:
    """Draw rows whose ends are large, so that a kernel which misses an end gets a wrong sum."""
    values = torch.randn(shape)
    values[:, [0, -1]] = values[:, [0, -1]] / 4 + math.log(shape[1]) / 2 + 1
    return values


def weights(shape: Sequence[int], _sizes: Sizes) -> Tensor:
    return torch.randn(shape) / math.sqrt(math.prod(shape[1:]))


def shifted(shape: Sequence[int], _sizes: Sizes) -> Tensor:
    return torch.randn(shape) + 0.5


def positive(shape: Sequence[int], _sizes: Sizes) -> Tensor:
    return torch.rand(shape) + 0.5


def whole(shape: Sequence[int], _sizes: Sizes) -> Tensor:
    """Draw small whole numbers, whose sums are exact in any order."""
    return torch.randint(-3, 4, shape).float()


def flags(shape: Sequence[int], _sizes: Sizes) -> Tensor:
    return torch.rand(shape) < 0.7


def below(axis: str) -> Draw:
    """Return a draw of indices into an axis. The last index is among them."""

    def draw(shape: Sequence[int], sizes: Sizes) -> Tensor:
        indices = torch.randint(sizes[axis], shape)
        indices.view(-1)[-1] = sizes[axis] - 1
        return indices

    return draw


def without_ties(shape: Sequence[int], _sizes: Sizes) -> Tensor:
    """Draw images in which the values of each 3x3 window differ."""
    rows, columns = (torch.arange(size) % 3 for size in shape[-2:])
    return torch.randint(-7, 8, shape) + (rows[:, None] * 3 + columns) / 16


def one_hot(shape: Sequence[int], sizes: Sizes) -> Tensor:
    return torch.zeros(shape).scatter(1, below("n")((shape[0], 1), sizes), 1.0)


def well_conditioned(shape: Sequence[int], _sizes: Sizes) -> Tensor:
    """Draw symmetric matrices with eigenvalues between 1 and 3."""
    noise = torch.randn(shape) / math.sqrt(shape[-1]) / 4
    return noise + noise.mT + 2 * torch.eye(shape[-1])


def needing_pivots(shape: Sequence[int], sizes: Sizes) -> Tensor:
    return well_conditioned(shape, sizes).roll(1, -2)
