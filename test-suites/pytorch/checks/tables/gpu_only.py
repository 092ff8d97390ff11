"""Kernels that only a GPU has, and sizes at which the GPU libraries use the tensor cores."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from support.definitions import product
from support.dtypes import HALVES
from support.operators import Draw, Operator
from torch import Tensor

from tables.layers import EPSILON, standardised
from tables.uncommon import FLOAT, in_four_bits, row, statistics, whole_weights, with_whole_weights

aten = torch.ops.aten


def images_and_weights(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    return [draw(2 * n, c, h, w), draw.positive(c), draw(c)]


class _Synchronised(torch.autograd.Function):
    """The steps of SyncBatchNorm, with the halves of a batch in place of two ranks."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        means, deviations = map(torch.stack, zip(*(torch.batch_norm_stats(half, EPSILON) for half in x.chunk(2))))
        counts = means.new_full((2,), x[:, 0].numel() // 2)
        running = [torch.zeros_like(means[0]) for _ in "12"]
        mean, deviation = torch.batch_norm_gather_stats_with_counts(
            x, means, deviations, *running, 0.1, EPSILON, counts
        )
        context.save_for_backward(x, mean, deviation, weight, counts.int())
        return torch.batch_norm_elemt(x, weight, bias, mean, deviation, EPSILON)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        x, *rest, counts = context.saved_tensors
        *sums, of_weight, of_bias = torch.batch_norm_backward_reduce(gradient.contiguous(), x, *rest, True, True, True)
        return torch.batch_norm_backward_elemt(gradient.contiguous(), x, *rest, *sums, counts), of_weight, of_bias


def normalised(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return standardised(x, 0, 2, 3) * weight.view(-1, 1, 1) + bias.view(-1, 1, 1)


def gathered_mean(x: Tensor, *_weights: Tensor) -> Tensor:
    parts = map(torch.stack, zip(*(torch.batch_norm_stats(half, EPSILON) for half in x.contiguous().chunk(2))))
    return torch.batch_norm_gather_stats(x, *parts, None, None, 0.1, EPSILON, x[:, 0].numel() // 2)[0]


def in_float8(x: Tensor) -> Tensor:
    return x.float().to(torch.float8_e4m3fn)


def eighths(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    """Draw numbers that are exact in float8."""
    return [(draw.indices(15, rows, 256) / 8 - 0.75).to(draw.dtype) for rows in (16 * n * h, 16 * c)]


def scaled_product(a: Tensor, b: Tensor) -> Tensor:
    scales = {name: torch.full((), 0.5, device=a.device) for name in ("scale_a", "scale_b")}
    result = torch._scaled_mm(in_float8(a).contiguous(), in_float8(b).contiguous().T, out_dtype=a.dtype, **scales)
    return result[0] if isinstance(result, tuple) else result


def cell_operands(gates: int) -> Any:
    return lambda draw, n, c, h, w: [
        draw(n * c, w), draw(n * c, h), draw.weights(gates * h, w), draw.weights(gates * h, h), draw(gates * h),
        draw(gates * h)
    ]  # fmt: skip


def lstm_cell(x: Tensor, state: Tensor, *weights: Tensor) -> Tensor:
    return torch.lstm_cell(x, (state, state), *weights)[0]


def image_and_kernel(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    return [draw(n, c, h, w), draw.weights(c, c, 3, 3), draw(c)]


def fused_convolution(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.cudnn_convolution_relu(
        x.contiguous(), weight.contiguous(), bias.contiguous(), (1, 1), (1, 1), (1, 1), 1
    )


def fused_residual(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    x, settings = x.contiguous(), ((1, 1), (1, 1), (1, 1), 1)
    return torch.cudnn_convolution_add_relu(x, weight.contiguous(), x, 1, bias.contiguous(), *settings)


def convolved(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.conv2d(x, weight, bias, padding=1)


def depthwise_in_space(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.conv3d(x, weight, bias, padding=1, groups=x.shape[1])


def grid_by_cudnn(theta: Tensor) -> Tensor:
    return torch.cudnn_affine_grid_generator(theta.contiguous(), len(theta), 1, 5, 7)


# Where the definition is the operator itself, the reference comes from the CPU's kernels.
GPU_ONLY = [
    row("batch_norm_stats batch_norm_backward_elemt", normalised,
        lambda *operands: _Synchronised.apply(*(each.contiguous() for each in operands)), images_and_weights,
        gradients=(0, 1, 2), slack=8),
    row("batch_norm_gather_stats", lambda x, *_: statistics(x)[0], gathered_mean, images_and_weights, slack=4),
    row("_thnn_fused_lstm_cell", lstm_cell, lstm_cell, cell_operands(4), gradients=None, slack=8),
    row("_thnn_fused_gru_cell", torch.gru_cell, torch.gru_cell, cell_operands(3), gradients=None, slack=8),
    row("_masked_scale", lambda x, mask: x * mask * 2, lambda x, mask: torch._masked_scale(x, mask.byte(), 2),
        lambda draw, *shape: [draw(*shape), draw.mask(*shape)]),
    row("conv_depthwise3d", depthwise_in_space,
        lambda x, weight, bias: aten.conv_depthwise3d(x, weight, (3, 3, 3), bias, *[(1, 1, 1)] * 3),
        lambda draw, n, c, h, w: [draw(n, c, 3, h, w), draw.weights(c, 1, 3, 3, 3), draw(c)], slack=4),
    row("cudnn_affine_grid_generator", lambda theta: F.affine_grid(theta, (len(theta), 1, 5, 7), True), grid_by_cudnn,
        lambda draw, n, *_: [draw(n, 2, 3)], FLOAT, gradients=None, slack=4),
    row("cudnn_convolution_relu", lambda *xs: convolved(*xs).relu(), fused_convolution, image_and_kernel, FLOAT,
        slack=16),
    row("cudnn_convolution_add_relu", lambda *xs: (convolved(*xs) + xs[0]).relu(), fused_residual, image_and_kernel,
        FLOAT,
        slack=16),
]  # fmt: skip
# By the compute capability that they need.
NARROW_PRODUCTS = {
    (8, 0): [row("_weight_int4pack_mm", with_whole_weights, in_four_bits, whole_weights, (torch.bfloat16,), slack=4)],
    (8, 9): [row("_scaled_mm", lambda a, b: product(a, b.T) / 4, scaled_product, eighths, HALVES, slack=2)],
}
TENSOR_CORES = [
    Operator("linear", F.linear, F.linear, lambda draw, *_: [draw(1024, 512), draw.weights(768, 512), draw(768)],
             HALVES + FLOAT, slack=4),
    Operator("bmm", torch.bmm, torch.bmm, lambda draw, *_: [draw(8, 256, 128), draw(8, 128, 256)],
             HALVES + FLOAT, slack=4),
    Operator("conv2d", convolved, convolved, lambda draw, *_: image_and_kernel(draw, 8, 64, 32, 32), HALVES + FLOAT,
             slack=16),
]  # fmt: skip
