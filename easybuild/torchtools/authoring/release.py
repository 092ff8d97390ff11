"""Finds the wheels of one build of torch, for each architecture."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import VERSION_PATTERN, Version

from easybuild.teststep.errors import InputError
from easybuild.teststep.units import extract_release
from easybuild.torchtools.authoring.finding import WheelFinder
from easybuild.torchtools.authoring.wheels import ARCHITECTURES, Wheel, get_system_glibc, parse_wheel_tags
from easybuild.torchtools.builds.build import NONE, Build, major_minor
from easybuild.torchtools.builds.wheel import read_wheel
from easybuild.torchtools.easyconfigs.wheel_source import OFFICIAL_INDEX, is_official_name

CPU = "cpu"


@dataclass(frozen=True)
class Release:
    # By architecture. The first is the one that the user asked for.
    wheels: dict[str, Wheel]
    build: Build
    # The reason for each architecture that has no wheel.
    missing: dict[str, str] = field(default_factory=dict)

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
    build = read_wheel(path, with_library=False)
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


def complete_release(path: Path, build: Build, finder: WheelFinder) -> Release:
    """Add the wheels of other architectures only if they are here: each would mean gigabytes of further downloads."""
    reason = "no wheel of this build for it is beside the given one. Put one there, or name the version instead."
    release = Release({parse_wheel_tags(path)[1]: Wheel.read(path)}, build)
    return _add_other_architectures(release, finder, reason, may_download=False)


def download_release(version: Version, variant: str, finder: WheelFinder) -> Release:
    """Find the wheels of a variant. If the user did not name the variant, accept a build for another CUDA too."""
    architecture = platform.machine()
    if architecture not in ARCHITECTURES:
        raise InputError(f"PyTorch has no wheels for {architecture}. Run this on x86-64 or Arm, or name a wheel file.")
    found = _find_torch([f"{version.public}+{variant}", version.public], variant, architecture, finder, True)
    is_acceptable_cuda = found and not version.local and variant.startswith("cu") and found[1].cuda != NONE
    if found and (is_acceptable_cuda or name_variant(found[1]) == variant):
        release = Release({architecture: found[0]}, found[1])
        return _add_other_architectures(release, finder, "this build has no wheel for it.", may_download=True)
    last_error = f"{found[0].file} is the build {name_variant(found[1])}" if found else finder.last_error
    raise InputError(
        f"pip finds no wheel of torch {version.public}+{variant} for Python {finder.python} "
        f"({last_error}). Check the version and pip's index settings, name another build as in "
        f"{version.public}+cu128, or download the wheel from {OFFICIAL_INDEX} and name the file."
    )


def _add_other_architectures(release: Release, finder: WheelFinder, reason: str, may_download: bool) -> Release:
    others = [each for each in ARCHITECTURES if each not in release.wheels]
    if not is_official_name(release.first.file):
        return replace(release, missing=dict.fromkeys(others, "this build has no wheel for it."))
    wheels, variant, first = dict(release.wheels), name_variant(release.build), Version(release.first.version)
    # The same version comes first, so that the easyconfig needs only one version and one URL.
    versions = list(dict.fromkeys([str(first), f"{first.public}+{variant}", first.public]))
    for architecture in others:
        found = _find_torch(versions, variant, architecture, finder, may_download)
        if found and name_variant(found[1]) == variant:
            wheels[architecture] = found[0]
    return Release(wheels, release.build, {each: reason for each in others if each not in wheels})


def _find_torch(
    versions: list[str], variant: str, architecture: str, finder: WheelFinder, may_download: bool
) -> tuple[Wheel, Build] | None:
    """Return the first wheel that is of the variant, or else one of another variant."""
    found = None
    for wheel in _search_torch(versions, architecture, finder, may_download):
        found = wheel, read_release_build(wheel.path)
        if name_variant(found[1]) == variant:
            break
    return found


def _search_torch(versions: list[str], architecture: str, finder: WheelFinder, may_download: bool) -> Iterator[Wheel]:
    """Yield local wheels first. PyTorch's index has the variant in the version; others have one build per release."""
    absent = []
    for version in versions:
        if wheel := finder.find_local(f"torch==={version}", architecture, get_system_glibc()):
            yield wheel
        elif may_download:
            absent.append(version)
    for version in absent:
        index = f"{OFFICIAL_INDEX}/{local}" if (local := Version(version).local) else ""
        if wheel := finder.download(f"torch==={version}", architecture, get_system_glibc(), index):
            yield wheel
