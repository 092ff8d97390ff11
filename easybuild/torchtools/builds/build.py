"""The properties of a build, read from the text files that every build contains."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as PackagingRequirement
from packaging.utils import canonicalize_name

from easybuild.torchtools.builds.blas import get_blas_title

VERSION_FILE = "version.py"
_SETTINGS = "include/caffe2/core/macros.h"
_CUDA_SETTINGS = "include/ATen/cuda/CUDAConfig.h"
_ONEDNN_VERSION = "include/oneapi/dnnl/dnnl_version.h"
# Relative to the torch package.
FILES = (VERSION_FILE, _SETTINGS, _CUDA_SETTINGS, _ONEDNN_VERSION)

_OPENMP_RUNTIMES = {"libgomp": "GNU", "libiomp5": "Intel", "libomp": "LLVM"}
_ON = ("1", "ON", "TRUE", "YES")
# The title of each field, in the order of display.
TITLES = {
    "version": "PyTorch", "commit": "Commit", "python": "Python", "platform": "Platform", "compiler": "Compiler",
    "optimisation": "Optimisation", "cxx11_abi": "C++11 ABI", "vector_level": "Vector level", "blas": "BLAS",
    "lapack": "LAPACK", "openmp": "OpenMP", "onednn": "oneDNN", "cuda": "CUDA", "rocm": "ROCm", "cudnn": "cuDNN",
    "nccl": "NCCL", "triton": "Triton", "gpu_architectures": "GPU architectures", "features": "Built with",
}  # fmt: skip
NONE, UNKNOWN = "none", "unknown"
TRITON_PACKAGES = r"(pytorch-)?triton(-rocm)?"


@dataclass(frozen=True)
class Requirement:
    """A Python package that the build requires."""

    name: str
    range: str = ""
    marker: str = ""
    # The installed version. None for a wheel, and if the package is not installed.
    installed: str | None = None

    def applies(self, python: str) -> bool:
        return not self.marker or Marker(self.marker).evaluate({**marker_environment(python), "extra": ""})


@dataclass(frozen=True)
class Build:
    """What PyTorch was built with. A value is NONE if the build lacks the feature, and UNKNOWN if we cannot tell."""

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
    requirements: tuple[Requirement, ...] = ()

    def format_field(self, name: str) -> str:
        value = getattr(self, name)
        return (" ".join(value) or NONE) if isinstance(value, tuple) else value


def search_group(pattern: str, text: str, otherwise: str = "") -> str:
    match = re.search(pattern, text, re.M)
    return match[1] if match and match[1] else otherwise


def major_minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def marker_environment(python: str) -> dict[str, str]:
    """Return the variables with which a requirement's marker is evaluated for a Python version, if that is known."""
    return {"python_full_version": python, "python_version": major_minor(python)} if python else {}


def read_build(files: Mapping[str, str], metadata: Mapping[str, Any], settings: Mapping[str, str]) -> Build:
    """Read a build from its FILES and its package metadata. `settings` are those that the loaded library reports."""
    settings = {**_parse_header_settings(files[_SETTINGS]), **settings}
    requirements = tuple(_parse_requirements(metadata.get("requires", [])))
    flags = settings.get("CXX_FLAGS", "")

    def find_assignment(name: str, otherwise: str) -> str:
        return search_group(rf"^{name}\b[^=\n]*= *['\"](.*?)['\"]", files[VERSION_FILE], otherwise)

    def get_version_if_enabled(option: str, version: str) -> str:
        if option not in settings:
            return version or UNKNOWN
        return (version or UNKNOWN) if settings[option].upper() in _ON else NONE

    def required(package: str) -> str:
        return next((each.range.removeprefix("==") for each in requirements if re.fullmatch(package, each.name)), "")

    def library(setting: str) -> str:
        name = settings.get(setting, "")
        return get_blas_title(name) or (NONE if settings else UNKNOWN)

    cuda, rocm = find_assignment("cuda", NONE), find_assignment("hip", NONE)
    onednn = ".".join(re.findall(r"define DNNL_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)", files[_ONEDNN_VERSION]))
    cudnn = _describe_cudnn(required("nvidia-cudnn.*"), settings.get("CUDNN_VERSION", ""))
    return Build(
        version=find_assignment("__version__", metadata.get("version") or UNKNOWN),
        commit=find_assignment("git_version", UNKNOWN).lower(),
        optimisation=_describe_optimisation(settings.get("BUILD_TYPE", ""), flags),
        cxx11_abi={"1": "yes", "0": "no"}.get(search_group(r"_GLIBCXX_USE_CXX11_ABI=(\d)", flags), UNKNOWN),
        blas=library("BLAS_INFO"),
        lapack=library("LAPACK_INFO"),
        openmp=get_version_if_enabled("USE_OPENMP", ""),
        onednn=get_version_if_enabled("USE_MKLDNN", onednn),
        cuda=cuda,
        rocm=rocm,
        cudnn=NONE if cuda == NONE else get_version_if_enabled("USE_CUDNN", cudnn),
        nccl=NONE if cuda == rocm == NONE else get_version_if_enabled("USE_NCCL", required("nvidia-nccl.*")),
        triton=required(TRITON_PACKAGES) or NONE,
        gpu_architectures=tuple(dict.fromkeys(re.findall(r"code=((?:sm|compute)_\w+)", files[_CUDA_SETTINGS]))),
        features=_list_features(settings),
        requires_python=metadata.get("requires_python", ""),
        requirements=requirements,
    )


def name_openmp(file: str) -> str:
    """Return the vendor and file name of an OpenMP runtime, or "" if the file is not one."""
    maker = _OPENMP_RUNTIMES.get(search_group(r"^(lib[a-z]+5?)", file))
    return f"{maker} ({file})" if maker else ""


def _parse_header_settings(header: str) -> dict[str, str]:
    pairs = re.findall(r'\{"(\w+)", *(?:R"PYT\((.*?)\)PYT"|"(.*?)")\}', header)
    return {name: raw or plain for name, raw, plain in pairs}


def _parse_requirements(lines: list[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            requirement = PackagingRequirement(line)
        except InvalidRequirement:
            continue  # pip would refuse the package; there is no range to report.
        marker = str(requirement.marker or "")
        if not re.search(r"\bextra\b", marker):
            yield Requirement(canonicalize_name(requirement.name), str(requirement.specifier), marker)


def _describe_cudnn(required: str, compiled: str) -> str:
    """Name both versions where they differ: official wheels require a newer cuDNN than they were compiled against."""
    if required and compiled and not f"{required}.".startswith(f"{compiled}."):
        return f"{required} (compiled against {compiled})"
    return required or compiled


def _describe_optimisation(build_type: str, flags: str) -> str:
    # If a flag is repeated, the compiler uses the last one.
    last = {kind: kind + value for kind, value in re.findall(r"(?<!\S)(-O|-m(?:arch|tune|cpu)=)(\S*)", flags)}
    return " ".join(filter(None, [build_type, *sorted(last.values())])) or UNKNOWN


def _list_features(settings: Mapping[str, str]) -> tuple[str, ...]:
    options = {name[4:] for name, value in settings.items() if name.startswith("USE_") and value.upper() in _ON}
    options.update(re.findall(r"-DUSE_(\w+)(?!\S)", settings.get("CXX_FLAGS", "")))
    return tuple(sorted(options))


def has_two_thread_pools(blas: str, openmp: str) -> bool:
    """Return True if BLAS has its own thread pool in addition to OpenMP's."""
    return "own threads" in blas and openmp != NONE
