"""Which software a command is about: by --software, by the `suite` of a list, or by what a run has recorded."""

from __future__ import annotations

import argparse
from pathlib import Path

from easybuild.teststep import modes
from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.journal.header import Header
from easybuild.teststep.lists.loader import find_list, list_of, load_list
from easybuild.teststep.lists.model import SuiteSpec, TestList
from easybuild.teststep.lists.suite_keys import shipped_names, shipped_suite
from easybuild.teststep.packages.package import software_for
from easybuild.teststep.packages.software import Software
from easybuild.teststep.paths import suite_folder


def chosen_list(arguments: argparse.Namespace) -> TestList:
    if arguments.input is None:
        suite = _shipped(arguments.software)
        if arguments.only:
            return list_of(arguments.only, "--only", suite)
        return load_list(suite_folder(arguments.software) / f"{arguments.mode or modes.BASIC}.yml", None)
    test_list = _named_list(arguments)
    if not arguments.only:
        return test_list
    if not (test_list.suite and test_list.suite.declared_in):
        raise InputError("--only is not allowed with --input, unless that list has a 'suite'. Leave one of them out.")
    return list_of(arguments.only, "--only", test_list.suite)


def _named_list(arguments: argparse.Namespace) -> TestList:
    shipped = suite_folder(arguments.software) if arguments.software else None
    return load_list(find_list(arguments.input, [Path.cwd(), *filter(None, [shipped])]), shipped)


def _shipped(name: str | None) -> SuiteSpec:
    if suite := name and shipped_suite(suite_folder(name)):
        return suite
    known = shipped_names()
    problem = f"No lists are shipped for '{name}'.{did_you_mean(name, known)}" if name else "Nothing says what to test."
    raise InputError(f"{problem} Give a list with --input FILE, or --software with one of: {', '.join(known)}.")


def chosen_software(arguments: argparse.Namespace, test_list: TestList) -> Software:
    suite, name = test_list.suite, arguments.software
    shipped = name and shipped_suite(suite_folder(name))
    if suite and shipped and suite.package != shipped.package:
        fix = "Run it with eb-test." if arguments.is_software_fixed else "Leave --software out."
        raise InputError(f"{test_list.path} tests {suite.package}, not {name}. {fix}")
    # In a hierarchy a module's name is short too, and the last one is the software.
    module = (arguments.module or "").rpartition(" ")[2].partition("/")[0]
    return software_for(suite, name or module or "software")


def named_software(name: str | None) -> Software:
    return software_for(shipped_suite(suite_folder(name)) if name else None, name or "")


def software_of_run(arguments: argparse.Namespace, header: Header) -> Software:
    """A report is no code, so the `suite` is read from the list itself."""
    command = dict(zip(header.reproduce[2::2], header.reproduce[3::2]))
    if arguments.input is None and (recorded := command.get("--input")):
        if not Path(recorded).is_file():
            raise InputError(f"The run's list {recorded} is gone. Name it, or one with its 'suite', with --input.")
        return software_for(load_list(Path(recorded), None).suite)
    if arguments.input is not None:
        return software_for(_named_list(arguments).suite, header.software)
    return named_software(arguments.software or header.software)
