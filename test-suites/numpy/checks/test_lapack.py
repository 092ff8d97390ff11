"""Factorisations at sizes where LAPACK works in blocks, which NumPy's own tests rarely use."""

import numpy as np
import pytest


@pytest.fixture(params=[f"{kind}-{size}" for kind in ("real", "complex") for size in (7, 150)])
def a(request):
    """NumPy calls only the routines for double precision."""
    kind, size = request.param.split("-")
    real, imaginary = np.random.default_rng(0).uniform(-1, 1, (2, int(size), int(size)))
    return (real + 1j * imaginary if kind == "complex" else real) + 2 * np.sqrt(int(size)) * np.eye(int(size))[::-1]


def check_product(left, right, expected):
    product = np.einsum("ij,jk", left, right, optimize=False)
    np.testing.assert_allclose(product, expected, rtol=0, atol=1e-10 * abs(expected).max())


def test_solve(a):
    check_product(a, np.linalg.solve(a, a.T), a.T)


def test_least_squares(a):
    check_product(a, np.linalg.lstsq(a, a.T, rcond=None)[0], a.T)


def test_cholesky(a):
    positive = np.einsum("ij,kj", a, a.conj(), optimize=False)
    factor = np.linalg.cholesky(positive)
    check_product(factor, factor.conj().T, positive)


def test_qr(a):
    check_product(*np.linalg.qr(a), a)


def test_singular_values(a):
    u, values, vh = np.linalg.svd(a)
    check_product(u * values, vh, a)


def test_hermitian_eigenvalues(a):
    values, vectors = np.linalg.eigh(a + a.conj().T)
    check_product(vectors * values, vectors.conj().T, a + a.conj().T)


def test_eigenvalues(a):
    values, vectors = np.linalg.eig(a)
    check_product(a, vectors, vectors * values)
