"""Chooses the test list for an easyconfig. Errors in lists are reported before anything is fetched."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from easybuild.framework.easyblock import TEST_STEP, EasyBlock
from easybuild.framework.easyconfig import EASYCONFIGS_PKG_SUBDIR
from easybuild.framework.easyconfig.easyconfig import EasyConfig, get_easyblock_class, letter_dir_for
from easybuild.framework.easyconfig.tools import get_paths_for
from easybuild.framework_patches import checkpoints, features, requests, seams
from easybuild.framework_patches.options import list_bare_files, make_entry, named_lists, software_key
from easybuild.framework_patches.state import STATE, Entries
from easybuild.framework_patches.test_step.mixins import has_mixins
from easybuild.framework_patches.test_step.parts import Part, find_part, list_parts
from easybuild.teststep import modes
from easybuild.teststep.eb.easyblocks import is_bundle, is_kind_of
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.printing import print_warning
from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import is_shipped
from easybuild.tools.config import build_option, source_paths

if TYPE_CHECKING:
    from easybuild.teststep.lists.model import TestList


def apply() -> None:
    # The hooks that an easyblock can override; docs/architecture.md describes them.
    EasyBlock.runs_test_lists = False
    EasyBlock.default_test_list = classmethod(lambda _class, _ec, _mode: None)
    EasyBlock.check_test_list = classmethod(lambda _class, _ec, test_list: _check_against_suite(test_list))
    checkpoints.add(checkpoints.PARSED, seams.LISTS, _remember_folder)
    checkpoints.add(checkpoints.NAMED, seams.LISTS, _name_bare_file)
    for point in (checkpoints.BEFORE_SUBMITTING, checkpoints.BEFORE_BUILDING):
        checkpoints.add(point, seams.LISTS, _check_lists)


def chosen_mode() -> str:
    return modes.SKIP if build_option("skip_test_step") else build_option("test_step_mode")


def choose_list(ec: EasyConfig, block_class: type[EasyBlock]) -> TestList | None:
    """Read the list that applies to an easyconfig itself, if any."""
    if _is_untested(ec, ec["skipsteps"]):
        return None
    # In a bundle, the shipped list applies to the part with the same name, which has the sources.
    is_shipped_due = not (is_bundle(block_class) and find_part(ec, ec["name"]))
    block_class = find_bundle_tester(ec, block_class) or block_class
    own = _find_lists(ec["test_step_input"], ec)
    path = _get_from_options(ec["name"]) or own.get(chosen_mode()) or block_class.default_test_list(ec, chosen_mode())
    path = path or (_find_shipped(ec["name"], ec["version"]) if is_shipped_due else None)
    path = path or next((own[mode] for mode in _list_modes_upwards() if mode in own), None)
    return check_list(_load(path, ec) if path else None, ec, block_class)


def _list_modes_upwards() -> Sequence[str]:
    """Return the chosen mode and those above it. A mode without a list takes the next one's, so it never runs more."""
    return modes.TESTING_MODES[modes.TESTING_MODES.index(chosen_mode()) :]


def choose_for_part(ec: EasyConfig, block_class: type[EasyBlock], part: Part) -> tuple[TestList | None, bool]:
    """Return the list of an extension or component, and whether the bundle's list replaces the part's tests."""
    if _is_untested(ec, part.options.get("skipsteps", ())):
        return None, False
    is_bundle_tested = is_bundle(block_class) and TEST_STEP not in ec["skipsteps"] and not build_option("skip")
    own = _find_lists(part.options.get("test_step_input"), ec, part.name)
    of_bundle = _find_lists(ec["test_step_input"], ec) if is_bundle_tested else {}
    # A name that the part shares with the easyconfig means the easyconfig, unless that is a bundle without a test step.
    is_name_shared = software_key(part.name) == software_key(ec["name"])
    is_name_free = not is_name_shared or (is_bundle(block_class) and not is_bundle_tested)
    path = (_get_from_options(part.name) if is_name_free else None) or own.get(chosen_mode())
    if path is None:
        mode = next((mode for mode in _list_modes_upwards() if mode in own or mode in of_bundle), None)
        if (is_bundle_tested and _get_from_options(ec["name"])) or (mode and mode not in own):
            return None, True
        path = _find_shipped(part.name, part.version)
        if path is None and mode and not has_mixins(part.name):
            path = own[mode]
    return _load(path, ec, part.name) if path else None, False


