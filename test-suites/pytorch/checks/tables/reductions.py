"""Reductions, scans and sorting."""

from __future__ import annotations

import bisect
import collections
import itertools
from collections.abc import Callable
from typing import Any

import torch
from support.calls import Call
from support.definitions import along, average, first_best, fold, grid, log_sum_exp, softmax, total, variance
from support.dtypes import ALL, BOOL, FLOATS, INEXACT, INTEGERS, NUMBERS, REALS, SINGLE_DOUBLE
from support.operators import Draw, Operator, two
from torch import Tensor

# Reducing the innermost dimension, an outer one or all of them each uses a separate loop.
DIMS = {"last": (3,), "outer": (1,), "all": (0, 1, 2, 3)}


def reduction(name: str, definition: Callable[..., Any], *arguments: Any, **options: Any) -> list[Operator]:
    return [
        Operator(
            f"{name}{''.join(f'.{each}' for each in arguments)}.{label}",
            lambda x, dims=dims: definition(x, *dims),
            Call(name, *arguments, dim=dims, keepdim=True),
            **options,
        )
        for label, dims in DIMS.items()
    ]


def by_dim(name: str, definition: Callable[[Tensor, int], Any], **options: Any) -> list[Operator]:
    return [
        Operator(f"{name}.{label}", lambda x, dim=dim: definition(x, dim), Call(name, dim=dim), **options)
        for label, dim in (("last", 3), ("outer", 1))
    ]


def of_everything(name: str, definition: Callable[[Tensor], Tensor], **options: Any) -> Operator:
    return Operator(name, lambda x: definition(x).reshape(()), getattr(torch, name), **options)


