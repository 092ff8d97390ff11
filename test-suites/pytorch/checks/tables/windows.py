"""Convolution, pooling and resampling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from support.calls import Call, compute_gradients
from support.definitions import at, first_best, grid, mapped, padded, total
from support.dtypes import FLOATS, SINGLE_DOUBLE
from support.operators import Draw, Operator
from torch import Tensor

SUMS = {"slack": 2, "half_sums": True}


def spatial(rank: int, h: int, w: int) -> tuple[int, ...]:
    return {1: (h * w,), 2: (h, w), 3: (2, max(h // 2, 2), w)}[rank]


def image(rank: int) -> Callable[..., list[Tensor]]:
    return lambda draw, n, c, h, w: [draw(n, c, *spatial(rank, h, w))]


def taps(x: Tensor, size: int, stride: int, padding: int, dilation: int = 1, fill: float = 0) -> list[Tensor]:
    """Return, for each position in the window, the elements that it covers as the window slides."""
    rank = x.dim() - 2
    x = padded(x, [padding] * rank, fill)
    reach, ends = dilation * (size - 1), x.shape[2:]
    return [
        x[(..., *(slice(step * dilation, end - reach + step * dilation, stride) for step, end in zip(tap, ends)))]
        for tap in itertools.product(range(size), repeat=rank)
    ]


def convolved(
    x: Tensor, weight: Tensor, bias: Tensor, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1
) -> Tensor:
    seen = taps(x, weight.shape[-1], stride, padding, dilation)
    kernels = weight.flatten(2).unflatten(0, (groups, -1)).unbind(-1)
    sums = sum(kernel @ tap.flatten(2).unflatten(1, (groups, -1)) for kernel, tap in zip(kernels, seen))
    return (sums.flatten(1, 2) + bias[:, None]).unflatten(2, seen[0].shape[2:])


def spread(x: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
    """A transposed convolution is the gradient of a convolution."""
    sizes = [(size - 1) * stride - 2 * padding + weight.shape[-1] for size in x.shape[2:]]
    source = x.new_zeros(x.shape[0], weight.shape[1], *sizes, requires_grad=True)
    result = convolved(source, weight, x.new_zeros(x.shape[1]), stride, padding)
    return compute_gradients(result, [source], x, create_graph=True)[0] + bias.view(-1, *[1] * len(sizes))


def convolution(label: str, rank: int, size: int, call: Any = None, **options: int) -> Operator:
    def inputs(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
        outputs = c if size == 1 else min(c, 16)
        weight = draw.weights(outputs, c // options.get("groups", 1), *[size] * rank)
        return [draw(n, c, *spatial(rank, h, w)), weight, draw(outputs)]

    call = call or Call(f"conv{rank}d", **options)
    return Operator(f"conv{rank}d{label}", functools.partial(convolved, **options), call, inputs, **SUMS)


def transposed_convolution(rank: int) -> Operator:
    def inputs(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
        return [draw(n, c, *spatial(rank, h, w)), draw.weights(c, 4, *[3] * rank), draw(4)]

    name, options = f"conv_transpose{rank}d", {"stride": 2, "padding": 1}
    return Operator(name, functools.partial(spread, **options), Call(name, **options), inputs, **SUMS)


def dilated(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if x.dtype == torch.bfloat16:
        # With channels last, oneDNN's weight gradient reads memory that was never written, in the official wheel too.
        x, weight = x.contiguous(), weight.contiguous()
    return F.conv2d(x, weight, bias, padding=2, dilation=2)


CONVOLUTIONS = [
    convolution("", 2, 3, padding=1),
    convolution(".pointwise", 2, 1),
    convolution(".strided", 2, 3, stride=2, padding=1),
    convolution(".dilated", 2, 3, dilated, padding=2, dilation=2),
    convolution(".grouped", 2, 3, padding=1, groups=2),
    Operator("conv2d.depthwise", lambda x, *rest: convolved(x, *rest, padding=1, groups=x.shape[1]),
             lambda x, *rest: F.conv2d(x, *rest, padding=1, groups=x.shape[1]),
             lambda draw, n, c, h, w: [draw(n, c, h, w), draw.weights(c, 1, 3, 3), draw(c)], **SUMS),
    convolution("", 1, 3, padding=1),
    Operator("conv1d.depthwise", lambda x, *rest: convolved(x, *rest, padding=3, groups=x.shape[1]),
             lambda x, *rest: F.conv1d(x, *rest, padding=3, groups=x.shape[1]),
             lambda draw, n, c, h, w: [draw(n, c, h * w), draw.weights(c, 1, 4), draw(c)], **SUMS),
    convolution(".patches", 2, 2, stride=2),
    convolution("", 3, 2),
    transposed_convolution(1),
    transposed_convolution(2),
    transposed_convolution(3),
    Operator("im2col", lambda x: torch.stack(taps(x, 2, 1, 0), 2).flatten(1, 2).flatten(2), Call("F.unfold", 2),
             exact=True, half_sums=True),
]  # fmt: skip


def adaptive_windows(size: int) -> list[range]:
    count = size // 2 + 1
    return [range(step * size // count, -(-(step + 1) * size // count)) for step in range(count)]


def adaptive_average(x: Tensor) -> Tensor:
    for dim in range(2, x.dim()):
        size = x.shape[dim]
        x = mapped(x, dim, [[(at in window) / len(window) for at in range(size)] for window in adaptive_windows(size)])
    return x


def adaptive_maximum(x: Tensor) -> Tensor:
    n, c = grid(*x.shape)[:2]
    rows, columns = (
        [torch.tensor([window[min(step, len(window) - 1)] for window in adaptive_windows(size)]) for step in range(3)]
        for size in x.shape[2:]
    )
    return first_best([at(x, n, c, row[:, None], column) for row in rows for column in columns])[0]


def adaptive(function: Callable[..., Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x, [size // 2 + 1 for size in x.shape[2:]])


def max_pool(rank: int, *window: int) -> Operator:
    name = f"F.max_pool{rank}d"
    return Operator(name, lambda x: first_best(taps(x, *window, fill=-math.inf))[0], Call(name, *window), image(rank),
                    exact=True, half_sums=True)  # fmt: skip


def average_pool(rank: int, size: int, *window: int, dtypes: Sequence[torch.dtype] = FLOATS) -> Operator:
    name = f"F.avg_pool{rank}d"
    return Operator(name, lambda x: sum(taps(x, size, *window)) / size**rank, Call(name, size, *window), image(rank),
                    dtypes, half_sums=True)  # fmt: skip


def unpooled(x: Tensor) -> Tensor:
    odd_places = 2 * torch.arange(x.shape[2] * x.shape[3], device=x.device).view(x.shape[2:]) + 1
    return F.max_unpool2d(x, odd_places.expand(x.shape).contiguous(), (1, 2))


POOLING = [
    max_pool(1, 3, 2, 1),
    max_pool(2, 3, 2, 1),
    max_pool(3, 2, 1, 0),
    average_pool(1, 3, 2, 1),
    average_pool(2, 3, 1, 1),
    average_pool(3, 2, 1, 0, dtypes=SINGLE_DOUBLE),
    Operator("adaptive_avg_pool2d", adaptive_average, adaptive(F.adaptive_avg_pool2d), half_sums=True),
    Operator("adaptive_avg_pool3d", adaptive_average, adaptive(F.adaptive_avg_pool3d), image(3), half_sums=True),
    # Use small images: PyTorch 2.7 rounds the maximum's position to the dtype, and bfloat16 is exact only to 256.
    Operator("adaptive_max_pool2d", adaptive_maximum, adaptive(F.adaptive_max_pool2d),
             lambda draw, n, c, h, w: [draw(n * -(-h // 7), c, min(h, 7), w)], exact=True, half_sums=True),
    Operator("adaptive_max_pool3d", lambda x: first_best(taps(x, 2, 2, 0))[0],
             lambda x: F.adaptive_max_pool3d(x, [size // 2 for size in x.shape[2:]]),
             lambda draw, n, c, h, w: [draw(n * h, c, 2, 2, w // 2 * 2)], exact=True),
    Operator("max_unpool2d", lambda x: torch.stack([x * 0, x], 4).flatten(3), unpooled, dtypes=SINGLE_DOUBLE,
             exact=True),
]  # fmt: skip


def tent(distance: float) -> float:
    return max(1 - distance, 0)


def cubic(distance: float) -> float:
    """Keys' kernel with a = -0.75."""
    if distance <= 1:
        return (1.25 * distance - 2.25) * distance**2 + 1
    return -0.75 * (distance - 1) * (distance - 2) ** 2 if distance < 2 else 0


