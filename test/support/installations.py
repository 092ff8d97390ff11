"""Real programs and PyTorch builds for the demo, the tests and the benchmarks, fetched once into .cache/.

`python -m test.support.installations NAME...` fetches ahead of time and prints where each one is.
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The environments contain their own paths, so each must have only one.
CACHE = Path(os.environ.get("TESTSTEP_DEV_CACHE", ROOT / ".cache")).resolve()
REFERENCE = "2.7.1"
WHEEL_VERSION = "2.13.0"
WHEEL_INDEX = "https://download.pytorch.org/whl/cpu"
TARGET_PYTHONS = ("3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14")

# What PyTorch's own tests and its run_test.py import.
UPSTREAM_TEST_TOOLS = [
    "pytest<9", "expecttest", "hypothesis", "scipy<1.17", "psutil", "pyyaml", "ninja", "parameterized", "wheel",
    "pytest-xdist", "pytest-rerunfailures", "pytest-flakefinder", "unittest-xml-reporting", "setuptools<80",
]  # fmt: skip
# What EasyBuild's easyconfigs give a finished module, beyond torch's requirements. pytest and hypothesis are not in it.
RUN_TIME_DEPENDENCIES = ["scipy<1.17", "pyyaml", "ninja", "expecttest", "psutil", "setuptools<80"]


# conda-forge's 2.5 and 2.6 were compiled with it. With a newer one, an extension refuses torch's classes.
PYBIND11_2 = "pybind11 ==2.13.6"


def _other_numpy(build, numpy, *more):
    """Return an environment with the build's other major version of NumPy, and no build dependency."""
    return [f"pytorch =={build}", f"numpy {numpy}", "pip", *more], [*RUN_TIME_DEPENDENCIES, f"numpy{numpy}"]


