"""LAPACK and BLAS. Factors and solutions are checked with products that do not use BLAS."""

from __future__ import annotations

import pytest
import torch
from support.compare import assert_close
from support.definitions import product
from support.dtypes import BLAS, name_dtype
from support.features import need
from support.layouts import lay_out, threads
from support.operators import Draw
from support.processes import run_program
from tables.linalg import IDENTITIES, Identity, check_identity
from torch import linalg

each_identity = pytest.mark.parametrize("identity", IDENTITIES, ids=lambda identity: identity.__name__)
each_dtype = pytest.mark.parametrize("dtype", BLAS, ids=name_dtype)


@each_identity
def test_small(identity: Identity) -> None:
    need("lapack")
    for shape, layout in (((3, 3), "contiguous"), ((2, 9, 9), "strided"), ((8, 8), "transposed")):
        check_identity(identity, shape, layout)


@each_identity
def test_blocked(identity: Identity) -> None:
    """Check sizes at which LAPACK uses its blocked and divide-and-conquer algorithms."""
    need("lapack")
    with threads(4):
        check_identity(identity, (70, 70), "contiguous")


@pytest.mark.parametrize("kind", ["lu", "others"])
@pytest.mark.parametrize("blas", ["mkl" if torch.backends.mkl.is_available() else "blas"])
def test_batch_of_large_matrices_on_threads(blas: str, kind: str) -> None:
    """PyTorch splits a batch between its threads, and at this size LAPACK starts more threads inside them."""
    need("lapack")
    assert "all are solved" in run_program("solve_batches.py", 2, kind)


@each_dtype
def test_products_of_every_tiny_size(dtype: torch.dtype) -> None:
    # Libraries have a kernel for each small size, and for each operand being transposed or conjugated.
    values = Draw(dtype)(2, 9, 9)
    wide = values.to(torch.complex128)
    for inner in (1, 2, 3, 8, 9):
        wanted = product(wide[0, :, :inner], wide[1, :inner])
        a, b = values[0, :, :inner], values[1, :inner]
        for left, right in ((a, b), (a.mH.contiguous().mH, b), (a, b.mH.contiguous().mH)):
            for rows in range(1, 10):
                for columns in range(1, 10):
                    error = (left[:rows] @ right[:, :columns] - wanted[:rows, :columns]).abs().max().item()
                    assert error < 64 * inner * torch.finfo(dtype).eps, f"{rows} x {inner} times {inner} x {columns}"


@each_dtype
@pytest.mark.parametrize("count", [1, 4])
def test_blocked_product(dtype: torch.dtype, count: int) -> None:
    """Check a product that is larger than BLAS's panels in all three sizes. A few vectors probe the result."""
    draw = Draw(dtype)
    a, b, probes = draw(403, 531), draw(531, 397), draw(397, 2).to(torch.complex128)
    wanted = product(a.to(probes.dtype), product(b.to(probes.dtype), probes))
    with threads(count):
        for layout in ("contiguous", "transposed"):
            result = lay_out(a, layout) @ b
            assert_close(product(result.to(probes.dtype), probes).to(torch.result_type(a, 1j)), wanted, layout, 531)


@pytest.mark.parametrize(
    "function",
    [linalg.inv, linalg.det, linalg.svdvals, linalg.matrix_exp, lambda a: linalg.solve(a, a.mT),
     lambda a: linalg.qr(a).R, lambda a: linalg.cholesky(a @ a.mH), lambda a: linalg.eigvalsh(a + a.mH)],
    ids=["inv", "det", "svdvals", "matrix_exp", "solve", "qr", "cholesky", "eigvalsh"],
)  # fmt: skip
def test_gradient(function: Identity) -> None:
    need("lapack")
    for dtype in (torch.float64, torch.complex128):
        matrix = Draw(dtype)(3, 3) / 2 + 2 * torch.eye(3)
        assert torch.autograd.gradcheck(function, matrix.requires_grad_(), check_forward_ad=True, fast_mode=True)
