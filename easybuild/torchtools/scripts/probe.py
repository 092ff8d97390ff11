"""Usage: probe.py OUTPUT STEPS, where STEPS is a JSON object with the argument of each step to take, in order.

Appends what each step learns about the installation to OUTPUT as a JSON object, so that a crash loses one step only.
"""

from __future__ import annotations

import faulthandler
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import sys
import sysconfig
from collections.abc import Callable
from typing import Any


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def is_importable(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except Exception:
        return False


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except Exception:
        return None


def files_of(folder: str) -> tuple[list[str], list[str]]:
    """List the files that run, and the headers. Those are half of all, and on a network file system each look costs."""
    files: list[str] = []
    headers: list[str] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        is_header = "include" in parent[len(folder) :].split(os.sep)
        (headers if is_header else files).extend(os.path.join(parent, name) for name in sorted(names))
    return files, headers


def stamp(path: str) -> tuple[str, int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return path, 0, 0
    return path, status.st_size, status.st_mtime_ns


def coarse_digest(stamps: list[tuple[str, int, int]]) -> str:
    """Digest them with whole seconds, as stored fingerprints have them."""
    return digest([(path, size, int(time // 10**9 + time % 10**9 * 1e-9)) for path, size, time in stamps])


def module_files() -> list[str]:
    """The files of the packages that torch has imported or requires."""
    required = importlib.metadata.requires("torch") if version_of("torch") else None
    names = (re.split(r"[^\w-]", each)[0].replace("-", "_").lower() for each in ["numpy", *(required or ())])
    files = [getattr(importlib.util.find_spec(name), "origin", None) for name in names if is_importable(name)]
    modules = (each for name, each in list(sys.modules.items()) if name.partition(".")[0] not in ("torch", "__main__"))
    files += [vars(module).get("__file__") for module in modules if type(module) is type(sys)]
    system = ("/usr/lib", "/lib", __file__)
    found = {file for file in files if isinstance(file, str) and not file.startswith(system)}
    return sorted(file for file in found if "-packages" in file or not file.startswith(sysconfig.get_path("stdlib")))


def is_temporary(path: str) -> bool:
    """Whether an import has just written it, in the private folders that tests get."""
    folders = [os.environ.get(name) for name in ("TMPDIR", "HOME")]
    return path.startswith(tuple(form(each) + os.sep for each in folders if each for form in (str, os.path.realpath)))


def loaded_libraries() -> list[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = {line.rstrip("\n").split(None, 5)[-1] for line in maps if ".so" in line}
    # The system's own libraries may differ between the nodes that share an installation.
    return sorted(path for path in paths if not path.startswith(("/usr/lib", "/lib")))


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def torch_folder() -> str | None:
    spec = importlib.util.find_spec("torch")
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def place(_: None) -> dict[str, Any]:
    return {"python": platform.python_version(), "executable": sys.executable, "location": torch_folder()}


def set_up(_: None) -> dict[str, Any]:
    """Tell whether this is an environment or a wrapper, as against a bare interpreter."""
    is_environment = sys.prefix != sys.base_prefix or os.path.isdir(os.path.join(sys.prefix, "conda-meta"))
    return {"is_environment": is_environment or bool(os.environ.get("PYTHONPATH")), "base_prefix": sys.base_prefix}


def settings(pattern: str) -> dict[str, Any]:
    return {"settings": {name: os.environ[name] for name in sorted(os.environ) if re.fullmatch(pattern, name)}}


def identity(modules: list[str]) -> dict[str, Any]:
    """Digest torch's files, and look each name up as a module and as a package."""
    files, headers = files_of(torch_folder() or "")
    stamps = list(map(stamp, files))
    return {
        "files": coarse_digest(stamps),
        "stamps": stamps,
        "headers": digest(headers),
        "missing_modules": [module for module in modules if not is_importable(module)],
        "packages": {name: version for name in modules if (version := version_of(name))},
    }


def version(_: None) -> dict[str, Any]:
    import torch

    library_stamps = list(map(stamp, loaded_libraries()))
    return {
        "version": str(torch.__version__),
        "git_version": getattr(torch.version, "git_version", None),
        "cuda": torch.version.cuda,
        "rocm": getattr(torch.version, "hip", None),
        "configuration": torch.__config__.show(),
        "libraries": coarse_digest(library_stamps),
        "other_stamps": [each for each in (*library_stamps, *map(stamp, module_files())) if not is_temporary(each[0])],
    }


def devices(_: None) -> dict[str, Any]:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cards = [torch.cuda.get_device_properties(index) for index in range(count)]
    return {"gpus": [card.name for card in cards], "gpu_capabilities": [f"{card.major}.{card.minor}" for card in cards]}


def metadata(files: list[str]) -> dict[str, Any]:
    """Read these files of torch, and what is installed, without importing anything."""
    installed: dict[str, str] = {}
    own_metadata = ""
    for distribution in importlib.metadata.distributions():
        fields = distribution.metadata
        name = fields and fields["Name"]
        if name and name not in installed:
            installed[name] = fields["Version"]
            if name == "torch":
                own_metadata = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    return {
        "platform": platform.machine(),
        "texts": {name: read(os.path.join(torch_folder() or "", name)) for name in files},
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
    step.__name__: step for step in (place, set_up, settings, identity, metadata, version, libraries, devices)
}


def main(output: str, steps: str) -> None:
    faulthandler.enable()
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    for name, argument in json.loads(steps).items():
        facts = STEPS[name](argument)
        with open(output, "a") as file:
            print(json.dumps(facts), file=file)
    # How the interpreter exits is for the checks to judge.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
