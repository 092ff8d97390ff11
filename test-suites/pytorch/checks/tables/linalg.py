"""Identities of linear algebra. Each gets a well-conditioned square matrix and yields pairs that must be equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import torch
from support.compare import expect_within_rounding
from support.definitions import fold, product, total
from support.dtypes import BLAS, name_dtype
from support.layouts import lay_out
from support.operators import Draw
from torch import Tensor, linalg

Pairs = Iterator[tuple[str, Tensor, Tensor]]
Identity = Callable[[Tensor], Pairs]


def check_identity(identity: Identity, shape: tuple[int, ...], layout: str, device: str = "cpu") -> None:
    size = shape[-1]
    for dtype in BLAS:
        # Noise of norm below 1.5 on three times a reversed identity: the condition is below 3, and rows need pivoting.
        matrix = Draw(dtype)(*shape, low=-1, high=1) / math.sqrt(size) + 3 * torch.eye(size).flip(0)
        for what, actual, wanted in identity(lay_out(matrix, layout, device)):
            # The errors of a stable algorithm are bounded in the norm, and grow with the size.
            expected = expect_within_rounding(wide(wanted), dtype, size**2, slack=4)
            expected.check(wide(actual), f"{what} ({name_dtype(dtype)}, {layout}, {shape})")


def wide(matrix: Tensor) -> Tensor:
    return matrix.cpu().to(torch.complex128)


def times(first: Tensor, *others: Tensor) -> Tensor:
    result = wide(first)
    for other in others:
        result = product(result, wide(other))
    return result


def eye(like: Tensor) -> Tensor:
    size = like.shape[-1]
    return torch.eye(size, dtype=like.dtype, device=like.device).expand(*like.shape[:-2], size, size)


def definite(a: Tensor) -> Tensor:
    return times(a, a.mH).to(a.device, a.dtype) if a.is_complex() else times(a, a.mT).real.to(a.device, a.dtype)


def sides(a: Tensor) -> Tensor:
    return a[..., :2] + 1


def lu(a: Tensor) -> Pairs:
    yield "P L U", times(*linalg.lu(a)), a
    yield "lu_unpack", times(*torch.lu_unpack(*linalg.lu_factor(a))), a
    yield "P L U, without swaps", times(*linalg.lu(a.flip(-2))), a.flip(-2)
    yield "lu_solve", times(a, linalg.lu_solve(*linalg.lu_factor(a), sides(a))), sides(a)
    yield "lu_solve, adjoint", times(a.mH, linalg.lu_solve(*linalg.lu_factor(a), sides(a), adjoint=True)), sides(a)


def solve(a: Tensor) -> Pairs:
    yield "solve", times(a, linalg.solve(a, sides(a))), sides(a)
    yield "inv", times(a, linalg.inv(a), a), a


def determinant(a: Tensor) -> Pairs:
    # A triangular matrix with its rows reversed, scaled so that the determinant stays in range.
    upper = a.flip(-2).triu() / 3
    wanted = fold(torch.mul, wide(upper.diagonal(0, -2, -1)), -1)[..., 0] * (-1) ** (a.shape[-1] // 2)
    yield "det", linalg.det(upper.flip(-2)), wanted
    sign, logarithm = linalg.slogdet(upper.flip(-2))
    yield "slogdet", sign * logarithm.exp(), wanted


def triangular(a: Tensor) -> Pairs:
    for upper, part in ((True, a.flip(-2).triu()), (False, a.flip(-2).tril())):
        yield "solve_triangular", times(part, linalg.solve_triangular(part, a, upper=upper)), a
        yield "solve_triangular, right", times(linalg.solve_triangular(part, a, upper=upper, left=False), part), a


def cholesky(a: Tensor) -> Pairs:
    a = definite(a)
    lower, upper = linalg.cholesky(a), linalg.cholesky(a, upper=True)
    yield "L L*", times(lower.tril(), lower.mH), a
    yield "U* U", times(upper.mH, upper.triu()), a
    yield "cholesky_solve", times(a, torch.cholesky_solve(sides(a), lower)), sides(a)
    yield "cholesky_inverse", times(a, torch.cholesky_inverse(lower), a), a


def ldl(a: Tensor) -> Pairs:
    # GPUs have only the symmetric solver.
    for hermitian in (False, True) if a.device.type == "cpu" else (False,):
        matrix = a + (a.mH if hermitian else a.mT)
        factors = linalg.ldl_factor(matrix, hermitian=hermitian)
        yield "ldl_solve", times(matrix, linalg.ldl_solve(*factors, sides(a), hermitian=hermitian)), sides(a)


def qr(a: Tensor) -> Pairs:
    tall = a[..., 1:]
    q, r = linalg.qr(tall)
    yield "Q R", times(q, r.triu()), tall
    yield "Q* Q", times(q.mH, q) + 1, eye(r) + 1
    reflectors, scales = torch.geqrf(a)
    yield "householder_product", times(linalg.householder_product(reflectors, scales), reflectors.triu()), a
    yield "ormqr", torch.ormqr(reflectors, scales, reflectors.triu()), a


def least_squares(a: Tensor) -> Pairs:
    tall = a[..., 1:]
    for driver in ("gels", "gelsy", "gelsd", "gelss") if a.device.type == "cpu" else ("gels",):
        solution = linalg.lstsq(tall, sides(a), driver=driver).solution
        yield f"the normal equations of {driver}", times(tall.mH, tall, solution), times(tall.mH, sides(a))


def svd(a: Tensor) -> Pairs:
    for matrix in (a, a[..., 1:], a[..., :2, :]):
        u, s, vh = linalg.svd(matrix, full_matrices=False)
        yield "U S V*", times(u * s.unsqueeze(-2), vh), matrix
        yield "U* U", times(u.mH, u) + 1, eye(u) + 1
        yield "V* V", times(vh, vh.mH) + 1, eye(u) + 1
        yield "svdvals", linalg.svdvals(matrix), s.abs().sort(descending=True).values
    yield "pinv", times(a, linalg.pinv(a), a), a


def eigh(a: Tensor) -> Pairs:
    a = a + a.mH
    values, vectors = linalg.eigh(a)
    yield "V w V*", times(vectors * values.unsqueeze(-2), vectors.mH), a
    yield "V* V", times(vectors.mH, vectors) + 1, eye(a) + 1
    yield "eigvalsh", linalg.eigvalsh(a, "U"), values.sort().values


def eig(a: Tensor) -> Pairs:
    values, vectors = linalg.eig(a)
    yield "A V", times(a, vectors), vectors * values.unsqueeze(-2)
    yield "the eigenvectors' lengths", total(wide(vectors).abs() ** 2, -2), torch.ones(*a.shape[:-2], 1, a.shape[-1])
    squares = total(wide(linalg.eigvals(a)) ** 2, -1)
    yield "the trace of the square", squares, total(times(a, a).diagonal(0, -2, -1), -1)


def exponential(a: Tensor) -> Pairs:
    a = a / 16
    series = term = wide(eye(a))
    for order in range(1, 14):
        term = times(term, a) / order
        series = series + term
    yield "matrix_exp", linalg.matrix_exp(a), series


IDENTITIES = [lu, solve, determinant, triangular, cholesky, ldl, qr, least_squares, svd, eigh, eig, exponential]
