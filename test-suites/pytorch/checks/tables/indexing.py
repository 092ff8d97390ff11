"""Operators that move or look up elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from support.calls import Call
from support.definitions import along, at, average, first_best, grid, padded, pick, placed, total
from support.dtypes import ALL, FLOATS, NUMBERS, REALS
from support.operators import Draw, Operator, one, two
from torch import Tensor


def moving(name: str, definition: Callable[..., Any], call: Any = None, inputs: Any = one, **options: Any) -> Operator:
    return Operator(name, definition, call, inputs, **{"dtypes": ALL, "exact": True, **options})


def joined(x: Tensor, y: Tensor, dim: int) -> Tensor:
    size = x.shape[dim]
    twice = [*range(size)] * 2
    return torch.where(grid(2 * size, *x.shape[dim + 1 :])[0] < size, pick(x, dim, twice), pick(y, dim, twice))


def bordered(x: Tensor, source: Callable[[int, int], int], dims: tuple[int, ...] = (2, 3)) -> Tensor:
    for dim in dims:
        x = pick(x, dim, [source(position, x.shape[dim]) for position in range(-1, x.shape[dim] + 1)])
    return x


def reflected(position: int, size: int) -> int:
    return size - 1 - abs(size - 1 - abs(position))


def replicated(position: int, size: int) -> int:
    return min(max(position, 0), size - 1)


def shuffled(x: Tensor) -> Tensor:
    n, c, h, w = grid(x.shape[0], x.shape[1] // 4, 2 * x.shape[2], 2 * x.shape[3])
    return at(x, n, 4 * c + 2 * (h % 2) + w % 2, h // 2, w // 2)


def selected(x: Tensor, mask: Tensor) -> Tensor:
    return x.take(torch.tensor(list(itertools.compress(range(x.numel()), mask.flatten().tolist()))))


def filled_in_order(x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    places = selected(torch.arange(x.numel()), mask)
    return x.put(places, values.take(torch.arange(len(places))))


def scattered(x: Tensor, index: Tensor, values: Tensor, add: bool = False) -> Tensor:
    return placed(x, values, *grid(*x.shape)[:3], index, add=add)


def into_channels(x: Tensor, index: Tensor, values: Tensor, add: bool = False) -> Tensor:
    n, _, h, w = grid(*x.shape)
    return placed(x, values, n, index.view(-1, 1, 1), h, w, add=add)


def looked_up(table: Tensor, index: Tensor) -> Tensor:
    return at(table, index.unsqueeze(-1), torch.arange(table.shape[1]))


def with_mask(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw(*shape), draw.mask(*shape)]


def with_indices(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw(*shape), draw.indices(shape[3], *shape)]


def with_channels(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw(*shape), draw.indices(shape[1], shape[1])]


def with_values(inputs: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    return lambda draw, *shape: [*inputs(draw, *shape), draw(*shape)]


def channel_order(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw(*shape), draw.permutation(shape[1]), draw(*shape)]


def table_and_bags(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    return [draw(n * c * h, w), draw.indices(n * c * h, n * c * h, 3)]


def weighted_bags(draw: Draw, *shape: int) -> list[Tensor]:
    table, bags = table_and_bags(draw, *shape)
    return [table, bags, draw(*bags.shape)]


def ones(x: Tensor) -> Tensor:
    return torch.tensor(1).expand(x.shape)


def packed(x: Tensor) -> Tensor:
    """Pack sequences, of which the last is one step shorter."""
    return torch.nn.utils.rnn.pack_padded_sequence(x, [len(x)] * (x.shape[1] - 1) + [len(x) - 1]).data


def assigned(x: Tensor, y: Tensor) -> Tensor:
    x = x.clone()
    x[..., 1:] = y[..., :-1]
    return x


SUMMING = {"half_sums": True}  # repeated indices add up, forward or backward
COPIES = [
    moving("clone", lambda x: at(x, *grid(*x.shape))),
    moving("copy", lambda _, y: at(y, *grid(*y.shape)), lambda x, y: x.clone().copy_(y), two, gradients=(1,)),
    moving("contiguous", lambda x: at(x, *grid(*x.shape)).permute(0, 2, 3, 1),
           lambda x: x.permute(0, 2, 3, 1).contiguous()),
    # Matrices have a blocked transposing copy.
    moving("transpose", lambda x: at(x, *grid(*x.shape)).flatten(0, 1).flatten(1).T,
           lambda x: x.flatten(0, 1).flatten(1).T.contiguous()),
    moving("fill", ones, lambda x: x.clone().fill_(1), gradients=()),
    moving("fill.tensor", ones, lambda x: x.clone().fill_(x.new_ones(())), gradients=()),
    moving("zero", lambda x: torch.tensor(0).expand(x.shape), lambda x: x.clone().zero_(), gradients=()),
    moving("ones_like", ones, torch.ones_like, gradients=()),
    moving("full_like", ones, Call("full_like", 1), gradients=()),
    # Distributions without any spread, so that each element is known.
    moving("uniform", ones, lambda x: x.clone().uniform_(1, 1), dtypes=FLOATS, gradients=()),
    moving("normal", ones, lambda x: x.clone().normal_(1, 0), dtypes=FLOATS, gradients=()),
    moving("normal.means", lambda x: x, lambda x: torch.normal(x, 0), dtypes=FLOATS, gradients=()),
    moving("random", ones, lambda x: x.clone().random_(1, 2), dtypes=REALS, gradients=()),
    moving("bernoulli", ones, lambda x: x.clone().bernoulli_(1), dtypes=REALS, gradients=()),
    moving("bernoulli.each", lambda x: (x > 0).double(), lambda x: (x > 0).to(x.dtype).bernoulli(), dtypes=FLOATS,
           gradients=()),
    *(moving(f"cat.{dim}", lambda x, y, dim=dim: joined(x, y, dim), lambda *xs, dim=dim: torch.cat(xs, dim), two)
      for dim in (0, 1, 3)),
    moving("stack", lambda x, y: joined(x[:, None], y[:, None], 1), lambda *xs: torch.stack(xs, 1), two),
    moving("slice", lambda x: pick(x, 3, range(1, x.shape[3])), lambda x: x[..., 1:]),
    moving("select", lambda x: pick(x, 1, [x.shape[1] - 1]).squeeze(1), lambda x: x[:, -1]),
    moving("select.outer", lambda x: pick(x, 0, [len(x) - 1]).squeeze(0), lambda x: x[-1]),
    moving("assign", lambda x, y: pick(joined(x, y, 3), 3, [0, *range(x.shape[3], 2 * x.shape[3] - 1)]), assigned, two),
    moving("flip", lambda x: pick(x, 3, range(x.shape[3])[::-1]), Call("flip", (3,))),
    moving("flip.outer", lambda x: pick(x, 1, range(x.shape[1])[::-1]), Call("flip", (1,))),
    moving("roll", lambda x: pick(x, 2, [x.shape[2] - 1, *range(x.shape[2] - 1)]), Call("roll", 1, 2)),
    moving("repeat", lambda x: pick(x, 1, [*range(x.shape[1])] * 2), lambda x: x.repeat(1, 2, 1, 1)),
    moving("repeat_interleave", lambda x: pick(x, 1, [channel // 2 for channel in range(2 * x.shape[1])]),
           lambda x: x.repeat_interleave(torch.full((x.shape[1],), 2, device=x.device), 1)),
    moving("unfold", lambda x: torch.stack([x[..., :-1], x[..., 1:]], 4), lambda x: x.unfold(3, 2, 1)),
    moving("tril", lambda x: x * torch.ge(*grid(*x.shape[2:]))),
    moving("triu", lambda x: x * torch.lt(*grid(*x.shape[2:])), Call("triu", 1)),
    moving("diagonal", lambda x: at(x, *grid(*x.shape[:2], 1)[:2], *[torch.arange(min(x.shape[2:]))] * 2),
           lambda x: x.diagonal(0, 2, 3)),
    moving("pixel_shuffle", shuffled, Call("pixel_shuffle", 2),
           lambda draw, n, c, h, w: [draw(n, c // 4 * 4 + 4, h, w)]),
    moving("pixel_unshuffle",
           lambda x: torch.stack([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 2).flatten(1, 2),
           Call("pixel_unshuffle", 2), lambda draw, n, c, h, w: [draw(n, c, h + h % 2, w + w % 2)]),
    moving("channel_shuffle", lambda x: x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2),
           Call("channel_shuffle", 2), gradients=()),
    moving("diag_embed", lambda x: x.unsqueeze(-1) * torch.eq(*grid(x.shape[2], x.shape[2])),
           inputs=lambda draw, n, c, h, w: [draw(n * c, h * w // 3, 3)]),
    moving("pad.constant", lambda x: padded(x, (2, 1), 1), Call("F.pad", (1, 1, 2, 2), value=1)),
    moving("pad.reflect", lambda x: bordered(x, reflected), Call("F.pad", (1,) * 4, "reflect"), dtypes=NUMBERS,
           **SUMMING),
    moving("pad.replicate", lambda x: bordered(x, replicated), Call("F.pad", (1,) * 4, "replicate"), dtypes=NUMBERS,
           **SUMMING),
    moving("pad.reflect_1d", lambda x: bordered(x, reflected, (2,)), Call("F.pad", (1, 1), "reflect"),
           lambda draw, n, c, h, w: [draw(n, c, h * w)], dtypes=FLOATS, **SUMMING),
    moving("pad.replicate_1d", lambda x: bordered(x, replicated, (2,)), Call("F.pad", (1, 1), "replicate"),
           lambda draw, n, c, h, w: [draw(n, c, h * w)], dtypes=FLOATS, **SUMMING),
    *(moving(f"pad.{mode}_3d", lambda x, source=source: bordered(x, source, (2, 3, 4)), Call("F.pad", (1,) * 6, mode),
             lambda draw, n, c, h, w: [draw(n, 1, c, h, w)], dtypes=FLOATS, **SUMMING)
      for mode, source in (("reflect", reflected), ("replicate", replicated))),
    moving("slice_scatter", lambda x, y: torch.where(grid(x.shape[3])[0] > 0, y, x),
           lambda x, y: x.slice_scatter(y[..., 1:], 3, 1), two, dtypes=REALS),
    moving("select_scatter", lambda x, y: torch.where(grid(x.shape[3])[0] == 1, y, x),
           lambda x, y: x.select_scatter(y[..., 1], 3, 1), two, dtypes=REALS),
    moving("pack_padded_sequence", lambda x: x.flatten(0, 1)[:-1], packed,
           lambda draw, n, c, h, w: [draw(n * c, h, w)], dtypes=FLOATS),
]  # fmt: skip

INDEXING = [
    moving("where.mask", lambda x, mask, y: x * mask + y * ~mask, lambda x, mask, y: torch.where(mask, x, y),
           with_values(with_mask)),
    moving("masked_fill", lambda x, mask: x * ~mask + mask, Call("masked_fill", 1), with_mask),
    moving("masked_fill.tensor", lambda x, mask: x * ~mask + mask, lambda x, mask: x.masked_fill(mask, x.new_ones(())),
           with_mask),
    moving("masked_scatter", filled_in_order, torch.masked_scatter, with_values(with_mask)),
    moving("masked_select", selected, torch.masked_select, with_mask),
    moving("index.mask", selected, lambda x, mask: x[mask], with_mask),
    moving("index", lambda x, index: along(x, 1, index.view(-1, 1, 1)), lambda x, index: x[:, index], with_channels,
           **SUMMING),
    moving("index_select", lambda x, index: along(x, 1, index.view(-1, 1, 1)),
           lambda x, index: x.index_select(1, index), with_channels, **SUMMING),
    moving("index_select.rows", lambda table, index: looked_up(table, index[:, 0]),
           lambda table, index: table.index_select(0, index[:, 0]), table_and_bags, **SUMMING),
    # The other definitions use `take`, so this one must not.
    moving("take", lambda x, index: x.flatten()[index], torch.take,
           lambda draw, *shape: [draw(*shape), draw.indices(shape[1] * shape[3], *shape[:3], 1)], gradients=()),
    moving("gather", lambda x, index: along(x, 3, index), lambda x, index: x.gather(3, index), with_indices, **SUMMING),
    moving("scatter", scattered, lambda x, index, values: x.scatter(3, index, values),
           lambda draw, *shape: [draw(*shape), draw.permutation(*shape)[..., 1:], draw(*shape[:3], shape[3] - 1)]),
    moving("scatter.number", lambda x, index: scattered(x, index, x.new_ones(())),
           lambda x, index: x.scatter(3, index, 1), with_indices),
    Operator("scatter_add", lambda *xs: scattered(*xs, add=True), lambda x, *rest: x.scatter_add(3, *rest),
             with_values(with_indices), NUMBERS, **SUMMING),
    # An expanded index, as graph networks use it, takes a path that sorts the index first.
    Operator("scatter_add.rows", lambda x, index, y: placed(x, y, index[:, :1], grid(*x.shape)[1], add=True),
             lambda x, index, y: x.scatter_add(0, index[:, :1].expand_as(y), y),
             lambda draw, n, c, h, w: [*table_and_bags(draw, n, c, h, w), draw(n * c * h, w)], **SUMMING),
    Operator("scatter_reduce", lambda *xs: scattered(*xs, add=True), lambda x, *rest: x.scatter_reduce(3, *rest, "sum"),
             with_values(with_indices), REALS, **SUMMING),
    # Two values compete for each place.
    moving("scatter_reduce.amax", lambda x, index, y: torch.maximum(x, scattered(x, index, y)),
           lambda x, *rest: x.scatter_reduce(3, *rest, "amax"),
           lambda draw, *shape: [draw(*shape), draw.permutation(*shape), draw(*shape)], dtypes=REALS, gradients=()),
    Operator("index_add", lambda *xs: into_channels(*xs, add=True), lambda x, *rest: x.index_add(1, *rest),
             with_values(with_channels), NUMBERS, **SUMMING),
    Operator("index_put.add", lambda *xs: into_channels(*xs, add=True),
             lambda x, index, y: x.transpose(0, 1).index_put((index,), y.transpose(0, 1), True).transpose(0, 1),
             with_values(with_channels), NUMBERS, **SUMMING),
    moving("index_put", into_channels,
           lambda x, index, y: x.transpose(0, 1).index_put((index,), y.transpose(0, 1)).transpose(0, 1), channel_order),
    moving("index_copy", into_channels, lambda x, *rest: x.index_copy(1, *rest), channel_order),
    moving("index_fill", lambda x, index: into_channels(x, index, x.new_ones(())),
           lambda x, index: x.index_fill(1, index, 1), with_channels),
    moving("one_hot", lambda index: (index.unsqueeze(-1) == torch.arange(5)).long(), Call("one_hot", 5),
           lambda draw, *shape: [draw.indices(5, *shape)], dtypes=(torch.int64,)),
]  # fmt: skip

EMBEDDING = [
    moving("embedding", looked_up, lambda table, index: F.embedding(index, table), table_and_bags, dtypes=FLOATS,
           **SUMMING),
    Operator("embedding_bag.sum", lambda *xs: total(looked_up(*xs), 1).squeeze(1),
             lambda table, bags: F.embedding_bag(bags, table, mode="sum"), table_and_bags, **SUMMING),
    Operator("embedding_bag.mean", lambda *xs: average(looked_up(*xs), 1).squeeze(1),
             lambda table, bags: F.embedding_bag(bags.int(), table, mode="mean"), table_and_bags, **SUMMING),
    Operator("embedding_bag.max", lambda *xs: first_best(looked_up(*xs).unbind(1))[0],
             lambda table, bags: F.embedding_bag(bags, table, mode="max"), table_and_bags, **SUMMING),
    Operator("embedding_bag.weighted",
             lambda table, bags, w: total(looked_up(table, bags) * w[..., None], 1).squeeze(1),
             lambda table, bags, w: F.embedding_bag(bags, table, mode="sum", per_sample_weights=w), weighted_bags,
             slack=2, **SUMMING),
]  # fmt: skip
