"""Each BLAS, LAPACK and SLEEF routine that the reference binds, spoiled in turn."""

import functools
import re
import subprocess
from pathlib import Path

from test.faults.copies import compiled, reference

FORTRAN = re.compile(r"([sdcz])([a-z]+)_")
SLEEF = re.compile(r"Sleef_\w+?(f8|d4|f16|d8)(_u\d+)?")
VECTORS = {
    "f8": '"avx2", __m256, float', "d4": '"avx2", __m256d, double',
    "f16": '"avx512f", __m512, float', "d8": '"avx512f", __m512d, double',
}  # fmt: skip
# By position among the arguments: the result, the sizes that must not be zero, and the size of the workspace, which
# is -1 in a call that only asks for it.
SIGNATURES = {
    "gemm": (11, 2, 3), "gemv": (9, 1, 2), "scal": (2, 0), "trsm": (9, 4, 5),
    "gels": (6, 1, 2, 3, 9), "gelsd": (5, 0, 1, 2, 11), "gelss": (5, 0, 1, 2, 11), "gelsy": (5, 0, 1, 2, 11),
    "geqrf": (2, 0, 1, 6), "orgqr": (3, 0, 1, 7), "ormqr": (8, 2, 3, 11),
    "getrf": (2, 0, 1), "getrs": (6, 1, 2), "potrf": (2, 1), "potri": (2, 1), "potrs": (5, 1, 2),
    "sytrf": (2, 1, 6), "sytrs": (6, 1, 2), "syevd": (5, 2, 7), "gesdd": (5, 1, 2, 11),
    "geev": (5, 2, 12), "complex geev": (5, 2, 11),
}  # fmt: skip
BLAS = '"libopenblas.so.0"'


@functools.cache
def bound():
    symbols = subprocess.check_output(["nm", "-D", "-u", reference().prefix / "lib/libtorch_cpu.so"], text=True).split()
    return [name for name in symbols if FORTRAN.fullmatch(name) or name.startswith(("Sleef_", "cblas_"))]


def is_avx512(name):
    return name.startswith("Sleef_") and SLEEF.fullmatch(name)[1] in ("f16", "d8")


def for_any_processor():
    return [name for name in bound() if not is_avx512(name)]


def for_avx512():
    """None if this processor could not run them."""
    return list(filter(is_avx512, bound())) if "avx512dq" in Path("/proc/cpuinfo").read_text() else []


def _wrapper(name):
    if name.startswith("Sleef_"):
        return f"VECTOR({name}, {VECTORS[SLEEF.fullmatch(name)[1]]})"
    letter, family = re.match(r"(?:cblas_)?(.)([a-z]+)", name).groups()
    real_type = "float" if letter in "sc" else "double"
    if family == "dot":
        return f"RETURNING({BLAS}, {name}, {real_type})"
    if name.endswith("_sub"):
        return f"WRITING({BLAS}, {name}, {real_type}, a5, 1)"
    family = re.sub("^he", "sy", re.sub("^un", "or", family))
    result, *sizes = SIGNATURES.get(f"complex {family}" if letter in "cz" else family, SIGNATURES[family])
    has_result = " && ".join(f"INTEGER(a{position}) > 0" for position in sizes)
    return f"WRITING({BLAS}, {name}, {real_type}, a{result}, {has_result})"


def library():
    folder = reference().prefix / "lib"
    # Once torch.compile can see some of SLEEF, it expects all of it.
    sleef = [f"-L{folder}", f"-Wl,-rpath,{folder},--no-as-needed", "-lsleef"]
    return compiled("\n".join(['#include "routines.h"', *map(_wrapper, bound())]), "-Wno-psabi", "-ldl", *sleef)
