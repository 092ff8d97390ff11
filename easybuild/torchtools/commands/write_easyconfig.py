"""Write an experimental easyconfig for an official wheel of PyTorch, and those that its GPU libraries need."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from easybuild.teststep.commands.arguments import parse_path
from easybuild.teststep.errors import InputError
from easybuild.teststep.processes.signals import SIGNALS
from easybuild.teststep.reports.text import print_line
from easybuild.teststep.shell import quote_command
from easybuild.torchtools.authoring import easyconfig_set, saving
from easybuild.torchtools.authoring import release as releases
from easybuild.torchtools.authoring.cuda import choose_cuda
from easybuild.torchtools.authoring.easyconfig_set import EasyconfigSet
from easybuild.torchtools.authoring.finding import WheelFinder
from easybuild.torchtools.authoring.generation import Generation, find_python_version
from easybuild.torchtools.authoring.release import Release
from easybuild.torchtools.authoring.resolution import Resolver
from easybuild.torchtools.authoring.summary import summarise
from easybuild.torchtools.authoring.wheels import parse_wheel_tags
from easybuild.torchtools.builds.build import NONE, Build
from easybuild.torchtools.easyconfigs.stack import RobotPath, Stack, read_configuration, read_stack
from easybuild.torchtools.easyconfigs.wheel_source import is_official_name

_ROOT = ("experimental", "easyconfigs")
_PLACE = (*_ROOT, "p", "PyTorch")
# The software whose wheels an earlier run may have left in the source path.
_WITH_WHEELS = ("PyTorch", "Triton", "cuDNN", "cuSPARSELt", "NCCL", "NVSHMEM")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wanted", metavar="WHEEL-OR-VERSION", help="a wheel file, or a version like 2.9.1 or 2.9.1+cu128"
    )
    parser.add_argument(
        "--like", metavar="EASYCONFIG", help="whose toolchain, Python and dependencies to take (default: the system's)"
    )
    parser.add_argument("--output-dir", type=parse_path, metavar="DIR", help=f"default: ./{'/'.join(_ROOT)}")
    parser.add_argument("--sourcepath", type=parse_path, metavar="DIR", help="for the wheels (default: eb's own)")


def run(arguments: argparse.Namespace) -> int:
    settings = read_configuration()
    root = _complete_output_folder(arguments.output_dir or Path.cwd())
    robot_path = RobotPath.of_site([*settings.robot_paths, root, *_list_experimental_folders(settings.robot_paths)])
    like = read_stack(arguments.like, robot_path, "--like") if arguments.like is not None else None
    generation = Generation(like, robot_path) if like and find_python_version(like) else None
    wanted = _parse_wheel_or_version(arguments.wanted)
    python = _choose_python(wanted, like)
    source_paths = [arguments.sourcepath] if arguments.sourcepath else list(map(Path, settings.sourcepath))
    for each in (root, source_paths[0]):
        saving.check_writable(saving.get_software_folder(each, "PyTorch"))
    build = releases.read_release_build(wanted) if isinstance(wanted, Path) else _predict_build(wanted, like)
    expected = easyconfig_set.name_easyconfig(build, choose_cuda(build, generation) if generation else "", generation)
    saving.check_absent(saving.get_easyconfig_path(root, expected))  # Before any download.
    with _make_download_folder(settings.tmpdir) as scratch:
        finder = WheelFinder(python, list(_list_wheel_folders(wanted, source_paths)), scratch)
        if isinstance(wanted, Path):
            release = releases.complete_release(wanted, build, finder)
        else:
            release = releases.download_release(wanted, releases.name_variant(build), finder)
        result = _plan(release, like, generation, finder, root)
        saving.save_all(result.easyconfigs, root, source_paths[0])
    print_line("\n".join([*summarise(result, like), ""]))
    paths = [saving.get_easyconfig_path(root, each.itself) for each in result.easyconfigs]
    for path in paths:
        print_line(f"Wrote {path}")
    print_line(f"The wheels are in {source_paths[0]}")
    if licensed := [name for name in ("CUDA", "cuDNN") if name in result.providers]:
        print_line(f"To install NVIDIA's software, read its licences and add --accept-eula-for={','.join(licensed)}")
    # eb looks for experimental dependencies only in the working folder and beside its robot paths.
    needs_root = result.providers and root != Path.cwd().joinpath(*_ROOT)
    command = ["eb", os.path.relpath(paths[-1]), "--use-experimental-easyconfigs"]
    command.append(f"--robot={root}" if needs_root else "--robot")
    if arguments.sourcepath:
        command.append(f"--sourcepath={arguments.sourcepath}")
    print_line(f"Next: {quote_command(command)}")
    return 0


@contextmanager
def _make_download_folder(parent: str | None) -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="wheels-", dir=parent)
    try:
        yield Path(os.path.abspath(folder))
    finally:
        with SIGNALS.caught():  # To remove gigabytes takes a while, and must not be interrupted.
            shutil.rmtree(folder, ignore_errors=True)


def _plan(
    release: Release, like: Stack | None, generation: Generation | None, finder: WheelFinder, root: Path
) -> EasyconfigSet:
    cuda = easyconfig_set.choose_cuda_module(release, generation)
    itself = easyconfig_set.name_easyconfig(replace(release.build, version=release.first.version), cuda, generation)
    saving.check_absent(saving.get_easyconfig_path(root, itself))
    resolver = Resolver(finder, release)
    if generation:
        result = easyconfig_set.plan_with_modules(itself, release, cuda, generation, resolver)
    else:
        result = easyconfig_set.plan_standalone(itself, release, finder.python, like, resolver)
        if finder.python != (system_python := _find_system_python()):
            result.open_points.append(f"The wheel needs Python {finder.python}, but python3 here is {system_python}.")
        if release.build.cuda != NONE:
            result.open_points.append(
                f"CUDA {release.build.cuda} comes from NVIDIA's wheels, so load no CUDA module with this PyTorch. "
                "To use modules instead, name an easyconfig that depends on Python with --like."
            )
    for architecture, reason in resolver.unsupported.items():
        result.open_points.append(f"The easyconfig does not support {architecture}: {reason}")
    if not is_official_name(release.first.file):
        result.open_points.append("The wheel is not official, so it has no URL, and the policy needs PyTorch's tests.")
    return result


def _list_experimental_folders(robot_paths: list[str]) -> list[Path]:
    return [Path(os.path.abspath(each)).parent.joinpath(*_ROOT) for each in robot_paths]


def _list_wheel_folders(wanted: Path | Version, source_paths: list[Path]) -> Iterator[Path]:
    if isinstance(wanted, Path):
        yield wanted.parent
    yield from map(Path, os.environ.get("PIP_FIND_LINKS", "").split())
    for path in source_paths:
        yield path
        for name in _WITH_WHEELS:
            folder = saving.get_software_folder(path, name)
            yield from (folder, folder / "extensions")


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
    """Return the folder for experimental easyconfigs. `given` may end with any first parts of PyTorch's folder."""
    present = next((count for count in range(len(_PLACE), 0, -1) if given.parts[-count:] == _PLACE[:count]), 0)
    return given.joinpath(*_PLACE[present:]).parents[1]
