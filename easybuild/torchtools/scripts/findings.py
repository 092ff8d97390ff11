"""Describes a wrong routine or operator, in the form that the engine's search for causes reads."""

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
from .fortran import find_routine
from .invocation import FaultyCopy, Invocation, name_dtype
from .probe import describe_blas, find_file
from .routines import ROUTINES, find_error, name_symbol

Finding = Any
OTHER_PRECISION = {"s": "d", "d": "s", "c": "z", "z": "c"}
_FACTORISATION = re.compile(r"linalg_(?!vector_norm|cross)|cholesky|^lu_|triangular_solve|geqrf|ormqr")
_PRODUCT = re.compile(r"m[mv]($|_)|v?dot$|conv|attention|rnn|linear$|euclidean|transformer")
_LETTERS = {torch.float64: "d", torch.complex64: "c", torch.complex128: "z"}
_PRECISIONS = {"s": "Single-precision", "d": "Double-precision", "c": "Single-precision complex"}
_GPU_LIBRARIES = {"conv|cudnn": "cuDNN", "fft": "cuFFT", "m[mv]$|^v?dot$": "cuBLAS"}
_REBUILD = "rebuild PyTorch with another compiler or fewer optimisations; if a wheel has it too, report it to PyTorch."


def find_wrong_routine(call: Invocation, letters: Mapping[str, str] | None = None) -> Finding:
    """Return a finding for the first wrong BLAS or LAPACK routine that the call may use, or None."""
    if not (_PRODUCT.search(call.name) or _FACTORISATION.search(call.name)):
        return None
    subject = call.subject
    if subject.device.type != "cpu" or not (subject.is_floating_point() or subject.is_complex()):
        return None
    letter = _LETTERS.get(subject.dtype, "s")
    letter = letters[letter] if letters else letter
    is_factorisation = _FACTORISATION.search(call.name)
    for name, routine in ROUTINES.items():
        is_used = not routine.used_by or (is_factorisation and re.search(routine.used_by, call.name))
        if is_used and letter in routine.letters and (finding := _check_routine(letter, name)):
            return finding
    return None


@functools.lru_cache(None)
def _check_routine(letter: str, name: str) -> Finding:
    # Cache the result in a file too: each test file has its own process, and they share the temporary folder.
    memo = Path(tempfile.gettempdir(), f"routine-{letter}{name}")
    if not (memo.exists() and memo.read_text().endswith("\n")):
        memo.write_text(find_error(letter, name) + "\n")
    if not (error := memo.read_text().strip()):
        return None
    routine, file = ROUTINES[name], find_file(find_routine(name_symbol(letter, name)))
    part, about = "LAPACK" if routine.used_by else "BLAS", describe_blas(ctypes.CDLL(file))
    precision = _PRECISIONS.get(letter, "Double-precision complex")
    return _make_finding(
        key=file,
        summary=f"{precision} {routine.computes} are wrong ({letter}{name.rpartition('_')[2]}).",
        evidence=[f"{part}: {', '.join(filter(None, [about, file]))}", f"Called without PyTorch, {error}."],
        advice=f"rebuild or update that {part}; PyTorch itself need not be rebuilt."
        if "libtorch" not in Path(file).name
        else f"use another build of PyTorch, since this {part} is linked into it.",
        is_proven=True,
        rank=list(ROUTINES).index(name),
    )


def describe_wrong_copy(call: Invocation, error: FaultyCopy) -> Finding:
    summary = f"Copying and converting tensors (copy_) gives wrong results{_describe_device(call)}."
    return _make_finding(f"copy{_describe_device(call)}", summary, [f"Copied {error}."], _REBUILD, words=["copy"])


def describe_wrong_operator(call: Invocation, found: Disagreement, within: Sequence[Invocation]) -> Finding:
    """`within` has the calls that the kernel makes. If another test finds one of them wrong, that is the cause."""
    subject, dtype, where = call.subject, name_dtype(call.subject.dtype), _describe_device(call)
    layout = "contiguous" if all(each.is_contiguous() for each in call.tensors) else "not contiguous"
    inputs = f"{tuple(subject.shape)}, {layout}, on {torch.get_num_threads()} thread(s)"
    # Operators that use the same GPU library are reported as one cause.
    library = next((part for pattern, part in _GPU_LIBRARIES.items() if where and re.search(pattern, call.name)), "")
    return _make_finding(
        key=library or call.name + where,
        summary=f"The operator {call.name} gives wrong results{where}.",
        evidence=[f"For {inputs}: {found.actual} in {dtype}, but {found.wanted} in {found.reference_name}."],
        advice=f"try another version of {library}. If that does not help, {_REBUILD}" if library else _REBUILD,
        rank=0 if call.name in MATH_FUNCTIONS else 1,
        rests_on=list(dict.fromkeys(each.name + where for each in within if each.name != call.name)),
        words=[call.name],
        shows=[library] if library else [],
    )


def _describe_device(call: Invocation) -> str:
    return " on the GPU" if call.subject.is_cuda else ""


def _make_finding(key: str, summary: str, evidence: list[str], advice: str, **more: Any) -> Finding:
    defaults = {"is_proven": False, "rank": 0, "rests_on": [], "words": [], "shows": []}
    return {"key": key, "summary": summary, "evidence": evidence, "advice": advice, **defaults, **more}
