"""What an installation of PyTorch ought to have, for the checks to assert.

PyTorch's own tests skip whatever was not compiled in, so a build that silently lost LAPACK or oneDNN passes them.
The checks get these expectations as JSON in $TESTSTEP_EXPECT:

    required       feature -> why it must be there
    waived         feature -> why it is not checked
    versions       'torch', 'cuda', 'cudnn', 'nccl' -> the declared version
    architectures  CUDA compute capabilities that the build must have code for
    blas           BLAS_INFO values that are acceptable; empty if any is
    packages       optional Python packages that must be installed; only an easyconfig can promise any
    openmp         'gnu' if the runtime must be GCC's, else None

A feature that is neither required nor waived is tested where it is present.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.torchtools.builds.blas import BLAS_LIBRARIES, blas_among

Expectations = dict[str, Any]

# The checks drop those that a platform or an old PyTorch cannot have, such as FBGEMM on Arm.
NORMAL_FEATURES = (
    "distributed", "fbgemm", "fft", "gloo", "headers", "lapack", "libuv", "numpy", "onednn", "openmp", "profiler",
    "quantization", "rpc", "speed", "vectorization",
)  # fmt: skip
# Required of every build for CUDA, whether or not an easyconfig says so.
NORMAL_CUDA_FEATURES = ("cudnn", "cupti", "nccl")
OPTIONAL_FEATURES = ("cmake", "compiler", "cuda", "magma", "mkl", "mpi", "nnpack", "rocm", "triton", "xnnpack")
FEATURES = tuple(sorted(NORMAL_FEATURES + NORMAL_CUDA_FEATURES + OPTIONAL_FEATURES))

FEATURE_OF_OPTION = {
    "USE_CUDA": "cuda", "USE_CUDNN": "cudnn", "USE_DISTRIBUTED": "distributed", "USE_FBGEMM": "fbgemm",
    "USE_GLOO": "gloo", "USE_KINETO": "cupti", "USE_LAPACK": "lapack", "USE_LIBUV": "libuv", "USE_MAGMA": "magma",
    "USE_MKLDNN": "onednn", "USE_MPI": "mpi", "USE_NCCL": "nccl", "USE_NNPACK": "nnpack", "USE_NUMPY": "numpy",
    "USE_OPENMP": "openmp", "USE_ROCM": "rocm", "USE_TENSORPIPE": "rpc", "USE_XNNPACK": "xnnpack",
}  # fmt: skip
# Switching off the key also switches off the values.
DEPENDENT_FEATURES = {
    "cuda": ("cudnn", "cupti", "magma", "nccl", "triton"),
    "distributed": ("gloo", "libuv", "mpi", "nccl", "rpc"),
    "gloo": ("rpc",),
    "profiler": ("cupti",),
    "rpc": ("libuv",),  # PyTorch takes its libuv from TensorPipe
}
# Programs that work on a wheel as on a build from source.
FEATURE_OF_TOOL = {"CMake": "cmake", "GCC": "compiler", "GCCcore": "compiler", "Triton": "triton"}
FEATURE_OF_LIBRARY = {"CUDA": "cuda", "ROCm": "rocm", "imkl": "mkl"}
FEATURE_OF_CUDA_LIBRARY = {"cuDNN": "cudnn", "NCCL": "nccl", "magma": "magma"}
OTHER_COMPILERS = ("intel-compilers", "llvm-compilers", "nvidia-compilers", "NVHPC", "AOCC")
PROMISING_DEPENDENCIES = (
    *FEATURE_OF_TOOL, *FEATURE_OF_LIBRARY, *FEATURE_OF_CUDA_LIBRARY, *OTHER_COMPILERS, "SciPy-bundle",
    *(blas.module for blas in BLAS_LIBRARIES if blas.module),
)  # fmt: skip
OFF = ("0", "off", "no", "n", "false")


def build_default() -> Expectations:
    """Return what every normal build has, for an installation whose easyconfig is unknown."""
    required = dict.fromkeys(NORMAL_FEATURES, "every normal build has it")
    required.update(dict.fromkeys(NORMAL_CUDA_FEATURES, "every normal build for CUDA has it"))
    return {"required": required, "waived": {}, "versions": {}, "architectures": [], "blas": [], "openmp": None}


def build_from_easyconfig(
    version: str,
    dependencies: Mapping[str, str],
    options: Sequence[str],
    cuda_compute_capabilities: Sequence[str],
    from_wheel: bool,
) -> Expectations:
    """Return the expectations for an easyconfig. For a wheel, libraries and options do not count."""
    expectations = build_default()
    expectations["versions"]["torch"] = version
    _require_for(expectations, FEATURE_OF_TOOL, dependencies)
    expectations["packages"] = ["numpy"] if "SciPy-bundle" in dependencies else []
    if from_wheel:
        return expectations

    settings = _parse_options(options)
    _require_for(expectations, FEATURE_OF_LIBRARY, dependencies)
    if "BLAS" in settings or "WITH_BLAS" in settings:
        expectations["required"].pop("mkl", None)
    else:
        expectations["blas"] = list(blas.cmake_names) if (blas := blas_among(dependencies)) else []
    # MKL may bring Intel's runtime into a GCC build, which is fine as long as it is the only one.
    if "GCC" in dependencies and not any(name in dependencies for name in ("imkl", *OTHER_COMPILERS)):
        expectations["openmp"] = "gnu"
    if "CUDA" in dependencies:
        _expect_cuda(expectations, dependencies, cuda_compute_capabilities, settings)
    _apply_options(expectations, settings)
    return expectations


def waive(expectations: Expectations, features: Sequence[str]) -> Expectations:
    """Return a copy in which these features, and those that cannot work without them, are not checked."""
    result = {**expectations, "required": dict(expectations["required"]), "waived": dict(expectations["waived"])}
    for feature in features:
        if feature not in FEATURES:
            hint = did_you_mean(feature.lower().replace("mkldnn", "onednn"), FEATURES)
            raise InputError(f"--waive: '{feature}' is not a feature.{hint} The features are: {', '.join(FEATURES)}.")
        _drop(result, feature, f"{feature} was waived")
    return result


def drop_module_features(expectations: Expectations) -> Expectations:
    """Return a copy for a Python that runs without its module, and so without the module's tools and packages."""
    required = {name: why for name, why in expectations["required"].items() if name not in FEATURE_OF_TOOL.values()}
    return {**expectations, "required": required, "packages": []}


