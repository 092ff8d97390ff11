"""Where `eb` keeps builds."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from easybuild.framework.easyconfig.easyconfig import ActiveMNS
from easybuild.teststep.eb.kept_build import KeptBuild
from easybuild.teststep.errors import InputError
from easybuild.tools.config import build_option, install_path
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version

# The builds that this `eb` plans to resume. If one is deleted before its turn, it must not be compiled instead.
TO_RESUME: set[KeptBuild] = set()


def store() -> Path:
    """Return the folder of kept builds. By default it is beside EasyBuild's .locks, which every node can see."""
    return Path(os.path.abspath(build_option("test_step_keep_path") or Path(install_path(), ".kept-builds")))


def find_prefix(ec: Any) -> str:
    return os.path.join(os.path.abspath(install_path()), ActiveMNS().det_install_subdir(ec))


def locate_kept_build(ec: Any) -> KeptBuild:
    return KeptBuild.for_prefix(store(), f"{ec['name']}-{det_full_ec_version(ec)}", find_prefix(ec))


def find_build(ec: Any) -> KeptBuild | None:
    """Return the kept build of an easyconfig. Refuse one that is damaged, or was made for another prefix."""
    place = locate_kept_build(ec)
    if place.exists():
        place.read_manifest()
        return place
    if others := [str(other.path) for other in place.find_for_other_prefixes()]:
        raise InputError(
            f"the build in {', '.join(others)} was made for another installation prefix, and its libraries record "
            "that. Repeat that run's --prefix, --installpath and naming scheme, or compile without this option."
        )
    return None
