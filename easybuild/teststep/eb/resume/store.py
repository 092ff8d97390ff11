"""Where `eb` keeps builds."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any

from easybuild.framework.easyconfig.easyconfig import ActiveMNS
from easybuild.teststep.eb.resume.kept_build import KeptBuild, list_kept_builds
from easybuild.teststep.errors import InputError
from easybuild.tools.config import DEFAULT_PREFIX, ConfigurationVariables, build_option, install_path, source_paths
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version

# The builds that this `eb` plans to resume. If one is deleted before its turn, it must not be compiled instead.
TO_RESUME: set[KeptBuild] = set()


def store() -> Path:
    """Return the folder for new kept builds."""
    stores = _list_stores()
    return next(filter(_is_writable, stores), stores[0])


def _list_stores() -> list[Path]:
    """Return the folders that may have kept builds, the best first.

    The source path is made for large files that all nodes share and that outlive a job, and sites do not distribute it
    with the software. Each software tree has its own subfolder, because sites share their sources between trees.
    """
    if given := build_option("test_step_keep_path"):
        return [Path(os.path.abspath(given))]
    settings, software = ConfigurationVariables(), Path(os.path.abspath(install_path()))
    parents = [Path(os.path.abspath(each)) for each in (*source_paths(), settings["prefix"] or DEFAULT_PREFIX)]
    parents.sort(key=lambda each: [_is_inside(each, tree) for tree in (software, settings["installpath"])])
    name = hashlib.sha256(bytes(software)).hexdigest()[:8]
    # The last is the default of earlier releases.
    return list(dict.fromkeys([*(parent / "kept-builds" / name for parent in parents), software / ".kept-builds"]))


def _is_inside(path: Path, tree: Path | str) -> bool:
    return path.resolve().is_relative_to(os.path.realpath(tree))


def _is_writable(folder: Path) -> bool:
    return os.access(next(each for each in (folder, *folder.parents) if os.path.exists(each)), os.W_OK | os.X_OK)


def list_all_builds() -> list[KeptBuild]:
    return [build for folder in _list_stores() if os.access(folder, os.R_OK) for build in list_kept_builds(folder)]


def find_prefix(ec: Any) -> str:
    return os.path.join(os.path.abspath(install_path()), ActiveMNS().det_install_subdir(ec))


def _locate_in(folder: Path, ec: Any) -> KeptBuild:
    return KeptBuild.for_prefix(folder, f"{ec['name']}-{det_full_ec_version(ec)}", find_prefix(ec))


def list_places(ec: Any) -> list[KeptBuild]:
    """Return the places at which an easyconfig's build may be kept. The first is the one for a new build."""
    return [_locate_in(folder, ec) for folder in dict.fromkeys([store(), *_list_stores()])]


def locate_kept_build(ec: Any) -> KeptBuild:
    """Return the kept build of an easyconfig, or else the place for a new one."""
    places = list_places(ec)
    return next(filter(KeptBuild.exists, places), places[0])


def locate_copies(ec: Any) -> Path:
    """Return the folder for the files that the commands to reproduce a failure need."""
    return _locate_in(store() / "reproduce", ec).path


def find_build(ec: Any) -> KeptBuild | None:
    """Return the kept build of an easyconfig. Refuse one that is damaged, or was made for another prefix."""
    place = locate_kept_build(ec)
    if place.exists():
        place.read_manifest()
        return place
    if others := [str(other.path) for each in list_places(ec) for other in each.find_for_other_prefixes()]:
        raise InputError(
            f"the build in {', '.join(others)} was made for another installation prefix, and its libraries record "
            "that. Repeat that run's --prefix, --installpath and naming scheme, or compile without this option."
        )
    return None
