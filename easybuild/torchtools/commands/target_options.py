"""The command-line options that name the installation to work on."""

from __future__ import annotations

import argparse
import shutil

from easybuild.teststep.targets.container import container_target
from easybuild.teststep.targets.local import Target, module_target, python_target

# option: (its value in the help, its purpose, what turns the value into a target)
_KINDS = {
    "python": ("PATH", "its Python interpreter", python_target),
    "module": ("NAME", "its environment module", module_target),
    "container": ("IMAGE", "its Apptainer or Singularity image, or sandbox folder", container_target),
}
REPEATABLE = "repeat it to load several, in order"


class JoinModules(argparse.Action):
    """Collects a repeated option as one text with spaces, which is how a target names several modules."""

    def __call__(self, _parser: object, arguments: argparse.Namespace, name: object, _option: object = None) -> None:
        earlier = getattr(arguments, self.dest)
        setattr(arguments, self.dest, name if earlier is None else f"{earlier} {name}")


def add_target_options(
    parser: argparse.ArgumentParser, role: str = "the installation to test", required: bool = False
) -> None:
    title = role if required else f"{role} (default: python on $PATH)"
    group = parser.add_argument_group(title).add_mutually_exclusive_group(required=required)
    for kind, (metavar, purpose, _) in _KINDS.items():
        if kind == "module":
            group.add_argument("--module", action=JoinModules, metavar=metavar, help=f"{purpose}; {REPEATABLE}")
        else:
            group.add_argument(f"--{kind}", metavar=metavar, help=purpose)


def names_target(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, kind) is not None for kind in _KINDS)


def target_of(kind: str, typed: str) -> Target:
    return _KINDS[kind][2](typed)


def chosen_target(arguments: argparse.Namespace) -> Target:
    for kind, (_, _, find) in _KINDS.items():
        if (typed := getattr(arguments, kind)) is not None:
            return find(typed)
    return python_target("python" if shutil.which("python") else "python3")


def add_repeated_target_options(parser: argparse.ArgumentParser, role: str) -> None:
    """`arguments.targets` then holds a pair of option and value for each, in the order typed."""
    group = parser.add_argument_group(role)
    for kind, (metavar, purpose, _) in _KINDS.items():
        group.add_argument(
            f"--{kind}",
            dest="targets",
            action="append",
            default=[],
            type=lambda typed, kind=kind: (kind, typed),  # type: ignore[misc]
            metavar=metavar,
            help=purpose,
        )


def chosen_targets(arguments: argparse.Namespace) -> list[Target]:
    return [target_of(kind, typed) for kind, typed in arguments.targets]
