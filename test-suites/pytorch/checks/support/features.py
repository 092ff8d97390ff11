"""Which features the installation has, and which it is expected to have ($TESTSTEP_EXPECT)."""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import platform
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch

from support.ranks import open_listener, serve_store

NO_DYNAMO = re.compile(r"not supported on Python|Python 3\.[0-9]+\+ not yet supported")
TORCH_DIR = Path(torch.__file__).parent
NOT_A_BUILD_OPTION = ("cmake", "compiler", "headers", "speed", "triton", "vectorization")
ABSENT = {"cuda": "not a CUDA build", "rocm": "not a ROCm build"}


@functools.cache
def expectations() -> dict[str, Any]:
    defaults = {"required": {}, "waived": {}, "versions": {}}
    return {**defaults, **json.loads(os.environ.get("TESTSTEP_EXPECT") or "{}")}


def numbers(version: str) -> tuple[int, ...]:
    """Return the leading numbers of a version: (2, 7, 1) for '2.7.1+cpu'."""
    match = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, match.group().split("."))) if match else ()


def torch_version() -> tuple[int, ...]:
    return numbers(torch.__version__)


def is_old() -> bool:
    """Return True for a release before 2.6, in which many kernels lack the 16-bit and complex dtypes."""
    return torch_version() < (2, 6)


def build_setting(name: str) -> str:
    match = re.search(rf"\b{name}=([^,\n]*)", torch.__config__.show())
    return match.group(1) if match else ""


def cpu_flags() -> set[str]:
    match = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return set(match.group(1).split()) if match else set()


def has_avx2() -> bool:
    return {"avx2", "fma"} <= cpu_flags()


def hide_gpus() -> None:
    """Hide all GPUs from a CPU check, whose imports could initialise a GPU that belongs to others or break a fork."""
    os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")


def compiler() -> str | None:
    return shutil.which((os.environ.get("CXX") or "c++").split()[0])


def _catch_error(action: Callable[[], object]) -> str:
    try:
        action()
    except (RuntimeError, ImportError) as error:
        return f"{type(error).__name__}: {error}"
    return ""


def _runs(action: Callable[[], object]) -> bool:
    return not _catch_error(action)


def _distributed_has(backend: str) -> bool:
    return torch.distributed.is_available() and getattr(torch.distributed, f"is_{backend}_available")()


def _has_rpc() -> bool:
    if not torch.distributed.is_available():
        return False
    from torch.distributed import rpc

    return rpc.is_available() and hasattr(rpc, "TensorPipeRpcBackendOptions")


def _has_libuv() -> bool:
    return torch.distributed.is_available() and _runs(lambda: serve_store(open_listener(), use_libuv=True))


def _has_profiler() -> bool:
    # Without Kineto, PyTorch falls back to an older profiler, which is enough for the CPU.
    return torch.profiler.ProfilerActivity.CPU in torch.profiler.supported_activities()


def installation_prefix() -> Path:
    return (TORCH_DIR / "lib" / "libtorch.so").resolve().parent.parent


def include_folders() -> list[Path]:
    # Distributions move the headers to the prefix, beside the libraries that torch/lib links to.
    return [TORCH_DIR / "include", Path(sys.prefix, "include"), installation_prefix() / "include"]


def _has_headers() -> bool:
    wanted = ("torch/extension.h", "torch/library.h", "ATen/ATen.h", "ATen/ops/add.h", "c10/macros/cmake_macros.h")
    return all(any(Path(folder, header).is_file() for folder in include_folders()) for header in wanted)


