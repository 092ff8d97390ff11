"""Write an experimental easyconfig for an official wheel of PyTorch."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from easybuild.teststep.commands.arguments import parse_path
from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import digest_file, replacing
from easybuild.teststep.reports.text import align, print_line
from easybuild.teststep.shell import quote_command
from easybuild.torchtools.authoring import release as releases
from easybuild.torchtools.authoring.basis import Basis, derive_basis, find_providers, find_python_version
from easybuild.torchtools.authoring.release import Release
from easybuild.torchtools.authoring.resolution import Resolution, resolve
from easybuild.torchtools.authoring.text import Draft, make_file_name, render
from easybuild.torchtools.authoring.wheels import ARCHITECTURES, Pip, Wheel, parse_wheel_tags
from easybuild.torchtools.builds.build import NONE, Build
from easybuild.torchtools.easyconfigs.stack import RobotPath, Stack, read_configuration, read_stack
from easybuild.torchtools.easyconfigs.wheel_source import is_official_name

_PLACE = ("experimental", "easyconfigs", "p", "PyTorch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wanted", metavar="WHEEL-OR-VERSION", help="a wheel file, or a version like 2.9.1 or 2.9.1+cu128"
    )
    parser.add_argument(
        "--like", metavar="EASYCONFIG", help="whose toolchain, Python and dependencies to take (default: the system's)"
    )
    parser.add_argument("--output-dir", type=parse_path, metavar="DIR", help=f"default: ./{'/'.join(_PLACE)}")
    parser.add_argument("--sourcepath", type=parse_path, metavar="DIR", help="for the wheels (default: eb's own)")


def run(arguments: argparse.Namespace) -> int:
    settings = read_configuration()
    robot_path = RobotPath.of_site(settings.robot_paths)
    like = read_stack(arguments.like, robot_path, "--like") if arguments.like is not None else None
    wanted = _parse_wheel_or_version(arguments.wanted)
    python = _choose_python(wanted, like)
    folder = _complete_output_folder(arguments.output_dir or Path.cwd())
    source_paths = [arguments.sourcepath] if arguments.sourcepath else list(map(Path, settings.sourcepath))
    kept = [path / "p" / "PyTorch" for path in source_paths]
    for each in (folder, kept[0]):
        _check_writable(each)

    def make_basis(build: Build) -> Basis:
        basis = derive_basis(like, build, robot_path) if like else Basis()
        version = Version(build.version).public
        if os.path.lexists(path := folder / make_file_name(version, build, basis)):
            raise InputError(f"{path} exists. Move it away, or choose another --output-dir.")
        return basis

    build = releases.read_release_build(wanted) if isinstance(wanted, Path) else _predict_build(wanted, like)
    make_basis(build)  # Fails before any download if the easyconfig exists already.
    with tempfile.TemporaryDirectory() as scratch:
        beside = [wanted.parent] if isinstance(wanted, Path) else []
        pip = Pip(python, [*beside, *source_paths, *kept, *(each / "extensions" for each in kept)], Path(scratch))
        if isinstance(wanted, Path):
            release = releases.complete_release(wanted, build, pip)
        else:
            release = releases.download_release(wanted, releases.name_variant(build), pip)
        basis = make_basis(replace(release.build, version=release.first.version))
        found = _resolve_all(release, basis, pip)
        names = sorted({name for each in found.values() for name in each.wheels})
        others = [{arch: each.wheels[name] for arch, each in found.items() if name in each.wheels} for name in names]
        draft = Draft(release.build, python, basis, {arch: release.wheels[arch] for arch in found}, list(others))
        text = render(draft)
        _copy_to_source_path([wheel for each in (draft.torch, *others) for wheel in each.values()], kept[0])
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / draft.file, "x", encoding="utf-8") as file:
        file.write(text)
    print_line("\n".join(_summarise(draft, found, like, robot_path)))
    command = ["eb", os.path.relpath(folder / draft.file), "--use-experimental-easyconfigs", "--robot"]
    if arguments.sourcepath:
        command.append(f"--sourcepath={arguments.sourcepath}")
    print_line(f"\nWrote {folder / draft.file}\nIts wheels are in {kept[0]}\nNext: {quote_command(command)}")
    return 0


def _parse_wheel_or_version(typed: str) -> Path | Version:
    if typed.endswith(".whl") or os.sep in typed:
        path = parse_path(typed)
        if not path.is_file():
            raise InputError(f"There is no file {path}. Name a wheel of torch, or a version like 2.9.1.")
        return path
    try:
        version = Version(typed)
    except InvalidVersion:
        raise InputError(f"'{typed}' is neither a wheel nor a version. Name a .whl file, or write 2.9.1.") from None
    if len(version.release) == 2:
        return Version(f"{version.public}.0+{version.local}" if version.local else f"{version.public}.0")
    return version


def _choose_python(wanted: Path | Version, like: Stack | None) -> str:
    given = find_python_version(like) if like else ""
    if isinstance(wanted, Version):
        return given or _find_system_python()
    python = parse_wheel_tags(wanted)[0]
    if like and given and python != given:
        raise InputError(
            f"{wanted.name} is for Python {python}, and {like.path.name} has Python {given}. "
            "Name the wheel for that Python, or just the version."
        )
    return python


def _find_system_python() -> str:
    command = [shutil.which("python3") or sys.executable, "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _predict_build(version: Version, like: Stack | None) -> Build:
    """Return the build that the version and --like imply, before the wheel has been downloaded."""
    cuda = like.software["cuda"].version if like and "cuda" in like.software else NONE
    local = version.local or releases.name_cuda_variant(cuda)
    cuda = f"{local[2:-1]}.{local[-1]}" if local.startswith("cu") else NONE
    return Build(version.public, cuda=cuda, rocm=local.removeprefix("rocm") if local.startswith("rocm") else NONE)


def _complete_output_folder(given: Path) -> Path:
    """Return the folder for experimental easyconfigs. `given` may already end with the first parts of that path."""
    present = next((count for count in range(len(_PLACE), 0, -1) if given.parts[-count:] == _PLACE[:count]), 0)
    return given.joinpath(*_PLACE[present:])


def _check_writable(folder: Path) -> None:
    existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{folder} cannot be written. Choose another --output-dir or --sourcepath.")


def _resolve_all(release: Release, basis: Basis, pip: Pip) -> dict[str, Resolution]:
    # torch requires neither package, but most users need NumPy, and C++ extensions need ninja.
    companions = ["numpy"] if basis.dependencies else ["numpy", "ninja"]
    found: dict[str, Resolution] = {}
    for architecture, torch in release.wheels.items():
        reference_wheels = next(iter(found.values()), Resolution()).wheels
        try:
            found[architecture] = resolve(torch, architecture, companions, basis.provided, pip, reference_wheels)
        except InputError as error:
            if not found:
                raise
            basis.open_points.append(f"The easyconfig does not support {architecture}: {error}")
    for architecture in ARCHITECTURES:
        if architecture not in release.wheels:
            basis.open_points.append(f"The easyconfig does not support {architecture}: this build has no wheel for it.")
    if not is_official_name(release.first.file):
        basis.open_points.append("The wheel is not official, so it has no URL, and the policy needs PyTorch's tests.")
    return found


def _copy_to_source_path(wheels: list[Wheel], folder: Path) -> None:
    places = {folder / wheel.file: wheel.path for wheel in wheels}
    for place, path in places.items():
        if os.path.lexists(place) and not (place.is_file() and digest_file(place) == digest_file(path)):
            raise InputError(f"{place} exists, and differs from the wheel of that name. Move it away.")
    for place, path in places.items():
        if not place.exists():
            with replacing(place) as temporary:
                shutil.copyfile(path, temporary)


def _summarise(draft: Draft, found: dict[str, Resolution], like: Stack | None, robot_path: RobotPath) -> Iterator[str]:
    basis, ranges = draft.basis, {name: text for each in found.values() for name, text in each.ranges.items()}
    added = {name: wheel for each in found.values() for name, wheel in sorted(each.wheels.items())}
    rows = []
    for name in sorted(ranges):
        there = basis.provided.get(name)
        source = there and f"{there.version} from {there.through or 'its own module'}"
        if name in added:
            reason = f"; {source} is not {ranges[name]}" if there else ""
            rows.append((name, f"added {added[name].version}{reason}"))
        else:
            rows.append((name, str(source)))
    yield from ("\nRequirements:", align(rows))
    if expected := list(find_providers(draft.build, robot_path)):
        yield from ("\nThe wheel expects:", align(expected))
    if like:
        own = {name: each.version for name, each in like.extensions.items() if not each.through and name != "torch"}
        changes = [f"PyTorch {like.version} becomes {next(iter(draft.torch.values())).version}.", *basis.changes]
        changes += [f"Added the wheel of {name}." for name in added if name not in own]
        changes += [f"Left out {name}, which is not needed." for name in own if name not in added]
        for name, wheel in added.items():
            if name in own and own[name] != wheel.version:
                changes.append(f"{name} {own[name]} becomes {wheel.version}.")
        yield from (f"\nChanged from {like.path.name}:", *(f"  {each}" for each in changes))
    if not basis.dependencies and draft.python != (system_python := _find_system_python()):
        basis.open_points.append(f"The wheel needs Python {draft.python}, but python3 here is {system_python}.")
    if basis.open_points:
        yield from ("\nNot settled:", *(f"  {each}" for each in basis.open_points))
