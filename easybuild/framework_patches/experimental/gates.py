"""Applies the rules wherever `eb` accepts an easyconfig: named, tweaked by `--try-*`, or found by the robot.

Parsing alone is never refused: EasyBuild parses files that it only lists, or is about to make experimental.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from easybuild.framework.easyconfig import easyconfig
from easybuild.framework_patches.experimental import folders, providers, rules
from easybuild.framework_patches.experimental.naming import has_experimental_module
from easybuild.framework_patches.patching import wrap
from easybuild.framework_patches.state import STATE, EasystackEntries, Entries, Entry
from easybuild.teststep.eb.easyconfig_text import is_experimental
from easybuild.teststep.eb.errors import refusing
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option

# These options only check or edit the file, and install nothing.
FILE_UPKEEP = ("check_contrib", "check_style", "inject_checksums", "inject_checksums_to_json")
# An easystack entry with an option that contains one of these words is checked only when its turn comes.
_ENTRY_MAY_DIFFER = ("use-experimental", "robot", "from-", *(name.replace("_", "-") for name in FILE_UPKEEP))


def apply() -> None:
    wrap("det_easyconfig_paths", _locate)
    wrap("find_matching_easyconfigs", _locate_by_software)
    wrap("tweak", _check_tweaked)
    wrap("process_easyconfig", _check_found_by_robot)


def check_easystack(path: str, entries: EasystackEntries) -> None:
    """Refuse an experimental entry if --use-experimental-easyconfigs is missing."""
    if folders.are_allowed() or _is_from_github():
        return
    with refusing(f"{path}: "):
        for name, options in entries:
            if not any(word in option for option in options for word in _ENTRY_MAY_DIFFER):
                found = folders.find_files_named(name, folders.unsearched()) if _is_bare(name) else [name]
                if found and os.path.isfile(found[0]) and _is_only_experimental(name, found[0]):
                    raise rules.make_flag_error(found[0])


def _is_from_github() -> bool:
    return bool(build_option("from_pr") or build_option("from_commit"))


def _is_only_experimental(name: str, path: str) -> bool:
    others = folders.find_files_named(name, folders.robot_path()) if _is_bare(name) else []
    return is_experimental(folders.prefer_mature([path, *others]))


def _check(entries: Entries, rule: Callable[[easyconfig.EasyConfig], None] = rules.check) -> None:
    if STATE.options is None or any(getattr(STATE.options, name, False) for name in FILE_UPKEEP):
        return
    with refusing():
        for entry in entries:
            rule(entry["ec"])


def _is_bare(name: str) -> bool:
    return name == os.path.basename(name) and not os.path.exists(name)


def _locate(original: Callable[..., list[str]], names: Sequence[str]) -> list[str]:
    bare = set(filter(_is_bare, names))
    try:
        paths = original(names)
    except EasyBuildError:
        with refusing():
            for name in sorted(bare):
                unsearched = folders.find_files_named(name, folders.unsearched())
                if unsearched and not folders.find_files_named(name, folders.robot_path()):
                    raise rules.make_flag_error(unsearched[0]) from None
        raise
    # With a pull request or a commit, the user means its file, even if a mature one exists.
    if _is_from_github():
        return paths
    return [
        folders.prefer_mature([path, *folders.find_files_named(os.path.basename(path), folders.robot_path())])
        if os.path.basename(path) in bare and path not in map(os.path.abspath, names) and is_experimental(path)
        else path
        for path in paths
    ]


def _locate_by_software(original: Callable[..., list[str]], name: str, version: str, where: Sequence[str]) -> list[str]:
    """Prefer mature files for `--software-name`, which gives up when two files fit."""
    paths = original(name, version, where)
    if not paths and (unsearched := list(filter(is_experimental, original(name, version, folders.unsearched())))):
        with refusing():
            raise rules.make_flag_error(unsearched[0])
    mature = [path for path in paths if not is_experimental(path)]
    if mature and not folders.are_allowed():
        return mature
    names = set(map(os.path.basename, mature))
    return [path for path in paths if path in mature or os.path.basename(path) not in names]


def check_named(entries: Entries, are_generated: bool) -> Entries:
    entries = _link_named_entries(entries)
    # `--try-*` is about to change the easyconfigs, so the other rules are applied to its results.
    is_tweaked_later = build_option("try_to_generate") and build_option("build_specs") and not are_generated
    _check(entries, rules.check_allowed if is_tweaked_later else rules.check)
    return entries


def _check_tweaked(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    entries, originals = original(*args, **kwargs)
    entries = _link_named_entries(entries)
    _check(entries)
    return entries, originals


def _link_named_entries(entries: Entries) -> list[Entry]:
    """Parse again the entries that depend on an experimental file on the command line, now that it is known."""
    providers.set_named(entry["ec"] for entry in entries)
    if not any(entry["ec"]["experimental"] or rules.list_experimental_deps(entry["ec"]) for entry in entries):
        return list(entries)
    easyconfig._easyconfigs_cache.clear()
    return [_parse_again(entry) if any(map(_is_outdated, entry["dependencies"])) else entry for entry in entries]


def _is_outdated(dependency: providers.Software) -> bool:
    path = None if dependency.get("external_module") else providers.choose_file(dependency)
    return path is not None and is_experimental(path) != has_experimental_module(dependency)


def _parse_again(entry: Entry) -> Entry:
    return {**entry, **easyconfig.process_easyconfig(entry["spec"], validate=entry["ec"].validation)[0]}


def _check_found_by_robot(original: Callable[..., list[Entry]], *args: Any, **kwargs: Any) -> list[Entry]:
    entries = original(*args, **kwargs)
    _check(entries)
    return entries


def check_jobs(entries: Entries) -> None:
    with refusing():
        rules.check_jobs([entry["ec"] for entry in entries])