def load_default_for_part(block: EasyBlock) -> TestList | None:
    path = block.default_test_list(block.cfg, chosen_mode())
    return _load(path, block.cfg) if path else None


def check_list(test_list: TestList | None, ec: EasyConfig, block_class: type[EasyBlock]) -> TestList | None:
    if test_list:
        is_python = test_list.has_test_files or is_kind_of(block_class, "PythonPackage")
        features.require(seams.PYTHON_LISTS if is_python else seams.RUNNER, f"The test list {test_list.path}")
        features.warn_if_unavailable(seams.SAVED_RESULTS, "Test results stay in the temporary folder of eb")
        if STATE.options.dump_test_report or STATE.options.upload_test_report:
            features.warn_if_unavailable(seams.TEST_REPORT, "The test report will not say which tests ran")
        block_class.check_test_list(ec, test_list)
    return test_list


def _is_untested(ec: EasyConfig, skipped_steps: Sequence[str]) -> bool:
    return chosen_mode() == modes.SKIP or TEST_STEP in skipped_steps or build_option("module_only") or ec["module_only"]


def _get_from_options(name: str) -> Path | None:
    return named_lists(build_option("test_step_input") or []).get(software_key(name))


def _find_shipped(name: str, version: str) -> Path | None:
    """Return the shipped `minimal` list for software that has no mixins of ours. Other modes stay as stock."""
    if chosen_mode() != modes.MINIMAL or has_mixins(name):
        return None
    from easybuild.teststep.lists.manifest import find_manifest

    manifest = find_manifest(name)
    path = manifest.folder / f"{modes.MINIMAL}.yml" if manifest and manifest.covers(version) else None
    return path if path and path.is_file() and requests.can_apply_mode(seams.PYTHON_LISTS, name) else None


def find_easyblock(ec: EasyConfig) -> type[EasyBlock]:
    chosen = build_option("easyblock") or ec["easyblock"]
    return get_easyblock_class(chosen, name=ec["name"], error_on_missing_easyblock=False) or EasyBlock


def find_bundle_tester(ec: EasyConfig, block_class: type[EasyBlock]) -> type[EasyBlock] | None:
    """Return the software's own easyblock, if this easyconfig installs the software as an extension of a bundle."""
    if not is_bundle(block_class) or not has_mixins(ec["name"]):
        return None
    own = get_easyblock_class(None, name=ec["name"], error_on_missing_easyblock=False)
    return own if hasattr(own, "test_bundle") and own.tests_bundle(ec) else None


def find_list_files(ec: EasyConfig) -> list[Path]:
    """Return the list files of an easyconfig and its parts, for all modes and with includes, except shipped ones."""
    lists = (test_list for *_, test_list in load_given_lists(ec))
    return [file for file in dict.fromkeys(file for each in lists for file in each.files) if not is_shipped(file)]


def load_given_lists(ec: EasyConfig) -> Iterator[tuple[str, str, bool, str, TestList]]:
    """Yield each list in a `test_step_input`, after its software's name and version, "is a part", and the mode."""
    given = [(ec["name"], ec["version"], False, ec["test_step_input"])]
    given += [(part.name, part.version, True, part.options.get("test_step_input")) for part in list_parts(ec)]
    for name, version, is_part, value in given:
        for mode, path in _find_lists(value, ec, name).items():
            yield name, version, is_part, mode, _load(path, ec, name)


def _load(path: Path, ec: EasyConfig, software: str = "") -> TestList:
    from easybuild.teststep.lists.loader import load_list
    from easybuild.teststep.lists.manifest import find_manifest

    return load_list(path, find_manifest(software or ec["name"]), _list_patch_folders(ec["name"]))


