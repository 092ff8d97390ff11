import ast
import json
from pathlib import Path

import pytest

from easybuild.teststep.errors import InputError
from easybuild.torchtools.suites import expectations
from easybuild.torchtools.suites.expectations import FEATURES, build_default, build_from_easyconfig, waive

FOSS = {"GCC": "13.3.0", "OpenBLAS": "0.3.27", "FlexiBLAS": "3.4.4", "OpenMPI": "5.0.3", "CMake": "3.29.3"}
CUDA = {**FOSS, "CUDA": "12.6.0", "cuDNN": "9.5.0.50", "NCCL": "2.22.3", "magma": "2.9.0", "Triton": "3.3.1"}
PROBES = Path(__file__).resolve().parents[3] / "test-suites/pytorch/checks/support/features.py"


def from_source(dependencies, *options):
    return build_from_easyconfig("2.7.1", dependencies, options, ["8.0", "9.0a"], from_wheel=False)


def test_any_build_needs_the_normal_features_and_no_tools():
    required = build_default()["required"]
    assert {"lapack", "openmp", "onednn", "numpy", "gloo"} <= set(required)
    assert not {"compiler", "cmake", "cuda", "mkl"} & set(required)


def test_checks_know_the_same_features():
    """The checks cannot import this package, so they have a copy of the names."""
    values = {}
    for node in ast.parse(PROBES.read_text()).body:
        if isinstance(node, (ast.Assign, ast.AnnAssign)):
            values[(node.targets[0] if isinstance(node, ast.Assign) else node.target).id] = node.value
    assert sorted(key.value for key in values["PROBES"].keys) == list(FEATURES)


def test_tables_name_only_known_features():
    named = {*expectations.FEATURE_OF_OPTION.values(), *expectations.DEPENDENT_FEATURES}
    assert named.union(*expectations.DEPENDENT_FEATURES.values()) <= set(FEATURES)


@pytest.mark.parametrize(
    "dependencies, blas, openmp",
    [
        (FOSS, "flexi", "gnu"),
        ({"OpenBLAS": "0.3.27"}, "open", None),
        ({**FOSS, "imkl": "2024.2.0"}, "mkl", None),
        ({"GCC": "13.3.0", "BLIS": "1.0", "llvm-compilers": "20.1.5"}, "blis", None),
    ],
)
def test_toolchain_decides_blas_and_openmp(dependencies, blas, openmp):
    found = from_source(dependencies)
    assert found["blas"][0] == blas
    assert found["openmp"] == openmp
    assert ("mkl" in found["required"]) == (blas == "mkl")


def test_blas_chosen_by_an_option_is_left_open():
    found = from_source({"imkl": "2024.2.0"}, "BLAS=OpenBLAS")
    assert found["blas"] == []
    assert "mkl" not in found["required"]


def test_cuda_build_declares_versions_and_architectures():
    found = json.loads(json.dumps(from_source(CUDA)))
    assert found["versions"] == {"torch": "2.7.1", "cuda": "12.6.0", "cudnn": "9.5.0.50", "nccl": "2.22.3"}
    assert found["architectures"] == ["8.0", "9.0a"]
    assert {"cuda", "cudnn", "nccl", "magma", "triton", "cupti"} <= set(found["required"])


def test_cuda_options_override_the_dependencies():
    found = from_source(CUDA, "USE_SYSTEM_NCCL=0", "TORCH_CUDA_ARCH_LIST='7.0;8.0'")
    assert "nccl" not in found["versions"]
    assert found["architectures"] == []
    assert "cudnn" not in from_source({"CUDA": "12.6.0"})["required"]


def test_cpu_build_ignores_the_sites_compute_capabilities():
    assert from_source(FOSS)["architectures"] == []


@pytest.mark.parametrize("value", ["0", "OFF", "'no'", "False"])
def test_option_switches_a_feature_off_with_its_dependents(value):
    found = from_source(FOSS, f"USE_DISTRIBUTED={value}", "USE_MPI=1", "VERBOSE")
    assert set(found["waived"]) == {"distributed", "gloo", "libuv", "mpi", "nccl", "rpc"}
    assert not set(found["waived"]) & set(found["required"])
    assert "USE_DISTRIBUTED" in found["waived"]["gloo"]


def test_option_switches_a_feature_on():
    assert from_source(FOSS, "USE_MPI=ON")["required"]["mpi"] == "the easyconfig sets USE_MPI=ON"


def test_debug_build_may_be_slow():
    assert "speed" in from_source(FOSS, "DEBUG=1")["waived"]
    assert "speed" in from_source(FOSS, "DEBUG=0")["required"]


def test_wheel_takes_only_tools_from_the_easyconfig():
    found = build_from_easyconfig("2.13.0", CUDA, ["USE_MKLDNN=0"], ["8.0"], from_wheel=True)
    assert set(found["required"]) - set(build_default()["required"]) == {"cmake", "compiler", "triton"}
    assert found["versions"] == {"torch": "2.13.0"}
    assert found["blas"] == []
    assert found["waived"] == {}


def test_waive_leaves_the_original_alone():
    original = build_default()
    waived = waive(original, ["onednn"])
    assert "onednn" in waived["waived"] and "onednn" not in waived["required"]
    assert original == build_default()


@pytest.mark.parametrize("name, meant", [("lapak", "lapack"), ("MKLDNN", "onednn"), ("OpenMP", "openmp")])
def test_waive_suggests_a_name(name, meant):
    with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
        waive(build_default(), [name])


def test_waive_lists_the_features_when_nothing_is_close():
    with pytest.raises(InputError, match="The features are: cmake, compiler"):
        waive(build_default(), ["zzz"])


def test_only_a_dependency_promises_that_numpy_is_installed():
    assert expectations.build_from_easyconfig("2.7.1", {"SciPy-bundle": "2024.05"}, [], [], True)["packages"] == [
        "numpy"
    ]
    assert not expectations.build_from_easyconfig("2.7.1", {}, [], [], True)["packages"]
