"""The toolchain and dependencies of a new easyconfig: those of an existing one, adapted to the new wheel."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name

from easybuild.teststep.errors import InputError
from easybuild.torchtools.builds.build import NONE, UNKNOWN, Build, major_minor
from easybuild.torchtools.easyconfigs.agreement import same_version
from easybuild.torchtools.easyconfigs.stack import SYSTEM, Dependency, Provided, RobotPath, Stack, read_dependencies


@dataclass
class Basis:
    toolchain: tuple[str, str] = SYSTEM
    dependencies: list[Dependency] = field(default_factory=list)
    # The Python packages that the dependencies provide, by canonical name.
    provided: Mapping[str, Provided] = field(default_factory=dict)
    # Messages for the author of the easyconfig.
    changes: list[str] = field(default_factory=list)
    open_points: list[str] = field(default_factory=list)

    def get_version(self, name: str) -> str:
        return next((each.version for each in self.dependencies if each.name == name), "")


def find_python_version(like: Stack) -> str:
    """Return the easyconfig's Python version as X.Y, or "" if it uses the system's Python."""
    if "python" in like.software:
        return major_minor(like.software["python"].version)
    if like.toolchain or like.dependencies:
        raise InputError(f"{like.path.name} does not depend on Python. Name an easyconfig that does with --like.")
    return ""


def derive_basis(like: Stack, build: Build, robot_path: RobotPath) -> Basis:
    basis = Basis(like.as_dependency.toolchain)
    old_cuda = like.software.get("cuda", Provided("")).version
    new_cuda = old_cuda if build.cuda != NONE and old_cuda and same_version(old_cuda, build.cuda, 2) else ""
    if build.cuda != NONE and not new_cuda:
        candidates = robot_path.find_versions("CUDA", like.toolchain_versions)
        new_cuda = next((each.version for each in candidates if same_version(each.version, build.cuda, 2)), "")
        if not new_cuda:
            basis.open_points.append(f"No easyconfig of CUDA {build.cuda} was found, so its libraries come as wheels.")
    if new_cuda and all(each.name != "CUDA" for each in like.dependencies) and new_cuda != old_cuda:
        basis.dependencies.append(Dependency("CUDA", new_cuda, "", SYSTEM))
        basis.changes.append(f"Added the dependency CUDA/{new_cuda}.")
    for old in like.dependencies:
        new = _adapt_dependency(old, build, old_cuda, new_cuda, like, robot_path)
        if new is None:
            basis.changes.append(f"Dropped {old}, which does not fit this wheel.")
            continue
        basis.dependencies.append(new)
        if new != old:
            basis.changes.append(f"Replaced {old} by {new}.")
    if left_out := len(like.config["dependencies"]) - len(like.dependencies):
        basis.open_points.append(f"{left_out} dependencies are external or for other processors, and were left out.")
    stack = read_dependencies(like, basis.dependencies, robot_path)
    # A direct dependency comes first on $PYTHONPATH, so its version is the one that is imported.
    direct = {name: each for name, each in stack.software.items() if not each.through}
    basis.provided = {**stack.software, **stack.extensions, **direct}
    if stack.unread:
        basis.open_points.append(
            f"No easyconfig was found for {', '.join(stack.unread)}, so wheels were added for what they may provide. "
            "Put their easyconfigs on the robot path, and run this command again."
        )
    return basis


def _adapt_dependency(
    old: Dependency, build: Build, old_cuda: str, new_cuda: str, like: Stack, robot_path: RobotPath
) -> Dependency | None:
    """Return the dependency, or its counterpart for the wheel's CUDA and Triton, or None if there is none."""
    is_of_cuda = old.name == "CUDA" or (bool(old_cuda) and f"-CUDA-{old_cuda}" in old.suffix)
    is_triton = canonicalize_name(old.name) == "triton"
    if is_of_cuda and not new_cuda:
        return None
    if old.name == "CUDA":
        return replace(old, version=new_cuda)
    if (not is_of_cuda or new_cuda == old_cuda) and not (is_triton and old.version != build.triton):
        return old
    candidates = [
        each
        for each in robot_path.find_versions(old.name, like.toolchain_versions)
        if (f"-CUDA-{new_cuda}" in each.suffix or not is_of_cuda) and (not is_triton or each.version == build.triton)
    ]
    new = min(candidates, key=lambda each: each.version != old.version, default=None)
    # The robot finds a subtoolchain's easyconfig by itself.
    return new and replace(new, toolchain=SYSTEM if new.toolchain == SYSTEM else like.as_dependency.toolchain)


def get_expected_versions(build: Build) -> dict[str, str]:
    versions = {"CUDA": build.cuda, "cuDNN": build.cudnn, "NCCL": build.nccl, "Triton": build.triton}
    return {name: text.split()[0] for name, text in versions.items() if build.cuda != NONE and text != NONE}


def find_providers(build: Build, robot_path: RobotPath) -> Iterator[tuple[str, str, str]]:
    """For each GPU library that a wheel expects, yield its name, its version and the easyconfigs that provide it."""
    for name, version in get_expected_versions(build).items():
        known = robot_path.find_versions(name)
        for_cuda = [each for each in known if name == "CUDA" or re.search(rf"-CUDA-{build.cuda}\b", each.suffix)]
        if exact := [each for each in for_cuda if version != UNKNOWN and same_version(each.version, version)]:
            yield name, version, ", ".join(each.file for each in exact)
        else:
            others = [each.file for each in for_cuda if same_version(each.version, version, 1)][:2]
            yield name, version, "none on the robot path" + (f"; nearest: {', '.join(others)}" if others else "")
