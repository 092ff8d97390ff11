"""torch works together with other compiled modules, with child processes and with its companion packages."""

from __future__ import annotations

import os
from importlib.util import find_spec

import pytest
from support import features
from support.processes import run_program

STANDARD = ("sqlite3", "ssl", "hashlib", "ctypes", "lzma", "bz2", "zlib", "decimal", "uuid", "pyexpat", "readline")
SCIENTIFIC = (
    "numpy", "scipy.linalg", "scipy.fft", "pandas", "sklearn.cluster", "matplotlib.ft2font", "PIL.Image", "h5py",
    "pyarrow", "numba", "cv2", "google.protobuf.descriptor", "onnx",
)  # fmt: skip
COMPANIONS = ("torchvision", "torchaudio", "torch_scatter", "torch_sparse", "torch_cluster")


def find_import_errors(*modules: str) -> dict[str, str]:
    try:
        lines = run_program("imports.py", *modules).splitlines()
    except AssertionError as error:
        return {"the interpreter": str(error)}
    return dict(line.split(": ", 2)[1:] for line in lines if line.startswith("failed: "))


@pytest.mark.parametrize("order", ["torch-first", "standard-first", "scientific-first"])
def test_import_order(order: str) -> None:
    """The first module to load a library, such as the C++ runtime, chooses its version for the whole process."""
    scientific = [name for name in SCIENTIFIC if find_spec(name.partition(".")[0])]
    modules = {
        "torch-first": ["torch", *STANDARD, *scientific],
        "standard-first": [*STANDARD, "torch"],
        "scientific-first": [*reversed(scientific), "torch"],
    }[order]
    failed = find_import_errors(*modules)
    # Ignore the modules that also fail without torch.
    without_torch = find_import_errors(*(name for name in modules if name != "torch")) if failed else {}
    problems = [f"{name}: {error}" for name, error in failed.items() if name not in without_torch]
    assert not problems, f"these fail only together with torch: {'; '.join(problems)}"


def test_the_process_and_its_children_are_left_as_they_were() -> None:
    output = run_program("side_effects.py", *filter(features.is_usable, ["numpy"]), "torch")
    # If one of these variables is set, binding the threads to cores is intended.
    binds = any(map(os.environ.get, ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")))
    changes = [line for line in output.splitlines() if line.startswith("changed") and not (binds and "cores" in line)]
    assert not changes, "\n".join(changes)


def test_factorising_after_a_fork() -> None:
    features.need("lapack")
    assert run_program("solve_after_fork.py").splitlines()[-1] == "400.0"


@pytest.mark.parametrize("package", COMPANIONS)
def test_companion(package: str) -> None:
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    assert "the companion works" in run_program("companion.py", package)
