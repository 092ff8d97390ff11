"""Which test list applies to an easyconfig. All that can be refused is refused before anything is fetched."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from easybuild.framework.easyblock import TEST_STEP, EasyBlock
from easybuild.framework.easyconfig import EASYCONFIGS_PKG_SUBDIR
from easybuild.framework.easyconfig.easyconfig import EasyConfig, get_easyblock_class, letter_dir_for
from easybuild.framework.easyconfig.tools import get_paths_for
from easybuild.framework_patches.options import bare_files, entry_for, named_lists
from easybuild.framework_patches.patching import wrap
from easybuild.framework_patches.state import STATE
from easybuild.teststep import modes
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.paths import is_shipped, suite_folder
from easybuild.tools.build_log import print_warning
from easybuild.tools.config import build_option, source_paths

if TYPE_CHECKING:
    from easybuild.teststep.lists.model import TestList


def apply() -> None:
    # What an easyblock can override; docs/architecture.md describes them.
    EasyBlock.runs_test_lists = False
    EasyBlock.default_test_list = classmethod(lambda _class, _ec, _mode: None)
    EasyBlock.check_test_list = classmethod(_refuse_test_files)
    wrap("EasyConfig.parse", _remember_folder)


def chosen_mode() -> str:
    return modes.SKIP if build_option("skip_test_step") else build_option("test_step_mode")


def choose_list(ec: EasyConfig, block_class: type[EasyBlock], is_part: bool = False) -> TestList | None:
    """Read the list that applies, if any. Extensions and components (`is_part`) ignore their parent's lists."""
    mode = chosen_mode()
    if mode == modes.SKIP or TEST_STEP in ec["skipsteps"] or build_option("module_only") or ec["module_only"]:
        return None
    path = None
    if not is_part:
        path = named_lists(build_option("test_step_input") or []).get(ec["name"].lower())
        path = path or _lists_of_easyconfig(ec).get(mode)
        block_class = tester_of_bundle(ec, block_class) or block_class
    path = path or block_class.default_test_list(ec, mode)
    if path is None:
        return None
    test_list = _load(path, ec)
    block_class.check_test_list(ec, test_list)
    return test_list


def easyblock_of(ec: EasyConfig) -> type[EasyBlock]:
    chosen = build_option("easyblock") or ec["easyblock"]
    return get_easyblock_class(chosen, name=ec["name"], error_on_missing_easyblock=False) or EasyBlock


def tester_of_bundle(ec: EasyConfig, block_class: type[EasyBlock]) -> type[EasyBlock] | None:
    """The software's own easyblock, if this easyconfig installs that software as an extension of a bundle."""
    is_bundle = any(each.__name__ == "Bundle" for each in block_class.__mro__)
    if not is_bundle or not suite_folder(ec["name"]).is_dir():
        return None
    own = get_easyblock_class(None, name=ec["name"], error_on_missing_easyblock=False)
    return own if hasattr(own, "test_bundle") and own.tests_bundle(ec) else None


def files_of_lists(ec: EasyConfig) -> list[Path]:
    """The easyconfig's lists for all modes, and those that they include, less the shipped ones."""
    files = (file for path in _lists_of_easyconfig(ec).values() for file in _load(path, ec).files)
    return [file for file in dict.fromkeys(files) if not is_shipped(file)]


def _load(path: Path, ec: EasyConfig) -> TestList:
    from easybuild.teststep.lists.loader import load_list

    return load_list(path, suite_folder(ec["name"]), _folders_of_patches(ec["name"]))


