"""Rows of the other tables, forced onto code paths that the dispatcher would not choose on this machine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from support.calls import Call
from support.definitions import grid, product, softmax
from support.dtypes import BLAS, SINGLE_DOUBLE
from support.operators import Draw, Operator
from torch import Tensor

from tables.indexing import looked_up, table_and_bags
from tables.layers import ATTENTION, EPSILON, NORMALISATION, RECURRENT, attended, hiding, standardised
from tables.products import PRODUCTS
from tables.windows import CONVOLUTIONS, POOLING

FLOAT = (torch.float32,)
ROWS = {row.name: row for row in (*ATTENTION, *CONVOLUTIONS, *NORMALISATION, *POOLING, *PRODUCTS, *RECURRENT)}
# The operators that use oneDNN where possible. Arm, POWER and older x86 processors run the fallbacks.
ONEDNN_ROWS = [*CONVOLUTIONS, *(ROWS[name] for name in ("mm", "addmm", "bmm", "mv", "lstm"))]


def rerouted(name: str, label: str, call: Callable[..., Any], **options: Any) -> Operator:
    return replace(ROWS[name], name=f"{label}.{name}", call=call, **options)


def in_onednn_layout(name: str) -> Operator:
    # In a build with Vulkan, autograd cannot tell which max_pool2d such a tensor takes.
    @torch.inference_mode()
    def call(x: Tensor, *rest: Tensor) -> Tensor:
        return ROWS[name].call(x.contiguous().to_mkldnn(), *(each.contiguous() for each in rest)).to_dense()

    return rerouted(name, "onednn", call, dtypes=FLOAT, gradients=(), needs=("onednn",))


def nnpack_convolution(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # This call initialises NNPACK, which fails on some processors. The dispatcher then avoids NNPACK too.
    if not torch._nnpack_available():
        pytest.skip("NNPACK does not support this processor")
    return torch._nnpack_spatial_convolution(x.contiguous(), weight.contiguous(), bias.contiguous(), (1, 1))


def xnnpack_convolution(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    packed = torch.ops.prepacked.conv2d_clamp_prepack(weight, bias.contiguous(), [1, 1], [1, 1], [1, 1], 1)
    return torch.ops.prepacked.conv2d_clamp_run(x, packed)


def plain_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return torch._scaled_dot_product_attention_math(query, key, value)[0]


def heads(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    return [draw(n * h, c, 2 * w), draw.weights(6 * w, 2 * w), draw(6 * w), draw.weights(2 * w, 2 * w), draw(2 * w)]


def in_two_heads(packed: Tensor) -> list[Tensor]:
    """Draw the query, key and value for attention with two heads."""
    return [part.unflatten(2, (2, -1)).transpose(1, 2) for part in packed.chunk(3, 2)]


def defined_multi_head(x: Tensor, weight: Tensor, bias: Tensor, out_weight: Tensor, out_bias: Tensor) -> Tensor:
    return attended(*in_two_heads(x @ weight.T + bias)).transpose(1, 2).flatten(2) @ out_weight.T + out_bias


def split_heads(x: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    query, key, value = in_two_heads(x + bias)
    return query / query.shape[3] ** 0.5, key, value


def fused_multi_head(x: Tensor, *weights: Tensor) -> Tensor:
    return torch._native_multi_head_attention(x, x, x, x.shape[2], 2, *(each.contiguous() for each in weights))[0]


def encoder_weights(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    norms = [draw.positive(2 * w), draw(2 * w), draw.positive(2 * w), draw(2 * w)]
    return [
        *heads(draw, n, c, h, w),
        *norms,
        *(part for _ in "12" for part in (draw.weights(2 * w, 2 * w), draw(2 * w))),
    ]


def defined_encoder_layer(x: Tensor, *weights: Tensor) -> Tensor:
    attention, (scale, shift, last_scale, last_shift, up, up_bias, down, down_bias) = weights[:4], weights[4:]
    x = standardised(x + defined_multi_head(x, *attention), 2) * scale + shift
    return standardised(x + gelu(x @ up.T + up_bias) @ down.T + down_bias, 2) * last_scale + last_shift


def fused_encoder_layer(x: Tensor, *weights: Tensor) -> Tensor:
    weights = [each.contiguous() for each in weights]
    return torch._transformer_encoder_layer_fwd(x, x.shape[2], 2, *weights[:4], True, False, EPSILON, *weights[4:])


def gelu(x: Tensor) -> Tensor:
    return x / 2 * (1 + (x / 2**0.5).erf())


def partly_visible(draw: Draw, *shape: int) -> list[Tensor]:
    return [draw(*shape), draw.mask(*shape) | (grid(shape[3])[0] == 0)]


def sparse_times_dense(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    return [draw(n * c * h, w) * draw.mask(n * c * h, w), draw(w, w)]


INFERENCE = {"gradients": (), "slack": 4, "half_sums": True}
FUSED_LAYERS = [
    Operator("fused.multi_head_attention", defined_multi_head, fused_multi_head, heads, **INFERENCE),
    Operator("fused.split_heads", split_heads, Call("_transform_bias_rescale_qkv", 2),
             lambda draw, n, c, h, w: [draw(n * h, c, 6 * w), draw(6 * w)], gradients=(), slack=2),
    Operator("fused.encoder_layer", defined_encoder_layer, fused_encoder_layer, encoder_weights, **INFERENCE),
    Operator("fused.linear_gelu", lambda bias, x, weight: gelu(x @ weight + bias),
             lambda *operands: torch._addmm_activation(*operands, use_gelu=True),
             lambda draw, n, c, h, w: [draw(w), draw(n * c * h, w), draw.weights(w, w)], gradients=(), half_sums=True),
    Operator("masked_softmax", lambda x, mask: softmax(x + hiding(mask), 3),
             lambda x, mask: torch._masked_softmax(x.contiguous(), ~mask.contiguous(), 3, 2), partly_visible, slack=4),
]  # fmt: skip
BACKENDS = [
    *map(in_onednn_layout, ("conv2d", "conv2d.strided", "F.max_pool2d", "F.avg_pool2d")),
    Operator("onednn.linear", lambda x, weight, bias: product(x, weight.T) + bias,
             lambda x, *rest: F.linear(x.contiguous().to_mkldnn(), *(each.contiguous() for each in rest)).to_dense(),
             lambda draw, n, c, h, w: [draw(n * c * h, w), draw.weights(w, w), draw(w)], FLOAT, needs=("onednn",)),
    # Winograd's algorithm loses digits.
    rerouted("conv2d", "nnpack", nnpack_convolution, dtypes=FLOAT, gradients=(), slack=32, needs=("nnpack",)),
    rerouted("conv2d", "xnnpack", xnnpack_convolution, dtypes=FLOAT, gradients=(), slack=8, needs=("xnnpack",)),
    rerouted("attention", "plain", plain_attention),
    *FUSED_LAYERS,
    # What exported and compiled graphs call for batch norm.
    rerouted("batch_norm.inference", "graph",
             lambda *xs: torch._native_batch_norm_legit_no_training(*xs, 0.5, EPSILON)[0]),
    Operator("sparse.coo", product, lambda a, b: torch.sparse.mm(a.to_sparse(), b), sparse_times_dense, BLAS, (1,)),
    Operator("sparse.csr", product, lambda a, b: a.to_sparse_csr() @ b, sparse_times_dense, SINGLE_DOUBLE, ()),
    Operator("sparse.embedding", looked_up, lambda table, index: F.embedding(index, table, sparse=True), table_and_bags,
             SINGLE_DOUBLE, exact=True),
]  # fmt: skip
