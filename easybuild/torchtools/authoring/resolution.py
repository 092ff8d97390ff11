"""Works out which wheels torch needs beyond what an easyconfig's dependencies provide."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from easybuild.teststep.errors import InputError
from easybuild.torchtools.authoring.wheels import Pip, Wheel, glibc_of
from easybuild.torchtools.easyconfigs.agreement import in_range
from easybuild.torchtools.easyconfigs.stack import Provided


@dataclass
class Resolution:
    """For one architecture, by canonical name."""

    wheels: dict[str, Wheel] = field(default_factory=dict)
    # All that is asked of each package.
    ranges: dict[str, SpecifierSet] = field(default_factory=dict)


def requirements_of(wheel: Wheel, python: str, architecture: str, extras: Sequence[str] = ()) -> Iterator[Requirement]:
    environment = {
        "python_version": ".".join(python.split(".")[:2]),
        "python_full_version": python if python.count(".") > 1 else f"{python}.0",
        "platform_machine": architecture,
    }
    for each in wheel.requirements:
        if not each.marker or any(each.marker.evaluate({**environment, "extra": extra}) for extra in ("", *extras)):
            yield each


def resolve(
    torch: Wheel,
    architecture: str,
    companions: Sequence[str],
    provided: Mapping[str, Provided],
    pip: Pip,
    say: Callable[[str], None],
    settled: Mapping[str, Wheel],
) -> Resolution:
    """`settled` has the wheels of another architecture, whose versions this one takes too."""
    found = Resolution()
    waiting = [*requirements_of(torch, pip.python, architecture), *map(Requirement, companions)]
    seen = set()
    for requirement in waiting:
        name = canonicalize_name(requirement.name)
        allowed = found.ranges[name] = found.ranges.get(name, SpecifierSet()) & requirement.specifier
        # A package that is there comes with all that it needs, but for its extras.
        if name in provided and in_range(provided[name].version, str(allowed)) and name not in found.wheels:
            continue
        wheel = found.wheels.get(name) or settled.get(name)
        if wheel and name not in found.wheels and not wheel.is_pure:
            allowed, wheel = allowed & f"=={wheel.version}", None
        if not wheel or not in_range(wheel.version, str(allowed)):
            say(f"Looking for {name}{allowed} on {architecture}")
            if not (wheel := pip.download(f"{name}{allowed}", architecture, glibc_of(torch.file))):
                raise InputError(
                    f"pip finds no wheel of {name}{allowed} for Python {pip.python} on {architecture} "
                    f"({pip.complaint}). Check pip's index settings, or put the wheel beside that of torch."
                )
        found.wheels[name] = wheel
        if (visit := (wheel.file, frozenset(requirement.extras))) not in seen:
            seen.add(visit)
            waiting += requirements_of(wheel, pip.python, architecture, sorted(requirement.extras))
    return found
