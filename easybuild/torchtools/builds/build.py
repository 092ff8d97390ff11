"""The facts of a build, and how they are read from the text files that every build carries."""

from __future__ import annotations

import email
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as PackagingRequirement
from packaging.utils import canonicalize_name

from easybuild.torchtools.builds.blas import blas_title

VERSION_FILE = "version.py"
_SETTINGS = "include/caffe2/core/macros.h"
_CUDA_SETTINGS = "include/ATen/cuda/CUDAConfig.h"
_ONEDNN_VERSION = "include/oneapi/dnnl/dnnl_version.h"
# Relative to the torch package.
FILES = (VERSION_FILE, _SETTINGS, _CUDA_SETTINGS, _ONEDNN_VERSION)

_OPENMP_RUNTIMES = {"libgomp": "GNU", "libiomp5": "Intel", "libomp": "LLVM"}
_ON = ("1", "ON", "TRUE", "YES")
# field: its title, in the order shown
TITLES = {
    "version": "PyTorch", "commit": "Commit", "python": "Python", "platform": "Platform", "compiler": "Compiler",
    "optimisation": "Optimisation", "cxx11_abi": "C++11 ABI", "vector_level": "Vector level", "blas": "BLAS",
    "lapack": "LAPACK", "openmp": "OpenMP", "onednn": "oneDNN", "cuda": "CUDA", "rocm": "ROCm", "cudnn": "cuDNN",
    "nccl": "NCCL", "triton": "Triton", "gpu_architectures": "GPU architectures", "features": "Built with",
}  # fmt: skip
NONE, UNKNOWN = "none", "unknown"


@dataclass(frozen=True)
class Requirement:
    """A Python package that the build requires."""

    name: str
    range: str = ""
    marker: str = ""
    # None for a wheel, and where the package is not installed.
    installed: str | None = None

    def applies(self, python: str) -> bool:
        versions = {"python_full_version": python, "python_version": ".".join(python.split(".")[:2])} if python else {}
        return not self.marker or Marker(self.marker).evaluate({**versions, "extra": ""})


@dataclass(frozen=True)
class Build:
    """What PyTorch was built with. A text is NONE for what it lacks, and UNKNOWN where that cannot be told."""

    version: str = UNKNOWN
    commit: str = UNKNOWN
    python: str = UNKNOWN
    platform: str = UNKNOWN
    compiler: str = UNKNOWN
    optimisation: str = UNKNOWN
    cxx11_abi: str = UNKNOWN
    vector_level: str = UNKNOWN
    blas: str = UNKNOWN
    lapack: str = UNKNOWN
    openmp: str = UNKNOWN
    onednn: str = UNKNOWN
    cuda: str = NONE
    rocm: str = NONE
    cudnn: str = NONE
    nccl: str = NONE
    triton: str = NONE
    gpu_architectures: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    requires_python: str = ""
    requirements: tuple[Requirement, ...] = field(default=())

    def shown(self, name: str) -> str:
        value = getattr(self, name)
        return (" ".join(value) or NONE) if isinstance(value, tuple) else value


def first(pattern: str, text: str, otherwise: str = "") -> str:
    match = re.search(pattern, text, re.M)
    return match[1] if match and match[1] else otherwise