def waive_switched_off(expectations: Expectations, options: Sequence[str]) -> Expectations:
    """Return a copy in which the features that an easyconfig's custom_opts switch off are not checked."""
    result = waive(expectations, ())
    _drop_switched_off(result, _parse_options(options))
    return result


def _parse_options(options: Sequence[str]) -> dict[str, str]:
    pairs = (option.partition("=") for option in options)
    return {name.strip(): value.strip().strip("'\"") for name, equals, value in pairs if equals}


def _require_for(expectations: Expectations, feature_of: Mapping[str, str], dependencies: Mapping[str, str]) -> None:
    for name, feature in feature_of.items():
        if name in dependencies:
            expectations["required"][feature] = f"the easyconfig depends on {name}"


def _expect_cuda(
    expectations: Expectations,
    dependencies: Mapping[str, str],
    capabilities: Sequence[str],
    settings: Mapping[str, str],
) -> None:
    _require_for(expectations, FEATURE_OF_CUDA_LIBRARY, dependencies)
    for name in ("CUDA", "cuDNN", "NCCL"):
        if name in dependencies:
            expectations["versions"][name.lower()] = dependencies[name]
    if "cuDNN" not in dependencies:
        del expectations["required"]["cudnn"]
    if settings.get("USE_SYSTEM_NCCL", "").lower() in OFF:
        expectations["versions"].pop("nccl", None)
    if "TORCH_CUDA_ARCH_LIST" not in settings:
        expectations["architectures"] = list(capabilities)


def _apply_options(expectations: Expectations, settings: Mapping[str, str]) -> None:
    for name, value in settings.items():
        if name in FEATURE_OF_OPTION and value.lower() not in OFF:
            expectations["required"][FEATURE_OF_OPTION[name]] = f"the easyconfig sets {name}={value}"
    _drop_switched_off(expectations, settings)


def _drop_switched_off(expectations: Expectations, settings: Mapping[str, str]) -> None:
    for name, value in settings.items():
        if name in FEATURE_OF_OPTION and value.lower() in OFF:
            _drop(expectations, FEATURE_OF_OPTION[name], f"the easyconfig sets {name}={value}")
    if settings.get("DEBUG", "0").lower() not in OFF:
        _drop(expectations, "speed", "the easyconfig asks for a debug build")


def _drop(expectations: Expectations, feature: str, reason: str) -> None:
    expectations["required"].pop(feature, None)
    expectations["waived"][feature] = reason
    for dependent in DEPENDENT_FEATURES.get(feature, ()):
        _drop(expectations, dependent, reason)
