"""A pytest plugin that watches a failed test run again, and prints the first routine or operator that goes wrong."""

from __future__ import annotations

import ctypes
import functools
import json
import re
import tempfile
import types
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .audit import HALVES, MATH_FUNCTIONS, FaultyCopy, Invocation, audit, is_plain, name_of
from .fortran import file_of
from .probe import blas_about_itself
from .routines import ROUTINES, find_error, symbol_of

Finding = Any
_LETTERS = {torch.float64: "d", torch.complex64: "c", torch.complex128: "z"}
_OTHER_LETTER = {"s": "d", "d": "s", "c": "z", "z": "c"}
_PRECISIONS = {"s": "Single-precision", "d": "Double-precision", "c": "Single-precision complex"}
_FACTORISATION = re.compile(r"linalg_(?!vector_norm|cross)|cholesky|lu_|triangular_solve|geqrf|ormqr")
_PRODUCT = re.compile(r"m[mv]($|_)|v?dot$|conv|attention|rnn|linear$|euclidean|transformer")
# Their results are random, not unique, undefined, or say what the dtype is.
_NOT_TO_JUDGE = re.compile(r"empty|resize|^set$|nextafter|frexp|nan_to_num|unique|histc|_like$|^new_|^view|dense$")
_GPU_LIBRARIES = {"conv|cudnn": "cuDNN", "fft": "cuFFT", "m[mv]$|^v?dot$": "cuBLAS"}
_LOOKS_AT_ITS_OWN_OPERATOR = 4
_audited: dict[Any, Finding] = {}


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: Any) -> Iterator[None]:
    with Watcher(item.name):
        yield


