"""The PyTorch-specific steps of the engine's probe."""

from __future__ import annotations

import importlib.metadata
import os
import platform
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def configuration(_: None) -> dict[str, Any]:
    import torch

    return {
        "git_version": getattr(torch.version, "git_version", None),
        "cuda": torch.version.cuda,
        "rocm": getattr(torch.version, "hip", None),
        "configuration": torch.__config__.show(),
    }


def devices(_: None) -> dict[str, Any]:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cards = [torch.cuda.get_device_properties(index) for index in range(count)]
    return {
        "gpus": [card.name for card in cards],
        "gpu_capabilities": [f"{card.major}.{card.minor}" for card in cards],
        "gpu_memory_mb": min((getattr(card, "total_memory", 0) >> 20 for card in cards), default=0),
    }


def describe_distribution(distribution: Any) -> dict[str, Any]:
    """Return the fields that we use of an importlib.metadata distribution, whether installed or in a wheel."""
    fields = distribution.metadata
    return {
        "version": fields.get("Version"),
        "requires_python": fields.get("Requires-Python", ""),
        "requires": distribution.requires or [],
    }


def metadata(files: list[str]) -> dict[str, Any]:
    """Read these files of torch and list the installed packages, without importing any package."""
    installed: dict[str, Any] = {}
    folder = os.path.dirname(getattr(find_spec("torch"), "origin", None) or "")
    for distribution in importlib.metadata.distributions():
        if name := distribution.metadata and distribution.metadata["Name"]:
            installed.setdefault(name, distribution)
    return {
        "platform": platform.machine(),
        "texts": {name: read(os.path.join(folder, name)) for name in files},
        "metadata": describe_distribution(installed["torch"]) if "torch" in installed else {},
        "installed": {name: distribution.version for name, distribution in installed.items()},
    }


def find_file(function: Any) -> str:
    """Return the path of the library that contains a ctypes function."""
    import ctypes  # Not imported at the top: if ctypes is broken, `import torch` should be what reports it.

    # Dl_info is four pointers, and the first is the file name.
    info = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(function, info)
    return os.path.realpath(os.fsdecode(info[0])) if info[0] else ""


def find_provider(library: Any, symbol: str) -> str:
    """Name the file that provides a function to `library`. A list of loaded files would include NumPy's BLAS too."""
    return os.path.basename(find_file(getattr(library, symbol))) if hasattr(library, symbol) else ""


def describe_blas(library: Any) -> str:
    import ctypes

    if hasattr(library, "flexiblas_current_backend"):
        backend = ctypes.create_string_buffer(256)
        library.flexiblas_current_backend(backend, ctypes.c_size_t(len(backend)))
        return f"FlexiBLAS, using {backend.value.decode(errors='replace')}"
    if hasattr(library, "openblas_get_config"):
        name = " ".join(call_for_text(library.openblas_get_config).split()[:2])
        threads = {0: "no threads", 1: "own threads"}.get(library.openblas_get_parallel(), "OpenMP")
        return f"{name}, {call_for_text(library.openblas_get_corename)} kernels, {threads}"
    if hasattr(library, "bli_info_get_version_str"):
        return f"BLIS {call_for_text(library.bli_info_get_version_str)}"
    return ""


def call_for_text(function: Any) -> str:
    import ctypes

    function.restype = ctypes.c_char_p
    return function().decode(errors="replace")


def libraries(_: None) -> dict[str, Any]:
    import ctypes

    import torch

    library = ctypes.CDLL(torch._C.__file__)
    has_gpu_code = bool(torch.version.cuda or getattr(torch.version, "hip", None))
    has_nccl = has_gpu_code and hasattr(torch._C, "_nccl_version")
    return {
        "blas": describe_blas(library),
        "blas_file": find_provider(library, "sgemm_"),
        "openmp_file": find_provider(library, "omp_get_max_threads"),
        "cxx11_abi": bool(torch._C._GLIBCXX_USE_CXX11_ABI),
        "nccl": ".".join(map(str, torch.cuda.nccl.version()[:3])) if has_nccl else "",
        # Unlike torch.cuda.get_arch_list(), this needs no GPU.
        "gpu_architectures": ((has_gpu_code and torch._C._cuda_getArchFlags()) or "").split(),
    }


STEPS: dict[str, Callable[[Any], dict[str, Any]]] = {
    step.__name__: step for step in (metadata, configuration, libraries, devices)
}
