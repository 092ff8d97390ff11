import json
import sys
import zipfile

import pytest

from easybuild.torchtools.cli import main
from test.support import installations

SETTINGS = """
#define CAFFE2_BUILD_STRINGS { \\
  {"CXX_FLAGS", " -O3 -DUSE_KINETO -D_GLIBCXX_USE_CXX11_ABI=0 -O2"}, \\
  {"BUILD_TYPE", "Release"}, {"BLAS_INFO", "mkl"}, {"LAPACK_INFO", "mkl"}, \\
  {"USE_CUDNN", "ON"}, {"CUDNN_VERSION", "9.8.0"}, {"USE_NCCL", "1"}, {"USE_MPI", "OFF"}, \\
}
"""
REQUIRES = [
    "sympy>=1.13.3",
    'setuptools; python_version >= "3.12"',
    'optree>=0.13; extra == "optree"',
    "nvidia-cublas-cu12==12.8.4.1",
    "nvidia-cudnn-cu12==9.10.2.21",
    "nvidia-nccl-cu12==2.27.5",
    "triton==3.5.1",
]
DEPENDENCIES = {
    "Python": "3.13.1", "CUDA": "12.8.1", "cuDNN": "9.10.2.21", "NCCL": "2.27.5", "Triton": "3.5.1", "bundle": "1",
}  # fmt: skip


@pytest.fixture
def cuda_wheel(tmp_path):
    """The text files of a wheel for CUDA, laid out as in the official ones. Running it would leave a trace."""
    version = f"open({str(tmp_path / 'ran')!r}, 'w')\n__version__ = '2.9.1+cu128'\ncuda: Optional[str] = '12.8'\n"
    metadata = "Name: torch\nRequires-Python: >=3.10\n" + "".join(f"Requires-Dist: {line}\n" for line in REQUIRES)
    with zipfile.ZipFile(tmp_path / "torch.whl", "w") as wheel:
        wheel.writestr("torch/version.py", version + "hip: Optional[str] = None\n")
        wheel.writestr("torch/include/caffe2/core/macros.h", SETTINGS)
        wheel.writestr("torch/include/ATen/cuda/CUDAConfig.h", "arch=compute_80,code=sm_80;arch=compute_90,code=sm_90")
        wheel.writestr("torch-2.9.1.dist-info/METADATA", metadata)
        wheel.writestr("torch-2.9.1.dist-info/WHEEL", "Tag: cp313-cp313-manylinux_2_28_x86_64\n")
    return tmp_path / "torch.whl"


@pytest.fixture
def inspect(capsys):
    def run(*arguments):
        code = main(["inspect", "--json", *map(str, arguments)])
        return code, json.loads(capsys.readouterr().out)

    return run


def easyconfig(folder, name, version, more=""):
    path = folder / f"{name}-{version}.eb"
    path.write_text(f"name = {name!r}\nversion = {version!r}\ntoolchain = SYSTEM\n{more}\n")
    return path


def stack(folder, more="", sympy="1.14.0", **changes):
    """Write PyTorch's easyconfig, and beside it the easyconfigs of its dependencies."""
    dependencies = [(name, version) for name, version in {**DEPENDENCIES, **changes}.items() if version]
    extensions = {"bundle": [("SymPy", sympy)], "Python": [("setuptools", "75.6.0")]}
    for name, version in dependencies:
        easyconfig(folder, name, version, f"exts_list = {extensions.get(name, [])}")
    return easyconfig(folder, "PyTorch", "2.9.1", f"dependencies = {dependencies}\n{more}")


def not_agreed(document):
    return {row["name"]: row["status"] for row in document["easyconfig"]["findings"] if row["status"] != "agrees"}


