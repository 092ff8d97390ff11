"""Real images for conda-forge's Apptainer, made from the reference installation without a registry."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from test.support.installations import REFERENCE, conda, fetch_once

# A path that the host does not have, so that no file outside can be mistaken for the image's.
PREFIX = "/opt/torch-image"
PROGRAMS = ("sh", "bash", "env", "true", "cat")
GLIBC = ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libresolv.so.2")


def apptainer_environment():
    """Apptainer and its helpers, in a user namespace as for any user: a CI job's root lacks some capabilities."""
    path = os.pathsep.join([str(conda("apptainer").prefix / "bin"), os.environ["PATH"]])
    return {"PATH": path, "APPTAINER_USERNS": "1"}


def bare_sandbox(root):
    """A shell and the C library, from the host."""
    for folder in ("bin", "etc", "proc", "sys", "dev", "tmp", "var/tmp", "root", "home", ".singularity.d/env"):
        (root / folder).mkdir(parents=True)
    for name in ("passwd", "group", "hosts", "resolv.conf"):
        (root / "etc" / name).touch()
    libraries = set()
    for name in PROGRAMS:
        shutil.copy(shutil.which(name), root / "bin" / name)
        listing = subprocess.run(["ldd", shutil.which(name)], capture_output=True, text=True, check=True).stdout
        libraries.update(map(Path, re.findall(r"(/\S+) \(0x", listing)))
    system = next(path.parent for path in libraries if path.name == "libc.so.6")
    for library in libraries | {system / name for name in GLIBC}:
        copy = root / library.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
    return root


def _build(scratch, *arguments):
    environment = {**os.environ, **apptainer_environment(), "APPTAINER_TMPDIR": str(scratch)}
    subprocess.run(["apptainer", "build", *arguments], env=environment, capture_output=True, check=True)


def _link_or_copy(source, destination):
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def sandbox():
    """Return the reference without pytest, so that the runner has to provide its own."""

    def build(root):
        with tempfile.TemporaryDirectory() as scratch:
            # This adds the scripts by which Apptainer sets up an image's environment.
            _build(scratch, "--sandbox", root, bare_sandbox(Path(scratch, "bare")))
        left_out = shutil.ignore_patterns("pytest*", "_pytest", "pluggy*", "scipy*", "conda-meta")
        shutil.copytree(
            conda(REFERENCE).prefix, root / PREFIX[1:], symlinks=True, ignore=left_out, copy_function=_link_or_copy
        )
        (root / ".singularity.d/env/90-environment.sh").write_text(
            f'export PATH="{PREFIX}/bin:$PATH" CONDA_PREFIX={PREFIX} SET_BY_IMAGE=yes\n'
        )

    return fetch_once("sandbox", build)


def image():
    """The sandbox as a SIF file, uncompressed because that builds in seconds."""

    def build(folder):
        folder.mkdir()
        _build(folder, "--mksquashfs-args", "-noI -noD -noF", folder / "torch.sif", sandbox())

    return fetch_once("image", build) / "torch.sif"