# name: (conda-forge packages, PyPI packages)
ENVIRONMENTS = {
    "2.1.2": (
        ["pytorch ==2.1.2 cpu_generic_py311h255d53b_4", "numpy <2", "pip"],
        [*UPSTREAM_TEST_TOOLS, "numpy<2", "setuptools<70"],
    ),
    # The oldest packages that an easyconfig has, those of foss 2022a.
    "2.1.2-py310": (
        # Beside this MKL, the complex dot products of PyPI's SciPy are garbage.
        ["pytorch ==2.1.2 cpu_mkl_py310hcb3bde6_104", "numpy 1.22.*", "scipy ==1.8.1", "pip"],
        [
            "numpy<1.23",
            "sympy==1.10.1",
            "pytest==7.1.2",
            "expecttest==0.1.3",
            "hypothesis==6.46.7",
            "setuptools==62.1.0",
            "psutil",
            "pyyaml",
            "ninja",
        ],
    ),
    # Defective on a processor with AVX512-BF16.
    "2.1.2-openblas-0.3.20": (
        ["pytorch ==2.1.2 cpu_generic_py311h255d53b_4", "numpy <2", "setuptools <70", "libopenblas ==0.3.20", "pip"],
        [],
    ),
    # For the cases of test/faults/field.py.
    "2.9.1-cmake": (["python ==3.13.8", "pytorch ==2.9.1 cpu_mkl_py313_hf5c6997_103"], []),
    "2.1.2-llvm-openmp-16": (
        ["pytorch ==2.1.2 cpu_generic_py311h255d53b_4", "numpy <2", "llvm-openmp 16.*", "_openmp_mutex * *llvm"],
        [],
    ),
    "2.5.1-mkl-2024": (["pytorch ==2.5.1 cpu_mkl_py311h29147d9_106", "mkl 2024.2.*"], []),
    "2.7.1-netlib": (["pytorch ==2.7.1 cpu_generic_py311_h7108385_3", "libblas * *netlib", "liblapack * *netlib"], []),
    "2.7.1-openblas-0.3.30": (
        ["pytorch ==2.7.1 cpu_generic_py311_h7108385_3", "libopenblas ==0.3.30 pthreads_h94d23a6_0"],
        [],
    ),
    "2.6.0-mkl": (
        [
            "python ==3.12.9",
            "pytorch ==2.6.0 cpu_mkl_py312_he110f90_102",
            "numpy ==2.2.3",
            "scipy ==1.15.2",
            "setuptools <76",
            "pip",
        ],
        [],
    ),
    "scipy-1.11.4": (["python 3.11.*", "numpy ==1.26.2", "scipy ==1.11.4", "libblas * *openblas"], []),
    "openblas-0.3.26": (["libopenblas ==0.3.26 *pthreads*"], []),
    "python3.14": (["python ==3.14.2 *_cp314", "pip"], []),
    "newer-icu": (["python 3.11.*", "icu", "libstdcxx", "pip"], []),
    # It has no Dynamo for this Python. conda-forge's 2.3 with OpenBLAS is not healthy: complex dot products are zero.
    "2.3.1": (["pytorch ==2.3.1 cpu_mkl_py312h3b258cc_100", "numpy <2", "pip"], [*UPSTREAM_TEST_TOOLS, "numpy<2"]),
    "2.5.1": (["pytorch ==2.5.1 cpu_generic_py311_h41d1b62_17", "numpy 2.2.*", "pip", PYBIND11_2], UPSTREAM_TEST_TOOLS),
    "2.6.0": (["pytorch ==2.6.0 cpu_generic_py311_h41d1b62_4", "numpy <2.3", "pip", PYBIND11_2], UPSTREAM_TEST_TOOLS),
    # With the last two as in its easyconfig: its tests of quantization fail at import with a newer hypothesis.
    "2.7.1": (
        ["pytorch ==2.7.1 cpu_generic_py311_h7108385_3", "numpy <2.3", "pip"],
        [*UPSTREAM_TEST_TOOLS, "hypothesis==6.103.1", "pytest-subtests==0.13.1"],
    ),
    "2.8.0": (["pytorch ==2.8.0 cpu_generic_py311_h63106fc_0", "numpy", "pip"], UPSTREAM_TEST_TOOLS),
    "2.9.1": (["pytorch ==2.9.1 cpu_generic_py311_hf9f9d95_5", "numpy", "pip"], ["ninja"]),
    "2.3.0-numpy2": _other_numpy("2.3.0 cpu_mkl_py311hcb16b95_101", ">=2,<2.3"),
    "2.5.1-numpy1": _other_numpy("2.5.1 cpu_generic_py311_h41d1b62_17", "<2", PYBIND11_2),
    "2.6.0-numpy1": _other_numpy("2.6.0 cpu_generic_py311_h41d1b62_4", "<2", PYBIND11_2),
    "2.7.1-numpy1": _other_numpy("2.7.1 cpu_generic_py312_he4c2e77_3", "<2"),
    "2.8.0-numpy1": _other_numpy("2.8.0 cpu_generic_py311_h63106fc_0", "<2"),
    "2.9.1-numpy1": _other_numpy("2.9.1 cpu_generic_py312_h8e7a28f_5", "<2"),
    "2.13.0": (["pytorch ==2.13.0 cpu_generic_py311_h4968058_1", "libblas * *openblas", "numpy", "pip"], ["pyzmq"]),
    # For the cases of test/faults/surroundings.py.
    "2.6.0-pybind11-3": (
        [
            "python ==3.12.9",
            "pytorch ==2.6.0 cpu_generic_py312_h1c73833_0",
            "numpy ==2.2.3",
            "setuptools <76",
            "pybind11 ==3.1.0",
        ],
        [],
    ),
    "openblas-0.3.10": (
        ["python 3.9.*", "numpy ==1.22.4", "libopenblas ==0.3.10 pthreads_hb3c22a3_2", "pip"],
        ["pytest<8"],  # This NumPy's tests use the setup methods of nose.
    ),
    "apptainer": (["apptainer"], []),
    "environment-modules": (["environment-modules"], []),
    "lmod": (["lmod"], []),
    "torchvision": (["pytorch ==2.7.1 cpu_generic_py311_h7108385_3", "torchvision ==0.22.0 cpu_py311_h5a1071c_0"], []),
    "companions": (
        [
            "pytorch ==2.7.1 cpu_generic_py311_h7108385_3",
            "torchvision",
            "torchaudio",
            "pytorch_scatter",
            "pytorch_sparse",
            "pytorch_cluster",
            "pandas",
            "scikit-learn",
            "h5py",
            "matplotlib-base",
        ],
        [],
    ),
    # As in SciPy-bundle 2023.07 and 2025.06, without any test tool. conda-forge's SciPy comes without its tests.
    "scipy-1.11": (
        ["python 3.11.*", "numpy ==1.25.2", "libblas * *openblas", "pip"],
        ["scipy==1.11.1", "setuptools<70"],
    ),
    "scipy-1.16": (
        ["python 3.12.*", "numpy ==2.3.1", "libblas * *openblas", "pip"],
        ["scipy==1.16.0", "meson", "ninja"],
    ),
    "numpy-build": (["python 3.11.*", "openblas", "pkg-config", "pip"], ["meson-python", "Cython<3.2", "ninja"]),
    **{f"python{version}": ([f"python {version}.*", "pip"], []) for version in TARGET_PYTHONS},
    "newest-python": (["python", "pip"], []),
}


