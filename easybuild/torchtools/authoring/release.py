"""Finds the wheels of one build of torch, for each architecture."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import VERSION_PATTERN, Version

from easybuild.teststep.errors import InputError
from easybuild.teststep.reports.text import print_line
from easybuild.teststep.units import extract_release
from easybuild.torchtools.authoring.wheels import ARCHITECTURES, Pip, Wheel, get_system_glibc, parse_wheel_tags
from easybuild.torchtools.builds.build import NONE, Build, major_minor
from easybuild.torchtools.builds.wheel import read_wheel
from easybuild.torchtools.easyconfigs.wheel_source import OFFICIAL_INDEX, is_official_name

CPU = "cpu"


@dataclass(frozen=True)
class Release:
    # By architecture. The first is the one that the user asked for.
    wheels: dict[str, Wheel]
    build: Build

    @property
    def first(self) -> Wheel:
        return next(iter(self.wheels.values()))


def name_cuda_variant(cuda: str) -> str:
    """Return PyTorch's name for the builds for a CUDA version, such as cu128."""
    return CPU if cuda in ("", NONE) else "cu" + major_minor(cuda).replace(".", "")


def name_variant(build: Build) -> str:
    return name_cuda_variant(build.cuda) if build.rocm == NONE else f"rocm{major_minor(build.rocm)}"


def read_release_build(path: Path) -> Build:
    """Read a wheel's build. Keep only the numbers of its CUDA and ROCm versions, which go into a file name."""
    build = read_wheel(path)
    if not re.fullmatch(VERSION_PATTERN, build.version, re.VERBOSE | re.IGNORECASE):
        raise _make_version_error(path, "PyTorch", build.version)
    cuda, rocm = _extract_numbers(path, "CUDA", build.cuda), _extract_numbers(path, "ROCm", build.rocm)
    return replace(build, cuda=cuda, rocm=rocm)


def _extract_numbers(path: Path, name: str, version: str) -> str:
    if version != NONE and not extract_release(version):
        raise _make_version_error(path, name, version)
    return extract_release(version) or NONE


def _make_version_error(path: Path, name: str, text: str) -> InputError:
    return InputError(
        f"{path} gives its {name} as {text!r}, which is not a version. Download it again, or correct torch/version.py."
    )


def complete_release(path: Path, build: Build, pip: Pip) -> Release:
    return _add_other_architectures(Release({parse_wheel_tags(path)[1]: Wheel.read(path)}, build), pip)


def download_release(version: Version, variant: str, pip: Pip) -> Release:
    """Find the wheels of a variant. If the user did not name the variant, accept a build for another CUDA too."""
    architecture = platform.machine()
    if architecture not in ARCHITECTURES:
        raise InputError(f"PyTorch has no wheels for {architecture}. Run this on x86-64 or Arm, or name a wheel file.")
    found = _fetch(version.public, variant, architecture, pip)
    is_acceptable_cuda = found and not version.local and variant.startswith("cu") and found[1].cuda != NONE
    if found and (is_acceptable_cuda or name_variant(found[1]) == variant):
        return _add_other_architectures(Release({architecture: found[0]}, found[1]), pip)
    last_error = f"{found[0].file} is the build {name_variant(found[1])}" if found else pip.last_error
    raise InputError(
        f"pip finds no wheel of torch {version.public}+{variant} for Python {pip.python} "
        f"({last_error}). Check the version and pip's index settings, name another build as in "
        f"{version.public}+cu128, or download the wheel from {OFFICIAL_INDEX} and name the file."
    )


def _add_other_architectures(release: Release, pip: Pip) -> Release:
    if not is_official_name(release.first.file):
        return release
    wheels, variant = dict(release.wheels), name_variant(release.build)
    for architecture in ARCHITECTURES:
        if architecture not in wheels:
            found = _fetch(Version(release.first.version).public, variant, architecture, pip)
            if found and name_variant(found[1]) == variant:
                wheels[architecture] = found[0]
    return Release(wheels, release.build)


def _fetch(version: str, variant: str, architecture: str, pip: Pip) -> tuple[Wheel, Build] | None:
    """Download torch. PyTorch's index has the variant in the version; other indexes have one build per release."""
    print_line(f"Looking for torch {version}+{variant} for Python {pip.python} on {architecture}")
    wheel = pip.download(f"torch=={version}+{variant}", architecture, get_system_glibc(), f"{OFFICIAL_INDEX}/{variant}")
    wheel = wheel or pip.download(f"torch==={version}", architecture, get_system_glibc())
    return (wheel, read_release_build(wheel.path)) if wheel else None
