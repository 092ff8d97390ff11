"""Whether a dependency, which is only a name and a version, is experimental.

The answer must agree with the file that the robot picks, or the robot never finishes. So wherever an experimental file
is a candidate, the choice made here is written into the robot's own cache.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from easybuild.framework.easyconfig import easyconfig
from easybuild.framework_patches.experimental import folders
from easybuild.framework_patches.state import STATE
from easybuild.teststep.eb.easyconfig_text import is_experimental
from easybuild.tools.config import build_option
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version

Key = tuple[str, str]
Software = Mapping[str, Any]


def key_of(software: Software) -> Key:
    return software["name"], det_full_ec_version(software)


def set_named(ecs: Iterable[easyconfig.EasyConfig]) -> None:
    paths: dict[Key, list[str]] = {}
    for ec in ecs:
        paths.setdefault(key_of(ec), []).append(ec.path)
    for key, path in STATE.named.items():
        if easyconfig._easyconfig_files_cache.get(key) == path:
            del easyconfig._easyconfig_files_cache[key]
    STATE.named.clear()
    STATE.named.update({key: folders.prefer_mature(each) for key, each in paths.items()})


def named_file(dependency: Software) -> str | None:
    return _if_still_there(STATE.named.get(key_of(dependency)))


def file_on_robot_path(dependency: Software) -> str | None:
    """Find a dependency's file, a mature one if there is any."""
    paths = folders.robot_path()
    if build_option("consider_archived_easyconfigs"):
        paths += [os.path.join(path, easyconfig.EASYCONFIGS_ARCHIVE_DIR) for path in paths]
    found = list(_files_in(paths, dependency))
    return folders.prefer_mature(found) if found else None


def unsearched_file(dependency: Software) -> str | None:
    return next(filter(is_experimental, _files_in(folders.unsearched(), dependency)), None)


def has_unsearched_versions(dependency: Software) -> bool:
    """Whether an experimental folder has this version, with any toolchain."""
    name, version = dependency["name"], glob.escape(dependency["version"])
    patterns = (easyconfig.create_paths(glob.escape(path), name, f"*{version}*") for path in folders.unsearched())
    return any(glob.glob(pattern) for each in patterns for pattern in each)


def chosen_file(dependency: Software) -> str | None:
    """The file that provides a dependency, or None if only an installed module could."""
    path = named_file(dependency) or file_on_robot_path(dependency)
    if path is None:
        return _if_still_there(easyconfig._easyconfig_files_cache.get(key_of(dependency)))
    if any(map(is_experimental, {path, *_files_in(folders.robot_path(), dependency)})):
        direct_robot_to(path, dependency)
    return path


def direct_robot_to(path: str, dependency: Software) -> None:
    easyconfig._easyconfig_files_cache[key_of(dependency)] = path


def _if_still_there(path: str | None) -> str | None:
    return path if path and os.path.isfile(path) else None


def _files_in(paths: Sequence[str], dependency: Software) -> Iterator[str]:
    # Not robot_find_easyconfig: it would index every path, and cache an answer that `--try-*` is about to change.
    key = key_of(dependency)
    for path in paths:
        yield from map(os.path.abspath, filter(os.path.isfile, easyconfig.create_paths(path, *key)))
