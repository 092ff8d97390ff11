"""Finds the wheels of one build of torch, for each processor that has one."""

from __future__ import annotations

import platform
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from easybuild.teststep.errors import InputError
from easybuild.torchtools.authoring.wheels import ARCHITECTURES, Pip, Wheel, own_glibc, python_and_architecture
from easybuild.torchtools.builds.build import NONE, Build
from easybuild.torchtools.builds.wheel import read_wheel
from easybuild.torchtools.easyconfigs.wheel_source import OFFICIAL_INDEX, is_official_name

CPU = "cpu"


@dataclass(frozen=True)
class Release:
    # By architecture. The first is the one that was asked for.
    wheels: dict[str, Wheel]
    build: Build

    @property
    def first(self) -> Wheel:
        return next(iter(self.wheels.values()))


def variant_for(cuda: str) -> str:
    """PyTorch's name for the builds for a CUDA, such as cu128."""
    return CPU if cuda in ("", NONE) else "cu" + "".join(cuda.split(".")[:2])


def variant_of(build: Build) -> str:
    return variant_for(build.cuda) if build.rocm == NONE else f"rocm{'.'.join(build.rocm.split('.')[:2])}"


def read_release_build(path: Path) -> Build:
    """Read a wheel's build, with only the numbers of its CUDA and ROCm: they become part of the easyconfig's name."""
    build = read_wheel(path)
    try:
        Version(build.version)
    except InvalidVersion:
        raise _not_a_version(path, "PyTorch", build.version) from None
    return replace(build, cuda=_numbers(path, "CUDA", build.cuda), rocm=_numbers(path, "ROCm", build.rocm))


def _numbers(path: Path, name: str, version: str) -> str:
    if version == NONE:
        return version
    if found := re.match(r"[0-9]+(\.[0-9]+)*", version):
        return found[0]
    raise _not_a_version(path, name, version)


def _not_a_version(path: Path, name: str, text: str) -> InputError:
    return InputError(
        f"{path} gives its {name} as {text!r}, which is not a version. Download it again, or correct torch/version.py."
    )


def release_of_file(path: Path, build: Build, pip: Pip, say: Callable[[str], None]) -> Release:
    wheels = {python_and_architecture(path)[1]: Wheel.read(path)}
    return _with_other_architectures(Release(wheels, build), pip, say)


def release_of_version(version: Version, variant: str, pip: Pip, say: Callable[[str], None]) -> Release:
    """Take that variant. If it was only implied, the release's build for another CUDA does too."""
    architecture = platform.machine()
    if architecture not in ARCHITECTURES:
        raise InputError(f"PyTorch has no wheels for {architecture}. Run this on x86-64 or Arm, or name a wheel file.")
    found = _fetch(version.public, variant, architecture, pip, say)
    is_near = found and not version.local and variant.startswith("cu") and found[1].cuda != NONE
    if found and (is_near or variant_of(found[1]) == variant):
        return _with_other_architectures(Release({architecture: found[0]}, found[1]), pip, say)
    complaint = f"{found[0].file} is the build {variant_of(found[1])}" if found else pip.complaint
    raise InputError(
        f"pip finds no wheel of torch {version.public}+{variant} for Python {pip.python} "
        f"({complaint}). Check the version and pip's index settings, name another build as in "
        f"{version.public}+cu128, or download the wheel from {OFFICIAL_INDEX} and name the file."
    )


def _with_other_architectures(release: Release, pip: Pip, say: Callable[[str], None]) -> Release:
    wheels, variant = dict(release.wheels), variant_of(release.build)
    for architecture in ARCHITECTURES if is_official_name(release.first.file) else ():
        if architecture not in wheels:
            found = _fetch(Version(release.first.version).public, variant, architecture, pip, say)
            if found and variant_of(found[1]) == variant:
                wheels[architecture] = found[0]
    return Release(wheels, release.build)


def _fetch(
    version: str, variant: str, architecture: str, pip: Pip, say: Callable[[str], None]
) -> tuple[Wheel, Build] | None:
    """PyTorch's own index marks the variant in the version. Other indexes have one build of each release, unmarked."""
    say(f"Looking for torch {version}+{variant} for Python {pip.python} on {architecture}")
    wheel = pip.download(f"torch=={version}+{variant}", architecture, own_glibc(), f"{OFFICIAL_INDEX}/{variant}")
    wheel = wheel or pip.download(f"torch==={version}", architecture, own_glibc())
    return (wheel, read_release_build(wheel.path)) if wheel else None