def test_a_wheel_is_read_and_not_run(cuda_wheel, capsys):
    assert main(["inspect", str(cuda_wheel)]) == 0
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {
        "PyTorch 2.9.1+cu128", "Python 3.13", "Optimisation Release -O2", "C++11 ABI no", "BLAS MKL", "CUDA 12.8",
        "ROCm none", "cuDNN 9.10.2.21 (compiled against 9.8.0)", "NCCL 2.27.5", "Triton 3.5.1",
        "GPU architectures sm_80 sm_90", "Built with CUDNN KINETO NCCL", "python >=3.10", "sympy >=1.13.3",
    } <= lines  # fmt: skip
    assert not any("optree" in line for line in lines)
    assert not cuda_wheel.with_name("ran").exists()


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({}, {}),
        ({"CUDA": "12.6.0", "NCCL": "2.27.7"}, {"CUDA": "differs", "NCCL": "differs"}),
        ({"cuDNN": "9.8.0.87"}, {"cuDNN": "differs"}),
        ({"Python": "3.11.5"}, {"Python": "differs"}),
        ({"Triton": None}, {"Triton": "missing"}),
        ({"sympy": "1.12"}, {"sympy": "differs"}),
        ({"bundle": None}, {"sympy": "missing"}),
        ({"more": "cuda_compute_capabilities = ['9.0a']"}, {}),
        ({"more": "cuda_compute_capabilities = ['7.0', '8.0']"}, {"GPU architectures": "differs"}),
        ({"more": "version = '2.9.0'"}, {"PyTorch": "differs"}),
        ({"cuDNN": None, "more": "exts_list = [('nvidia_cudnn_cu12', '9.10.2.21')]"}, {}),
        ({"FlexiBLAS": "3.4.5"}, {"BLAS": "differs"}),
        ({"FlexiBLAS": "3.4.5", "more": "sources = ['torch-%(version)s-cp313-cp313-linux_x86_64.whl']"}, {}),
        ({"bundle": None, "more": "sources = [{'filename': 'sympy-1.12-py3-none-any.whl'}]"}, {"sympy": "differs"}),
        (
            {"Python": None, "more": "req_py_minver = 9\nmax_py_minver = 12"},
            {"Python": "differs", "setuptools": "missing"},
        ),
    ],
)
def test_each_disagreement_with_an_easyconfig_is_found_and_no_other(cuda_wheel, tmp_path, inspect, changes, found):
    code, document = inspect(cuda_wheel, "--easyconfig", stack(tmp_path, **changes))
    assert not_agreed(document) == found
    assert code == int(bool(found))


