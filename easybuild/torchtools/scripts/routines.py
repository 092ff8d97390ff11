"""Checks each BLAS and LAPACK routine directly, without PyTorch's code. A check yields (actual, expected) pairs."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .fortran import (
    Matrix,
    MissingRoutine,
    Precision,
    adjoint,
    find_routine,
    integers,
    plus,
    scaled_columns,
    times,
    transposed,
    unit_lower,
    upper,
)

# Small sizes have special kernels. At the largest, LAPACK uses its blocked and divide-and-conquer algorithms.
_SIZES = (3, 9, 70)
_WORK = 80_000
_ALLOWED_EPSILONS = 100


def gemm(p: Precision, name: str, n: int) -> Iterator[Any]:
    tiny = itertools.product(range(1, 10), range(1, 10), (1, 2, 3, 8, 9))
    for rows, columns, inner in tiny if n == _SIZES[0] else [(n, n - 1, n + 1)]:
        a, b, c = p.draw(rows, inner), p.draw(inner, columns), p.draw(rows, columns)
        wanted = plus(times(a, b), c)
        for (flip_a, left), (flip_b, right) in itertools.product(*([("N", x), ("C", adjoint(x))] for x in (a, b))):
            result, operands = p.array(c), (p.array(left), len(left[0]), p.array(right), len(right[0]))
            p.call(name, flip_a, flip_b, rows, columns, inner, 1.0, *operands, 1.0, result, rows)
            yield p.read(result, rows, columns), wanted


def gemv(p: Precision, name: str, n: int) -> Iterator[Any]:
    a, x = p.draw(n, n), p.draw(n, 1)
    for flip, matrix in (("N", a), ("T", transposed(a))):
        result = p.array(x)
        p.call(name, flip, n, n, 1.0, p.array(a), n, p.array(x), 1, 1.0, result, 1)
        yield p.read(result, n), plus(times(matrix, x), x)


def dot(p: Precision, name: str, n: int) -> Iterator[Any]:
    x, y = p.draw(n, 1, n), p.draw(n, 1, n)
    wanted = times(adjoint(x) if name == "dotc" else transposed(x), y)
    if name == "dot":
        yield [[p.call(name, n, p.array(x), 1, p.array(y), 1, result=p.real)]], wanted
        return
    # PyTorch prefers C's interface, as Fortran compilers disagree on how such a result is returned.
    routine, result = find_routine(name_symbol(p.letter, name)), p.empty(1)
    routine.restype = p.real
    returned = routine(n, p.array(x), 1, p.array(y), 1, result)
    yield p.read(result, 1) if p.is_complex else [[returned]], wanted


def vector_update(p: Precision, name: str, n: int) -> Iterator[Any]:
    x = p.draw(n, 1)
    result = p.array(x)
    p.call(name, n, *((1.5,) if name == "scal" else (0.5, p.array(x), 1)), result, 1)
    yield p.read(result, n), plus(x, x, 0.5)


def trsm(p: Precision, name: str, n: int) -> Iterator[Any]:
    a, b = upper(p.draw(n, n, n)), p.draw(n, n)
    for side in "LR":
        x = p.array(b)
        p.call(name, side, "U", "N", "N", n, n, 1.0, p.array(a), n, x, n)
        yield times(a, p.read(x, n, n)) if side == "L" else times(p.read(x, n, n), a), b


def _lapack(p: Precision, name: str, *arguments: Any) -> None:
    p.call(name, *arguments, integers(1))


def _work(p: Precision) -> tuple[Any, int]:
    return p.empty(_WORK), _WORK


def _real_work(p: Precision) -> list[Any]:
    return [p.empty(_WORK)] if p.is_complex else []


def lu(p: Precision, name: str, n: int) -> Iterator[Any]:
    a, b = p.draw(n, n, n)[::-1], p.draw(n, 2)
    factors, pivots, x = p.array(a), integers(n), p.array(b)
    _lapack(p, "getrf", n, n, factors, n, pivots)
    if name == "getrs":
        _lapack(p, name, "N", n, 2, factors, n, pivots, x, n)
        yield times(a, p.read(x, n, 2)), b
    else:
        rows = transposed(a)
        for row, pivot in enumerate(pivots):
            rows[row], rows[(pivot - 1) % n] = rows[(pivot - 1) % n], rows[row]
        yield times(unit_lower(p.read(factors, n, n)), upper(p.read(factors, n, n))), transposed(rows)


def cholesky(p: Precision, name: str, n: int) -> Iterator[Any]:
    half, b = p.draw(n, n, n), p.draw(n, 2)
    a = plus(half, adjoint(half))
    factor, x = p.array(a), p.array(b)
    _lapack(p, "potrf", "U", n, factor, n)
    if name == "potrs":
        _lapack(p, name, "U", n, 2, factor, n, x, n)
        yield times(a, p.read(x, n, 2)), b
    elif name == "potri":
        _lapack(p, name, "U", n, factor, n)
        # The upper half of the inverse is stored. Only its last column and its first row are complete.
        inverse = p.read(factor, n, n)
        yield times(a, [inverse[-1], adjoint(inverse)[0]]), [[0.0] * (n - 1) + [1.0], [1.0] + [0.0] * (n - 1)]
    else:
        yield times(adjoint(upper(p.read(factor, n, n))), upper(p.read(factor, n, n))), a


def ldl(p: Precision, name: str, n: int) -> Iterator[Any]:
    mirrored = adjoint if name.startswith("he") else transposed
    half, b = p.draw(n, n, n), p.draw(n, 2)
    a = plus(half, mirrored(half))
    factors, pivots, x = p.array(a), integers(n), p.array(b)
    _lapack(p, f"{name[:2]}trf", "L", n, factors, n, pivots, *_work(p))
    if name.endswith("trs"):
        _lapack(p, name, "L", n, 2, factors, n, pivots, x, n)
        yield times(a, p.read(x, n, 2)), b
    else:
        # The diagonal dominates, so nothing was pivoted.
        packed = p.read(factors, n, n)
        lower = unit_lower(packed)
        yield times(scaled_columns(lower, map(operator.getitem, packed, range(n))), mirrored(lower)), a


def qr(p: Precision, name: str, n: int) -> Iterator[Any]:
    a = p.draw(n, n, 1)
    packed, scales = p.array(a), p.empty(n)
    _lapack(p, "geqrf", n, n, packed, n, scales, *_work(p))
    r = upper(p.read(packed, n, n))
    if name == "geqrf":
        yield times(adjoint(r), r), times(adjoint(a), a)
    elif name.endswith("gqr"):
        _lapack(p, name, n, n, n, packed, n, scales, *_work(p))
        yield times(p.read(packed, n, n), r), a
    else:
        product = p.array(r)
        _lapack(p, name, "L", "N", n, n, n, packed, n, scales, product, n, *_work(p))
        yield p.read(product, n, n), a


def least_squares(p: Precision, name: str, n: int) -> Iterator[Any]:
    a, b = p.draw(n, n, n), p.draw(n, 2)
    x = p.array(b)
    problem = (n, n, 2, p.array(a), n, x, n)
    if name == "gels":
        _lapack(p, name, "N", *problem, *_work(p))
    else:
        rank = (integers(n) if name == "gelsy" else p.empty(n), 1e-5, integers(1))
        integer_work = [integers(_WORK)] if name == "gelsd" else []
        _lapack(p, name, *problem, *rank, *_work(p), *_real_work(p), *integer_work)
    yield times(a, p.read(x, n, 2)), b


def eigh(p: Precision, name: str, n: int) -> Iterator[Any]:
    half = p.draw(n, n)
    a = plus(half, adjoint(half))
    vectors, values = p.array(a), p.empty(n)
    real_work = _work(p) if p.is_complex else ()
    _lapack(p, name, "V", "U", n, vectors, n, values, *_work(p), *real_work, integers(_WORK), _WORK)
    yield times(scaled_columns(p.read(vectors, n, n), values), adjoint(p.read(vectors, n, n))), a


def svd(p: Precision, name: str, n: int) -> Iterator[Any]:
    a = p.draw(n, n)
    values, u, vh = p.empty(n), p.empty(n * n), p.empty(n * n)
    _lapack(p, name, "S", n, n, p.array(a), n, values, u, n, vh, n, *_work(p), *_real_work(p), integers(_WORK))
    yield times(scaled_columns(p.read(u, n, n), values), p.read(vh, n, n)), a


def eig(p: Precision, name: str, n: int) -> Iterator[Any]:
    # With such widely spread diagonal entries, a real matrix has real eigenvalues.
    a = [[x / n + (i + 1 if i == j else 0) for i, x in enumerate(column)] for j, column in enumerate(p.draw(n, n))]
    values, vectors = p.empty(n), p.empty(n * n)
    imaginary_parts = [] if p.is_complex else [p.empty(n)]
    outputs = (values, *imaginary_parts, p.empty(1), 1, vectors, n)
    _lapack(p, name, "N", "V", n, p.array(a), n, *outputs, *_work(p), *_real_work(p))
    yield times(a, p.read(vectors, n, n)), scaled_columns(p.read(vectors, n, n), p.read(values, n)[0])


class Routine(NamedTuple):
    check: Callable[[Precision, str, int], Iterator[Any]]
    # What the routine computes, in the plural.
    computes: str
    # A pattern for the operators that use the routine, directly or not. Empty for BLAS, which all of them use.
    used_by: str = ""
    letters: str = "sdcz"


_LU = "lu|solve|inv|det|matrix_exp"
_QR = "qr|householder|lstsq|svd|eig|pinv"
# Each routine is listed after the routines that it may call.
ROUTINES = {
    "gemm": Routine(gemm, "matrix products"),
    "gemv": Routine(gemv, "products of a matrix and a vector"),
    **dict.fromkeys(("dot", "cblas_dot"), Routine(dot, "dot products", letters="sd")),
    **dict.fromkeys(("dotu", "dotc"), Routine(dot, "dot products", letters="cz")),
    "scal": Routine(vector_update, "multiples of a vector"),
    "axpy": Routine(vector_update, "sums of vectors"),
    "trsm": Routine(trsm, "triangular solutions"),
    "getrf": Routine(lu, "LU factorisations", _LU),
    "getrs": Routine(lu, "solutions from LU factors", _LU),
    "potrf": Routine(cholesky, "Cholesky factorisations", "cholesky"),
    "potrs": Routine(cholesky, "solutions from Cholesky factors", "cholesky_solve"),
    "potri": Routine(cholesky, "inverses from Cholesky factors", "cholesky_inverse"),
    "sytrf": Routine(ldl, "LDL factorisations", "ldl"),
    "hetrf": Routine(ldl, "LDL factorisations", "ldl", "cz"),
    "sytrs": Routine(ldl, "solutions from LDL factors", "ldl_solve"),
    "hetrs": Routine(ldl, "solutions from LDL factors", "ldl_solve", "cz"),
    "geqrf": Routine(qr, "QR factorisations", _QR),
    "orgqr": Routine(qr, "Q factors", _QR, "sd"),
    "ungqr": Routine(qr, "Q factors", _QR, "cz"),
    "ormqr": Routine(qr, "products with a Q factor", _QR, "sd"),
    "unmqr": Routine(qr, "products with a Q factor", _QR, "cz"),
    **dict.fromkeys(("gels", "gelsy", "gelsd", "gelss"), Routine(least_squares, "least-squares solutions", "lstsq")),
    "syevd": Routine(eigh, "symmetric eigendecompositions", "eigh|pinv", "sd"),
    "heevd": Routine(eigh, "Hermitian eigendecompositions", "eigh|pinv", "cz"),
    "gesdd": Routine(svd, "singular value decompositions", "svd|pinv"),
    "geev": Routine(eig, "eigendecompositions", "eig(?!h)"),
}


def name_symbol(letter: str, name: str) -> str:
    if name == "cblas_dot":
        return f"cblas_{letter}dot"
    return f"cblas_{letter}{name}_sub" if name in ("dotu", "dotc") else f"{letter}{name}_"


def find_error(letter: str, name: str) -> str:
    """Describe the first wrong result of a routine. Return "" if all are right, or if it cannot be called."""
    p = Precision(letter)
    try:
        for n in _SIZES:
            for actual, wanted in ROUTINES[name].check(p, name, n):
                if error := _compare(actual, wanted, _ALLOWED_EPSILONS * math.sqrt(n) * p.epsilon):
                    return f"at size {len(wanted[0])} x {len(wanted)}, {error}"
    except MissingRoutine:
        pass
    return ""


def _compare(actual: Matrix, wanted: Matrix, tolerance: float) -> str:
    allowed = tolerance * max(1.0, *(abs(value) for column in wanted for value in column))
    pairs = zip(itertools.chain(*actual), itertools.chain(*wanted))
    return next((f"{one:.9g} should be {other:.9g}" for one, other in pairs if not abs(one - other) <= allowed), "")
