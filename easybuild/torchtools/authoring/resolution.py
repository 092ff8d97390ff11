"""Finds the wheels that torch needs in addition to what an easyconfig's dependencies provide."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from easybuild.teststep.errors import InputError
from easybuild.teststep.reports.text import print_line
from easybuild.torchtools.authoring.wheels import Pip, Wheel, get_wheel_glibc
from easybuild.torchtools.builds.build import marker_environment
from easybuild.torchtools.easyconfigs.agreement import in_range
from easybuild.torchtools.easyconfigs.stack import Provided


@dataclass
class Resolution:
    """The wheels to add for one architecture. Keys are canonical package names."""

    wheels: dict[str, Wheel] = field(default_factory=dict)
    # The combined version requirements for each package.
    ranges: dict[str, SpecifierSet] = field(default_factory=dict)


def _select_requirements(wheel: Wheel, environment: Mapping[str, str], extras: Iterable[str]) -> Iterator[Requirement]:
    for each in wheel.requirements:
        if not each.marker or any(each.marker.evaluate({**environment, "extra": extra}) for extra in ("", *extras)):
            yield each


def resolve(
    torch: Wheel,
    architecture: str,
    companions: Sequence[str],
    provided: Mapping[str, Provided],
    pip: Pip,
    reference_wheels: Mapping[str, Wheel],
) -> Resolution:
    """Find the wheels for one architecture, with the versions of `reference_wheels`, which are for another one."""
    found, environment = Resolution(), {**marker_environment(pip.python), "platform_machine": architecture}
    waiting = [*_select_requirements(torch, environment, ()), *map(Requirement, companions)]
    seen = set()
    for requirement in waiting:
        name = canonicalize_name(requirement.name)
        allowed = found.ranges[name] = found.ranges.get(name, SpecifierSet()) & requirement.specifier
        # A package that a dependency provides comes with its own requirements, except those of its extras.
        if name in provided and in_range(provided[name].version, str(allowed)) and name not in found.wheels:
            continue
        wheel = found.wheels.get(name) or reference_wheels.get(name)
        if wheel and name not in found.wheels and not wheel.is_pure:
            allowed, wheel = allowed & f"=={wheel.version}", None
        if not wheel or not in_range(wheel.version, str(allowed)):
            print_line(f"Looking for {name}{allowed} on {architecture}")
            if not (wheel := pip.download(f"{name}{allowed}", architecture, get_wheel_glibc(torch.file))):
                raise InputError(
                    f"pip finds no wheel of {name}{allowed} for Python {pip.python} on {architecture} "
                    f"({pip.last_error}). Check pip's index settings, or put the wheel beside that of torch."
                )
        found.wheels[name] = wheel
        if (visit := (wheel.file, frozenset(requirement.extras))) not in seen:
            seen.add(visit)
            waiting += _select_requirements(wheel, environment, requirement.extras)
    return found
