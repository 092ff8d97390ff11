"""Puts a wrong routine or operator into words, as teststep/causes/suspects.py reads them."""

from __future__ import annotations

import ctypes
import functools
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .audit import MATH_FUNCTIONS, Disagreement
from .fortran import file_of
from .invocation import FaultyCopy, Invocation, name_of
from .probe import blas_about_itself
from .routines import ROUTINES, find_error, symbol_of

Finding = Any
OTHER_PRECISION = {"s": "d", "d": "s", "c": "z", "z": "c"}
_FACTORISATION = re.compile(r"linalg_(?!vector_norm|cross)|cholesky|^lu_|triangular_solve|geqrf|ormqr")
_PRODUCT = re.compile(r"m[mv]($|_)|v?dot$|conv|attention|rnn|linear$|euclidean|transformer")
_LETTERS = {torch.float64: "d", torch.complex64: "c", torch.complex128: "z"}
_PRECISIONS = {"s": "Single-precision", "d": "Double-precision", "c": "Single-precision complex"}
_GPU_LIBRARIES = {"conv|cudnn": "cuDNN", "fft": "cuFFT", "m[mv]$|^v?dot$": "cuBLAS"}
_REBUILD = "rebuild PyTorch with another compiler or fewer optimisations; if a wheel has it too, report it to PyTorch."


def of_routines_under(call: Invocation, letters: Mapping[str, str] | None = None) -> Finding:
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


def of_copying(call: Invocation, error: FaultyCopy) -> Finding:
    summary = f"Copying and converting tensors (copy_) gives wrong results{_where(call)}."
    return _finding(f"copy{_where(call)}", summary, [f"Copied {error}."], _REBUILD, words=["copy"])


def of_an_operator(call: Invocation, found: Disagreement, within: Sequence[Invocation]) -> Finding:
    """`within` is what its kernel calls. If another test shows one of those to be wrong, this one follows it."""
    subject, where = call.subject, _where(call)
    layout = "contiguous" if all(each.is_contiguous() for each in call.tensors) else "not contiguous"
    inputs = f"{tuple(subject.shape)}, {layout}, on {torch.get_num_threads()} thread(s)"
    # The operators that go to one library of the GPU are one matter.
    library = next((part for pattern, part in _GPU_LIBRARIES.items() if where and re.search(pattern, call.name)), "")
    return _finding(
        key=library or call.name + where,
        summary=f"The operator {call.name} gives wrong results{where}.",
        evidence=[f"For {inputs}: {found.actual} in {name_of(subject.dtype)}, but {found.wanted} in {found.witness}."],
        advice=f"try another version of {library}. If that does not help, {_REBUILD}" if library else _REBUILD,
        rank=0 if call.name in MATH_FUNCTIONS else 1,
        rests_on=list(dict.fromkeys(each.name + where for each in within if each.name != call.name)),
        words=[call.name],
        shows=[library] * bool(library),
    )


def _where(call: Invocation) -> str:
    return " on the GPU" if call.subject.is_cuda else ""


def _finding(key: str, summary: str, evidence: list[str], advice: str, **more: Any) -> Finding:
    defaults = {"is_proven": False, "rank": 0, "rests_on": [], "words": [], "shows": []}
    return {"key": key, "summary": summary, "evidence": evidence, "advice": advice, **defaults, **more}
