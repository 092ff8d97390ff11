"""The steps that the engine's probe takes for PyTorch alone."""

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


def metadata(files: list[str]) -> dict[str, Any]:
    """Read these files of torch, and what is installed, without importing anything."""
    installed: dict[str, str] = {}
    own_metadata, folder = "", os.path.dirname(getattr(find_spec("torch"), "origin", None) or "")
    for distribution in importlib.metadata.distributions():
        fields = distribution.metadata
        name = fields and fields["Name"]
        if name and name not in installed:
            installed[name] = fields["Version"]
            if name == "torch":
                own_metadata = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    return {
        "platform": platform.machine(),
        "texts": {name: read(os.path.join(folder, name)) for name in files},
        "metadata": own_metadata,
        "installed": installed,
    }


def provider(library: Any, symbol: str) -> str:
    """The file that gives `library` this function. A list of all that is loaded would hold NumPy's BLAS too."""
    import ctypes  # Not at the top: if it is broken, that is for `import torch` to show.

    class SymbolInfo(ctypes.Structure):
        _fields_ = (("file", ctypes.c_char_p), *((name, ctypes.c_void_p) for name in ("base", "name", "address")))

    info = SymbolInfo()
    if hasattr(library, symbol) and ctypes.CDLL(None).dladdr(getattr(library, symbol), ctypes.byref(info)):
        return os.path.basename(os.path.realpath(os.fsdecode(info.file)))
    return ""


def blas_about_itself(library: Any) -> str:
    import ctypes

    if hasattr(library, "flexiblas_current_backend"):
        backend = ctypes.create_string_buffer(256)
        library.flexiblas_current_backend(backend, ctypes.c_size_t(len(backend)))
        return f"FlexiBLAS, using {backend.value.decode(errors='replace')}"
    if hasattr(library, "openblas_get_config"):
        name = " ".join(text_from(library.openblas_get_config).split()[:2])
        threads = {0: "no threads", 1: "own threads"}.get(library.openblas_get_parallel(), "OpenMP")
        return f"{name}, {text_from(library.openblas_get_corename)} kernels, {threads}"
    if hasattr(library, "bli_info_get_version_str"):
        return f"BLIS {text_from(library.bli_info_get_version_str)}"
    return ""


def text_from(function: Any) -> str:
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
        "blas": blas_about_itself(library),
        "blas_file": provider(library, "sgemm_"),
        "openmp_file": provider(library, "omp_get_max_threads"),
        "cxx11_abi": bool(torch._C._GLIBCXX_USE_CXX11_ABI),
        "nccl": ".".join(map(str, torch.cuda.nccl.version()[:3])) if has_nccl else "",
        # Unlike torch.cuda.get_arch_list(), this needs no GPU.
        "gpu_architectures": ((has_gpu_code and torch._C._cuda_getArchFlags()) or "").split(),
    }


STEPS: dict[str, Callable[[Any], dict[str, Any]]] = {
    step.__name__: step for step in (metadata, configuration, libraries, devices)
}
