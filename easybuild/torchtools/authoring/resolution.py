"""Finds the wheels that a wheel needs in addition to what an easyconfig's dependencies provide."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from easybuild.teststep.errors import InputError
from easybuild.torchtools.authoring.finding import WheelFinder
from easybuild.torchtools.authoring.release import Release
from easybuild.torchtools.authoring.wheels import Wheel, Wheels, get_first, get_wheel_glibc
from easybuild.torchtools.builds.build import marker_environment
from easybuild.torchtools.easyconfigs.agreement import in_range
from easybuild.torchtools.easyconfigs.stack import Provided


@dataclass
class Resolution:
    """The wheels to add, each after the package that needs it. Keys are canonical package names."""

    wheels: dict[str, dict[str, Wheel]] = field(default_factory=dict)
    # The combined version requirements for each package.
    ranges: dict[str, SpecifierSet] = field(default_factory=dict)


class Resolver:
    """Finds wheels for each architecture of torch. Only the first is required; another is dropped if it lacks one."""

    def __init__(self, finder: WheelFinder, release: Release) -> None:
        self._finder, self._torch = finder, release.wheels
        self.architectures = list(release.wheels)
        # The reason for each architecture that the easyconfigs do not support.
        self.unsupported = dict(release.missing)

    def drop(self, architecture: str, reason: str) -> None:
        if architecture == self.architectures[0]:
            raise InputError(reason)
        self.architectures.remove(architecture)
        self.unsupported[architecture] = reason

    def select_supported(self, wheels: Wheels) -> Wheels:
        return {each: wheels[each] for each in self.architectures if each in wheels}

    def select_requirements(self, wheel: Wheel, architecture: str, extras: Iterable[str] = ()) -> list[Requirement]:
        environment = {**marker_environment(self._finder.python), "platform_machine": architecture}
        cases = [{**environment, "extra": extra} for extra in ("", *extras)]
        return [each for each in wheel.requirements if not each.marker or any(map(each.marker.evaluate, cases))]

    def find(self, requirement: Requirement) -> Wheels:
        """Return one version of a package for each architecture, without the packages that it needs."""
        found: dict[str, Wheel] = {}
        for architecture in list(self.architectures):
            try:
                found[architecture] = self._choose(requirement.name, requirement.specifier, architecture, found)
            except InputError as error:
                self.drop(architecture, str(error))
        return found

    def resolve(
        self, root: Wheels, more: Sequence[str], provided: Mapping[str, Provided], preferred: Mapping[str, Provided]
    ) -> Resolution:
        """Find all that `root` needs, and the packages `more`. Take the `preferred` versions where they are allowed."""
        found = Resolution()
        for architecture in list(self.architectures):
            waiting = [*self.select_requirements(root[architecture], architecture), *map(Requirement, more)]
            try:
                self._add_wheels(found, waiting, architecture, provided, preferred)
            except InputError as error:
                self.drop(architecture, str(error))
        return found

    def _add_wheels(
        self,
        found: Resolution,
        waiting: list[Requirement],
        architecture: str,
        provided: Mapping[str, Provided],
        preferred: Mapping[str, Provided],
    ) -> None:
        ranges: dict[str, SpecifierSet] = {}
        seen = set()
        for requirement in waiting:
            name = canonicalize_name(requirement.name)
            allowed = ranges[name] = ranges.get(name, SpecifierSet()) & requirement.specifier
            known = found.wheels.get(name, {})
            # A package that a dependency provides comes with its own requirements, except those of its extras.
            if name in provided and in_range(provided[name].version, str(allowed)) and architecture not in known:
                continue
            wheel = self._choose(name, allowed, architecture, known, preferred.get(name))
            found.wheels[name] = {**known, architecture: wheel}
            if (visit := (wheel.file, frozenset(requirement.extras))) not in seen:
                seen.add(visit)
                waiting += self.select_requirements(wheel, architecture, requirement.extras)
        found.ranges = {**ranges, **found.ranges}

    def _choose(
        self, name: str, allowed: SpecifierSet, architecture: str, known: Wheels, preferred: Provided | None = None
    ) -> Wheel:
        """Return a wheel in the range, with the version that is `known` for another architecture."""
        if architecture in known and in_range(known[architecture].version, str(allowed)):
            return known[architecture]
        attempts = []
        if known and next(iter(known)) != architecture:
            other = get_first(known)
            if other.is_pure and in_range(other.version, str(allowed)):
                return other
            allowed &= f"=={other.version}"
        elif preferred and in_range(preferred.version, str(allowed) or ">=0"):
            attempts.append(f"{name}=={preferred.version}")
        glibc = get_wheel_glibc(self._torch[architecture].file)
        for requirement in (*attempts, f"{name}{allowed}"):
            if wheel := self._finder.find(requirement, architecture, glibc):
                return wheel
        raise InputError(
            f"pip finds no wheel of {name}{allowed} for Python {self._finder.python} on {architecture} "
            f"({self._finder.last_error}). Check pip's index settings, or put the wheel beside that of torch."
        )
