"""Real builds of PyTorch for Arm, run under QEMU."""

import subprocess
import sys

from test.support import debian
from test.support.installations import fetch_once, pip

PACKAGES = "python3-torch libtorch-dev python3-numpy libopenblas0-openmp python3-dev python3-setuptools g++ cmake make"
# torch's headers include theirs, and its packages do not depend on them.
HEADERS = "pybind11-dev libsleef-dev"
SHELL = "dash bash coreutils libc-bin sed grep"
# Without its maintainer scripts, a package leaves these links unmade.
ALTERNATIVES = {
    "usr/bin/c++": "g++",
    "usr/bin/cc": "gcc",
    "usr/lib/aarch64-linux-gnu/libblas.so.3": "openblas-openmp/libblas.so.3",
    "usr/lib/aarch64-linux-gnu/liblapack.so.3": "openblas-openmp/liblapack.so.3",
    "usr/lib/aarch64-linux-gnu/libopenblas.so.0": "openblas-openmp/libopenblas.so.0",
    "bin": "usr/bin",
    "lib": "usr/lib",
}
PYTHONS = {"debian": "/usr/bin/python3", "wheel": "/opt/wheel/bin/python"}
# The start of an executable for AArch64, and the bits of it that matter, as binfmt_misc takes them.
MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"


def emulator():
    """Return Trixie's QEMU, which is linked statically and shows programs an Arm processor in /proc/cpuinfo."""
    folder = fetch_once("qemu", lambda folder: debian.bootstrap(folder, ["qemu-user"], "--variant=extract"))
    return folder / "usr/bin/qemu-aarch64"


def _byte_compile(root, *folders):
    """Compile with a native Python of that version. Emulated, the first import of torch would take minutes."""
    native = fetch_once("debian-python", lambda folder: debian.bootstrap(folder, ["python3"], "--variant=extract"))
    loader = [native / "usr/lib64/ld-linux-x86-64.so.2", "--library-path", native / "usr/lib/x86_64-linux-gnu"]
    compileall = ["-m", "compileall", "-qq", "-j1", "-s", root, "-p", "/", "-x", "/tests?/", *folders]
    subprocess.run([*loader, native / "usr/bin/python3", *compileall], env={"PYTHONHOME": native / "usr"})


def root():
    def bootstrap(folder):
        debian.bootstrap(folder, f"{PACKAGES} {HEADERS} {SHELL}".split(), "--variant=extract", "--architectures=arm64")
        for name, target in ALTERNATIVES.items():
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(target)
        (folder / "etc/hosts").write_text("127.0.0.1 localhost\n")
        _byte_compile(folder, *folder.glob("usr/lib/python3*"))

    folder = fetch_once("debian-arm64", bootstrap)
    debian.add_runner(folder)
    return folder


def newest_wheel():
    """Install the newest wheel into the root file system."""
    packages = debian.add_environment(root(), "/opt/wheel")

    def install(marker):
        version = packages.parent.name.removeprefix("python")
        platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", *(f"_2_{n}" for n in range(17, 42)))]
        options = ["--only-binary=:all:", f"--python-version={version}", *platforms, "--no-compile", "--upgrade"]
        pip(sys.executable, "install", *options, "--target", packages, "torch", "numpy", "setuptools")
        _byte_compile(root(), packages)
        marker.mkdir()

    fetch_once("arm64-wheel", install)


def emulated(*command, shared=()):
    """The command line that runs `command` on Arm. The emulator is registered in a user namespace of its own."""
    folder = "/proc/sys/fs/binfmt_misc"
    entry = f":arm:M::{MAGIC}:{MASK}:{emulator()}:F"
    before = f"mount -t binfmt_misc none {folder} && printf %s '{entry}' > {folder}/register"
    # QEMU's default processor has pointer authentication, which is very slow to emulate.
    variables = ["env", "-i", "QEMU_CPU=neoverse-n1", "PATH=/usr/bin:/usr/sbin:/bin:/sbin", "LANG=C.UTF-8", "HOME=/tmp"]
    return [*variables, *debian.inside(root(), *command, shared=shared, before=before, unshare=["--map-root-user"])]
