"""Matrix products, against sums of elementwise products, and Fourier transforms, against their matrices."""

from __future__ import annotations

import cmath
import functools
from collections.abc import Callable

import torch
from support.calls import Call
from support.definitions import mapped, product, total
from support.dtypes import BLAS, COMPLEX, FLOATS, INEXACT, NUMBERS, SINGLE_DOUBLE
from support.operators import Draw, Operator, two
from torch import Tensor


def sized(sizes: Callable[[int, int, int, int], list[tuple[int, ...]]]) -> Callable[..., list[Tensor]]:
    def inputs(draw: Draw, *shape: int) -> list[Tensor]:
        return [draw(*size) for size in sizes(*shape)]

    return inputs


def times_vector(matrix: Tensor, vector: Tensor) -> Tensor:
    return total(matrix * vector, -1).squeeze(-1)


def distances(x: Tensor, y: Tensor) -> Tensor:
    return total((x.unsqueeze(-2) - y.unsqueeze(-3)) ** 2, -1).squeeze(-1).sqrt()


VECTORS = sized(lambda n, c, h, w: [(n * c * h * w,)] * 2)
SCALED = {"beta": 2, "alpha": 3}
# Without oneDNN, some of the loops for 16-bit floats keep their sums in 16 bits.
GEMM = {"dtypes": INEXACT, "half_sums": True}
WITH_INTEGERS = {**GEMM, "dtypes": (*INEXACT, torch.int64, torch.int32)}
PRODUCTS = [
    Operator("mm", product, inputs=sized(lambda n, c, h, w: [(n * c * h, w), (w, w + 1)]), **WITH_INTEGERS),
    Operator("addmm", lambda bias, a, b: 2 * bias + 3 * product(a, b), Call("addmm", **SCALED),
             sized(lambda n, c, h, w: [(n * c * h, w + 1), (n * c * h, w), (w, w + 1)]), **GEMM),
    Operator("linear", lambda x, weight, bias: product(x.flatten(0, 2), weight.T).view(x.shape) + bias,
             inputs=sized(lambda n, c, h, w: [(n, c, h, w), (w, w), (w,)]), **GEMM),
    Operator("bmm", product, inputs=sized(lambda n, c, h, w: [(n * c, h, w), (n * c, w, h)]), **WITH_INTEGERS),
    Operator("baddbmm", lambda bias, a, b: 2 * bias + 3 * product(a, b), Call("baddbmm", **SCALED),
             sized(lambda n, c, h, w: [(n * c, h, h), (n * c, h, w), (n * c, w, h)]), **GEMM),
    Operator("addbmm", lambda bias, a, b: bias + total(product(a, b), 0)[0],
             inputs=sized(lambda n, c, h, w: [(h, h), (n, h, w), (n, w, h)]), **GEMM),
    Operator("matmul", lambda a, b: product(a, b.expand(*a.shape[:2], -1, -1)),
             inputs=sized(lambda n, c, h, w: [(n, c, h, w), (c, w, 3)]), **GEMM),
    Operator("einsum", lambda a, b: product(a, b.mT), lambda a, b: torch.einsum("ncik,ncjk->ncij", a, b),
             sized(lambda n, c, h, w: [(n, c, h, w), (n, c, 2, w)]), **GEMM),
    Operator("mv", times_vector, inputs=sized(lambda n, c, h, w: [(n * c * h, w), (w,)]), **WITH_INTEGERS),
    Operator("addmv", lambda y, a, x: 2 * y + 3 * times_vector(a, x), Call("addmv", **SCALED),
             sized(lambda n, c, h, w: [(n * c * h,), (n * c * h, w), (w,)]), **GEMM),
    # With a single row, a separate routine scales the result.
    Operator("addmv.one_column", lambda y, a, x: 2 * y + 3 * times_vector(a, x), Call("addmv", **SCALED),
             sized(lambda n, c, h, w: [(h * w,), (h * w, 1), (1,)]), **GEMM),
    Operator("dot", times_vector, inputs=VECTORS, dtypes=(*FLOATS, torch.int64, torch.int32), half_sums=True),
    Operator("vdot", times_vector, inputs=VECTORS, dtypes=SINGLE_DOUBLE),
    Operator("complex_dot", times_vector, Call("dot"), VECTORS, COMPLEX),
    Operator("complex_dot.conjugated", lambda x, y: times_vector(x.conj(), y), Call("vdot"), VECTORS, COMPLEX),
    Operator("addr", lambda a, x, y: a + x[:, None] * y, inputs=sized(lambda n, c, h, w: [(c * h, w), (c * h,), (w,)]),
             dtypes=NUMBERS, half_sums=True),
    Operator("cross", lambda x, y: x.roll(-1, 1) * y.roll(1, 1) - x.roll(1, 1) * y.roll(-1, 1), Call("linalg.cross"),
             sized(lambda n, c, h, w: [(n * c * h * w // 3, 3)] * 2), slack=3),
    Operator("cdist", distances, inputs=sized(lambda n, c, h, w: [(n * c, h, w), (n * c, 2, w)]), dtypes=SINGLE_DOUBLE,
             slack=4),
    Operator("cdist.manhattan", lambda x, y: total((x.unsqueeze(-2) - y.unsqueeze(-3)).abs(), -1).squeeze(-1),
             Call("cdist", 1), sized(lambda n, c, h, w: [(n * c, h, w), (n * c, 2, w)]), SINGLE_DOUBLE),
    Operator("pdist", lambda x: torch.cat([distances(x[:1], x[1:])[0], distances(x[1:2], x[2:])[0]]),
             inputs=sized(lambda n, c, h, w: [(3, n * c * h * w // 3)]), dtypes=SINGLE_DOUBLE, slack=4),
    Operator("bilinear", lambda x, y, weight: total(x[:, None, :, None] * weight * y[:, None, None], 2, 3).flatten(1),
             Call("F.bilinear"), sized(lambda n, c, h, w: [(n * c * h, w), (n * c * h, 2), (3, w, 2)]), slack=2,
             half_sums=True),
    Operator("cosine_similarity", lambda x, y: times_vector(x, y) / (times_vector(x, x) * times_vector(y, y)).sqrt(),
             Call("cosine_similarity", dim=3), two, slack=6),
]  # fmt: skip


@functools.cache
def fourier_matrix(size: int, sign: int) -> Tensor:
    roots = [cmath.exp(sign * 2j * cmath.pi * step / size) for step in range(size)]
    return torch.tensor([[roots[i * j % size] for j in range(size)] for i in range(size)], dtype=torch.complex128)


def fourier(x: Tensor, *dims: int, sign: int = -1) -> Tensor:
    x = x.to(torch.complex128)
    for dim in dims:
        x = mapped(x, dim, fourier_matrix(x.shape[dim], sign)) / (x.shape[dim] if sign > 0 else 1)
    return x


def from_half_spectrum(x: Tensor) -> Tensor:
    return fourier(torch.cat([x, x[..., 1:].flip(3).conj()], 3), 3, sign=1).real


def short_time(x: Tensor) -> Tensor:
    return fourier(x.flatten(1).unfold(1, 4, 2), 2)[..., :3].mT


FFT = {"needs": ("fft",), "slack": 2}
TRANSFORMS = [
    Operator("fft.fft", lambda x: fourier(x, 3), dtypes=BLAS, **FFT),
    Operator("fft.ifft", lambda x: fourier(x, 1, sign=1), Call("fft.ifft", dim=1), dtypes=BLAS, **FFT),
    Operator("fft.fft2", lambda x: fourier(x, 2, 3), dtypes=COMPLEX, **FFT),
    Operator("fft.rfft", lambda x: fourier(x, 3)[..., : x.shape[3] // 2 + 1], dtypes=SINGLE_DOUBLE, **FFT),
    Operator("fft.rfft2", lambda x: fourier(x, 2, 3)[..., : x.shape[3] // 2 + 1], dtypes=SINGLE_DOUBLE, **FFT),
    Operator("fft.irfft", from_half_spectrum, lambda x: torch.fft.irfft(x, 2 * x.shape[3] - 1), dtypes=COMPLEX, **FFT),
    Operator("stft", short_time,
             lambda x: torch.stft(x.flatten(1), 4, 2, window=x.new_ones(4), center=False, return_complex=True),
             dtypes=SINGLE_DOUBLE, **FFT),
]  # fmt: skip
