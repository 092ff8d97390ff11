"""Chooses the lists for `run-test-suite --module`: those that were installed with the module, or else shipped ones."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from easybuild.teststep import modes
from easybuild.teststep.commands.choice import choose_list
from easybuild.teststep.commands.module_contents import ModuleContents, find_shipped_lists, read_module, read_owner
from easybuild.teststep.errors import InputError
from easybuild.teststep.lists.installed import ListOwner
from easybuild.teststep.lists.loader import build_list, load_list
from easybuild.teststep.lists.model import KnownFailure, TestList
from easybuild.teststep.lists.suite_spec import read_suite_spec
from easybuild.teststep.paths import list_suite_folders
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.results import Source


@dataclass(frozen=True)
class ChosenList:
    """What one run tests."""

    test_list: TestList
    # The values of --software and --mode that choose it again.
    software: str | None
    mode: str | None
    # As in the options of a run.
    known_as: Mapping[str, str] = field(default_factory=dict)
    # The software of the module, if it has the tested software as an extension or a component.
    owner: str = ""


def choose_lists(arguments: argparse.Namespace, environment: Mapping[str, str], progress: Progress) -> list[ChosenList]:
    """Return one list for each run. `environment` is that of the target."""
    software, names = arguments.software, (arguments.module or "").split()
    if not names:
        return [ChosenList(choose_list(arguments), software, arguments.mode)]
    # The last module is the software. Those before it may be its toolchain.
    if arguments.input is not None:
        owner = read_owner(names[-1], environment)
        return [ChosenList(choose_list(arguments), software, arguments.mode, {owner.name: owner.version})]
    if software:
        for module in (read_module(name, environment) for name in (*reversed(names), software)):
            if (subject := module.find_subject(software)) and list_modes(subject):
                return _choose_for_subjects(arguments, module, [subject], progress)
    else:
        module = read_module(names[-1], environment)
        if subjects := [each for each in (module.owner, *module.parts) if list_modes(each)]:
            return _choose_for_subjects(arguments, module, subjects, progress)
    return [ChosenList(choose_list(arguments), software, arguments.mode)]


def list_modes(subject: ListOwner) -> list[str]:
    """Return the modes for which the subject has an installed or a shipped list."""
    manifest = find_shipped_lists(subject.name)
    shipped = [mode for mode in modes.TESTING_MODES if manifest and (manifest.folder / f"{mode}.yml").is_file()]
    return [mode for mode in modes.TESTING_MODES if mode in subject.lists or mode in shipped]


def _choose_mode(subject: ListOwner, asked: str | None) -> str | None:
    """Return the mode whose list to run. An installed list may stand in for a missing one, but not for `full`."""
    if (asked or modes.BASIC) in list_modes(subject):
        return asked or modes.BASIC
    other = {None: modes.MINIMAL, modes.MINIMAL: modes.BASIC}.get(asked)
    return other if other in subject.lists else None


def _choose_for_subjects(
    arguments: argparse.Namespace, module: ModuleContents, subjects: list[ListOwner], progress: Progress
) -> list[ChosenList]:
    chosen = [(each, _choose_mode(each, arguments.mode)) for each in subjects]
    if arguments.only:
        chosen = [(each, mode or list_modes(each)[0]) for each, mode in chosen]
    wanted = arguments.mode or modes.BASIC
    if any(each.is_part and mode == wanted for each, mode in chosen):
        # A bundle's list for another mode must not push aside its parts' lists for this one.
        chosen = [(each, mode if each.is_part or mode == wanted else None) for each, mode in chosen]
    if any(each is module.owner and mode in each.lists for each, mode in chosen):
        # As in `eb`, the bundle's list runs in place of its parts' tests, unless they have lists of their own.
        chosen = [(each, mode) for each, mode in chosen if mode in each.lists]
    elif any(each.is_part and each.lists and each is module.find_subject(module.owner.name) for each in subjects):
        # The software's lists belong to the part that has the bundle's name.
        chosen = [(each, mode) for each, mode in chosen if each.is_part]
    lacks = [_describe_lack(each, arguments.mode) for each, mode in chosen if mode is None]
    if len(lacks) == len(chosen):
        raise InputError(f"{' '.join(lacks)} Or name a list with --input.")
    for lack in lacks:
        progress.say(f"WARNING: Not tested: {lack}")
    return [
        ChosenList(_load(arguments, module, each, mode), each.name, mode, module.list_names(each), module.owner.name)
        for each, mode in chosen
        if mode
    ]


def _describe_lack(subject: ListOwner, mode: str | None) -> str:
    return f"{subject.name} has no list for mode {mode or modes.BASIC}. Use --mode {' or '.join(list_modes(subject))}."


def _load(arguments: argparse.Namespace, module: ModuleContents, subject: ListOwner, mode: str) -> TestList:
    manifest = find_shipped_lists(subject.name)
    if mode in subject.lists or manifest is None:
        test_list = module.load_installed(subject, mode)
        if arguments.only:
            return build_list(arguments.only, "--only", test_list.manifest, test_list.suite)
    elif arguments.only:
        return build_list(arguments.only, "--only", manifest, read_suite_spec(manifest, {}))
    else:
        test_list = load_list(manifest.folder / f"{mode}.yml", manifest)
    return test_list.with_known_failures(_list_accepted(module, subject)) if test_list.shipped else test_list


def _list_accepted(module: ModuleContents, subject: ListOwner) -> Iterator[KnownFailure]:
    """Yield the known failures of the installed lists. They stay accepted when a shipped list runs the same tests."""
    shipped = tuple(map(str, list_suite_folders()))
    for mode in subject.lists:
        for entry in module.load_installed(subject, mode).known_failures:
            if not entry.test.origin.startswith(shipped):
                yield replace(entry, source=Source.MODULE)