@dataclass(frozen=True)
class Installation:
    prefix: Path

    @property
    def python(self):
        return self.prefix / "bin" / "python"

    @property
    def site_packages(self):
        return next(path for path in self.prefix.glob("lib/python3.*/site-packages") if not path.parent.is_symlink())

    @property
    def sources(self):
        """PyTorch's own test/ and tools/, which conda-forge packs beside the binary."""
        (record,) = self.prefix.glob("conda-meta/pytorch-2*.json")
        return CACHE / "packages" / record.stem / "info" / "test"


def fetch_once(name, fetch):
    folder = CACHE / "envs" / name
    done = folder / ".fetched"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(f"fetching {name} into {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            fetch(folder)
            done.touch()
    return folder


def pip(python, *arguments):
    done = subprocess.run([python, "-m", "pip", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"pip {' '.join(map(str, arguments))} failed:\n{done.stdout}{done.stderr}")


def conda(name):
    import rattler

    conda_packages, pypi_packages = ENVIRONMENTS[name]

    async def install(prefix):
        records = await rattler.solve(
            ["conda-forge"],
            conda_packages,
            gateway=rattler.Gateway(cache_dir=CACHE / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=CACHE / "packages", show_progress=False)
        if pypi_packages:
            pip(prefix / "bin" / "python", "install", *pypi_packages)
        if (prefix / "bin" / "python").exists():
            # The runner writes no byte code into a target, so without this every run would compile sympy anew.
            subprocess.run(
                [prefix / "bin" / "python", "-m", "compileall", "-qq", "-j0", prefix / "lib"], capture_output=True
            )

    return Installation(fetch_once(name, lambda prefix: asyncio.run(install(prefix))))


def wheel_files():
    """Return a folder with the official CPU wheel of PyTorch."""

    def download(folder):
        try:
            # A mirror or wheel house that pip is configured with comes first: many machines reach nothing else.
            pip(sys.executable, *arguments, "--dest", folder)
        except RuntimeError:
            pip(sys.executable, *arguments, "--dest", folder, "--index-url", WHEEL_INDEX)

    arguments = ["download", "--no-deps", "--only-binary=:all:", "--python-version=3.11", f"torch=={WHEEL_VERSION}+cpu"]
    return fetch_once("wheel-files", download)


def python311():
    """Return the interpreter that the wheel is for."""
    return Path(sys._base_executable) if sys.version_info[:2] == (3, 11) else conda("python3.11").python


def wheel():
    """Return a virtual environment with the official wheel and no test tools."""

    def install(prefix):
        subprocess.run([python311(), "-m", "venv", prefix], check=True)
        pip(prefix / "bin" / "python", "install", *wheel_files().glob("torch-*.whl"), "numpy", "ninja")

    return Installation(fetch_once("wheel", install))


def packages(name, *requirements):
    """Return a folder with these packages, for our own Python."""
    return fetch_once(name, lambda folder: pip(sys.executable, "install", "--target", folder, *requirements))


def cuda_wheel(version):
    """Return a virtual environment with PyPI's build for CUDA, which imports without a GPU or a driver."""

    def install(prefix):
        subprocess.run([python311(), "-m", "venv", prefix], check=True)
        pip(prefix / "bin" / "python", "install", "--no-compile", "--no-cache-dir", f"torch=={version}", "numpy<2")

    return Installation(fetch_once(f"cuda-{version}", install))


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print((wheel() if wanted == "wheel" else conda(wanted)).prefix)
