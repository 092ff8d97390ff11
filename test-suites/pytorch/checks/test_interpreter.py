"""A new interpreter imports this torch, works and exits cleanly. The runner's own processes never exit normally."""

import functools
from collections.abc import Callable

import pytest
import torch
from support import features
from support.processes import run_program


@functools.cache
def session_output() -> str:
    return run_program("short_session.py", *filter(features.is_usable, ("profiler", "numpy")))


def test_session_ends_cleanly() -> None:
    output = session_output()
    assert f"finished with {torch.__file__}" in output
    for complaint in ("Traceback", "Exception ignored", "OMP: Error"):
        assert complaint not in output


def test_complex_dot_with_numpy_imported_first() -> None:
    # The import order decides which BLAS torch uses, and libraries return complex numbers in different ways.
    assert "complex dot: (5-2j)" in session_output()


@pytest.mark.parametrize(
    "error, action",
    [
        (RuntimeError, lambda: torch.ones(2, 3) @ torch.ones(2, 3)),
        (IndexError, lambda: torch.ones(2)[5]),
        (TypeError, lambda: torch.add("one", "two")),
        (RuntimeError, lambda: torch.ones(2, requires_grad=True).mul(2).backward()),
        (NotImplementedError, lambda: torch.ones(2, device="meta").cpu()),
    ],
    ids=["shapes", "index", "arguments", "autograd", "dispatcher"],
)
def test_cpp_exception_reaches_python(error: type[Exception], action: Callable[[], object]) -> None:
    with pytest.raises(error):
        action()