def doubled(x: Tensor, kernel: Callable[[float], float]) -> Tensor:
    for dim in range(2, x.dim()):
        size = x.shape[dim]
        rows, columns, weights = [], [], []
        for row in range(2 * size):
            for source in range(row // 2 - 2, row // 2 + 3):
                rows.append(row)
                columns.append(min(max(source, 0), size - 1))
                weights.append(kernel(abs((row + 0.5) / 2 - 0.5 - source)))
        offsets = torch.tensor(rows) * size + torch.tensor(columns)
        x = mapped(x, dim, x.new_zeros(2 * size, size).put(offsets, x.new_tensor(weights), accumulate=True))
    return x


def upsampling(mode: str, rank: int, kernel: Callable[[float], float], **options: Any) -> Operator:
    def inputs(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
        return [draw(n, c, h, w)] if rank == 2 else [draw(n, c * h, w)] if rank == 1 else [draw(n, c, 2, 2, w)]

    call = Call("interpolate", scale_factor=2, mode=mode)
    return Operator(f"upsample_{mode}{rank}d", lambda x: doubled(x, kernel), call, inputs, half_sums=True, **options)


def sampled(x: Tensor, points: Tensor) -> Tensor:
    n, c = grid(*x.shape)[:2]
    column, row = ((points[:, None, :, :, axis] + 1) / 2 * (x.shape[3 - axis] - 1) for axis in (0, 1))
    top, left = row.detach().floor(), column.detach().floor()
    return sum(
        at(x, n, c, top.long() + down, left.long() + right)
        * (row - top - 1 + down).abs()
        * (column - left - 1 + right).abs()
        for down in (0, 1)
        for right in (0, 1)
    )


def affine_points(theta: Tensor) -> Tensor:
    points = theta.new_tensor([[[column / 2 - 1, row - 1, 1] for column in range(5)] for row in range(3)])
    return total(theta[:, None, None] * points[:, :, None], 4).flatten()


RESAMPLING = [
    *(upsampling("nearest", rank, lambda distance: distance < 0.5, exact=True) for rank in (1, 2, 3)),
    *(upsampling("nearest-exact", rank, lambda distance: distance < 0.5, exact=True) for rank in (1, 2, 3)),
    upsampling("linear", 1, tent),
    upsampling("bilinear", 2, tent),
    upsampling("trilinear", 3, tent, slack=2),
    upsampling("bicubic", 2, cubic, slack=2),
    # When an image grows, antialiasing changes nothing but the kernel that runs.
    Operator("upsample_antialiased", lambda x: doubled(x, tent),
             Call("interpolate", scale_factor=2, mode="bilinear", antialias=True), dtypes=SINGLE_DOUBLE),
    # A coordinate's rounding error grows with the size of the image.
    Operator("grid_sample", sampled, Call("grid_sample", align_corners=True),
             lambda draw, n, c, h, w: [draw(n, c, h, w), draw(n, h, w, 2, low=-0.99, high=0.99)], SINGLE_DOUBLE,
             slack=8),
    Operator("affine_grid", affine_points, lambda theta: F.affine_grid(theta, [len(theta), 1, 3, 5], True).flatten(),
             lambda draw, n, c, h, w: [draw(n * c * h, 2, 3)], SINGLE_DOUBLE),
]  # fmt: skip
