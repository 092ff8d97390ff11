"""The BLAS that SciPy uses, which may differ from NumPy's. Small integers make every sum exact."""

import itertools

import numpy as np
import pytest
from scipy.linalg import get_blas_funcs

SIZES = [*itertools.product((1, 2, 5, 9), repeat=3), (17, 33, 15), (65, 31, 129), (260, 390, 140)]


@pytest.fixture(params=["float32", "float64", "complex64", "complex128"])
def operands(request):
    def draw(*shape):
        real, imaginary = np.random.default_rng(shape).integers(1, 9, (2, *shape))
        return (real + 1j * imaginary if "complex" in request.param else real).astype(request.param)

    return [(draw(rows, inner), draw(inner, columns)) for rows, inner, columns in SIZES]


def check(routine, arguments, subscripts, *factors):
    # Without `optimize`, einsum does not use BLAS.
    actual = get_blas_funcs(routine, factors)(*arguments)
    wrong = np.count_nonzero(actual != np.einsum(subscripts, *factors, optimize=False))
    assert not wrong, f"{routine} of shapes {[each.shape for each in factors]}: {wrong} elements are wrong"


def test_matrix_products_are_exact(operands):
    for a, b in operands:
        check("gemm", (1, a, b), "ij,jk", a, b)


def test_products_with_a_vector_are_exact(operands):
    for a, b in operands:
        check("gemv", (1, a, b[:, 0]), "ij,j", a, b[:, 0])


def test_dot_products_are_exact(operands):
    """Fortran compilers disagree on how a complex or single-precision result is returned."""
    for a, b in operands:
        check("dotu", (a[0], b[:, 0]), "i,i", a[0], b[:, 0])
        check("dotc", (a[0], b[:, 0]), "i,i", a[0].conj(), b[:, 0])
