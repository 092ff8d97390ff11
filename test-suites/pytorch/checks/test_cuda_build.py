"""A CUDA build has the declared architectures and libraries. These checks need no GPU."""

from __future__ import annotations

import ctypes

import pytest
import torch
from support import elf, features


def assert_declared(library: str, version: tuple[int, ...]) -> None:
    declared = features.expectations()["versions"].get(library)
    if not declared:
        pytest.skip(f"no version of {library} was declared")
    wanted = features.numbers(declared)[: len(version)]
    found = ".".join(map(str, version))
    assert version[: len(wanted)] == wanted, f"found {library} {found}, but the easyconfig depends on {declared}"


def cudnn_versions() -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return cuDNN's version in the headers at build time, and in the loaded library."""
    features.need("cuda", "cudnn")
    return torch._C._cudnn.getCompileVersion(), torch._C._cudnn.getRuntimeVersion()


def nccl_versions() -> tuple[tuple[int, ...], tuple[int, ...]]:
    features.need("cuda", "distributed", "nccl")
    built = tuple(torch.cuda.nccl.version()[:3])
    if not any(path.name.startswith("libnccl") for path in elf.list_mapped_libraries()):
        return built, built  # NCCL is linked statically.
    code = ctypes.c_int()
    # Use the first library that the loader finds, as torch does.
    library = ctypes.CDLL(None) if hasattr(ctypes.CDLL(None), "ncclGetVersion") else ctypes.CDLL("libnccl.so.2")
    assert library.ncclGetVersion(ctypes.byref(code)) == 0
    return built, (code.value // 10000, code.value // 100 % 100, code.value % 100)


VERSIONS = {"cudnn": cudnn_versions, "nccl": nccl_versions}


def test_cuda_is_the_declared_one() -> None:
    features.need("cuda")
    assert_declared("cuda", features.numbers(torch.version.cuda))


@pytest.mark.parametrize("library", VERSIONS)
def test_library_is_the_declared_one(library: str) -> None:
    for version in VERSIONS[library]():
        assert_declared(library, version)


@pytest.mark.parametrize("library", VERSIONS)
def test_library_is_no_older_than_its_headers(library: str) -> None:
    built, loaded = VERSIONS[library]()
    assert loaded[0] == built[0] and loaded[1] >= built[1], f"built with {library} {built}, and running with {loaded}"


def test_declared_architectures_are_compiled_in() -> None:
    features.need("cuda")
    declared = features.expectations().get("architectures")
    if not declared:
        pytest.skip("no architectures were declared")
    # torch.cuda.get_arch_list() is empty without a GPU.
    built = torch._C._cuda_getArchFlags().split()
    wanted = {"sm_" + capability.replace(".", "").replace("+PTX", "") for capability in declared}
    # Some versions of PyTorch leave the letter of a variant such as 9.0a out of their record.
    missing = {name.rstrip("af") for name in wanted} - {name.rstrip("af") for name in built}
    assert not missing, f"there is no code for {' '.join(sorted(missing))}, only for {' '.join(built)}"
