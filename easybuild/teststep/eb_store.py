"""Where `eb` keeps builds."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from easybuild.framework.easyconfig.easyconfig import ActiveMNS
from easybuild.teststep.errors import InputError
from easybuild.teststep.kept_build import KeptBuild
from easybuild.tools.config import build_option, install_path
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version


def store() -> Path:
    """By default beside EasyBuild's own .locks, which every node of a site can see and the builder can write to."""
    return Path(os.path.abspath(build_option("test_step_keep_path") or Path(install_path(), ".kept-builds")))


def place_for(ec: Any) -> KeptBuild:
    prefix = os.path.join(os.path.abspath(install_path()), ActiveMNS().det_install_subdir(ec))
    return KeptBuild.for_prefix(store(), f"{ec['name']}-{det_full_ec_version(ec)}", prefix)


def build_to_resume(ec: Any) -> KeptBuild:
    place = place_for(ec)
    if place.exists():
        return place
    if others := [str(other.path) for other in place.for_other_prefixes()]:
        raise InputError(
            f"the build in {', '.join(others)} was made for another installation prefix, and its libraries record "
            "that. Repeat that run's --prefix, --installpath and naming scheme, or compile without this option."
        )
    raise InputError(
        f"no build of {os.path.basename(ec.path)} is kept in {store()}. Repeat the failed run's installation prefix "
        "and --test-step-keep-path, or compile without this option."
    )
