"""Measures whether the causes name the culprit: `make faults ARGS=--causes`."""

import re
from typing import NamedTuple

from test.faults import runs
from test.faults.copies import fresh_copy

TARGET, MOST_CAUSES = 0.9, 3
# By the name of an imitation: what its cause has to say. Naming the library that injects it is never enough.
CULPRITS = {
    "sign of contiguous uint8": "operator sign .*uint8",
    "tail of quantized add": "quantiz",
    "sin of large arguments": "operator sin ",
    "tail of log": "operator log ",
    "abs of large complex numbers": "operator abs .*complex",
    "left shift of int16": "operator lshift ",
    "group norm with channels last": "operator native_group_norm ",
    "no bias in bfloat16 convolution": "operator convolution .*bfloat16",
    "fused attention": "operator scaled_dot_product_flash_attention",
    "SIGFPE in NNPACK": "NNPACK.*SIGFPE",
    "race in EmbeddingBag": "embedding_bag",
    "singular vectors of larger matrices": "sgesdd",
    "complex product of one tiny size": "cgemm",
    "complex dot is zero after importing NumPy": "[Cc]omplex dot products",
    "built without LAPACK": "without lapack",
    "the host's MKL instead of the declared OpenBLAS": "MKL.*libmkl_rt",
    "no threading": "OpenMP runs everything on one thread",
    "a second runtime": "Two OpenMP.*libiomp5.so[^\n]*loaded by [^\n]*torch/__init__.py",
    "LLVM's runtime in a GCC toolchain": "LLVM's OpenMP",
    "a BLAS of plain loops": "BLAS is not tuned",
    "no vector kernels": "^The setting ATEN_CPU_CAPABILITY=default",
    "oneDNN is never used": "oneDNN",
    "no NumPy support": "NumPy",
    "NumPy of another ABI": "NumPy",
    "a SymPy that breaks dynamic shapes": "^sympy",
    "a Python whose syntax trees break scripting": "TorchScript.*syntax trees",
    "a Python whose code objects break FX": "FX.*code objects",
    "protobuf lacks a symbol": "protobuf library.*libprotobuf",
    "DataLoader's helper program is not executable": "torch_shm_manager",
    "C++ exceptions end the process": r"C\+\+ exception",
    "headers are not installed": "headers are not installed",
    "one inner header is not installed": "torch/csrc/utils/pybind.h",
    "the headers for AVX2 are not installed": "ATen/cpu/vec/vec256",
    "an extension builds, but computes wrongly": "extension.*headers",
    "wrong code from torch.compile": "torch.compile generates",
    "find_package(Torch) fails": "find_package",
    "the profiler crashes at shutdown": "at exit.*profiler",
    "TCPStore without libuv": "without libuv",
    "TensorPipe has no transport": "TensorPipe",
    "built without Gloo": "without gloo",
    "CUDA's stubs in an RPATH": "CUDA's stubs",
    "a library that is loaded late does not resolve": "libmagma.so.2",
}


class Judgement(NamedTuple):
    is_named: bool
    # Causes that claim to know, and do not name the culprit.
    innocents: list[str]
    text: str
    is_caught: bool = False


def judge(report, culprit, others=()):
    """`others` are further real defects of the installation, each of which must have a cause too."""
    causes = report["causes"]
    texts = ["\n".join([each["summary"], *each["evidence"], each["advice"]]) for each in causes]
    known = [text for text in texts if not text.startswith("Cause unknown")]
    defects = [re.compile(each, re.DOTALL) for each in (culprit, *others)]
    innocents = [text.partition("\n")[0] for text in known if not any(each.search(text) for each in defects)]
    is_first = bool(known) and known[0] == texts[0] and any(each.search(texts[0]) for each in defects)
    is_named = is_first and len(causes) <= MOST_CAUSES + len(others) and all(any(map(d.search, known)) for d in defects)
    lines = (f"{len(each['tests']):4}  {text}".replace("\n", "\n        ") for each, text in zip(causes, texts))
    return Judgement(is_named and not innocents, innocents, "\n".join(lines), bool(causes))


def of_case(case):
    with fresh_copy() as copy:
        case.apply(copy)
        copy.hide_preloads()
        return judge(runs.run_suite(copy, "--mode", case.mode, experiments=True), CULPRITS[case.name])


def of_reaching(copy, tests, culprit):
    """Run all the tests that reach a place. The other tests never reach the fault."""
    if not tests:
        return Judgement(False, [], "no test reaches it")
    return judge(runs.run_suite(copy, groups=runs.in_their_groups(tests), experiments=True), culprit)


def culprit_of_routine(name):
    if name.startswith("Sleef_"):
        # The library is the culprit. Its routines serve operators of other names too, as fmod serves remainder.
        return r"\A[^\n]*(vectorised code|code for AVX-512|With ATEN_CPU_CAPABILITY).*Vector maths: "
    return rf"\A[^\n]*\({re.sub('^cblas_|_sub$|_$', '', name)}\)"


def culprit_of_operator(place):
    name = place.split()[0].partition("::")[2].partition(".")[0].strip("_")
    # These operators are the way into oneDNN, and nothing else.
    library = "|oneDNN is at fault" if name.startswith("mkldnn_") else ""
    return rf"\A[^\n]*(operator {name} |\({name}_\){library})"
