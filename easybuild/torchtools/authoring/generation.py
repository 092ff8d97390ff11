"""The easyconfigs that can be used together with the toolchain of an existing one."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache

from easybuild.teststep.errors import InputError
from easybuild.tools.toolchain.utilities import search_toolchain
from easybuild.torchtools.builds.build import major_minor
from easybuild.torchtools.easyconfigs.stack import SYSTEM, Dependency, Provided, RobotPath, Stack, read_dependencies

# Every generation has these for its CUDA, and for no other.
_BUILT_WITH_CUDA = ("UCX-CUDA", "NCCL")


def find_python_version(like: Stack) -> str:
    """Return the easyconfig's Python version as X.Y, or "" if it uses the system's Python."""
    if "python" in like.software:
        return major_minor(like.software["python"].version)
    if like.toolchain or like.dependencies:
        raise InputError(f"{like.path.name} does not depend on Python. Name an easyconfig that does with --like.")
    return ""


def get_suffix_cuda(dependency: Dependency) -> str:
    found = re.search(r"-CUDA-(\d+(\.\d+)*)", dependency.suffix)
    return found[1] if found else ""


@cache
def list_subtoolchains(name: str) -> frozenset[str]:
    """Return the names of a toolchain and of all those whose modules it can use."""
    below = getattr(search_toolchain(name)[0], "SUBTOOLCHAIN", None) or []
    names = [below] if isinstance(below, str) else below
    parts = (list_subtoolchains(each if isinstance(each, str) else each[0]) for each in names)
    return frozenset([name, SYSTEM[0]]).union(*parts)


class Generation:
    def __init__(self, like: Stack, robot_path: RobotPath) -> None:
        self.like, self.toolchain = like, like.as_dependency.toolchain
        self._robot_path = robot_path.add_folders_near(like.path)
        self._easyconfigs: dict[str, list[Stack]] = {}

    def find_all(self, name: str) -> list[Stack]:
        """Return the easyconfigs of some software for any toolchain, newest first."""
        if name not in self._easyconfigs:
            self._easyconfigs[name] = self._robot_path.find_easyconfigs(name)
        return self._easyconfigs[name]

    def contains(self, toolchain: tuple[str, str]) -> bool:
        return toolchain[1] in self.like.toolchain_versions and toolchain[0] in list_subtoolchains(self.toolchain[0])

    def find_toolchain(self, name: str) -> tuple[str, str] | None:
        """Return this generation's version of a toolchain, if that has an easyconfig."""
        return next(filter(self.contains, ((name, each.version) for each in self.find_all(name))), None)

    def find_usable(self, name: str, cuda: str) -> list[Stack]:
        """Return the easyconfigs for this generation and this CUDA, which may be "": mature first, then newest."""
        usable = [
            each
            for each in self.find_all(name)
            if self.contains(each.as_dependency.toolchain) and get_suffix_cuda(each.as_dependency) == cuda
        ]
        return sorted(usable, key=lambda each: bool(each.config.get("experimental")))

    def find_cuda_versions(self) -> list[str]:
        """Return the versions of CUDA that the generation's mature easyconfigs use."""
        stacks = [each for name in _BUILT_WITH_CUDA for each in self.find_all(name)]
        own = [
            each for each in stacks if each.as_dependency.toolchain != SYSTEM and not each.config.get("experimental")
        ]
        versions = {get_suffix_cuda(each.as_dependency) for each in own if self.contains(each.as_dependency.toolchain)}
        if not versions and "cuda" in self.like.software and not self.like.config.get("experimental"):
            versions = {self.like.software["cuda"].version}
        return sorted(versions - {""})

    def read_provided(self, dependencies: list[Dependency]) -> tuple[dict[str, Provided], list[str]]:
        """Return the software and packages that the dependencies provide, and those that have no easyconfig."""
        stack = read_dependencies(self.like, dependencies, self._robot_path)
        # A direct dependency comes first on $PYTHONPATH, so its version is the one that is imported.
        direct = {name: each for name, each in stack.software.items() if not each.through}
        return {**stack.software, **stack.extensions, **direct}, stack.unread


def refer_to(dependency: Dependency, toolchain: tuple[str, str]) -> Dependency:
    """Return a dependency as an easyconfig with that toolchain names it. The robot finds a subtoolchain by itself."""
    return dependency if dependency.toolchain == SYSTEM else replace(dependency, toolchain=toolchain)
