"""The build has the expected features. PyTorch's own tests would only skip a missing feature."""

from pathlib import Path

import pytest
import torch
from support import features


@pytest.mark.parametrize("feature", sorted(set(features.PROBES) - {"cmake", "compiler", "triton"}))
def test_feature_is_present(feature: str) -> None:
    # The checks that use a tool look for it themselves: the final module does not load build dependencies.
    features.need(feature)


def test_version_is_the_declared_one() -> None:
    declared = features.expectations()["versions"].get("torch")
    if not declared:
        pytest.skip("no version was declared")
    wanted = features.numbers(declared)
    assert features.torch_version()[: len(wanted)] == wanted, f"imported {torch.__version__} from {torch.__file__}"


def test_python_code_and_libraries_are_of_one_version() -> None:
    built = features.build_setting("TORCH_VERSION")
    if not built:
        pytest.skip("the libraries do not record their version")
    assert features.numbers(built)[:2] == features.torch_version()[:2]


def test_blas_is_the_declared_one() -> None:
    accepted = features.expectations().get("blas")
    if not accepted:
        pytest.skip("no BLAS library was declared")
    assert features.build_setting("BLAS_INFO").lower() in accepted
    assert torch.backends.mkl.is_available() == ("mkl" in accepted), "the build picked up an MKL that was not declared"


def test_cmake_package_is_installed() -> None:
    features.need("headers")
    # Distributions move the CMake package to the prefix or beside the libraries, where CMake looks by default.
    libraries = (features.TORCH_DIR / "lib" / "libtorch.so").resolve().parent
    moved = features.installation_prefix() / "share" / "cmake", libraries / "cmake"
    candidates = (Path(torch.utils.cmake_prefix_path), *moved)
    folders = [folder for folder in candidates if (folder / "Torch" / "TorchConfig.cmake").is_file()]
    assert folders, f"there is no Torch/TorchConfig.cmake in {torch.utils.cmake_prefix_path}"
    assert (folders[0] / "Caffe2" / "Caffe2Targets.cmake").is_file()


def test_onednn_is_switched_on() -> None:
    features.need("onednn")
    assert torch.backends.mkldnn.enabled


def test_defaults_are_untouched() -> None:
    assert torch.get_default_dtype() == torch.float32
    assert torch.is_grad_enabled()
    assert torch.get_float32_matmul_precision() == "highest"


def test_importing_torch_keeps_subnormal_numbers() -> None:
    # A library linked with -ffast-math switches the whole process to flush-to-zero when it is loaded.
    smallest_normal = float.fromhex("0x1p-1022")
    assert (smallest_normal / 4).hex() == "0x0.4000000000000p-1022"
