"""Applies the rules wherever `eb` takes on an easyconfig: named, tweaked by `--try-*`, or found by the robot.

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
from easybuild.framework_patches.state import STATE
from easybuild.teststep.eb.easyconfig_text import is_experimental
from easybuild.teststep.eb.errors import refusing
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option

Entry = dict[str, Any]

# These work on the file itself and install nothing.
FILE_UPKEEP = ("check_contrib", "check_style", "inject_checksums", "inject_checksums_to_json")
# Parts of the names of options.
_ENTRY_MAY_DIFFER = ("use-experimental", "robot", "from-", *(name.replace("_", "-") for name in FILE_UPKEEP))


def apply() -> None:
    wrap("det_easyconfig_paths", _locate)
    wrap("find_matching_easyconfigs", _locate_by_software)
    wrap("tweak", _tweaked)
    wrap("process_easyconfig", _found_by_robot)


def check_easystack(path: str) -> None:
    """Refuse a forgotten flag now, and not only after the entries before it have been built."""
    from easybuild.framework.easystack import parse_easystack

    is_exempt = folders.are_allowed() or build_option("from_pr") or build_option("from_commit")
    with refusing(f"{path}: "):
        for name, options in [] if is_exempt else parse_easystack(path).ec_opt_tuples:
            # An entry that says where its file comes from, or has the flag, is judged when its turn comes.
            if not any(word in option for option in options or {} for word in _ENTRY_MAY_DIFFER):
                found = folders.files_called(name, folders.unsearched()) if _is_bare(name) else [name]
                if found and os.path.isfile(found[0]) and _is_only_experimental(name, found[0]):
                    raise rules.flag_needed(found[0])


def _is_only_experimental(name: str, path: str) -> bool:
    others = folders.files_called(name, folders.robot_path()) if _is_bare(name) else []
    return is_experimental(folders.prefer_mature([path, *others]))


def _is_guarded() -> bool:
    return STATE.options is not None and not any(getattr(STATE.options, name, False) for name in FILE_UPKEEP)


def _check(entries: Sequence[Entry]) -> None:
    with refusing():
        for entry in entries if _is_guarded() else []:
            rules.check(entry["ec"], STATE.options)


def _is_bare(name: str) -> bool:
    return name == os.path.basename(name) and not os.path.exists(name)


def _locate(original: Callable[..., list[str]], names: Sequence[str]) -> list[str]:
    bare = set(filter(_is_bare, names))
    try:
        paths = original(names)
    except EasyBuildError:
        with refusing():
            for name in sorted(bare):
                unsearched = folders.files_called(name, folders.unsearched())
                if unsearched and not folders.files_called(name, folders.robot_path()):
                    raise rules.flag_needed(unsearched[0]) from None
        raise
    # A pull request's own file is meant, whatever else there is.
    if build_option("from_pr") or build_option("from_commit"):
        return paths
    return [
        folders.prefer_mature([path, *folders.files_called(os.path.basename(path), folders.robot_path())])
        if os.path.basename(path) in bare and path not in map(os.path.abspath, names) and is_experimental(path)
        else path
        for path in paths
    ]


def _locate_by_software(original: Callable[..., list[str]], name: str, version: str, where: Sequence[str]) -> list[str]:
    """Prefer mature files for `--software-name`, which gives up when two files fit."""
    paths = original(name, version, where)
    with refusing():
        for path in [] if paths else filter(is_experimental, original(name, version, folders.unsearched())):
            raise rules.flag_needed(path)
    mature = [path for path in paths if not is_experimental(path)]
    if mature and not folders.are_allowed():
        return mature
    names = set(map(os.path.basename, mature))
    return [path for path in paths if path in mature or os.path.basename(path) not in names]


def check_named(entries: Sequence[Entry], are_generated: bool) -> Sequence[Entry]:
    entries = _as_each_others_dependencies(entries)
    if build_option("try_to_generate") and build_option("build_specs") and not are_generated:
        with refusing():
            for entry in entries if _is_guarded() else []:
                rules.check_allowed(entry["ec"])
    else:
        _check(entries)
    return entries


def _tweaked(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    entries, originals = original(*args, **kwargs)
    entries = _as_each_others_dependencies(entries)
    _check(entries)
    return entries, originals


def _as_each_others_dependencies(entries: Sequence[Entry]) -> list[Entry]:
    """Parse again those that depend on a named experimental file. They were parsed before that was known."""
    providers.set_named(entry["ec"] for entry in entries)
    if not any(entry["ec"]["experimental"] or rules.experimental_dependencies(entry["ec"]) for entry in entries):
        return list(entries)
    easyconfig._easyconfigs_cache.clear()
    return [_parsed_again(entry) if any(map(_is_outdated, entry["dependencies"])) else entry for entry in entries]


def _is_outdated(dependency: providers.Software) -> bool:
    path = None if dependency.get("external_module") else providers.chosen_file(dependency)
    return path is not None and is_experimental(path) != has_experimental_module(dependency)


def _parsed_again(entry: Entry) -> Entry:
    return {**entry, **easyconfig.process_easyconfig(entry["spec"], validate=entry["ec"].validation)[0]}


def _found_by_robot(original: Callable[..., list[Entry]], *args: Any, **kwargs: Any) -> list[Entry]:
    entries = original(*args, **kwargs)
    _check(entries)
    return entries


def check_jobs(entries: Sequence[Entry]) -> None:
    with refusing():
        rules.check_jobs([entry["ec"] for entry in entries])