def read_build(files: Mapping[str, str], metadata: str, settings: Mapping[str, str] | None = None) -> Build:
    """Read a build from its files. `settings` are those that the loaded library reports, if it was loaded."""
    settings = {**_header_settings(files[_SETTINGS]), **(settings or {})}
    fields = email.message_from_string(metadata)
    requirements = tuple(_requirements(fields.get_all("Requires-Dist", [])))
    flags = settings.get("CXX_FLAGS", "")

    def assigned(name: str, otherwise: str) -> str:
        return first(rf"^{name}\b[^=\n]*= *['\"](.*?)['\"]", files[VERSION_FILE], otherwise)

    def version_if(option: str, version: str) -> str:
        if option not in settings:
            return version or UNKNOWN
        return (version or UNKNOWN) if settings[option].upper() in _ON else NONE

    def required(package: str) -> str:
        return next((each.range.removeprefix("==") for each in requirements if re.fullmatch(package, each.name)), "")

    def library(setting: str) -> str:
        name = settings.get(setting, "")
        return blas_title(name) or (NONE if settings else UNKNOWN)

    cuda, rocm = assigned("cuda", NONE), assigned("hip", NONE)
    onednn = ".".join(re.findall(r"define DNNL_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)", files[_ONEDNN_VERSION]))
    cudnn = _cudnn(required("nvidia-cudnn.*"), settings.get("CUDNN_VERSION", ""))
    return Build(
        version=assigned("__version__", fields.get("Version", UNKNOWN)),
        commit=assigned("git_version", UNKNOWN).lower(),
        optimisation=_optimisation(settings.get("BUILD_TYPE", ""), flags),
        cxx11_abi={"1": "yes", "0": "no"}.get(first(r"_GLIBCXX_USE_CXX11_ABI=(\d)", flags), UNKNOWN),
        blas=library("BLAS_INFO"),
        lapack=library("LAPACK_INFO"),
        openmp=version_if("USE_OPENMP", ""),
        onednn=version_if("USE_MKLDNN", onednn),
        cuda=cuda,
        rocm=rocm,
        cudnn=NONE if cuda == NONE else version_if("USE_CUDNN", cudnn),
        nccl=NONE if cuda == rocm == NONE else version_if("USE_NCCL", required("nvidia-nccl.*")),
        triton=required("(pytorch-)?triton(-rocm)?") or NONE,
        gpu_architectures=tuple(dict.fromkeys(re.findall(r"code=((?:sm|compute)_\w+)", files[_CUDA_SETTINGS]))),
        features=_features(settings),
        requires_python=fields.get("Requires-Python", ""),
        requirements=requirements,
    )


def openmp_runtime(file: str) -> str:
    """The runtime's maker and file, or nothing if that file is no OpenMP runtime."""
    maker = _OPENMP_RUNTIMES.get(first(r"^(lib[a-z]+5?)", file))
    return f"{maker} ({file})" if maker else ""


def _header_settings(header: str) -> dict[str, str]:
    pairs = re.findall(r'\{"(\w+)", *(?:R"PYT\((.*?)\)PYT"|"(.*?)")\}', header)
    return {name: raw or plain for name, raw, plain in pairs}


def _requirements(lines: list[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            requirement = PackagingRequirement(line)
        except InvalidRequirement:
            continue  # pip would refuse the package; there is no range to report.
        marker = str(requirement.marker or "")
        if not re.search(r"\bextra\b", marker):
            yield Requirement(canonicalize_name(requirement.name), str(requirement.specifier), marker)


def _cudnn(required: str, compiled: str) -> str:
    """Name both versions where they differ: official wheels require a newer cuDNN than they were compiled against."""
    if required and compiled and not f"{required}.".startswith(f"{compiled}."):
        return f"{required} (compiled against {compiled})"
    return required or compiled


def _optimisation(build_type: str, flags: str) -> str:
    # The last of a kind is the one that counts.
    last = {kind: kind + value for kind, value in re.findall(r"(?<!\S)(-O|-m(?:arch|tune|cpu)=)(\S*)", flags)}
    return " ".join(filter(None, [build_type, *sorted(last.values())])) or UNKNOWN


def _features(settings: Mapping[str, str]) -> tuple[str, ...]:
    options = {name[4:] for name, value in settings.items() if name.startswith("USE_") and value.upper() in _ON}
    options.update(re.findall(r"-DUSE_(\w+)(?!\S)", settings.get("CXX_FLAGS", "")))
    return tuple(sorted(options))


def has_rival_threads(blas: str, openmp: str) -> bool:
    """Whether BLAS has a pool of threads beside OpenMP's."""
    return "own threads" in blas and openmp != NONE
