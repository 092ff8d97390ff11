"""Usage: build_and_call.py FOLDER. Builds the extension there as a package's setup.py would, and uses it."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import setuptools
import torch
from torch.utils.cpp_extension import BuildExtension, CppExtension


def error_of(*arguments: object) -> str:
    try:
        extension.scaled_sum(*arguments)
    except RuntimeError as error:
        return str(error)
    return "no error"


shutil.copyfile(Path(__file__).with_name("extension.cpp"), Path(sys.argv[1], "extension.cpp"))
os.chdir(sys.argv[1])
setuptools.setup(
    name="check_extension",
    # Optimising would double the time.
    ext_modules=[CppExtension("check_extension", ["extension.cpp"], extra_compile_args=["-O0", "-g0"])],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
    script_args=["build_ext", "--inplace"],
)
sys.path.insert(0, os.getcwd())
extension = importlib.import_module("check_extension")

x = torch.arange(4.0, requires_grad=True)
result = extension.scaled_sum(x, 2.5, "x")
result.backward()
assert result.item() == 15, result
assert x.grad.tolist() == [2.5] * 4, x.grad
message = error_of(torch.ones(2, 2), 1.0, "the matrix")
assert "the matrix must be a vector" in message, message
print("the extension works")
