"""Building blocks for reference definitions. They use only elementwise arithmetic, views, `take` and `put`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def fold(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, *dims: int) -> Tensor:
    """Reduce `dims` (default: all) by combining halves. The reduced dimensions are kept with size one."""
    for dim in dims or range(x.dim()):
        left_over = []
        while (size := x.shape[dim]) > 1:
            first, second, *odd = x.split([size // 2, size // 2, 1] if size % 2 else [size // 2, size // 2], dim)
            x, left_over = combine(first, second), left_over + odd
        for rest in left_over:
            x = combine(x, rest)
    return x


def total(x: Tensor, *dims: int) -> Tensor:
    return fold(torch.add, x.long() if x.dtype == torch.bool else x, *dims)


def average(x: Tensor, *dims: int) -> Tensor:
    sums = total(x, *dims)
    return sums / (x.numel() // sums.numel())


def variance(x: Tensor, *dims: int, correction: int = 0) -> Tensor:
    deviation = x - average(x, *dims)
    sums = total((deviation * deviation.conj()).real, *dims)
    return sums / (x.numel() // sums.numel() - correction)


def log_sum_exp(x: Tensor, dim: int) -> Tensor:
    return total(x.exp(), dim).log()


def softmax(x: Tensor, dim: int) -> Tensor:
    return x.exp() / total(x.exp(), dim)


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return the matrix product, computed without BLAS."""
    if a.numel() * b.shape[-1] < 2**16:
        return total(a.unsqueeze(-1) * b.unsqueeze(-3), -2).squeeze(-2)
    return _Product.apply(a, b)


class _Product(torch.autograd.Function):
    """The matrix product with an explicit gradient, so that large operands need no tensor of all products."""

    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, a: Tensor, b: Tensor) -> Tensor:
        context.save_for_backward(a, b)
        if a.shape[-1] > a.shape[-2]:
            rows = [total(row.unsqueeze(-1) * b, -2) for row in a.unbind(-2)]
            return torch.cat(rows, -2)
        return sum(column * row for column, row in zip(a.split(1, -1), b.split(1, -2)))

    @staticmethod
    def backward(context: torch.autograd.function.FunctionCtx, upstream: Tensor) -> tuple[Tensor, Tensor]:
        a, b = context.saved_tensors
        return product(upstream, b.mH), product(a.mH, upstream)


def grid(*shape: int) -> list[Tensor]:
    """Return for each dimension a tensor of the elements' positions along it."""
    return [torch.arange(size).view(-1, *[1] * (len(shape) - dim - 1)) for dim, size in enumerate(shape)]


def _offsets(shape: Sequence[int], positions: Sequence[Tensor | int]) -> Tensor:
    assert len(shape) == len(positions)
    return sum(position * math.prod(shape[dim + 1 :]) for dim, position in enumerate(positions))


def at(x: Tensor, *positions: Tensor | int) -> Tensor:
    """Return the elements at these positions, which are broadcast against each other."""
    return x.take(_offsets(x.shape, positions))


def along(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Return the elements whose position in dimension `dim` is given by `index`."""
    shape = list(x.shape)
    shape[dim] = 1
    positions = grid(*shape)
    positions[dim] = index
    return at(x, *positions)


def pick(x: Tensor, dim: int, positions: Sequence[int]) -> Tensor:
    return along(x, dim, torch.tensor(list(positions)).view(-1, *[1] * (x.dim() - dim % x.dim() - 1)))


def placed(x: Tensor, values: Tensor, *positions: Tensor | int, add: bool = False) -> Tensor:
    """Return a copy with the values written or added at these positions."""
    offsets, values = torch.broadcast_tensors(_offsets(x.shape, positions), values)
    return x.put(offsets, values, accumulate=add)


def padded(x: Tensor, margins: Sequence[int], value: float = 0) -> Tensor:
    """Add a margin on both sides of each of the last dimensions."""
    for dim, margin in enumerate(margins, x.dim() - len(margins)):
        border = x.new_full((*x.shape[:dim], margin, *x.shape[dim + 1 :]), value)
        x = torch.cat([border, x, border], dim)
    return x


def first_best(candidates: Sequence[Tensor], better: Callable[..., Tensor] = torch.gt) -> tuple[Tensor, Tensor]:
    """Return, for each element, the first best candidate and its number."""
    best, number = candidates[0], torch.zeros(candidates[0].shape, dtype=torch.int64)
    for position, candidate in enumerate(candidates[1:], 1):
        wins = better(candidate, best)
        best, number = torch.where(wins, candidate, best), torch.where(wins, position, number)
    return best, number


def mapped(x: Tensor, dim: int, matrix: Sequence[Sequence[complex]] | Tensor) -> Tensor:
    """Apply a linear map to one dimension. The matrix has a row for each element of the result."""
    weights = torch.as_tensor(matrix, dtype=x.dtype)
    return (x.transpose(dim, -1) @ weights.T).transpose(dim, -1)
