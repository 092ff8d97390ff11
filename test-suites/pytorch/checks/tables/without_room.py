"""Operators whose usual results hide a small error in rounding or among zeros, on inputs that make it visible."""

from __future__ import annotations

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from support.definitions import grid, total
from support.dtypes import FLOATS, SINGLE_DOUBLE
from support.operators import Draw, Operator
from torch import Tensor

BYTES = {"dtypes": (torch.uint8,), "gradients": (), "exact": True}
BINS = (3, 7)


def doubled(x: Tensor) -> Tensor:
    for dim in range(2, x.dim()):
        x = x.repeat_interleave(2, dim)
    return x


def nearest_of_bytes(mode: str, dimensions: int) -> Operator:
    def inputs(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
        return [draw.indices(256, *{1: (n * h, c, w), 2: (n, c, h, w), 3: (n, 1, c, h, w)}[dimensions]).byte()]

    name = f"resize_bytes.{mode}{dimensions}d"
    return Operator(name, doubled, lambda x: F.interpolate(x, scale_factor=2, mode=mode), inputs, **BYTES)


def smoothed_bytes(mode: str, antialias: bool) -> Iterator[Operator]:
    """Resize as image loaders do. The kernels round twice, so only an image of one colour has exact results."""

    def resized(x: Tensor) -> Tensor:
        return F.interpolate(x, (x.shape[2] + 2, x.shape[3] - 1), mode=mode, antialias=antialias)

    def one_colour(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
        return [draw.indices(256, n, c, 1, 1).byte().repeat(1, 1, h, w)]

    def never_clipped(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
        return [(draw.indices(64, n * c, 3, h, w) + 96).byte()]

    def same_colour(x: Tensor) -> Tensor:
        return x[..., :1, :1].expand(-1, -1, x.shape[2] + 2, x.shape[3] - 1)

    def steps_off(x: Tensor) -> Tensor:
        return ((resized(x) - resized(x.float())).abs() / 2).long()

    name = f"resize_bytes.{mode}.antialias" if antialias else f"resize_bytes.{mode}"
    yield Operator(f"{name}.one_colour", same_colour, resized, one_colour, **BYTES)
    yield Operator(name, lambda x: same_colour(x) * 0, steps_off, never_clipped, **BYTES)


def points(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    """Draw weighted points in the middle of the bins. The last bin is never empty."""
    places = torch.stack([draw.indices(count, n * c * h * w) for count in BINS], 1)
    places[-1] = torch.tensor(BINS) - 1
    return [(places + 0.5).to(draw.dtype), draw.positive(len(places))]


def binned(places: Tensor, weights: Tensor) -> Tensor:
    rows, columns = (places[:, dim].long().view(-1, 1, 1) == each for dim, each in enumerate(grid(*BINS)))
    return total(weights.view(-1, 1, 1) * (rows & columns), 0)[0]


def by_counts(places: Tensor, weights: Tensor) -> Tensor:
    return torch.histogramdd(places, BINS, range=[0, BINS[0], 0, BINS[1]], weight=weights).hist


def by_edges(places: Tensor, weights: Tensor) -> Tensor:
    return torch.histogramdd(places, [torch.arange(count + 1).to(places) for count in BINS], weight=weights).hist


def volumes_and_places(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    """Draw steep cubes of side two, and places at which the corners' weights are exact in 16 bits."""
    volumes = draw(n * c * h, 1, 2, 2, 2, low=0.5, high=0.75) * 4 ** sum(grid(2, 2, 2))
    return [volumes, ((draw.indices(3, n * c * h, 1, 1, w, 3) - 1) / 2).to(draw.dtype)]


def between_corners(volumes: Tensor, places: Tensor) -> Tensor:
    values = volumes[:, :, None, None, None]
    for dim in range(3):
        share = ((places[:, None, ..., dim] + 1) / 2)[(..., *[None] * (2 - dim))]
        values = values[..., 0] * (1 - share) + values[..., 1] * share
    return values


EXACT_RESULTS = [
    *(nearest_of_bytes(mode, dimensions) for mode in ("nearest", "nearest-exact") for dimensions in (1, 2, 3)),
    *(row for mode in ("bilinear", "bicubic") for smooth in (False, True) for row in smoothed_bytes(mode, smooth)),
    Operator("histogramdd.counts", binned, by_counts, points, SINGLE_DOUBLE, gradients=()),
    Operator("histogramdd.edges", binned, by_edges, points, SINGLE_DOUBLE, gradients=()),
    Operator("grid_sample.volume", between_corners, lambda *xs: F.grid_sample(*xs, align_corners=True),
             volumes_and_places, FLOATS, slack=2, half_sums=True),
]  # fmt: skip
