"""Usage: blas.py KIND FOLDER...

Checks BLAS and LAPACK. Products of small whole numbers are exact, so Python's integers are their reference. That of
LAPACK is a chosen solution, or a formula.
"""

import ctypes
import glob
import math
import os
import random
import sys

FILES = {
    "openblas": ["libopenblas.so", "libopenblas.so.0"],
    "blis": ["libblis.so", "libblis-mt.so"],
    "flexiblas": ["libflexiblas.so", "libflexiblas.so.3"],
    "mkl": ["libmkl_rt.so"],
}
REAL_BACKENDS = ("OPENBLAS", "BLIS", "IMKL", "AOCLMINBLAS", "NVPL")
TYPES = {"s": ctypes.c_float, "d": ctypes.c_double, "c": ctypes.c_float, "z": ctypes.c_double}
# Small, odd and large sizes take different code, and only large ones take several threads.
SHAPES = [(1, 1, 1), (5, 3, 7), (33, 65, 17), (203, 157, 190)]
draw = random.Random(1)


def fail(summary, detail):
    sys.exit(f"{detail}\nFAULT: {summary}")


def open_library(kind, folders):
    patterns = [os.path.join(top, lib, name) for top in folders for lib in ("lib*", "lib/*") for name in FILES[kind]]
    paths = [path for pattern in patterns for path in sorted(glob.glob(pattern)) if "ia32" not in path]
    if not paths:
        print(f"NOT TESTED: the module has no {FILES[kind][0]}")
        sys.exit(77)
    if kind == "mkl":
        try:
            ctypes.CDLL("libiomp5.so", ctypes.RTLD_GLOBAL)
        except OSError:
            # That runtime comes with Intel's compilers, which need not be loaded.
            os.environ.setdefault("MKL_THREADING_LAYER", "SEQUENTIAL")
    return ctypes.CDLL(paths[0], ctypes.RTLD_GLOBAL)


def call(name, *arguments):
    """Call a routine as Fortran does. A 64-bit integer also serves a library that reads its lower half."""
    words = [ctypes.byref(ctypes.c_int64(each)) if isinstance(each, int) else each for each in arguments]
    lengths = [ctypes.c_size_t(1) for each in arguments if isinstance(each, bytes)]
    return getattr(library, f"{name}_")(*words, *lengths)


def pack(letter, values):
    if letter in "cz":
        values = [part for value in values for part in (value.real, value.imag)]
    return (TYPES[letter] * len(values))(*values)


def unpack(letter, array):
    return list(map(complex, array[::2], array[1::2])) if letter in "cz" else list(array)


def draw_values(letter, count):
    values = [int(draw.random() * 7) - 3 for _ in range(count)]
    return [complex(value, int(draw.random() * 5) - 2) for value in values] if letter in "cz" else values


def apply(matrix, rows, vector, is_transposed=False):
    """Return the product of a matrix that is stored by columns, or of its transpose, with a vector."""
    if is_transposed:
        lines = (matrix[start : start + rows] for start in range(0, len(matrix), rows))
    else:
        lines = (matrix[row::rows] for row in range(rows))
    return [sum(one * other for one, other in zip(line, vector)) for line in lines]


def check_products(letter):
    one, zero = pack(letter, [1]), pack(letter, [0])
    for m, n, k in SHAPES:
        a, b = draw_values(letter, m * k), draw_values(letter, k * n)
        # With these weights, a wrong element of the product changes its row's sum.
        weights = list(range(1, n + 1))
        for first, second in ("NN", "TN", "NT"):
            rows_a, rows_b, c = m if first == "N" else k, k if second == "N" else n, pack(letter, [0] * (m * n))
            factors = (pack(letter, a), rows_a, pack(letter, b), rows_b)
            call(f"{letter}gemm", first.encode(), second.encode(), m, n, k, one, *factors, zero, c, m)
            expected = apply(a, rows_a, apply(b, rows_b, weights, second == "T"), first == "T")
            if apply(unpack(letter, c), m, weights) != expected:
                fail("BLAS gives wrong results.", f"{letter}gemm {first}{second} is wrong for m={m}, n={n}, k={k}.")
        x, y = draw_values(letter, k), pack(letter, [0] * m)
        call(f"{letter}gemv", b"N", m, k, one, pack(letter, a), m, pack(letter, x), 1, zero, y, 1)
        if unpack(letter, y) != apply(a, m, x):
            fail("BLAS gives wrong results.", f"{letter}gemv is wrong for m={m}, n={k}.")


