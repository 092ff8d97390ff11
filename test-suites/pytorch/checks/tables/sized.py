"""The operators that are checked at large sizes. model_shapes.py and thresholds.py choose the sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from support.attention import attend_in_blocks, attend_with
from support.draws import (
    Draw,
    below,
    flags,
    logits,
    needing_pivots,
    normal,
    one_hot,
    positive,
    shifted,
    weights,
    well_conditioned,
    whole,
    without_ties,
)
from support.dtypes import HALVES, SINGLE_DOUBLE
from support.sizes import IN_USE, Sized
from torch import Tensor

FLOAT = (torch.float32,)
EPSILON = 1e-5


def in_channels_last(row: Sized) -> Sized:
    def call(*operands: Tensor) -> Tensor:
        return row.call(*(x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x for x in operands))

    return row.but("channels_last", call=call, definition=row.definition or row.call)


def with_tf32(row: Sized) -> Sized:
    """Return the row with TF32, which has the precision of float16. The checks switch it off before each row."""

    def call(*operands: Tensor) -> Tensor:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
        return row.call(*operands)

    return row.but("tf32", call=call, definition=row.call, dtypes=FLOAT, slack=80)


def exact(operator: str, call: Callable[..., Any], axes: str, *draws: Draw, **options: Any) -> Sized:
    return Sized(operator, call, axes, draws, **{"backward": False, "slack": 0, **options})


# Products


def multiply_in_float8(a: Tensor, b: Tensor) -> Tensor:
    one = torch.ones((), device=a.device)
    narrow = [each.to(torch.float8_e4m3fn) for each in (a, b)]
    return torch._scaled_mm(narrow[0], narrow[1].T, scale_a=one, scale_b=one, out_dtype=a.dtype)


def multiply_by_experts(x: Tensor, weight: Tensor) -> Tensor:
    ends = torch.arange(1, len(x) + 1, device=x.device, dtype=torch.int32) * x.shape[1]
    return torch._grouped_mm(x.flatten(0, 1), weight.mT, ends).unflatten(0, x.shape[:2])


LINEAR = Sized("linear", F.linear, "Tk Ok -> TO", (normal, weights))
LINEAR_WITH_BIAS = LINEAR.but("bias", axes="Tk Ok O -> TO")
MM = Sized("mm", torch.mm, "Mk kN -> MN", (weights,))
MV = Sized("mv", torch.mv, "Mk k -> M", (weights,))
BMM = Sized("bmm", torch.bmm, "BMk BkN -> BMN", period=3)
BADDBMM = Sized("baddbmm", torch.baddbmm, "BMN BMk BkN -> BMN", period=3, slack=2)
EXPERTS = Sized(
    "_grouped_mm", multiply_by_experts, "ETk EOk -> ETO", dtypes=(torch.bfloat16,), definition=lambda x, y: x @ y.mT,
    period=3, since=(2, 11), needs=("cuda",), capability=(9, 0),
)  # fmt: skip
DOT = exact("dot", torch.dot, "n n ->", whole, whole, dtypes=SINGLE_DOUBLE)
FLOAT8_PRODUCT = Sized(
    "_scaled_mm", multiply_in_float8, "Tk Ok -> TO", (whole, whole), HALVES, F.linear, False, slack=2, since=(2, 5),
    needs=("cuda",), capability=(8, 9),
)  # fmt: skip


# Attention


def attention(backend: str, kind: str) -> Sized:
    """Return attention of the kind "causal", "full" or "masked". Each of H key heads serves G query heads."""
    is_causal = kind == "causal"

    def call(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        options = {"enable_gqa": True} if query.shape[2] > 1 else {}
        result = attend_with(backend, query.flatten(1, 2), key, value, attn_mask=mask, is_causal=is_causal, **options)
        return result.unflatten(1, query.shape[1:3])

    def define(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        return attend_in_blocks(query, key.unsqueeze(2), value.unsqueeze(2), is_causal, mask)

    return Sized(
        f"scaled_dot_product_attention.{backend}.{kind}",
        call,
        f"BHGqd BHkd BHkd {'qk' if kind == 'masked' else ''} -> BHGqd",
        (normal, normal, normal, flags),
        # cuDNN compiles a kernel for each dtype and shape, which takes seconds.
        {"flash": HALVES, "efficient": IN_USE, "cudnn": (torch.bfloat16,)}[backend],
        define,
        slack=16,
        period=2,
        has_reference_on_gpu=True,
        # Earlier releases did not choose cuDNN's kernel by themselves, or had no grouped queries.
        since={"cudnn": (2, 9), "flash": (2, 5)}.get(backend, ()),
    )


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


ROTARY = Sized("rotary_embedding", rotate, "HTd Td -> HTd", slack=4)


# Softmax and norms


def average_loss(scores: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(scores, targets).expand(len(targets))


def normalise_batch(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, weight, bias, training=True)


def normalise_mixed(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Keep the weights in float32, as autocast does. Only then does cuDNN take a 16-bit input."""
    return normalise_batch(x, weight.float(), bias.float())


