"""Normalisation, attention, recurrent layers and losses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from support.calls import Call
from support.definitions import along, at, average, grid, log_sum_exp, softmax, total, variance
from support.dtypes import SINGLE_DOUBLE
from support.operators import Draw, Operator, two
from torch import Tensor

EPSILON = 0.25  # large, so that a few similar values are still a well-conditioned problem


def standardised(x: Tensor, *dims: int) -> Tensor:
    return (x - average(x, *dims)) / (variance(x, *dims) + EPSILON).sqrt()


def per_channel(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x * weight.view(-1, *[1] * (x.dim() - 2)) + bias.view(-1, *[1] * (x.dim() - 2))


def affine(dim: int) -> Callable[..., list[Tensor]]:
    return lambda draw, *shape: [draw(*shape), draw.positive(shape[dim]), draw(shape[dim])]


def with_statistics(draw: Draw, *shape: int) -> list[Tensor]:
    return [*affine(1)(draw, *shape), draw(shape[1]), draw.positive(shape[1])]


def batch_norm_step(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor) -> tuple[Tensor, ...]:
    mean, var = mean.clone(), var.clone()
    return F.batch_norm(x, mean, var, weight, bias, True, 0.5, EPSILON), mean, var


def defined_batch_norm_step(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor) -> tuple[Tensor, ...]:
    dims = (0, *range(2, x.dim()))
    moved = (mean + average(x, *dims).flatten()) / 2, (var + variance(x, *dims, correction=1).flatten()) / 2
    return per_channel(standardised(x, *dims), weight, bias), *moved


def defined_batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    scale = weight / (var + EPSILON).sqrt()
    return per_channel(x, scale, bias - mean * scale)


NORM = {"slack": 2, "half_sums": True}
NORMALISATION = [
    Operator("batch_norm.training", defined_batch_norm_step, batch_norm_step, with_statistics, gradients=(0, 1, 2),
             **NORM),
    Operator("batch_norm.features", defined_batch_norm_step, batch_norm_step,
             lambda draw, n, c, h, w: with_statistics(draw, n * c * h, w), gradients=(0, 1, 2), **NORM),
    Operator("batch_norm.inference", defined_batch_norm,
             lambda x, weight, bias, mean, var: F.batch_norm(x, mean, var, weight, bias, eps=EPSILON), with_statistics,
             gradients=(0, 1, 2), **NORM),
    Operator("layer_norm", lambda x, weight, bias: standardised(x, 3) * weight + bias,
             lambda x, *rest: F.layer_norm(x, x.shape[3:], *rest, EPSILON), affine(3), **NORM),
    Operator("layer_norm.long", lambda x: standardised(x, 1, 2, 3), lambda x: F.layer_norm(x, x.shape[1:], eps=EPSILON),
             **NORM),
    Operator("group_norm", lambda x, *rest: per_channel(standardised(x.view(len(x), 2, -1), 2).view(x.shape), *rest),
             lambda x, *rest: F.group_norm(x, 2, *rest, EPSILON), affine(1), **NORM),
    Operator("instance_norm", lambda x, *rest: per_channel(standardised(x, 2, 3), *rest),
             lambda x, weight, bias: F.instance_norm(x, weight=weight, bias=bias, eps=EPSILON), affine(1), **NORM),
    Operator("rms_norm", lambda x, weight: x / (average(x * x, 3) + EPSILON).sqrt() * weight,
             hasattr(F, "rms_norm") and (lambda x, weight: F.rms_norm(x, x.shape[3:], weight, EPSILON)),
             lambda draw, *shape: affine(3)(draw, *shape)[:2], **NORM),
    Operator("weight_norm", lambda v, g: g * v / total(v * v, 1, 2, 3).sqrt(), Call("_weight_norm"),
             lambda draw, n, c, h, w: [draw(c, n, h, w), draw.positive(c, 1, 1, 1)], slack=2),
    Operator("glu", lambda x: x[..., : x.shape[3] // 2] / (1 + (-x[..., x.shape[3] // 2 :]).exp()),
             inputs=lambda draw, n, c, h, w: [draw(n, c, h, 2 * w)], slack=2),
    Operator("prelu.channels", lambda x, slope: x.where(x > 0, x * slope.view(-1, 1, 1)), F.prelu,
             lambda draw, *shape: affine(1)(draw, *shape)[:2], slack=8, half_sums=True),
]  # fmt: skip


def attended(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | int = 0) -> Tensor:
    return softmax(query @ key.mT / math.sqrt(query.shape[-1]) + bias, -1) @ value


def hiding(visible: Tensor) -> Tensor:
    return torch.where(visible, 0, -math.inf)


def three(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw(*shape, low=-1, high=1.25) for _ in range(3)]


def masked(draw: Draw, *shape: int) -> list[Tensor]:
    rows, columns = grid(shape[2], shape[2])
    return [*three(draw, *shape), draw.mask(shape[2], shape[2]) | (rows == columns)]


def heads_first(x: Tensor) -> Tensor:
    return x.transpose(1, 2)


SDPA = F.scaled_dot_product_attention
FUSED = {"slack": 4, "half_sums": True}
ATTENTION = [
    Operator("attention", attended, SDPA, three, **FUSED),
    Operator("attention.causal", lambda *qkv: attended(*qkv, hiding(torch.ge(*grid(*[qkv[0].shape[2]] * 2)))),
             lambda *qkv: SDPA(*qkv, is_causal=True), three, **FUSED),
    Operator("attention.masked", lambda q, k, v, mask: attended(q, k, v, hiding(mask)), SDPA, masked, **FUSED),
    Operator("attention.one_head", attended, SDPA, lambda draw, n, c, h, w: three(draw, n * c, 1, h, w), **FUSED),
    # As in models: the heads are split from the last dimension, and then moved in front of the positions.
    Operator("attention.split_heads", lambda *qkv: attended(*map(heads_first, qkv)),
             lambda *qkv: SDPA(*map(heads_first, qkv)), lambda draw, n, c, h, w: three(draw, n, h, c, w), **FUSED),
    # Fused kernels go through the keys in blocks.
    Operator("attention.long", attended, SDPA,
             lambda draw, n, c, h, w: [three(draw, 1, 2, length, 16)[0] for length in (c * 2, h * w // 2, h * w // 2)],
             **FUSED),
]  # fmt: skip


def lstm_step(x: Tensor, h: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    admit, forget, update, emit = (x + h).chunk(4, 1)
    state = forget.sigmoid() * state + admit.sigmoid() * update.tanh()
    return emit.sigmoid() * state.tanh(), state


def gru_step(x: Tensor, h: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    reset, keep, _ = (x + h).sigmoid().chunk(3, 1)
    state = keep * state + (1 - keep) * (x.chunk(3, 1)[2] + reset * h.chunk(3, 1)[2]).tanh()
    return state, state


def recurrent(name: str, gates: int, step: Callable[..., tuple[Tensor, Tensor]]) -> Operator:
    def inputs(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
        sequence, start = draw(n + 1, c * h, w), draw(2, c * h, w, low=-1, high=1)
        return [sequence, start, *(draw.weights(gates * w, w) for _ in "ih"), *(draw(gates * w) / 4 for _ in "ih")]

    def definition(sequence: Tensor, start: Tensor, *weights: Tensor) -> Tensor:
        weight_x, weight_h, bias_x, bias_h = weights
        outputs, state = [start[0]], start[1 if name == "lstm" else 0]
        for x in sequence:
            output, state = step(x @ weight_x.T + bias_x, outputs[-1] @ weight_h.T + bias_h, state)
            outputs.append(output)
        return torch.stack(outputs[1:])

    def call(sequence: Tensor, start: Tensor, *weights: Tensor) -> Tensor:
        state = start.contiguous().split(1) if name == "lstm" else start[:1].contiguous()
        return getattr(torch, name)(sequence, state, weights, True, 1, 0.0, sequence.requires_grad, False, False)[0]

    return Operator(name, definition, call, inputs, slack=4, half_sums=True)


RECURRENT = [
    recurrent("lstm", 4, lstm_step),
    recurrent("gru", 3, gru_step),
    recurrent("rnn_tanh", 1, lambda x, h, state: ((x + h).tanh(), state)),
]


def loss(name: str, each: Callable[..., Tensor], inputs: Any = two, **options: Any) -> list[Operator]:
    """Make rows for a loss, elementwise and averaged, which are different kernels."""
    options = {"slack": 3, **options}
    return [
        Operator(name, each, Call(f"F.{name}", reduction="none"), inputs, **options),
        Operator(f"{name}.mean", lambda *xs: average(each(*xs)).reshape(()), Call(f"F.{name}"), inputs, **options),
    ]


def classes(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    return [draw(n * c * h, w), draw.indices(w, n * c * h)]


def pixel_classes(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    return [draw(n, c, h, w), draw.indices(c, n, h, w)]


def probabilities(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw(*shape, low=0.1, high=0.9), draw(*shape, low=0.1, high=0.9)]


def likelihood(x: Tensor, target: Tensor) -> Tensor:
    return -along(x, 1, target.unsqueeze(1)).squeeze(1)


def cross_entropy(x: Tensor, target: Tensor) -> Tensor:
    return likelihood(x - log_sum_exp(x, 1), target)


def margins(x: Tensor, target: Tensor) -> Tensor:
    # The target's own margin is always one.
    return (total((1 + likelihood(x, target)[:, None] + x).relu(), 1).squeeze(1) - 1) / x.shape[1]


def binary_entropy(p: Tensor, target: Tensor) -> Tensor:
    return -target * p.log() - (1 - target) * (1 - p).log()


def huber(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x - y).abs() < 1, (x - y) ** 2 / 2, (x - y).abs() - 0.5)


def one_label_ctc(x: Tensor, target: Tensor) -> Tensor:
    """Define CTC for a single label, whose paths are: blanks, the label at least once, blanks."""
    before, during, after = 1, 0, 0
    for step in softmax(x, 2):
        blank, label = step[:, 0], at(step, torch.arange(len(target)), target[:, 0])
        before, during, after = before * blank, (before + during) * label, (during + after) * blank
    return -(during + after).log()


def ctc(x: Tensor, target: Tensor) -> Tensor:
    return F.ctc_loss(x.log_softmax(2), target, [len(x)] * len(target), [1] * len(target), reduction="none")


LOSSES = [
    *loss("mse_loss", lambda x, y: (x - y) ** 2),
    *loss("l1_loss", lambda x, y: (x - y).abs()),
    *loss("smooth_l1_loss", huber, dtypes=(*SINGLE_DOUBLE, torch.bfloat16)),
    *loss("huber_loss", huber),
    *loss("soft_margin_loss", lambda x, y: (1 + (-x * y).exp()).log(), gradients=(0,), slack=4),
    *loss("multi_margin_loss", margins, classes, dtypes=SINGLE_DOUBLE),
    *loss("nll_loss", likelihood, classes, half_sums=True, slack=1),
    Operator("nll_loss.weighted", lambda x, target, weight: likelihood(x * weight, target),
             lambda x, target, weight: F.nll_loss(x, target, weight, reduction="none"),
             lambda draw, *shape: [*classes(draw, *shape), draw.positive(shape[3])], gradients=(0,)),
    # The backward kernel rejects any other layout.
    Operator("nll_loss2d", likelihood, lambda x, target: F.nll_loss(x.contiguous(), target, reduction="none"),
             pixel_classes),
    Operator("nll_loss2d.mean", lambda *xs: average(likelihood(*xs)).reshape(()),
             lambda x, target: F.nll_loss(x.contiguous(), target), pixel_classes, half_sums=True),
    *loss("cross_entropy", cross_entropy, classes, half_sums=True),
    *loss("binary_cross_entropy", binary_entropy, probabilities, gradients=(0,)),
    *loss("binary_cross_entropy_with_logits", lambda x, y: binary_entropy(1 / (1 + (-x).exp()), y), probabilities,
          gradients=(0,)),
    Operator("kl_div", lambda x, y: y * (y.log() - x), Call("F.kl_div", reduction="none"), probabilities, slack=8),
    Operator("ctc_loss", one_label_ctc, ctc,
             lambda draw, n, c, h, w: [draw(3, c * h, w), 1 + draw.indices(w - 1, c * h, 1)], SINGLE_DOUBLE, slack=4),
]  # fmt: skip
