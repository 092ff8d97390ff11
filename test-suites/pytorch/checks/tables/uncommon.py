"""Operators that PyTorch has no samples of: those of sparse and nested tensors, and private ones.

Each row names the kernels that it checks, and is skipped if the release or the device has none of that name.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from support.definitions import grid, product, softmax
from support.dtypes import FLOATS, HALVES, REALS, SINGLE_DOUBLE
from support.operators import Draw, Operator, one, two
from torch import Tensor

from tables.layers import hiding

aten = torch.ops.aten
FLOAT = (torch.float32,)


def row(
    kernels: str, definition: Any, call: Any, inputs: Any = one, dtypes: Any = SINGLE_DOUBLE, **more: Any
) -> Operator:
    needs = [f"aten::{name}" for name in kernels.split()]
    return Operator(kernels.split()[0], definition, call, inputs, dtypes, needs=needs, **{"gradients": (), **more})


def matrix(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    return [draw(2 * n * c * h, 2 * w)]


def with_holes(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    """Draw a matrix, and which of its elements are stored. No row is empty."""
    return [draw.positive(2 * n * c * h, 2 * w), draw.mask(2 * n * c * h, 2 * w) | (grid(2 * w)[0] == 0)]


def sparse(x: Tensor, stored: Tensor) -> Tensor:
    return (x * stored).contiguous().to_sparse()


def on_sparse(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, stored: function(sparse(x, stored)).to_dense()


def gram(x: Tensor, stored: Tensor) -> Tensor:
    return product((x * stored).T, x * stored)


def resized(x: Tensor) -> Tensor:
    empty = torch.sparse_coo_tensor(size=x.shape, dtype=x.dtype, device=x.device)
    empty.sparse_resize_(x.shape, x._dimI(), x._dimV())
    return empty + x


def diagonals(x: Tensor) -> Tensor:
    return x[0].diag() + x[1, 1:].diag(1)


def checked_csr(x: Tensor) -> Tensor:
    csr = x.to_sparse_csr()
    parts = csr.crow_indices(), csr.col_indices(), csr.values()
    return torch.sparse_csr_tensor(*parts, x.shape, device=x.device, check_invariants=True)


SPARSE = [
    row("_sparse_softmax _sparse_softmax_backward_data", lambda x, stored: softmax(x + hiding(stored), 1),
        on_sparse(lambda x: torch.sparse.softmax(x, 1)), with_holes, gradients=(0,)),
    row("_sparse_log_softmax _sparse_log_softmax_backward_data",
        lambda x, stored: (x - (x.exp() * stored).sum(1, keepdim=True).log()) * stored,
        on_sparse(lambda x: torch.sparse.log_softmax(x, 1)), with_holes, gradients=(0,)),
    row("_sparse_sum_backward", lambda x, stored: (x * stored).sum(1), on_sparse(lambda x: torch.sparse.sum(x, 1)),
        with_holes, gradients=(0,)),
    row("_sparse_sparse_matmul", gram, on_sparse(lambda x: torch.sparse.mm(x.t(), x)), with_holes, slack=4),
    row("hspmm", gram, on_sparse(lambda x: torch.hspmm(x.t(), x.to_dense())), with_holes, slack=4),
    row("_sparse_csr_sum.dim_dtype", lambda x, stored: (x * stored).sum(1, keepdim=True),
        on_sparse(lambda x: torch._sparse_csr_sum(x.to_sparse_csr(), 1, True)), with_holes),
    row("_sparse_csr_prod.dim_dtype", lambda x, stored: (x.log() * stored).sum(1, keepdim=True).exp(),
        on_sparse(lambda x: torch._sparse_csr_prod(x.to_sparse_csr(), 1, True)), with_holes, slack=8),
    row("native_norm", lambda x, stored: (x * x * stored).sum().sqrt(), on_sparse(torch.native_norm), with_holes),
    row("_sparse_broadcast_to", lambda x, stored: (x * stored).expand(2, -1, -1),
        on_sparse(lambda x: torch._sparse_broadcast_to(x, (2, *x.shape))), with_holes),
    row("_sparse_mask_projection", torch.mul, on_sparse(lambda x: x._sparse_mask_projection(x, False)), with_holes),
    row("sparse_resize_", torch.mul, on_sparse(resized), with_holes),
    row("_validate_compressed_sparse_indices", torch.mul, on_sparse(checked_csr), with_holes),
    row("_to_sparse_csc", torch.mul, on_sparse(Tensor.to_sparse_csc), with_holes),
    row("_to_sparse_bsr", torch.mul, on_sparse(lambda x: x.to_dense().to_sparse_bsr((2, 2))), with_holes),
    row("_to_sparse_bsc", torch.mul, on_sparse(lambda x: x.to_dense().to_sparse_bsc((2, 2))), with_holes),
    row("select_copy.int", lambda x, stored: (x * stored)[1],
        on_sparse(lambda x: torch.select_copy(x.to_sparse_csr(), 0, 1)),
        with_holes),
    row("_spdiags", diagonals,
        lambda x: torch.sparse.spdiags(x[:2].contiguous(), torch.tensor([0, 1]), (x.shape[1],) * 2).to_dense(), matrix),
]  # fmt: skip


def sequences(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    """Draw two sequences and a weight. The last step of the second sequence is not used."""
    return [draw(2, n * c * h, w), draw.weights(w, w)]


def padded(x: Tensor, _weight: Tensor | None = None) -> Tensor:
    return x * (grid(2)[0].view(2, 1, 1) + grid(x.shape[1])[0].view(-1, 1) < x.shape[1])


def nested(x: Tensor) -> Tensor:
    return torch.nested.as_nested_tensor([x[0].contiguous(), x[1, :-1].contiguous()])


def on_nested(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, weight: function(nested(x), weight.contiguous()).to_padded_tensor(0)


def from_a_mask(x: Tensor, _weight: Tensor) -> Tensor:
    mask = padded(torch.ones(*x.shape[:2], 1))[..., 0].bool().to(x.device)
    assert torch._nested_tensor_from_mask_left_aligned(x, mask)
    return torch._nested_tensor_from_mask(x.contiguous(), mask).to_padded_tensor(0)


def from_its_buffer(x: Tensor, _weight: Tensor) -> Tensor:
    sizes = x._nested_tensor_size()
    strides, offsets = torch._nested_compute_contiguous_strides_offsets(sizes)
    assert torch.equal(strides, x._nested_tensor_strides()) and torch.equal(offsets, x._nested_tensor_storage_offsets())
    return torch._nested_view_from_buffer(x.values(), sizes, strides, offsets)


def through_jagged(x: Tensor, _weight: Tensor) -> Tensor:
    steps = x.shape[1]
    offsets = [torch.tensor([0, steps, 2 * steps - 1], device=x.device)]
    jagged = aten._padded_dense_to_jagged_forward(x.contiguous(), offsets, 2 * steps - 1)
    return aten._jagged_to_padded_dense_forward(jagged, offsets, [steps], 0)


NESTED = [
    row("linear_backward to_padded_tensor", lambda x, weight: padded(product(x, weight.T)), on_nested(F.linear),
        sequences,
        gradients=(0, 1)),
    row("matmul_backward", lambda x, weight: padded(product(x, weight)),
        on_nested(lambda x, weight: x @ torch.nested.as_nested_tensor([weight, weight])), sequences, gradients=(0, 1)),
    row("_nested_sum_backward", lambda x, _: padded(x).sum(2, keepdim=True),
        on_nested(lambda x, _: x.sum(-1, keepdim=True)),
        sequences, gradients=(0,)),
    row("_nested_select_backward", lambda x, _: x[1, :-1], lambda x, _: nested(x).select(0, 1), sequences,
        gradients=(0,)),
    row("_nested_tensor_from_mask _nested_tensor_from_mask_left_aligned", padded, from_a_mask, sequences),
    row("_nested_from_padded_and_nested_example", padded,
        on_nested(lambda x, _: torch._nested_from_padded_and_nested_example(x.to_padded_tensor(1), x)), sequences),
    row("_nested_view_from_buffer _nested_compute_contiguous_strides_offsets", padded, on_nested(from_its_buffer),
        sequences),
    row("_padded_dense_to_jagged_forward _jagged_to_padded_dense_forward", padded, through_jagged, sequences),
]  # fmt: skip

STEP, LIMIT = 2**-5, 48


def faked(x: Tensor) -> Tensor:
    """Round to steps, with the gradient of the values that are in range."""
    steps = (x.detach() / STEP).round()
    return (x - x.detach()) * (steps.abs() <= LIMIT) + steps.clamp(-LIMIT, LIMIT) * STEP


def scales(x: Tensor, count: int, zero: torch.dtype) -> tuple[Tensor, Tensor]:
    return torch.full((count,), STEP, device=x.device), torch.zeros(count, dtype=zero, device=x.device)


def with_learnt_scales(per_channel: bool) -> Callable[..., list[Tensor]]:
    def inputs(draw: Draw, *shape: int) -> list[Tensor]:
        x, count = draw(*shape), shape[1] if per_channel else 1
        x[..., -1] = 2
        # Releases differ on whether the range includes its ends.
        x = x.where((x.abs() / STEP - LIMIT).abs() > 1, x / 2)
        return [x, x.new_full((count,), STEP), x.new_zeros(count)]

    return inputs


def learnt(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    scale, zero = scale.view(-1, 1, 1), zero.view(-1, 1, 1)
    steps = x / scale + zero
    return ((steps + (steps.round() - steps).detach()).clamp(-LIMIT, LIMIT) - zero) * scale


def observed(x: Tensor) -> Tensor:
    off, on = (torch.tensor([each], device=x.device) for each in (0, 1))
    lowest, highest = (torch.tensor([each * STEP], device=x.device) for each in (-LIMIT, LIMIT))
    state = (off, on, lowest, highest, *scales(x, 1, torch.int32))
    return torch.fused_moving_avg_obs_fake_quant(x, *state, 0.01, -LIMIT, LIMIT, 0)


def cubic_weights(size: int, count: int) -> Tensor:
    """Return the matrix of Keys's cubic kernel, widened for antialiasing."""
    scale = size / count
    distance = ((grid(size)[0].double() + 0.5 - (grid(count)[0].double().view(-1, 1) + 0.5) * scale) / scale).abs()
    near, far = (1.5 * distance - 2.5) * distance**2 + 1, ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = near.where(distance < 1, far * (distance < 2))
    return weights / weights.sum(1, keepdim=True)


