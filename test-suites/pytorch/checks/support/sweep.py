"""Run an operator over dtypes, shapes, layouts and thread counts: forward, in place, with out= and backward."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pytest
import torch
from torch import Tensor

from support import features
from support.batching import Claim, check_claims, queue_claims
from support.calls import Call, as_tuple, compute_gradients, run_other_forms
from support.compare import Expected
from support.dtypes import FLOATS, HALVES, SINGLE_DOUBLE, name_dtype
from support.kernels import need_kernels
from support.layouts import LAYOUTS, differs_from_contiguous, lay_out, threads

UNIMPLEMENTED = re.compile(r"not implemented for|[Uu]nsupported (dtype|datatype)|not support|only supports?")
OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED")
# Some kernels have only a private name, which any release may remove.
PRIVATE_IS_MISSING = re.compile(r"module 'torch' has no attribute '_")
# Defects of the CPU kernels in 2.1 that are fixed in 2.6. These dtypes are skipped for versions before 2.6.
OLD_DEFECTS = {
    "sinc": HALVES,  # multiplies by pi in 16 bits
    "lstm": (torch.bfloat16,),  # goes to oneDNN even on a processor for which that has no such kernel
    "resize_bytes.bicubic": (torch.uint8,),  # is up to three steps off beside the edges
    "any.outer": (torch.uint8,),  # gives the bitwise or, and not 1
    **dict.fromkeys(("sum", "sum.all", "sum.channels"), HALVES),  # strided rows add up in 16 bits
}


class Setting(NamedTuple):
    shape: tuple[int, ...]
    layouts: Sequence[str] = ("contiguous",)
    threads: int | None = None


# Vectors hold 2 to 64 elements and loops take two at a time: with a tail, whole vectors, and less than one.
WITH_TAIL = Setting((2, 6, 7, 19), LAYOUTS)
WHOLE_VECTORS = Setting((2, 16, 4, 16), ("contiguous", "channels_last"), threads=4)
TINY = Setting((1, 2, 2, 3))
SMALLEST = Setting((1, 2, 1, 1))
# Kernels start threads above 32768 elements. This is enough for four, which cannot share it evenly.
LARGE_SHAPE = (3, 38, 35, 33)
LARGE = (
    Setting(LARGE_SHAPE, ("contiguous", "strided", "channels_last"), threads=4),
    Setting(LARGE_SHAPE, threads=1),
)


@dataclass(frozen=True)
class Problem:
    """Inputs and their expected results."""

    inputs: list[Tensor]
    outputs: list[Expected]
    upstream: Tensor | None = None  # the gradient of the first output
    gradients: dict[int, Expected] = field(default_factory=dict)  # by position of the input
    is_pointwise: bool = False


class Row(Protocol):
    """A row of a table."""

    name: str
    call: Callable[..., Any]
    dtypes: Sequence[torch.dtype]
    needs: Sequence[str]

    def problem(self, dtype: torch.dtype, shape: tuple[int, ...]) -> Problem: ...


def over(rows: Iterable[Row]) -> Any:
    """Parametrise a check with each row."""
    return pytest.mark.parametrize("row", [pytest.param(row, id=row.name) for row in rows])


def sweep(row: Row, settings: Sequence[Setting], device: str = "cpu") -> None:
    problem = functools.cache(row.problem)
    # Change the thread count rarely: older versions start a new pool each time, whose threads spin for a while.
    for count in sorted({setting.threads for setting in settings}, key=lambda count: count or 0):
        chosen = [setting for setting in settings if setting.threads == count]
        with threads(count):
            for_each_dtype(row, functools.partial(_sweep_dtype, row, problem, chosen, device), device)


def for_each_dtype(row: Row, find_failures: Callable[[torch.dtype], list[str]], device: str = "cpu") -> None:
    features.need(*(each for each in row.needs if "::" not in each))
    need_kernels(device, *(each for each in row.needs if "::" in each))
    if isinstance(row.call, Call) and row.call.function is None:
        assert features.is_old() or row.call.name.startswith("_"), f"{row.call.name} is missing"
        pytest.skip(f"this PyTorch has no {row.call.name}")
    failures, checked, lacking = [], 0, {}
    skipped = OLD_DEFECTS.get(row.name, ()) if features.is_old() else ()
    for dtype in (dtype for dtype in row.dtypes if dtype not in skipped):
        try:
            failures += find_failures(dtype)
            checked += 1
        except AttributeError as error:
            if not PRIVATE_IS_MISSING.match(str(error)):
                raise
            pytest.skip(str(error))
        except RuntimeError as error:
            if not _may_lack_kernel(dtype, device, str(error)):
                raise AssertionError(f"{row.name} failed for {name_dtype(dtype)}: {error}") from error
            lacking[name_dtype(dtype)] = str(error).splitlines()[0]
    if failures:
        more = [f"and {len(failures) - 8} more"] if len(failures) > 8 else []
        pytest.fail("\n".join(failures[:8] + more), pytrace=False)
    if lacking and device != "cpu":
        causes = "; ".join(f"{name}: {error}" for name, error in lacking.items())
        pytest.skip(f"correct in {checked} dtype(s), but this release or card has no kernel for {causes}")
    if not checked:
        pytest.skip(f"this PyTorch has no {device} kernel for these dtypes")


def _may_lack_kernel(dtype: torch.dtype, device: str, error: str) -> bool:
    """Return True if the kernel may be missing. The tables list the dtypes of 2.6 for the CPU, and of 2.7 for CUDA."""
    is_unimplemented = bool(UNIMPLEMENTED.search(error))
    if device == "cpu":
        return is_unimplemented and features.is_old() and (dtype in HALVES or dtype.is_complex)
    if dtype in SINGLE_DOUBLE or OUT_OF_MEMORY.search(error):
        return False
    if dtype == torch.bfloat16 and torch.version.cuda and torch.cuda.get_device_capability() < (8, 0):
        return True  # These GPUs have no bfloat16, and each library has a different error message for that.
    return is_unimplemented and (not torch.version.cuda or features.torch_version() < (2, 7))


def _sweep_dtype(
    row: Row, problem_of: Callable[..., Problem], settings: Sequence[Setting], device: str, dtype: torch.dtype
) -> list[str]:
    cases, failures = [], []
    for shape, layouts, _ in settings:
        problem = problem_of(dtype, shape)
        for layout in (each for each in layouts if differs_from_contiguous(each, problem.inputs)):
            cases.append((problem, layout, queue_claims(solve(row.call, problem, layout, device), device)))
    for problem, layout, claims in cases:
        try:
            check_claims(claims)
        except AssertionError as error:
            failures.append(describe(error, row, dtype, layout, problem.inputs))
    return failures


def describe(error: Exception, row: Row, dtype: torch.dtype, layout: str, inputs: Sequence[Tensor]) -> str:
    sizes = " and ".join(str(tuple(tensor.shape)) for tensor in inputs)
    where = f"{name_dtype(dtype)}, {layout}, {sizes}, {torch.get_num_threads()} thread(s)"
    return f"{row.name} ({where}): {str(error).splitlines()[0]}"


def solve(call: Callable[..., Any], problem: Problem, layout: str, device: str = "cpu") -> Iterator[Claim]:
    """Yield the results of all forms of the call, and its gradients."""
    inputs = [lay_out(tensor, layout, device, position) for position, tensor in enumerate(problem.inputs)]
    # Run without gradients first, because inference has separate kernels.
    results = as_tuple(call(*inputs))
    yield from _pair(problem, results, "the result")
    if inputs and inputs[0].dtype in FLOATS and results[0].is_floating_point():
        assert results[0].dtype == inputs[0].dtype, f"the result is {results[0].dtype}"
    # Only elementwise kernels support any layout of out=: tril writes past the end, and bfloat16 mv is wrong.
    for what, others in run_other_forms(
        call, inputs, results, layout, layout if problem.is_pointwise else "contiguous"
    ):
        yield from _pair(problem, others, what)
    if problem.gradients:
        yield from _solve_backward(call, problem, inputs, layout, device)


def _pair(problem: Problem, results: Sequence[Tensor], what: str) -> Iterator[Claim]:
    assert len(results) == len(problem.outputs)
    for expected, result in zip(problem.outputs, results):
        yield expected, result, what


def _solve_backward(
    call: Callable[..., Any], problem: Problem, inputs: list[Tensor], layout: str, device: str
) -> Iterator[Claim]:
    wanted = [inputs[position].requires_grad_() for position in problem.gradients]
    results = as_tuple(call(*inputs))
    yield problem.outputs[0], results[0], "the result in training"
    upstream = lay_out(problem.upstream.to(results[0].dtype), layout, device, position=1)
    gradients = compute_gradients(results[0], wanted, upstream)
    for (position, expected), gradient in zip(problem.gradients.items(), gradients):
        yield expected, gradient.to_dense(), f"the gradient of input {position}"
