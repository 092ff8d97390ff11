"""A Debian root file system with PyTorch's source and all that compiling it needs, and an EasyBuild site in it."""

import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from test.support import debian
from test.support.installations import fetch_once, pip

HERE = Path(__file__).parent
SITE = "/site"
# The source package's Build-Depends, without Vulkan, LLVM, MPI and Debian's packaging tools.
LIBRARIES = """
    googletest libbenchmark-dev libcpuinfo-dev libcpp-httplib-dev libdnnl-dev libeigen3-dev libfmt-dev libfp16-dev
    libflatbuffers-dev flatbuffers-compiler-dev libfxdiv-dev libgloo-dev libideep-dev libnuma-dev libonnx-dev
    libprotobuf-dev libprotoc-dev libpsimd-dev libpthreadpool-dev libsleef-dev libsnappy-dev libtensorpipe-dev
    libzstd-dev libxnnpack-dev nlohmann-json3-dev protobuf-compiler pybind11-dev libopenblas-openmp-dev libuv1-dev
"""
TOOLS = "g++ gfortran make cmake ninja-build ccache lmod patchelf file dpkg-dev procps netbase"
# What the dependencies of EasyBuild's easyconfigs bring. No test tool is among it.
PYTHON = """
    python3-dev python3-venv python3-pip python3-setuptools python3-wheel python3-numpy python3-scipy python3-psutil
    python3-yaml python3-pybind11 python3-typing-extensions python3-sympy python3-networkx python3-jinja2
    python3-fsspec python3-filelock
"""
FETCH_SOURCE = f"""
    sed -n 's/^deb /deb-src /p' /etc/apt/sources.list > /etc/apt/sources.list.d/sources.list
    apt-get -qq update
    mkdir -p {SITE}/sources && cd {SITE}/sources && apt-get -qq source pytorch
    tar --exclude=.pc -czf pytorch-v2.6.0.tar.gz pytorch-*/
    rm -r pytorch-*/ pytorch_*
"""
HYPOTHESIS = "6.133.2"
ENVIRONMENT = {
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "PATH": f"/usr/bin:/usr/sbin:/bin:/sbin:{Path(sys.executable).parent}",
    "EB_PYTHON": debian.RUNNER,
    "LMOD_CMD": "/usr/share/lmod/lmod/libexec/lmod",
    "MODULEPATH": f"{SITE}/modules/all",
    "EASYBUILD_PREFIX": SITE,
    "EASYBUILD_ROBOT_PATHS": str(HERE / "easyconfigs"),
    "EASYBUILD_ALLOW_USE_AS_ROOT_AND_ACCEPT_CONSEQUENCES": "1",
    "CCACHE_DIR": f"{SITE}/ccache",
    "CCACHE_MAXSIZE": "20G",
    "CCACHE_DEPEND": "1",
    # The compiler that ccache sees is EasyBuild's RPATH wrapper, which is new each time, like the unpacked source.
    "CCACHE_COMPILERCHECK": "string:gcc-14.2.0",
    "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime,time_macros",
    "FULL_OPTIMISATION": os.environ.get("FULL_OPTIMISATION", ""),
}


def _bootstrap(root):
    hook = f'--customize-hook=chroot "$1" sh -ec {shlex.quote(FETCH_SOURCE)}'
    debian.bootstrap(root, f"{LIBRARIES} {TOOLS} {PYTHON}".split(), "--variant=apt", hook)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    pack_hypothesis(root)


def pack_hypothesis(root):
    with tempfile.TemporaryDirectory() as folder:
        pip(sys.executable, "install", "--no-compile", "--target", folder, f"hypothesis=={HYPOTHESIS}")
        with tarfile.open(f"{root}{SITE}/sources/hypothesis-{HYPOTHESIS}.tar", "w") as archive:
            archive.add(folder, "packages")


class Machine:
    def __init__(self):
        self.root = fetch_once("debian-compiler", _bootstrap)
        self.site = Path(f"{self.root}{SITE}")
        debian.add_runner(self.root)
        (self.site / "headers").mkdir(exist_ok=True)
        for script in ("compile.sh", "with_header.py", "kernels.cmake"):
            shutil.copy(HERE / script, self.site)

    def end_job(self):
        """Empty what a batch system would, and what an interrupted run has left. The compiler's cache stays."""
        for folder in (self.root / "tmp", self.site / "build", self.site / "software/.locks"):
            for entry in folder.glob("*"):
                subprocess.run(["rm", "-rf", entry], check=True)
        # These may be incomplete or out of date. Their sources stay, as the cache's entries depend on them.
        for header in self.site.glob("headers/*.gch"):
            header.unlink()

    def run(self, *command):
        """The exit code of a command that runs inside."""
        print(f"\n$ {shlex.join(command)}", flush=True)
        return subprocess.call(debian.inside(self.root, *command), env=ENVIRONMENT, stdin=subprocess.DEVNULL)
