"""Chooses the software for a command: from --software, the `suite` of a list, or the header of a run."""

from __future__ import annotations

import argparse
from pathlib import Path

from easybuild.teststep import modes
from easybuild.teststep.drivers._build_folders import detect_runner, identify_project, suggest_build_folder
from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.journal.header import Header
from easybuild.teststep.lists.loader import build_list, build_list_of_build_folder, find_list, load_list
from easybuild.teststep.lists.manifest import SuiteManifest, find_list_folders, find_manifest, list_manifests
from easybuild.teststep.lists.model import SuiteSpec, TestList
from easybuild.teststep.lists.suite_spec import read_suite_spec
from easybuild.teststep.packages.package import choose_software
from easybuild.teststep.packages.software import Software
from easybuild.teststep.results import GENERAL


def choose_list(arguments: argparse.Namespace) -> TestList:
    is_general = arguments.only and all(name.partition("::")[0] == GENERAL for name in arguments.only)
    # The general checks need no lists, so they work for any software.
    if arguments.input is None and is_general and not find_manifest(arguments.software or ""):
        return build_list(arguments.only, "--only")
    if arguments.input is None and arguments.test_dir and not find_manifest(arguments.software or ""):
        if runner := detect_runner(arguments.test_dir):
            suite = SuiteSpec(runner=runner)
            if arguments.only:
                return build_list(arguments.only, "--only", suite=suite)
            return build_list_of_build_folder(suite)
        if not arguments.software and (suggestion := suggest_build_folder(arguments.test_dir)):
            raise InputError(f"{arguments.test_dir} is not a build folder.{suggestion} Name that with --test-dir.")
    if arguments.input is None:
        manifest = _require_manifest(arguments.software)
        if arguments.only:
            return build_list(arguments.only, "--only", manifest, read_suite_spec(manifest, {}))
        mode = arguments.mode or modes.BASIC
        present = [each for each in modes.TESTING_MODES if (manifest.folder / f"{each}.yml").is_file()]
        if mode not in present:
            fix = f"Use --mode {' or '.join(present)}" if present else "Add it, or name a list with --input"
            raise InputError(f"{manifest.folder} has no {mode}.yml for mode {mode}. {fix}.")
        return load_list(manifest.folder / f"{mode}.yml", manifest)
    test_list = _load_named_list(arguments)
    if not arguments.only:
        return test_list
    if not (test_list.suite and test_list.suite.declared_in):
        raise InputError("--only is not allowed with --input, unless that list has a 'suite'. Leave one of them out.")
    return build_list(arguments.only, "--only", test_list.manifest, test_list.suite)


def _load_named_list(arguments: argparse.Namespace) -> TestList:
    name = arguments.software or ""
    return load_list(find_list(arguments.input, [Path.cwd(), *find_list_folders(name)]), find_manifest(name))


def _require_manifest(name: str | None) -> SuiteManifest:
    if manifest := name and find_manifest(name):
        return manifest
    known = sorted({each.folder.name for each in list_manifests()})
    problem = f"No lists are shipped for '{name}'.{did_you_mean(name, known)}" if name else "Nothing says what to test."
    raise InputError(f"{problem} Give a list with --input FILE, or --software with one of: {', '.join(known)}.")


def choose_software_of_list(arguments: argparse.Namespace, test_list: TestList) -> Software:
    suite, name = test_list.suite, arguments.software
    named = name and find_manifest(name)
    if suite and named and named.package and suite.package != named.package:
        fix = "Run it with eb-test." if arguments.is_software_fixed else "Leave --software out."
        raise InputError(f"{test_list.path} tests {suite.package}, not {name}. {fix}")
    # The last module is the software. A hierarchy also uses short module names.
    module = (arguments.module or "").rpartition(" ")[2].partition("/")[0]
    project, version = (
        identify_project(suite, arguments.test_dir) if suite and test_list.tests_build_folder else ("", "")
    )
    software = choose_software(test_list.manifest, suite, name or project or module or "software")
    software.version = version
    return software


def choose_software_by_name(name: str | None) -> Software:
    manifest = find_manifest(name) if name else None
    return choose_software(manifest, read_suite_spec(manifest, {}), name or "")


def choose_software_of_run(arguments: argparse.Namespace, header: Header) -> Software:
    """Return the run's software. The `suite` comes from the list, since a report must not choose what code runs."""
    recorded = dict(zip(header.reproduce[2::2], header.reproduce[3::2])).get("--input")
    if arguments.input is not None:
        test_list = _load_named_list(arguments)
    elif recorded is None:
        return choose_software_by_name(arguments.software or header.software)
    elif Path(recorded).is_file():
        test_list = load_list(Path(recorded), None)
    else:
        raise InputError(f"The run's list {recorded} is gone. Name it, or one with its 'suite', with --input.")
    return choose_software(test_list.manifest, test_list.suite, header.software)
