"""What needs a C++ compiler: torch.compile, an extension and a CMake project. Each is built and then run."""

from __future__ import annotations

import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from support import features
from support.models import check_compiled_block
from support.processes import PROGRAMS, run

ABOUT_THE_TOOLKIT = re.compile(r"find the CUDA|CMAKE_CUDA_|/(cuda|\w*CUDA\w*)\.cmake:")


def test_compile_with_dynamic_shapes() -> None:
    features.need("compiler", "headers")
    features.need_dynamo()
    check_compiled_block("cpu")


def test_cpp_extension(tmp_path: Path) -> None:
    features.need("compiler", "headers")
    assert "the extension works" in run(sys.executable, PROGRAMS / "extension" / "build_and_call.py", tmp_path)


def test_find_package(tmp_path: Path) -> None:
    features.need("compiler", "headers", "cmake")
    _need_cuda_toolkit()
    # As PyTorch's documentation has it. The other folder is where an environment keeps what that package looks for.
    prefixes = f"{torch.utils.cmake_prefix_path};{sys.prefix}"
    # Where torch/lib only has links, the libraries find theirs from the real folder.
    options = f"-DCMAKE_PREFIX_PATH={prefixes}", f"-DCMAKE_BUILD_RPATH={features.installation_prefix() / 'lib'}"
    try:
        run("cmake", "-S", PROGRAMS / "cmake_project", "-B", tmp_path, *options, *_generator())
    except AssertionError as error:
        if _takes_any_toolkit() and ABOUT_THE_TOOLKIT.search(str(error).partition("CMake Error")[2]):
            pytest.skip("find_package(Torch) needs a CUDA toolkit, and CMake cannot use the one on this machine")
        raise
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "application").splitlines()[-2:] == ["sum 24", "caught"]


def _takes_any_toolkit() -> bool:
    """The CMake package of a CUDA build looks for a toolkit. A wheel brings none, so the machine's is no part of it."""
    return bool(torch.version.cuda) and "cuda" not in features.expectations()["required"]


def _need_cuda_toolkit() -> None:
    if not _takes_any_toolkit():
        return
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc or f"release {torch.version.cuda.partition('.')[0]}." not in run(nvcc, "--version"):
        pytest.skip(f"find_package(Torch) needs a toolkit for CUDA {torch.version.cuda}, and there is none on $PATH")


def _generator() -> list[str]:
    return [] if shutil.which("make") else ["-GNinja"]