def extreme(combine: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def definition(x: Tensor, *dims: int) -> Tensor:
        best = fold(combine, x.detach(), *dims)
        if not x.requires_grad:
            return best
        winners = (x == best).double()
        return best + total((x - x.detach()) * winners, *dims) / total(winners, *dims)  # ties share the gradient

    return definition


def scan(combine: Callable[..., Tensor]) -> Callable[[Tensor, int], Tensor]:
    return lambda x, dim: torch.stack(list(itertools.accumulate(x.unbind(dim), combine)), dim)


def by_row(function: Callable[[list[Any]], Any], x: Tensor) -> Tensor:
    """Return the integers that a Python function computes from each innermost row."""
    return torch.tensor([function(row) for row in x.reshape(-1, x.shape[-1]).tolist()]).view(*x.shape[:-1], -1)


def in_order(x: Tensor, descending: bool = False, part: slice = slice(None)) -> tuple[Tensor, Tensor]:
    order = by_row(lambda row: sorted(range(len(row)), key=row.__getitem__, reverse=descending)[part], x)
    return along(x, -1, order), order


def ranked(x: Tensor, rank: int) -> list[Tensor]:
    return [each.squeeze(-1) for each in in_order(x, part=slice(rank, rank + 1))]


def counted(x: Tensor) -> tuple[Tensor, Tensor]:
    values, counts = zip(*sorted(collections.Counter(x.flatten().tolist()).items()))
    return torch.tensor(values, dtype=x.dtype), torch.tensor(counts)


def nonzero(x: Tensor) -> Tensor:
    positions = itertools.product(*map(range, x.shape))
    return torch.tensor(list(itertools.compress(positions, x.flatten().tolist())))


def near_one(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw(*shape, low=0.7, high=1.3)]


def distinct(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw.distinct(*shape)]


def sparse(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw.positive(*shape) * (draw.indices(shape[-1], *shape) == 0)]


def dense(draw: Draw, *shape: int) -> list[Tensor]:
    return [(draw.indices(shape[-1], *shape) != 0).to(draw.dtype)]


def small_counts(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw.indices(9, *shape).to(draw.dtype)]


def magnitude(x: Tensor, power: float, *dims: int) -> Tensor:
    return total(x.abs() ** power, *dims) ** (1 / power)


ORDERED = {"dtypes": REALS, "exact": True}
REDUCTIONS = [
    *reduction("sum", total, dtypes=ALL),
    Operator("sum.channels", lambda x: total(x, 0, 2, 3).flatten(), Call("sum", (0, 2, 3))),
    of_everything("sum", total, dtypes=ALL),
    *reduction("mean", average, dtypes=INEXACT),
    Operator("mean.image", lambda x: average(x, 2, 3), Call("mean", (2, 3), True)),
    of_everything("mean", average),
    # Losses and pooling reduce through these forms.
    Operator("sum.out", lambda x: total(x, 3), lambda x: torch.sum(x, 3, True, out=x.new_empty(0)), gradients=()),
    Operator("mean.out", lambda x: average(x, 3), lambda x: torch.mean(x, 3, True, out=x.new_empty(0)), gradients=()),
    Operator("softmax.attention", lambda x: softmax(x, 3), Call("_safe_softmax", 3), slack=2),
    Operator("nansum", lambda x: total(x.relu(), 3), lambda x: x.where(x > 0, torch.nan).nansum(3, True)),
    *reduction("var", lambda x, *dims: variance(x, *dims, correction=1), dtypes=INEXACT, slack=3),
    *reduction("std", lambda x, *dims: variance(x, *dims, correction=1).sqrt(), slack=4),
    Operator("var_mean", lambda x: (variance(x, 3), average(x, 3)), lambda x: torch.var_mean(x, 3, False, True),
             slack=2),
    Operator("std_mean", lambda x: (variance(x, 3).sqrt(), average(x, 3)), lambda x: torch.std_mean(x, 3, False, True),
             slack=4),
    *reduction("vector_norm", lambda x, *dims: magnitude(x, 2, *dims), dtypes=INEXACT, slack=2),
    *by_dim("F.normalize", lambda x, dim: x / magnitude(x, 2, dim), slack=6),
    Operator("norm.1", lambda x: magnitude(x, 1, 3), Call("vector_norm", 1, 3, True)),
    Operator("norm.3", lambda x: magnitude(x, 3, 3), Call("vector_norm", 3, 3, True), slack=5),
    Operator("norm.inf", lambda x: extreme(torch.maximum)(x.abs(), 3), Call("vector_norm", torch.inf, 3, True)),
    # torch.norm goes to vector_norm, and so never reaches this operator.
    Operator("norm.native", lambda x: magnitude(x, 2, 3), lambda x: torch.ops.aten.norm(x, 2, [3], True), slack=2),
    Operator("dist", lambda x, y: magnitude(x - y, 2).reshape(()), inputs=two, slack=3),
    Operator("renorm", lambda x: x / (magnitude(x, 2, 1, 2, 3) + 1e-7) / 8, Call("renorm", 2, 0, 0.125),
             dtypes=SINGLE_DOUBLE, slack=4),
    # A wide matrix, since a tall one's gradient is wrong: https://github.com/pytorch/pytorch/issues/171704
    Operator("trace", lambda x: total(x * torch.eq(*grid(*x.shape))).reshape(()),
             inputs=lambda draw, n, c, h, w: [draw(w, n * c * h)], dtypes=SINGLE_DOUBLE),
    *reduction("amax", extreme(torch.maximum), dtypes=REALS + BOOL),
    *reduction("amin", extreme(torch.minimum), dtypes=REALS + BOOL),
    of_everything("max", extreme(torch.maximum), dtypes=REALS + BOOL),
    of_everything("min", extreme(torch.minimum), dtypes=REALS + BOOL),
    Operator("aminmax", lambda x: (fold(torch.minimum, x, 3), fold(torch.maximum, x, 3)),
             Call("aminmax", dim=3, keepdim=True), gradients=(), **ORDERED),
    *by_dim("max", lambda x, dim: first_best(x.unbind(dim)), **ORDERED),
    *by_dim("min", lambda x, dim: first_best(x.unbind(dim), torch.lt), **ORDERED),
    *by_dim("argmax", lambda x, dim: first_best(x.unbind(dim))[1], **ORDERED),
    *by_dim("argmin", lambda x, dim: first_best(x.unbind(dim), torch.lt)[1], **ORDERED),
    of_everything("argmax", lambda x: by_row(lambda row: row.index(max(row)), x.flatten()), **ORDERED),
    *by_dim("prod", lambda x, dim: fold(torch.mul, x, dim).squeeze(dim), inputs=near_one, dtypes=NUMBERS, slack=3,
            half_sums=True),
    *by_dim("logsumexp", lambda x, dim: log_sum_exp(x, dim).squeeze(dim), slack=8),
    *by_dim("any", lambda x, dim: total(x != 0, dim).squeeze(dim) > 0, inputs=sparse, dtypes=ALL),
    *by_dim("all", lambda x, dim: total(x == 0, dim).squeeze(dim) == 0, inputs=dense, dtypes=ALL),
    of_everything("any", lambda x: total(x != 0) > 0, inputs=sparse, dtypes=ALL),
    of_everything("all", lambda x: total(x == 0) == 0, inputs=dense, dtypes=ALL),
    *by_dim("count_nonzero", lambda x, dim: total(x != 0, dim).squeeze(dim), inputs=sparse, dtypes=ALL),
    *by_dim("softmax", softmax, slack=2),
    *by_dim("log_softmax", lambda x, dim: x - log_sum_exp(x, dim), slack=8),
]  # fmt: skip

SCANS = [
    *by_dim("cumsum", scan(torch.add), dtypes=NUMBERS),
    Operator("cumsum.mask", lambda x: scan(torch.add)(x.long(), 3), Call("cumsum", 3), dtypes=BOOL),
    *by_dim("cumprod", scan(torch.mul), inputs=near_one, dtypes=NUMBERS, slack=8),
    *by_dim("logcumsumexp", lambda x, dim: scan(torch.add)(x.exp(), dim).log(), dtypes=SINGLE_DOUBLE, slack=4),
    Operator("cummax", lambda x: scan(torch.maximum)(x, 3), lambda x: x.cummax(3).values, distinct, half_sums=True,
             **ORDERED),
    Operator("cummin", lambda x: scan(torch.minimum)(x, 3), lambda x: x.cummin(3).values, distinct, half_sums=True,
             **ORDERED),
]  # fmt: skip

SORTING = [
    Operator("sort", in_order, Call("sort", stable=True), **ORDERED),
    Operator("sort.descending", lambda x: in_order(x, True), Call("sort", descending=True), distinct, **ORDERED),
    # A long row of integers goes to a parallel radix sort.
    Operator("sort.long", lambda x: in_order(x.flatten()), lambda x: x.flatten().sort(stable=True),
             dtypes=(torch.float32, torch.int64, torch.int32), exact=True),
    Operator("argsort", lambda x: in_order(x)[1], inputs=distinct, dtypes=(torch.float32, torch.int64)),
    Operator("topk", lambda x: in_order(x, True, slice(3)), Call("topk", 3), distinct, **ORDERED),
    Operator("kthvalue", lambda x: ranked(x, 1), Call("kthvalue", 2), distinct, **ORDERED),
    Operator("median", lambda x: ranked(x, (x.shape[-1] - 1) // 2), Call("median", -1), distinct, **ORDERED),
    Operator("median.all", lambda x: ranked(x.flatten(), (x.numel() - 1) // 2)[0], torch.median, gradients=(),
             **ORDERED),
    Operator("nanmedian", lambda x: ranked(x, (x.shape[-1] - 1) // 2), Call("nanmedian", -1), distinct, **ORDERED),
    Operator("mode", lambda x: x[..., 0], lambda x: torch.cat([x, x[..., :1]], 3).mode().values, distinct,
             gradients=(), **ORDERED),
    Operator("unique", counted, lambda x: x.unique(return_counts=True), small_counts, gradients=(), **ORDERED),
    Operator("unique_consecutive", lambda x: x.new_tensor([run for run, _ in itertools.groupby(x.flatten().tolist())]),
             torch.unique_consecutive, small_counts, (torch.float32, torch.int64), (), exact=True),
    Operator("isin", lambda x: (x == 2) | (x == 5), lambda x: torch.isin(x, x.new_tensor([2, 5])), small_counts,
             (*SINGLE_DOUBLE, *INTEGERS)),
    Operator("nonzero", nonzero, torch.nonzero, sparse, ALL),
    Operator("bincount", lambda x: total(x.flatten() == grid(9, 1)[0], 1).flatten(),
             lambda x: x.flatten().bincount(minlength=9), small_counts, INTEGERS),
    Operator("histc", lambda x: total(x.flatten() == grid(9, 1)[0], 1).flatten().double(), Call("histc", 9, -0.5, 8.5),
             small_counts, SINGLE_DOUBLE, ()),
    Operator("bucketize", lambda x: by_row(lambda row: [bisect.bisect_left([0, 1, 2], value) for value in row], x),
             lambda x: torch.bucketize(x.contiguous(), x.new_tensor([0, 1, 2])), dtypes=(*FLOATS, torch.int64)),
    Operator("searchsorted", lambda x: (x >= 0).long() + (x >= 1).long(),
             lambda x: torch.searchsorted(x.new_tensor([0, 1]), x.contiguous(), right=True), dtypes=REALS),
]  # fmt: skip