def check_vectors():
    library.ddot_.restype = library.dnrm2_.restype = ctypes.c_double
    for n in (1, 37, 20011):
        x, y = draw_values("d", n), draw_values("d", n)
        total = pack("d", y)
        call("daxpy", n, pack("d", [2]), pack("d", x), 1, total, 1)
        norm = math.sqrt(sum(each * each for each in x))
        for name, is_right in (
            ("daxpy", list(total) == [2 * one + other for one, other in zip(x, y)]),
            ("ddot", call("ddot", n, pack("d", x), 1, pack("d", y), 1) == apply(x, 1, y)[0]),
            ("dnrm2", math.isclose(call("dnrm2", n, pack("d", x), 1), norm, rel_tol=1e-11)),
        ):
            if not is_right:
                fail("BLAS gives wrong results.", f"{name} is wrong for n={n}.")


def compare(name, n, info, found, expected):
    if info[0] or not all(abs(one - other) < 1e-9 for one, other in zip(found, expected)):
        fail("LAPACK gives wrong results.", f"{name} is wrong for n={n}; its info is {info[0]}.")


def check_lapack(n):
    info, pivots, space = (ctypes.c_int64 * 1)(), (ctypes.c_int64 * n)(), pack("d", [0] * (100 * n))
    matrix, solution = draw_values("d", n * n), draw_values("d", n)
    for row in range(n):
        matrix[row * (n + 1)] = 4 * n
    side = pack("d", apply(matrix, n, solution))
    call("dgesv", n, 1, pack("d", matrix), n, pivots, side, n, info)
    compare("dgesv", n, info, side, solution)
    # The matrix min(i, j) has a Cholesky factor of ones, and eigenvalues with a formula.
    matrix = [min(row, column) + 1 for column in range(n) for row in range(n)]
    factor = pack("d", matrix)
    call("dpotrf", b"L", n, factor, n, info)
    lower = [factor[column * n + row] for column in range(n) for row in range(column, n)]
    compare("dpotrf", n, info, lower, [1] * len(lower))
    expected = [1 / (2 * math.sin((2 * k - 1) * math.pi / (4 * n + 2))) ** 2 for k in range(1, n + 1)]
    values = pack("d", [0] * n)
    call("dsyev", b"V", b"L", n, pack("d", matrix), n, values, space, len(space), info)
    compare("dsyev", n, info, [one / other for one, other in zip(values, reversed(expected))], [1] * n)
    call("dgesvd", b"N", b"N", n, n, pack("d", matrix), n, values, space, 1, space, 1, space, len(space), info)
    compare("dgesvd", n, info, [one / other for one, other in zip(values, expected)], [1] * n)


def check_backend():
    name = ctypes.create_string_buffer(200)
    library.flexiblas_current_backend(name, ctypes.c_size_t(len(name)))
    backend = name.value.decode().upper()
    has_real_one = any(f"EBROOT{each}" in os.environ for each in REAL_BACKENDS)
    if "FALLBACK" in backend or (backend == "NETLIB" and has_real_one and "FLEXIBLAS" not in os.environ):
        fail("FlexiBLAS does not use its real backend, but the slow reference BLAS.", f"Its backend is {backend}.")


kind = sys.argv[1]
library = open_library(kind, [each for each in sys.argv[2:] if each])
if kind == "flexiblas":
    check_backend()
for letter in TYPES:
    check_products(letter)
check_vectors()
# BLIS has no LAPACK, and OpenBLAS can be built without it.
if hasattr(library, "dgesvd_"):
    for size in (3, 150):
        check_lapack(size)
