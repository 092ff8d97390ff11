"""The products that NumPy passes to BLAS. Small integers make every sum exact, in any order of summation."""

import itertools
import time

import numpy as np
import pytest

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
# Kernels differ for tiny sizes, for partial vectors, and for sizes that are split into blocks.
SIZES = [*itertools.product((1, 2, 3, 5, 8, 9), repeat=3), (17, 33, 15), (64, 64, 64), (65, 31, 129), (260, 390, 140)]


def whole_numbers(dtype, *shape):
    real, imaginary = np.random.default_rng(shape).integers(1, 9, (2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def check(what, actual, subscripts, *operands):
    # Without `optimize`, einsum does not use BLAS.
    wrong = np.count_nonzero(actual != np.einsum(subscripts, *operands, optimize=False))
    assert not wrong, f"{what} of shapes {[each.shape for each in operands]}: {wrong} elements are wrong"


@DTYPES
def test_matrix_products_are_exact(dtype):
    for (rows, inner, columns), orders in itertools.product(SIZES, itertools.product("CF", repeat=2)):
        a, b = whole_numbers(dtype, rows, inner).copy(orders[0]), whole_numbers(dtype, inner, columns).copy(orders[1])
        check("gemm", a @ b, "ij,jk", a, b)


@DTYPES
def test_products_with_the_transpose_are_exact(dtype):
    for rows, inner, _ in SIZES:
        a = whole_numbers(dtype, rows, inner)
        check("syrk", a @ a.T, "ij,kj", a, a)


@DTYPES
def test_products_with_a_vector_are_exact(dtype):
    for rows, inner, _ in SIZES:
        a, x, y = whole_numbers(dtype, rows, inner), whole_numbers(dtype, inner), whole_numbers(dtype, rows)
        check("gemv", a @ x, "ij,j", a, x)
        check("gemv", y @ a, "i,ij", y, a)


@DTYPES
def test_dot_products_are_exact(dtype):
    for size in (*range(2, 70), 1000, 20_001):
        x, y = whole_numbers(dtype, 2, size)
        check("dot", np.dot(x, y), "i,i", x, y)
        check("dot", np.vdot(x[::2], y[::2]), "i,i", x[::2].conj(), y[::2])


def time_against_plain_loops(clock):
    def best(work):
        def once():
            start = clock()
            work()
            return clock() - start

        return min(once() for _ in range(5))

    a, b = whole_numbers("float64", 2, 600, 600)
    return best(lambda: a @ b) / best(lambda: np.einsum("ij,jk", a, b, optimize=False))


def test_products_are_fast():
    """A tuned BLAS takes about a fifth of the time of NumPy's own loops, and the reference BLAS longer than they do."""
    ratio = time_against_plain_loops(time.process_time)
    assert ratio < 0.8, f"a product takes {ratio:.1f} times as long as without BLAS"


def test_threads_are_fast():
    """Competing threads slow a product by a factor of 100. A busy machine slows it much less."""
    ratio = time_against_plain_loops(time.perf_counter)
    assert ratio < 5, f"on several threads, a product takes {ratio:.1f} times as long as without BLAS"
