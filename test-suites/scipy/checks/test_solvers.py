"""LAPACK, SuperLU and ARPACK in each precision, at a size where they work in blocks."""

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

SIZE = 150


@pytest.fixture(params=["float32", "float64", "complex64", "complex128"])
def a(request):
    real, imaginary = np.random.default_rng(0).uniform(-1, 1, (2, SIZE, SIZE))
    noise = real + 1j * imaginary if "complex" in request.param else real
    # The spread of the diagonal keeps the eigenvalues apart.
    return (noise + np.diag(np.geomspace(30, 300, SIZE))).astype(request.param)


def check_product(left, right, expected):
    product = np.einsum("ij,jk", left.astype(complex), right.astype(complex), optimize=False)
    np.testing.assert_allclose(product, expected, rtol=0, atol=1000 * np.finfo(left.dtype).eps * abs(expected).max())


def test_solve(a):
    check_product(a[::-1], linalg.solve(a[::-1], a), a)


def test_cholesky(a):
    factor = linalg.cholesky(a + a.conj().T, lower=True)
    check_product(factor, factor.conj().T, a + a.conj().T)


def test_qr(a):
    check_product(*linalg.qr(a), a)


def test_singular_values(a):
    u, values, vh = linalg.svd(a)
    check_product(u * values, vh, a)


def test_hermitian_eigenvalues(a):
    values, vectors = linalg.eigh(a + a.conj().T)
    check_product(a + a.conj().T, vectors, vectors * values)


def test_schur(a):
    triangle, vectors = linalg.schur(a)
    check_product(a, vectors, np.einsum("ij,jk", vectors, triangle, optimize=False))


def test_sparse_lu(a):
    check_product(a, sparse_linalg.splu(sparse.csc_matrix(a)).solve(a.T.copy()), a.T)


def test_sparse_eigenvalues(a):
    values, vectors = sparse_linalg.eigs(sparse.csr_matrix(a), k=3, v0=a[0])
    check_product(a, vectors, vectors * values)