def _lists_of_easyconfig(ec: EasyConfig) -> dict[str, Path]:
    given = ec["test_step_input"]
    if not given:
        return {}
    from easybuild.teststep.lists.loader import find_list

    folder = Path(os.path.abspath(ec.path or "."), os.pardir).resolve()
    originals = STATE.original_folders.get(ec["name"], []) if folder.name.startswith("tweaked_") else []
    folders = [folder, *originals, *_folders_of_patches(ec["name"]), suite_folder(ec["name"])]
    try:
        if not isinstance(given, dict) or not all(isinstance(each, str) and each for each in (*given, *given.values())):
            raise InputError(f"{given!r} is not a list for each mode. Write it like {{'basic': 'basic.yml'}}.")
        paths = {
            modes.parse_mode(mode, modes.TESTING_MODES): find_list(name, folders, or_flat_in=folder)
            for mode, name in given.items()
        }
    except InputError as error:
        raise InputError(f"{ec.path}, test_step_input: {error}") from None
    for path in paths.values():
        _load(path, ec)
    return paths


def _folders_of_patches(software: str) -> list[Path]:
    """Where EasyBuild looks for a patch that is not beside its easyconfig."""
    robot_path = build_option("robot_path") or []
    roots = [*robot_path, *get_paths_for(EASYCONFIGS_PKG_SUBDIR, robot_path), *source_paths()]
    return [Path(root, *below) for root in roots for below in ((letter_dir_for(software), software), (software,), ())]


def _refuse_test_files(_class: type[EasyBlock], ec: EasyConfig, test_list: TestList) -> None:
    from easybuild.teststep.planning.selection import check_floors

    check_floors(test_list, ())
    for group in test_list.groups:
        for selector in group.tests:
            raise InputError(
                f"{selector.origin}: the easyblock of {ec['name']} has no test files to select "
                f"('{selector.text}'). Give a group 'commands:' instead."
            )


def _remember_folder(original: Callable[..., None], ec: EasyConfig, *args: Any, **kwargs: Any) -> None:
    original(ec, *args, **kwargs)
    if ec.path and ec.get_ref("test_step_input"):
        STATE.original_folders.setdefault(ec["name"], []).append(Path(os.path.abspath(ec.path)).parent)


def name_bare_file(named: Sequence[dict[str, Any]]) -> None:
    """Put the software's name before a bare FILE, in place, so that dependencies do not get it, here or in a job."""
    entries = build_option("test_step_input") or []
    bare = bare_files(entries)
    with refusing("--test-step-input: "):
        if len(bare) > 1 or (bare and len(named) > 1):
            raise InputError(f"it is not clear which software {' and '.join(bare)} is for. Write NAME:FILE.")
        if bare and named:
            software = (build_option("build_specs") or {}).get("name") or named[0]["ec"]["name"]
            entries[entries.index(bare[0])] = entry_for(software, bare[0])


def check_lists(ecs: Sequence[dict[str, Any]]) -> None:
    names = [each["ec"]["name"] for each in ecs]
    for name in named_lists(build_option("test_step_input") or []):
        # A configuration file may well name software that is not built this time; a near miss is a slip.
        if name not in map(str.lower, names) and (hint := did_you_mean(name, names)):
            print_warning(f"--test-step-input names '{name}', which is not being built.{hint}")
    for ec in (each["ec"] for each in ecs):
        block_class = easyblock_of(ec)
        with refusing():
            test_list = choose_list(ec, block_class)
        if test_list is None and chosen_mode() in (modes.MINIMAL, modes.BASIC):
            _warn_if_replaced(block_class)
        if test_list is None and chosen_mode() == modes.FULL and tester_of_bundle(ec, block_class):
            print_warning(
                f"Mode full runs no test for {os.path.basename(ec.path)}: it is a bundle, which has none of "
                f"{ec['name']}'s own tests. Use --test-step-mode=basic."
            )


def _warn_if_replaced(block_class: type[EasyBlock]) -> None:
    for each in block_class.__mro__:
        software = each.__name__.removeprefix("EB_")
        if not block_class.runs_test_lists and suite_folder(software).is_dir():
            print_warning(
                f"{os.path.realpath(inspect.getfile(each))} replaces the {software} easyblock of easybuild-teststep, "
                f"so mode {chosen_mode()} has no effect: that easyblock's whole test step will run, which can take "
                "a day. Leave it out of --include-easyblocks to get the modes."
            )
            return