class Watcher(TorchDispatchMode):
    def __init__(self, test: str) -> None:
        super().__init__()
        self._test = test
        self._looks: Counter[Any] = Counter()
        self._printed: set[str] = set()

    def __torch_dispatch__(self, operator: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        call = Invocation(_in_a_named_frame(operator), _short_name(operator.name()), arguments, options or {})
        tensors = call.tensors
        if tensors and (finding := _under(call) or self._audit(operator, call, tensors)):
            if finding["summary"] not in self._printed:
                self._printed.add(finding["summary"])
                print(f"\nteststep finding: {json.dumps(finding)}", flush=True)
            # A kernel for 16 bits may be coarse and yet not what the test fails of, so the watch goes on.
            if call.subject.dtype not in HALVES or finding["is_proven"]:
                pytest.fail(finding["summary"], pytrace=False)
        return call.function(*call.arguments, **call.options)

    def _audit(self, operator: Any, call: Invocation, tensors: list[torch.Tensor]) -> Finding:
        if not _can_be_judged(operator) or not all(map(is_plain, tensors)):
            return None
        key = (operator, torch.get_num_threads(), *((t.dtype, t.device, t.shape, t.stride()) for t in tensors))
        self._looks[key] += 1
        # A kernel may be wrong for some values only, which is worth a closer look at the operator of the test.
        looks_again = call.name in self._test and self._looks[key] <= _LOOKS_AT_ITS_OWN_OPERATOR
        if key not in _audited or (looks_again and not _audited[key]):
            finding = _of_an_operator(call)
            # The second opinion, in the other precision, may be the wrong one.
            _audited[key] = finding and (_under(call, _OTHER_LETTER) or finding)
        return _audited[key]


def _short_name(full: str) -> str:
    return full.rpartition("::")[2].partition(".")[0].strip("_")


@functools.lru_cache(None)
def _in_a_named_frame(operator: Any) -> Callable[..., Any]:
    """Make a function that calls the operator and bears its name, which the stack trace of a crash then shows."""

    def call(*arguments: Any, **options: Any) -> Any:
        return operator(*arguments, **options)

    code = call.__code__.replace(co_name=f"operator {operator.name().partition('.')[0]}")
    return types.FunctionType(code, globals(), closure=call.__closure__)


@functools.lru_cache(None)
def _can_be_judged(operator: Any) -> bool:
    schema, name = operator._schema, _short_name(operator.name())
    is_view = any(each.alias_info and not each.alias_info.is_write for each in schema.returns)
    # Attention is only random with dropout, and then shaking its inputs shows it to be beyond judging.
    is_random = torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in name
    is_excepted = is_random or torch.Tag.inplace_view in operator.tags
    return operator.namespace == "aten" and not (
        is_view or is_excepted or _NOT_TO_JUDGE.search(name) or _FACTORISATION.search(name)
    )


def _under(call: Invocation, letters: Mapping[str, str] | None = None) -> Finding:
    """Find a wrong routine of BLAS or LAPACK that this call stands on."""
    if not (_PRODUCT.search(call.name) or _FACTORISATION.search(call.name)):
        return None
    subject = call.subject
    if subject.device.type != "cpu" or not (subject.is_floating_point() or subject.is_complex()):
        return None
    letter = _LETTERS.get(subject.dtype, "s")
    letter = letters[letter] if letters else letter
    due = (name for name, each in ROUTINES.items() if letter in each.letters and re.search(each.under, call.name))
    is_factorisation = _FACTORISATION.search(call.name)
    return next(
        filter(None, (_of_a_routine(letter, n) for n in due if is_factorisation or not ROUTINES[n].under)), None
    )


@functools.lru_cache(None)
def _of_a_routine(letter: str, name: str) -> Finding:
    # Each test file is a process of its own, and they share the temporary folder.
    memo = Path(tempfile.gettempdir(), f"routine-{letter}{name}")
    if not (memo.exists() and memo.read_text().endswith("\n")):
        memo.write_text(find_error(letter, name) + "\n")
    if not (error := memo.read_text().strip()):
        return None
    routine, file = ROUTINES[name], file_of(symbol_of(letter, name))
    part, about = "LAPACK" if routine.under else "BLAS", blas_about_itself(ctypes.CDLL(file))
    precision = _PRECISIONS.get(letter, "Double-precision complex")
    return _finding(
        key=file,
        summary=f"{precision} {routine.computes} are wrong ({letter}{name.rpartition('_')[2]}).",
        evidence=[f"{part}: {', '.join(filter(None, [about, file]))}", f"Called without PyTorch, {error}."],
        advice=f"rebuild or update that {part}; PyTorch itself need not be rebuilt."
        if "libtorch" not in Path(file).name
        else f"use another build of PyTorch, since this {part} is linked into it.",
        is_proven=True,
        rank=list(ROUTINES).index(name),
    )


def _of_an_operator(call: Invocation) -> Finding:
    subject = call.subject
    where = " on the GPU" if subject.is_cuda else ""
    advice = (
        "rebuild PyTorch with another compiler or fewer optimisations; if a wheel has it too, report it to PyTorch."
    )
    try:
        found = audit(call)
    except FaultyCopy as error:
        summary = f"Copying and converting tensors (copy_) gives wrong results{where}."
        return _finding(f"copy{where}", summary, [f"Copied {error}."], advice)
    if not found:
        return None
    layout = "contiguous" if all(each.is_contiguous() for each in call.tensors) else "not contiguous"
    inputs = f"{tuple(subject.shape)}, {layout}, on {torch.get_num_threads()} thread(s)"
    # The operators that go to one library of the GPU are one matter.
    library = next((part for pattern, part in _GPU_LIBRARIES.items() if where and re.search(pattern, call.name)), "")
    return _finding(
        key=library or call.name + where,
        summary=f"The operator {call.name} gives wrong results{where}.",
        evidence=[f"For {inputs}: {found.actual} in {name_of(subject.dtype)}, but {found.wanted} in {found.witness}."],
        advice=f"try another version of {library}. If that does not help, {advice}" if library else advice,
        rank=0 if call.name in MATH_FUNCTIONS else 1,
        rests_on=[name + where for name in _called_within(call) if name != call.name],
        words=[call.name],
        shows=[library] * bool(library),
    )


def _called_within(call: Invocation) -> list[str]:
    """The operators that this one's kernel calls, the innermost first."""
    try:
        with torch.autograd.profiler.profile() as profile:
            call.results()
    except RuntimeError:
        return []
    waiting = [event for event in profile.function_events if _short_name(event.name) == call.name]
    names: list[str] = []
    while waiting:
        event = waiting.pop(0)
        names.insert(0, _short_name(event.name))
        waiting += event.cpu_children
    return list(dict.fromkeys(names))


def _finding(key: str, summary: str, evidence: list[str], advice: str, **more: Any) -> Finding:
    """As teststep/causes/suspects.py reads it."""
    defaults = {"is_proven": False, "rank": 0, "rests_on": [], "words": [], "shows": []}
    return {"key": key, "summary": summary, "evidence": evidence, "advice": advice, **defaults, **more}