def normalise_in_inference(x: Tensor, variance: Tensor, mean: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.batch_norm(x, mean, variance, weight, bias)


SOFTMAX = Sized("softmax", lambda x: x.softmax(1), "Rn -> Rn", (logits,), slack=4)
LOG_SOFTMAX = Sized("log_softmax", lambda x: x.log_softmax(1), "Rn -> Rn", (logits,), slack=4)
WIDENING_SOFTMAX = SOFTMAX.but(
    "to_float32", call=lambda x: x.softmax(1, torch.float32), definition=SOFTMAX.call, dtypes=HALVES
)
CROSS_ENTROPY = Sized(
    "cross_entropy", functools.partial(F.cross_entropy, reduction="none"), "Rn R -> R", (logits, below("n")), slack=4
)
# The mean of all rows is that of the different ones only if the period divides their number.
MEAN_CROSS_ENTROPY = CROSS_ENTROPY.but("mean", call=average_loss, period=2, dtypes=FLOAT)
LAYER_NORM = Sized(
    "layer_norm", lambda x, *rest: F.layer_norm(x, x.shape[1:], *rest), "Rn n n -> Rn", (shifted,), slack=2
)
RMS_NORM = Sized(
    "rms_norm", lambda x, weight: F.rms_norm(x, x.shape[1:], weight, EPSILON), "Rn n -> Rn", (shifted,), slack=4,
    since=(2, 7),
)  # fmt: skip
GROUP_NORM = Sized("group_norm", lambda x, *rest: F.group_norm(x, 32, *rest), "Bchw c c -> Bchw", (shifted,), slack=4)
INSTANCE_NORM = Sized("instance_norm", F.instance_norm, "BChw -> BChw", (shifted,), slack=4, period=3)
BATCH_NORM = Sized(
    "batch_norm", normalise_mixed, "BChw C C -> BChw", (shifted,), definition=normalise_batch, slack=4, period=2
)
BATCH_NORM_OF_ROWS = BATCH_NORM.but("rows", axes="BC C C -> BC", call=normalise_batch, period=31)
BATCH_NORM_IN_INFERENCE = Sized(
    "batch_norm.inference", normalise_in_inference, "BChw C C C C -> BChw", (shifted, positive), backward=False, slack=2
)


# Convolutions and other windows

# Winograd's algorithm loses digits: in float32, a weight's gradient is off by 0.1% on an H100.
_CONVOLVING: dict[str, Any] = {"slack": 8, "gradient_error": 0.01, "period": 3}


def convolution(stride: int = 1, padding: int | None = None, dimensions: int = 2) -> Sized:
    function, space, window = getattr(F, f"conv{dimensions}d"), "thw"[-dimensions:], "k" * dimensions

    def call(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return function(x, weight, bias, stride, weight.shape[-1] // 2 if padding is None else padding)

    axes = f"Bc{space} Oc{window} O -> BO"
    return Sized(f"conv{dimensions}d.stride{stride}", call, axes, (normal, weights), **_CONVOLVING)


def convolve_channels(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(x, weight.unsqueeze(1), padding=weight.shape[-1] // 2, groups=len(weight))


def convolve_groups(x: Tensor, weight: Tensor) -> Tensor:
    groups = len(weight)
    return F.conv2d(x.flatten(1, 2), weight.flatten(0, 1), padding=1, groups=groups).unflatten(1, (groups, -1))


def resize(mode: str) -> Sized:
    call = functools.partial(F.interpolate, scale_factor=2, mode=mode)
    # In 16 bits, the gradient is added up with a rounding after each term.
    return Sized(f"interpolate.{mode}", call, "BChw -> BC", slack=16, period=3, since=(2, 3))


def run_lstm(x: Tensor, *parameters: Tensor) -> Tensor:
    state = x.new_zeros(1, len(x), parameters[1].shape[1])
    return torch.lstm(x, (state, state), parameters, True, 1, 0.0, True, False, True)[0]


DEPTHWISE = Sized("conv2d.depthwise", convolve_channels, "BChw Ckk -> BC", (normal, weights), **_CONVOLVING)
GROUPED = Sized("conv2d.grouped", convolve_groups, "BGchw Gcckk -> BG", (normal, weights), **_CONVOLVING)
TRANSPOSED = Sized(
    "conv_transpose2d", functools.partial(F.conv_transpose2d, stride=2), "Bchw cOkk -> BO", (normal, weights),
    **_CONVOLVING,
)  # fmt: skip
MAX_POOL = Sized("max_pool2d", lambda x: F.max_pool2d(x, 3, 2, 1), "BChw -> BC", (without_ties,), slack=2, period=3)
AVERAGE_POOL = Sized("avg_pool2d", lambda x: F.avg_pool2d(x, 2), "BChw -> BC", period=3)
SPATIAL_MEAN = Sized("mean.spatial", lambda x: x.mean((2, 3), keepdim=True), "BChw -> BC", (shifted,))
GLOBAL_POOL = Sized("adaptive_avg_pool2d", lambda x: F.adaptive_avg_pool2d(x, 1), "BChw -> BC", (shifted,))
ADAPTIVE_POOL = GLOBAL_POOL.but("7x7", call=lambda x: F.adaptive_avg_pool2d(x, 7), slack=4)
PAD = Sized("pad.reflect", lambda x: F.pad(x, (3, 3, 3, 3), "reflect"), "BChw -> BC", dtypes=FLOAT, period=3)
LSTM = Sized("lstm", run_lstm, "Btn gn gn g g -> B", (normal, weights, weights), (torch.float16, *FLOAT), slack=16)


# Elementwise operators and copies

GELU = Sized("gelu", F.gelu, "Rn -> Rn")
GATED = Sized("silu.gated", lambda gate, x: F.silu(gate) * x, "Rn Rn -> Rn", slack=2)
ADD = Sized("add", torch.add, "Rn n -> Rn")
UNALIGNED_PRODUCT = exact("mul.unaligned", lambda a, b: a[1:] * b[:-1], "n n -> n", whole, whole)
CAST = exact("to", lambda x: x.float().bfloat16().to(x.dtype), "Rn -> Rn")
TRANSPOSE = exact("copy.transposed", lambda x: x.T.contiguous(), "RC -> CR")
ROUND_TRIP = exact("copy.to_host", lambda x: x.cpu().to(x.device), "Rn -> Rn")
CAT = exact("cat", lambda *parts: torch.cat(parts, 1), "Rn Rm -> R", backward=True)
STACK = exact("stack", lambda x: torch.stack(x.unbind(), 1), "RC -> CR")
TRIL = exact("tril", torch.tril, "Bnn -> B")
WHERE = exact("where", torch.where, "Rn Rn Rn -> Rn", flags, backward=True)
MASKED_FILL = exact("masked_fill", lambda x, mask: x.masked_fill(mask, -2), "Rn Rn -> Rn", normal, flags, backward=True)
SOFT_CAP = Sized("tanh.soft_cap", lambda x: (x / 2).tanh() * 2, "Rn -> Rn", slack=2)
# Of tokens or images. Their gradients are copies too, or sums of a few terms.
COPIES = [
    Sized(name, call, "Bchw -> B", period=3)
    for name, call in {
        "slice": lambda x: x[:, :, 1:, ::2].contiguous(),
        "select": lambda x: x[:, :, 0].contiguous(),
        "split": lambda x: torch.cat(x.chunk(3, 1)[::-1], 1),
        "permute": lambda x: x.permute(0, 2, 3, 1).contiguous(),
        "repeat": lambda x: x.repeat(1, 2, 1, 1),
        "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
        "constant_pad_nd": lambda x: F.pad(x, (0, 3, 1, 0)),
        "roll": lambda x: x.roll((3, -3), (2, 3)),
        "flip": lambda x: x.flip(3),
        "triu": lambda x: x.triu(1),
        "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2),
        "im2col": lambda x: F.unfold(x, 2, stride=2),
    }.items()
]
LOSSES = [
    Sized(name, functools.partial(getattr(F, name), reduction="none"), "Rn Rn -> Rn", (normal, positive), FLOAT)
    for name in ("mse_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits")
]
NORMALISE = Sized("normalize", F.normalize, "Rn -> Rn", slack=4)


def fill_dropped(x: Tensor) -> Tensor:
    dropped = F.dropout(x, 0.5)
    return torch.where(dropped == 0, x * 2, dropped)


DROPOUT = exact("dropout", fill_dropped, "Rn -> Rn", definition=lambda x: x * 2)


# Reductions, scans and order


def find_top(count: int) -> Sized:
    def call(x: Tensor) -> tuple[Tensor, ...]:
        # Of equal values any may be chosen, but none twice.
        values, indices = x.topk(count)
        return values, x.gather(1, indices), indices.sort().values.diff().sign().sum(1)

    return exact(f"topk.{count}", call, "Rn -> R")


def find_median(x: Tensor) -> tuple[Tensor, ...]:
    values, indices = x.median(1, keepdim=True)
    return values, x.gather(1, indices)


def reduction(operator: str, call: Callable[[Tensor, int], Any], draw: Draw, **options: Any) -> list[Sized]:
    """Return the reduction of rows, and that of columns."""
    row = Sized(operator, lambda x: call(x, 1), "Rn -> R", (draw,), **{"backward": False, **options})
    return [row, row.but("columns", call=lambda x: call(x, 0), axes="nR -> R")]


SUM = reduction("sum", torch.sum, whole, slack=0)
ARGMAX = reduction("argmax", torch.argmax, normal, slack=0)
REDUCTIONS = [
    *SUM,
    *ARGMAX,
    *reduction("mean", torch.mean, shifted),
    *reduction("var", torch.var, shifted),
    *reduction("max", lambda x, axis: tuple(x.max(axis)), normal, slack=0),
    *reduction("vector_norm", lambda x, axis: torch.linalg.vector_norm(x, dim=axis), normal),
    *reduction("logsumexp", torch.logsumexp, normal, dtypes=FLOAT),
]
# The whole tensor. The period must divide the number of rows.
OVERALL = [
    Sized(f"{name}.all", getattr(torch, name), "Rn ->", (shifted,), backward=False, slack=2, period=2)
    for name in ("mean", "max", "min")
]
# Running sums stay in their dtype, so only wide ones are exact.
SCANS = [
    exact("cumsum", lambda x: x.cumsum(1), "Rn -> R", whole, dtypes=SINGLE_DOUBLE),
    exact("cumsum.columns", lambda x: x.cumsum(0), "nR -> nR", whole, dtypes=SINGLE_DOUBLE),
    exact("cumsum.int64", lambda x: x.cumsum(1), "Rn -> R", below("n"), dtypes=FLOAT),
    exact("cummax", lambda x: x.cummax(1).values, "Rn -> R"),
]
SORT = exact("sort", lambda x: tuple(x.sort(stable=True, descending=True)), "Rn -> R", positive)
UNSTABLE_SORT = exact("sort.unstable", lambda x: x.sort().values, "Rn -> R")
INTEGER_SORT = exact("sort.int64", lambda x: tuple(x.sort(stable=True)), "Rn -> R", below("n"), dtypes=FLOAT)
MEDIAN = exact("median", find_median, "Rn -> R", dtypes=FLOAT)
KTH_VALUE = exact("kthvalue", lambda x: x.kthvalue(9).values, "Rn -> R", dtypes=FLOAT)
MULTINOMIAL = exact("multinomial", lambda x: x.multinomial(1), "Rn -> R", one_hot, dtypes=FLOAT)
UNIQUE = exact("unique", lambda x: x.unique(True, True, True), "n -> n", below("v"), dtypes=FLOAT)
BINCOUNT = exact("bincount", torch.bincount, "n -> v", below("v"), dtypes=FLOAT)
NONZERO = exact("nonzero", torch.nonzero, "rn -> n", flags, dtypes=FLOAT)
MASKED_SELECT = exact("masked_select", torch.masked_select, "n n -> n", normal, flags)
SEARCH = exact("searchsorted", lambda x, y: torch.searchsorted(x.sort().values, y), "Rn Rm -> R", dtypes=FLOAT)


# Indices. Gradients and sums of 16 bits are rounded after each term.

EMBEDDING = Sized("embedding", F.embedding, "t vH -> tH", (below("v"),), slack=4)
EMBEDDING_BAG = Sized("embedding_bag", F.embedding_bag, "bt vH -> bH", (below("v"),), (torch.float16, *FLOAT), slack=4)
INDEX_SELECT = Sized("index_select", lambda at, x: x.index_select(0, at), "t vH -> tH", (below("v"),), slack=4)
INDEX = replace(INDEX_SELECT, operator="index", call=lambda at, x: x[at])
GATHER = Sized("gather", lambda at, x: x.gather(1, at), "Rt Rv -> R", (below("v"),), slack=4)
INDEX_ADD = exact("index_add", lambda at, x, y: x.index_add(0, at, y), "t vH tH -> vH", below("v"), whole, whole)
INDEX_PUT = exact("index_put", lambda at, x, y: x.index_put((at,), y, True), "t vH tH -> vH", below("v"), whole, whole)
SCATTER = exact("scatter", lambda at, x: x.scatter(1, at, 2.0), "Rt Rv -> R", below("v"), backward=True)
SCATTER_ADD = exact("scatter_add", lambda at, x, y: x.scatter_add(1, at, y), "Rt Rv Rt -> R", below("v"), whole, whole)


# Lists of tensors


def step_adamw(*operands: Tensor) -> Tensor:
    parameters, gradients, averages, squares = (list(each.clone().unbind()) for each in operands)
    steps = [torch.ones((), device=operands[0].device) for _ in parameters]
    settings = {"lr": 0.5, "beta1": 0.5, "beta2": 0.5, "weight_decay": 0.5, "eps": 0.0}
    torch._fused_adamw_(parameters, gradients, averages, squares, [], steps, amsgrad=False, maximize=False, **settings)
    return torch.stack(parameters)


def define_adamw(parameter: Tensor, gradient: Tensor, average: Tensor, square: Tensor) -> Tensor:
    return parameter * 0.75 - 0.5 * (average + gradient) / (square + gradient * gradient).sqrt()


FOR_LISTS = [
    exact("_foreach_add", lambda a, b: torch.stack(torch._foreach_add(a.unbind(), b.unbind())), "Rn Rn -> R", whole,
          whole),
    Sized("_foreach_norm", lambda x: torch.stack(torch._foreach_norm(x.unbind())), "Rn -> R", backward=False),
    Sized("_fused_adamw_", step_adamw, "Rn Rn Rn Rn -> R", (normal, normal, normal, positive), definition=define_adamw,
          backward=False, slack=2, since=(2, 3)),
]  # fmt: skip


# Linear algebra and FFT


def algebra(operator: str, call: Callable[..., Any], draw: Draw = well_conditioned, axes: str = "Bnn -> B") -> Sized:
    return Sized(operator, call, axes, (draw,), SINGLE_DOUBLE, backward=False, slack=32, period=3, needs=("lapack",))


def multiply_eigenvectors(x: Tensor) -> tuple[Tensor, ...]:
    values, vectors = torch.linalg.eigh(x)
    return values, vectors * values.unsqueeze(-2) @ vectors.mT


def multiply_singular_vectors(x: Tensor) -> tuple[Tensor, ...]:
    left, values, right = torch.linalg.svd(x)
    return values, left * values.unsqueeze(-2) @ right


def multiply_qr(x: Tensor) -> tuple[Tensor, ...]:
    q, r = torch.linalg.qr(x)
    return r.abs(), q @ r


SOLVERS = [
    algebra("linalg_solve", torch.linalg.solve, needing_pivots, "Bnn BnR -> BnR"),
    algebra("linalg_solve_triangular", functools.partial(torch.linalg.solve_triangular, upper=True),
            axes="Bnn BnR -> BnR"),
    algebra("cholesky_solve", lambda x, y: torch.cholesky_solve(y, torch.linalg.cholesky(x)), axes="Bnn BnR -> BnR"),
]  # fmt: skip
FACTORISATIONS = [
    algebra("linalg_inv", torch.linalg.inv, needing_pivots),
    algebra("linalg_slogdet", lambda x: tuple(torch.linalg.slogdet(x)), needing_pivots),
    algebra("linalg_cholesky", torch.linalg.cholesky),
]
DECOMPOSITIONS = [
    algebra("linalg_qr", multiply_qr, needing_pivots),
    algebra("linalg_eigh", multiply_eigenvectors),
    algebra("linalg_svd", multiply_singular_vectors, needing_pivots),
]
RFFT = Sized(
    "fft_rfft", lambda x: torch.view_as_real(torch.fft.rfft(x)).flatten(1), "Rn -> R", (), FLOAT, needs=("fft",)
)
RFFT2 = RFFT.but("2d", call=lambda x: torch.view_as_real(torch.fft.rfft2(x)).flatten(1), axes="Rhw -> R")
