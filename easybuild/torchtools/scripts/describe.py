"""Usage: describe.py OUTPUT FILE...

Appends to OUTPUT a JSON object with torch's metadata and those of its files, then one with what only the loaded
library can tell. If importing torch fails, the first still stands.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import platform
import sys
from importlib import metadata
from typing import Any


class _SymbolInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def before_import(files: list[str]) -> dict[str, Any]:
    spec = importlib.util.find_spec("torch")
    location = os.path.dirname(spec.origin) if spec and spec.origin else ""
    installed: dict[str, str] = {}
    own_metadata = ""
    for distribution in metadata.distributions():
        fields = distribution.metadata
        name = fields and fields["Name"]
        if name and name not in installed:
            installed[name] = fields["Version"]
            if name == "torch":
                own_metadata = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    return {
        "location": location,
        "python": platform.python_version(),
        "platform": platform.machine(),
        "files": {name: read(os.path.join(location, name)) for name in files},
        "metadata": own_metadata,
        "installed": installed,
    }


def provider(library: ctypes.CDLL, symbol: str) -> str:
    """The file that gives `library` this function. A list of all that is loaded would hold NumPy's BLAS too."""
    info = _SymbolInfo()
    if hasattr(library, symbol) and ctypes.CDLL(None).dladdr(getattr(library, symbol), ctypes.byref(info)):
        return os.path.basename(os.path.realpath(os.fsdecode(info.file)))
    return ""


def blas_about_itself(library: ctypes.CDLL) -> str:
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
    function.restype = ctypes.c_char_p
    return function().decode(errors="replace")


def after_import() -> dict[str, Any]:
    import torch

    library = ctypes.CDLL(torch._C.__file__)
    has_gpu_code = bool(torch.version.cuda or getattr(torch.version, "hip", None))
    has_nccl = has_gpu_code and hasattr(torch._C, "_nccl_version")
    return {
        "configuration": torch.__config__.show(),
        "blas": blas_about_itself(library),
        "blas_file": provider(library, "sgemm_"),
        "openmp_file": provider(library, "omp_get_max_threads"),
        "cxx11_abi": bool(torch._C._GLIBCXX_USE_CXX11_ABI),
        "nccl": ".".join(map(str, torch.cuda.nccl.version()[:3])) if has_nccl else "",
        # Unlike torch.cuda.get_arch_list(), this needs no GPU.
        "gpu_architectures": ((has_gpu_code and torch._C._cuda_getArchFlags()) or "").split(),
        "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        if torch.cuda.is_available()
        else [],
    }


def main(output: str, *files: str) -> None:
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    for step in (lambda: before_import(list(files)), after_import):
        facts = step()
        with open(output, "a") as file:
            print(json.dumps(facts), file=file)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