PROBES: dict[str, Callable[[], object]] = {
    "cmake": lambda: shutil.which("cmake"),
    "compiler": compiler,
    "cuda": lambda: torch.version.cuda,
    "cudnn": lambda: torch.backends.cudnn.is_available(),
    "cupti": lambda: torch.autograd.kineto_available() and "LIBKINETO_NOCUPTI" not in torch.__config__.show(),
    "distributed": lambda: torch.distributed.is_available(),
    "fbgemm": lambda: "fbgemm" in torch.backends.quantized.supported_engines,
    "fft": lambda: _runs(lambda: torch.fft.fft(torch.ones(4))),
    "gloo": lambda: _distributed_has("gloo"),
    "headers": _has_headers,
    "lapack": lambda: torch._C.has_lapack,
    "libuv": _has_libuv,
    "magma": lambda: torch.cuda.has_magma,
    "mkl": lambda: torch.backends.mkl.is_available(),
    "mpi": lambda: _distributed_has("mpi"),
    "nccl": lambda: _distributed_has("nccl"),
    "nnpack": lambda: "NNPACK is enabled" in torch.__config__.show(),
    "numpy": lambda: _runs(lambda: torch.ones(1).numpy()),
    "onednn": lambda: torch.backends.mkldnn.is_available(),
    "openmp": lambda: torch.backends.openmp.is_available(),
    "profiler": _has_profiler,
    "quantization": lambda: set(torch.backends.quantized.supported_engines) - {"none"},
    "rocm": lambda: torch.version.hip,
    "rpc": _has_rpc,
    "speed": lambda: build_setting("BUILD_TYPE").lower() != "debug",
    "triton": lambda: importlib.util.find_spec("triton"),
    "vectorization": lambda: torch.backends.cpu.get_cpu_capability() not in ("DEFAULT", "NO AVX"),
    "xnnpack": lambda: importlib.import_module("torch.backends.xnnpack").enabled,
}


def explain_impossible(feature: str) -> str | None:
    """Return why even a normal build cannot have the feature here, or None."""
    machine = platform.machine()
    if feature in ("cudnn", "cupti", "nccl") and not torch.version.cuda:
        return ABSENT["cuda"]
    if feature in ("fbgemm", "vectorization") and not has_avx2():
        return "the feature is only expected on x86 with AVX2"
    if feature in ("onednn", "quantization") and machine != "x86_64" and not PROBES[feature]():
        return f"the feature is not built by default on {machine}"
    if feature == "libuv" and torch_version() < (2, 4):
        return "TCPStore uses libuv from PyTorch 2.4 on"
    if (
        feature == "numpy"
        and "numpy" not in expectations().get("packages", ())
        and not importlib.util.find_spec("numpy")
    ):
        return "NumPy is not installed, and torch does not require it"
    return None


def need_dynamo() -> None:
    """Skip unless Dynamo works. A PyTorch release often cannot read the byte code of the newest Python."""
    try:
        torch.compile(lambda: None, backend="eager")
    except RuntimeError as error:
        if not NO_DYNAMO.search(str(error)):
            raise
        pytest.skip(f"PyTorch {torch.__version__} has no Dynamo for Python {platform.python_version()}: {error}")


@functools.cache
def is_present(feature: str) -> bool:
    return bool(PROBES[feature]())


def is_usable(feature: str) -> bool:
    return feature not in expectations()["waived"] and not explain_impossible(feature) and is_present(feature)


def _describe_missing(feature: str, why_expected: str) -> str:
    """Describe a missing feature. Suggest --waive only for a feature that a build can leave out on purpose."""
    error = _catch_error(lambda: torch.ones(1).numpy()) if feature == "numpy" else ""
    if feature in NOT_A_BUILD_OPTION or (error and "compiled without NumPy" not in error):
        return f"{feature} does not work here, but {why_expected}. {error}".strip()
    return (
        f"{feature} was not built, but {why_expected}. If that is intended, "
        f"switch it off in the easyconfig's custom_opts or pass --waive {feature} to run-test-suite."
    )


def need(*features: str) -> None:
    """Continue only with these features. If one is missing, fail if it is expected, and otherwise skip."""
    for feature in features:
        if feature in expectations()["waived"]:
            pytest.skip(f"{feature} is not checked: {expectations()['waived'][feature]}")
        if explain_impossible(feature):
            pytest.skip(f"{feature} is not checked: {explain_impossible(feature)}")
        if is_present(feature):
            continue
        if feature in expectations()["required"]:
            pytest.fail(_describe_missing(feature, expectations()["required"][feature]), pytrace=False)
        pytest.skip(ABSENT.get(feature, f"{feature} is not available, and is not required for this build"))