def _find_lists(given: Any, ec: EasyConfig, software: str = "") -> dict[str, Path]:
    """Find the files of a `test_step_input`, which is the easyconfig's own or that of its part `software`."""
    if not given:
        return {}
    software = software or ec["name"]
    from easybuild.teststep.lists.loader import find_list
    from easybuild.teststep.lists.manifest import find_list_folders

    folder = Path(os.path.abspath(ec.path or "."), os.pardir).resolve()
    originals = STATE.original_folders.get(ec["name"], []) if folder.name.startswith("tweaked_") else []
    folders = [folder, *originals, *_list_patch_folders(ec["name"]), *find_list_folders(software)]
    try:
        if not isinstance(given, dict) or not all(isinstance(each, str) and each for each in (*given, *given.values())):
            raise InputError(f"{given!r} is not a list for each mode. Write it like {{'basic': 'basic.yml'}}.")
        paths = {
            modes.parse_mode(mode, modes.TESTING_MODES): find_list(name, folders, or_flat_in=folder)
            for mode, name in given.items()
        }
    except InputError as error:
        where = "test_step_input" if software == ec["name"] else f"test_step_input of {software}"
        raise InputError(f"{ec.path}, {where}: {error}") from None
    for path in paths.values():
        _load(path, ec, software)
    return paths


def _list_patch_folders(software: str) -> list[Path]:
    """Return the folders in which EasyBuild looks for a patch that is not beside its easyconfig."""
    robot_path = build_option("robot_path") or []
    roots = [*robot_path, *get_paths_for(EASYCONFIGS_PKG_SUBDIR, robot_path), *source_paths()]
    return [Path(root, *below) for root in roots for below in ((letter_dir_for(software), software), (software,), ())]


def _check_against_suite(test_list: TestList) -> None:
    """Report the errors in a list that can be found before the software is built."""
    from easybuild.teststep.packages.package import choose_software
    from easybuild.teststep.planning.selection import NO_SUITE, check_min_tests

    check_min_tests(test_list, choose_software(test_list.manifest, test_list.suite).suite_names)
    if test_list.tests_build_folder and test_list.has_general_checks:
        raise InputError(
            f"{test_list.path}: its tests run before the installation, and the general checks after it. Remove "
            "'general_checks', and run them with run-test-suite --only general-checks."
        )
    selectors = [selector for group in test_list.groups for selector in group.tests]
    if selectors and not test_list.suite:
        raise InputError(f"{selectors[0].origin}: '{selectors[0].text}' cannot be found: {NO_SUITE}")


def _remember_folder(ec: EasyConfig) -> None:
    if ec.path and "test_step_input" in ec.rawtxt:
        STATE.original_folders.setdefault(ec["name"], []).append(Path(os.path.abspath(ec.path)).parent)


def _name_bare_file(named: Entries, _are_generated: bool) -> None:
    """Change a bare FILE to NAME:FILE, in place, so that the list does not apply to dependencies, even in a job."""
    entries = build_option("test_step_input") or []
    bare = list_bare_files(entries)
    with refusing("--test-step-input: "):
        if len(bare) > 1 or (bare and len(named) > 1):
            raise InputError(f"it is not clear which software {' and '.join(bare)} is for. Write NAME:FILE.")
        if bare and named:
            software = (build_option("build_specs") or {}).get("name") or named[0]["ec"]["name"]
            entries[entries.index(bare[0])] = make_entry(software, bare[0])


def _check_lists(ecs: Entries) -> None:
    for ec in (each["ec"] for each in ecs):
        block_class = find_easyblock(ec)
        with refusing():
            test_list = choose_list(ec, block_class)
            for of_part in filter(None, (choose_for_part(ec, block_class, part)[0] for part in list_parts(ec))):
                _check_against_suite(of_part)
        if test_list is None and chosen_mode() == modes.FULL and find_bundle_tester(ec, block_class):
            print_warning(
                f"Mode full runs no test for {os.path.basename(ec.path)}: it is a bundle, which has none of "
                f"{ec['name']}'s own tests. Use --test-step-mode=basic."
            )
