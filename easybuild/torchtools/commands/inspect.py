"""Show what an installation or a wheel of PyTorch was built with, and what it expects."""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Sequence

from easybuild.teststep.commands.arguments import add_target_options, choose_target, names_target, parse_path
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.verdict import EXIT_CODES, FAILED, INCOMPLETE
from easybuild.teststep.processes.session import Session
from easybuild.teststep.reports.text import align, make_printable, print_line
from easybuild.torchtools.builds.build import TITLES, Build, Requirement
from easybuild.torchtools.builds.installed import describe_installation
from easybuild.torchtools.builds.wheel import read_wheel
from easybuild.torchtools.easyconfigs.agreement import DISAGREEMENTS, Agreement, compare, in_range
from easybuild.torchtools.easyconfigs.stack import Stack, read_stack

FORMAT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheel", nargs="?", type=parse_path, metavar="WHEEL", help="a wheel file; it is only read")
    add_target_options(parser, "or the installation to inspect")
    parser.add_argument("--easyconfig", metavar="FILE", help="also show where this easyconfig disagrees")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run(arguments: argparse.Namespace) -> int:
    if arguments.wheel and names_target(arguments):
        raise InputError("Both a wheel and an installation are named. Inspect one at a time.")
    stack = None if arguments.easyconfig is None else read_stack(arguments.easyconfig)
    if arguments.wheel:
        build, location, broken = read_wheel(arguments.wheel), str(arguments.wheel), ""
    else:
        with Session(choose_target(arguments)) as session:
            found = describe_installation(session)
        build, location, broken = found.build, found.location, found.broken
    agreements = compare(build, stack) if stack else []
    if arguments.json:
        document = {"format": FORMAT, "location": location, "broken": broken, "build": dataclasses.asdict(build)}
        if stack:
            rows = list(map(dataclasses.asdict, agreements))
            document["easyconfig"] = {"path": str(stack.path), "findings": rows, "unread": stack.unread}
        print_line(json.dumps(document, indent=1))
    else:
        parts = [_describe(build, location, is_installed=not arguments.wheel)]
        if broken:
            parts.append(f"{broken}, so these values were only read from its files.")
        if stack:
            parts.append(_describe_agreements(agreements, stack))
        print_line(make_printable("\n\n".join(parts)))
    if broken or any(agreement.status in DISAGREEMENTS for agreement in agreements):
        return EXIT_CODES[FAILED]
    return EXIT_CODES[INCOMPLETE] if stack and stack.toolchain in stack.unread else 0


def _describe(build: Build, location: str, is_installed: bool) -> str:
    facts = align([(title, build.format_field(name)) for name, title in TITLES.items()])
    rows = [("python", build.requires_python or "any", "")]
    for each in build.requirements:
        rows.append((each.name, each.range or "any", _describe_installed(each) if is_installed else each.marker))
    return f"{location}\n{facts}\n\nRequires\n{align(rows)}"


def _describe_installed(requirement: Requirement) -> str:
    if requirement.installed is None:
        return "NOT INSTALLED"
    is_outside = in_range(requirement.installed, requirement.range) is False
    return f"has {requirement.installed}, OUT OF RANGE" if is_outside else f"has {requirement.installed}"


def _describe_agreements(agreements: Sequence[Agreement], stack: Stack) -> str:
    rows = [("", "", "the build", "the easyconfig")]
    for agreement in sorted(agreements, key=lambda agreement: agreement.status not in DISAGREEMENTS):
        status = agreement.status.upper() if agreement.status in DISAGREEMENTS else agreement.status
        given = agreement.easyconfig + (f" (through {agreement.through})" if agreement.through else "")
        rows.append((status, agreement.name, agreement.build, given))
    count = sum(agreement.status in DISAGREEMENTS for agreement in agreements)
    result, advice = f"{count} disagreement(s)", ""
    if stack.unread:
        what = f"its toolchain {stack.toolchain}" if stack.toolchain in stack.unread else "a dependency"
        result = f"{f'at least {result}; ' if count else ''}the comparison is incomplete, as {what} was not found"
        advice = (
            f"\nNo readable easyconfig was found for {', '.join(stack.unread)}, so what they provide is unknown. "
            "Add their folder to $EASYBUILD_ROBOT_PATHS."
        )
    return f"Against {stack.path.name}: {result}\n{align(rows)}{advice}"