def test_a_dependency_that_cannot_be_read_is_not_blamed(cuda_wheel, tmp_path, capsys):
    path = stack(tmp_path)
    (tmp_path / "bundle-1.eb").write_text("name = (")
    assert main(["inspect", str(cuda_wheel), "--easyconfig", str(path)]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "unknown sympy" in output
    assert "No readable easyconfig was found for bundle/1" in output
    assert "0 disagreement" not in output


def test_without_the_toolchain_the_comparison_is_incomplete(cuda_wheel, tmp_path, capsys):
    path = stack(tmp_path, more="toolchain = {'name': 'foss', 'version': '1999z'}")
    assert main(["inspect", str(cuda_wheel), "--easyconfig", str(path)]) == 3
    assert ": the comparison is incomplete, as its toolchain foss/1999z was not found" in capsys.readouterr().out


def test_stock_easyconfigs_are_followed_through_toolchain_and_bundles(cuda_wheel, inspect):
    code, document = inspect(cuda_wheel, "--easyconfig", "PyTorch-2.9.1-foss-2025a-CUDA-12.8.0-whl.eb")
    assert code == 1
    assert not_agreed(document) == {"cuDNN": "differs", "NCCL": "differs"}
    given = {row["name"]: (row["easyconfig"], row["through"]) for row in document["easyconfig"]["findings"]}
    assert given["NCCL"] == ("2.27.7", "CUDA-wheel-bundle/12.8.0-CUDA-12.8.0")
    assert document["easyconfig"]["unread"] == []


def test_easybuild_resolves_the_templates(cuda_wheel, tmp_path, inspect):
    more = "exts_list = [('sympy', '1.%(pyminver)s.%(version_minor)s')]"
    _, document = inspect(cuda_wheel, "--easyconfig", stack(tmp_path, more, bundle=None))
    given = {row["name"]: row["easyconfig"] for row in document["easyconfig"]["findings"]}
    assert given["sympy"] == "1.13.9"


def test_the_official_wheel_reads_the_same_packed_and_installed_and_fits_our_easyconfig(inspect):
    (file,) = installations.wheel_files().glob("torch-*.whl")
    code, document = inspect(file, "--easyconfig", f"PyTorch-{installations.WHEEL_VERSION}.eb")
    assert code == 0
    assert document["format"] == 1
    assert not_agreed(document) == {}
    packed, installed = document["build"], inspect("--python", installations.wheel().python)[1]["build"]
    for name in ("version", "commit", "optimisation", "cxx11_abi", "lapack", "onednn", "cuda", "requires_python"):
        assert packed[name] == installed[name] != "unknown"
    assert packed["blas"] == "MKL, linked in"
    assert packed["openmp"] == "GNU (libgomp.so.1), in the wheel"
    assert installed["blas"][:6] == "MKL 20"
    assert installed["openmp"] == "GNU (libgomp.so.1)"
    assert packed["compiler"].startswith(installed["compiler"])
    assert all(need["installed"] for need in installed["requirements"])


def test_a_source_build_names_the_libraries_that_serve_it(reference, inspect):
    code, document = inspect("--python", reference.python, "--easyconfig", "PyTorch-2.7.1-foss-2024a-CUDA-12.6.0.eb")
    assert document["build"]["blas"].startswith("OpenBLAS 0.3.")
    assert document["build"]["openmp"] == "LLVM (libomp.so)"
    assert code == 1
    assert set(not_agreed(document)) == {"Python", "CUDA", "cuDNN", "NCCL", "BLAS", "Compiler"}


def test_a_broken_installation_still_shows_its_files(suite, cuda_wheel, capsys):
    with zipfile.ZipFile(cuda_wheel) as wheel:
        wheel.extractall(suite.folder / "tested")
    for name, version in (("sympy", "1.12"), ("triton", "3.5.1")):
        (suite.folder / f"tested/{name}.egg-info").write_text(f"Name: {name}\nVersion: {version}\n")
    (suite.folder / "tested/torch/__init__.py").write_text("raise OSError('libcudnn.so.9 is gone')")
    assert main(["inspect", "--python", str(suite.python)]) == 1
    output = " ".join(capsys.readouterr().out.split())
    for expected in ("CUDA 12.8", "has 1.12, OUT OF RANGE", "==2.27.5 NOT INSTALLED", "libcudnn.so.9 is gone"):
        assert expected in output


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["absent.whl"], "cannot be read"),
        (["."], "is a folder"),
        (["cut.whl"], "not a complete wheel"),
        (["empty.whl"], "no usable METADATA file"),
        (["other.whl"], "not a wheel of torch"),
        (["torch.whl", "--python", "python"], "one at a time"),
        (["--python", sys.executable], "has no torch"),
        (["torch.whl", "--easyconfig", "absent.eb"], "is not a file"),
        (["torch.whl", "--easyconfig", "zlib-1.eb"], "installs zlib, not PyTorch"),
        (["torch.whl", "--easyconfig", "PyTorch-1.eb"], "malformed"),
        (["torch.whl", "--easyconfig", "PyTorch-2.eb"], "not a valid easyconfig"),
        (["torch.whl", "--easyconfig", "torch.whl"], "not a valid easyconfig"),
    ],
)
def test_bad_input_is_refused_with_its_cause(cuda_wheel, tmp_path, monkeypatch, capsys, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.whl").write_bytes(cuda_wheel.read_bytes()[:500])
    zipfile.ZipFile(tmp_path / "empty.whl", "w").close()
    with zipfile.ZipFile(tmp_path / "other.whl", "w") as wheel:
        wheel.writestr("other-1.dist-info/METADATA", "Name: other")
    easyconfig(tmp_path, "zlib", "1")
    easyconfig(tmp_path, "PyTorch", "1", "dependencies = [('CUDA',)]")
    easyconfig(tmp_path, "PyTorch", "2", "dependencies = [")
    assert main(["inspect", *arguments]) == 2
    assert complaint in capsys.readouterr().err
