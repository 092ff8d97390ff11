"""What needs a C++ compiler: torch.compile, an extension and a CMake project. Each is built and then run."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import torch
from support import features
from support.compare import assert_close
from support.models import pattern
from support.processes import PROGRAMS, run
from torch import Tensor


def block(x: Tensor, weight: Tensor) -> Tensor:
    hidden = torch.nn.functional.layer_norm(x @ weight, weight.shape[1:])
    return (torch.nn.functional.gelu(hidden) + x.sin()).softmax(-1) * hidden.amax(0)


def test_compile_with_dynamic_shapes() -> None:
    features.need("compiler", "headers")
    compiled = torch.compile(block, dynamic=True, fullgraph=True)
    # Widths that leave a tail after whole vectors.
    for rows, width in ((5, 37), (12, 21)):
        results = []
        for function, dtype in ((compiled, torch.float32), (block, torch.float64)):
            x, weight = (pattern(size, width, phase=size).to(dtype).requires_grad_() for size in (rows, width))
            output = function(x, weight)
            results.append([output, *torch.autograd.grad(output.square().sum(), (x, weight))])
        for what, actual, wanted in zip(("the result", "the gradient of x", "the gradient of weight"), *results):
            assert_close(actual, wanted, what, terms=width, slack=16)


def test_cpp_extension(tmp_path: Path) -> None:
    features.need("compiler", "headers")

    assert "the extension works" in run(sys.executable, PROGRAMS / "extension" / "build_and_call.py", tmp_path)


def test_find_package(tmp_path: Path) -> None:
    features.need("compiler", "headers", "cmake")
    prefixes = ";".join(map(str, [*features.cmake_folders(), sys.prefix]))
    run("cmake", "-S", PROGRAMS / "cmake_project", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefixes}", *_generator())
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "application").splitlines()[-2:] == ["sum 24", "caught"]


def _generator() -> list[str]:
    return [] if shutil.which("make") else ["-GNinja"]