def halves_of(x: Tensor) -> list[int]:
    return [(each + 1) // 2 for each in x.shape[2:]]


def shrunk_cubically(x: Tensor) -> Tensor:
    rows, columns = map(cubic_weights, x.shape[2:], halves_of(x))
    return product(product(rows, x), columns.T)


def glu_slope(x: Tensor, dx: Tensor) -> Tensor:
    (a, b), (da, db) = x.chunk(2, 1), dx.chunk(2, 1)
    return (da + a * db * (1 - b.sigmoid())) * b.sigmoid()


def glu_gradient_slope(x: Tensor, dx: Tensor) -> Tensor:
    """Return the derivative of the gradient of glu(x).sum() along dx."""
    (a, b), (da, db) = x.chunk(2, 1), dx.chunk(2, 1)
    slope = b.sigmoid() * (1 - b.sigmoid())
    return torch.cat([slope * db, slope * (da + a * db * (1 - 2 * b.sigmoid()))], 1)


def by_both_modes(x: Tensor, dx: Tensor) -> Tensor:
    return torch.func.jvp(torch.func.grad(lambda x: F.glu(x, 1).sum()), (x.contiguous(),), (dx.contiguous(),))[1]


def statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = x.mean((0, 2, 3), keepdim=True)
    return mean.flatten(), ((x - mean) ** 2).mean((0, 2, 3))


def unscaled(x: Tensor) -> Tensor:
    gradients, overflowed = [x.clone()], torch.zeros(1, device=x.device)
    torch._amp_foreach_non_finite_check_and_unscale_(gradients, overflowed, torch.full((1,), 0.25, device=x.device))
    assert not overflowed.item()
    return gradients[0]


def with_repeats(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    return [(draw.indices(41, n * c * h, w) + 1).to(draw.dtype)]


def sorted_set(values: list[Any]) -> Tensor:
    return torch.tensor(sorted(set(values)), dtype=torch.float64)


def fractional_pooling(dimensions: int) -> Operator:
    """Make a row with two windows per dimension and no random offsets, so that the windows lie in the corners."""
    name = f"fractional_max_pool{dimensions}d"

    def call(x: Tensor) -> Tensor:
        offsets = x.new_zeros(*x.shape[:2], dimensions)
        return getattr(F, name)(x, (1, 1, 2)[-dimensions:], (2,) * dimensions, _random_samples=offsets)

    def definition(x: Tensor) -> Tensor:
        for dim in range(2, x.dim() - 1):
            x = torch.stack([x.select(dim, 0), x.select(dim, -1)], dim)
        return torch.stack([x[..., :2].amax(-1), x[..., -2:].amax(-1)], -1)

    def inputs(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
        return [draw.distinct(n, c, *(3, h + 2, w + 2)[-dimensions:])]

    return row(name, definition, call, inputs, FLOATS, gradients=None, exact=True)


def renormalised(table: Tensor) -> Tensor:
    return table * (0.5 / ((table * table).sum(1, keepdim=True).sqrt() + 1e-7)).clamp(max=1)


PRIVATE = [
    row("_unique", lambda x: sorted_set(x.flatten().tolist()), lambda x: torch._unique(x)[0], with_repeats, REALS,
        exact=True),
    row("unique_dim", lambda x: sorted_set(list(map(tuple, x.tolist()))), lambda x: x.unique(dim=0), with_repeats,
        REALS, exact=True),
    row("embedding_renorm_", renormalised,
        lambda table: torch.embedding_renorm_(table.clone(), torch.arange(len(table), device=table.device), 0.5, 2),
        lambda draw, n, c, h, w: [draw(n * c * h, w)], FLOATS, slack=2),
    *map(fractional_pooling, (2, 3)),
    row("_add_relu.Tensor", lambda x, y: (x + y).relu(), torch._add_relu, two),
    row("_aminmax", lambda x: (x.amin(), x.amax()), lambda x: torch._aminmax(x), exact=True),
    row("_stack", lambda x, y: torch.cat([x[None], y[None]]), lambda *xs: torch._stack(xs), two, FLOATS, exact=True),
    row("_compute_linear_combination", lambda x, factors: product(factors, x),
        lambda x, factors: torch._compute_linear_combination(x, factors),
        lambda draw, n, c, h, w: [draw(c, n * h * w), draw(3, c)]),
    row("_amp_foreach_non_finite_check_and_unscale_", lambda x: x / 4, unscaled),
    row("batch_norm_update_stats", statistics, lambda x: torch.batch_norm_update_stats(x, None, None, 0.1), slack=4),
    row("_upsample_bicubic2d_aa", shrunk_cubically,
        lambda x: F.interpolate(x, halves_of(x), mode="bicubic", antialias=True),
        dtypes=FLOAT, gradients=(0,), slack=4),
    row("glu_jvp", glu_slope, lambda x, dx: aten.glu_jvp(F.glu(x, 1), x, dx, 1), two),
    row("glu_backward_jvp", glu_gradient_slope, by_both_modes, two),
    row("unique_dim_consecutive", lambda x: x,
        lambda x: aten.unique_dim_consecutive(x.repeat_interleave(2, 0), 0)[0], matrix, exact=True),
    row("fake_quantize_per_channel_affine_cachemask", faked,
        lambda x: torch.fake_quantize_per_channel_affine(x, *scales(x, x.shape[1], torch.int32), 1, -LIMIT, LIMIT),
        dtypes=FLOAT, gradients=(0,)),
    row("_fake_quantize_learnable_per_tensor_affine", learnt,
        lambda *xs: torch._fake_quantize_learnable_per_tensor_affine(*xs, -LIMIT, LIMIT), with_learnt_scales(False),
        FLOAT, gradients=None, slack=2),
    row("_fake_quantize_learnable_per_channel_affine", learnt,
        lambda *xs: torch._fake_quantize_learnable_per_channel_affine(*xs, 1, -LIMIT, LIMIT), with_learnt_scales(True),
        FLOAT, gradients=None, slack=2),
    row("_fused_moving_avg_obs_fq_helper", faked, observed, dtypes=FLOAT, gradients=(0,)),
]  # fmt: skip


def whole_weights(draw: Draw, n: int, c: int, h: int, w: int) -> list[Tensor]:
    """Draw activations, weights from 0 to 15, and a scale for each output, in sizes that all such kernels accept."""
    return [draw(8 * n * h + 16, 256), draw.indices(16, 64, 256), draw(64, low=0.01, high=0.02)]


def with_whole_weights(x: Tensor, weights: Tensor, scale: Tensor) -> Tensor:
    return product(x, (weights - 8).T.double() * scale)


def in_four_bits(x: Tensor, weights: Tensor, scale: Tensor) -> Tensor:
    scales_and_zeros = torch.stack([scale, scale * 0], 1).repeat(2, 1, 1)
    if x.is_cuda:
        packed = torch._convert_weight_to_int4pack((weights[:, ::2] * 16 + weights[:, 1::2]).byte().contiguous(), 2)
        return torch._weight_int4pack_mm(x.contiguous(), packed, 128, scales_and_zeros)
    packed = torch._convert_weight_to_int4pack_for_cpu(weights.int().contiguous(), 2)
    return torch._weight_int4pack_mm_for_cpu(x.contiguous(), packed, 128, scales_and_zeros)


def in_bytes(weights: Tensor) -> Tensor:
    return (weights - 8).to(torch.int8).contiguous()


LOW_PRECISION = [
    row("_int_mm", lambda _, weights, __: product((weights - 8).double(), (weights - 8).T.double()),
        lambda _, weights, __: torch._int_mm(in_bytes(weights), in_bytes(weights).T), whole_weights, FLOAT, exact=True),
    row("_weight_int8pack_mm", with_whole_weights,
        lambda x, weights, scale: torch._weight_int8pack_mm(x.contiguous(), in_bytes(weights), scale.contiguous()),
        whole_weights, (torch.bfloat16,), slack=4),
    row("_weight_int4pack_mm_for_cpu", with_whole_weights, in_four_bits, whole_weights, FLOAT + HALVES, slack=4),
]  # fmt: skip
UNCOMMON = [*SPARSE, *NESTED, *PRIVATE, *LOW_PRECISION]
