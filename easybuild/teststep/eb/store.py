"""Where `eb` keeps builds."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from easybuild.framework.easyconfig.easyconfig import ActiveMNS
from easybuild.teststep.eb.kept_build import KeptBuild
from easybuild.teststep.errors import InputError
from easybuild.tools.config import build_option, install_path
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version


def store() -> Path:
    """The folder of kept builds. By default it is beside EasyBuild's own .locks, which every node can see."""
    return Path(os.path.abspath(build_option("test_step_keep_path") or Path(install_path(), ".kept-builds")))


def place_for(ec: Any) -> KeptBuild:
    prefix = os.path.join(os.path.abspath(install_path()), ActiveMNS().det_install_subdir(ec))
    return KeptBuild.for_prefix(store(), f"{ec['name']}-{det_full_ec_version(ec)}", prefix)


def builds_to_resume(ecs: Sequence[Any]) -> list[KeptBuild]:
    """Find the kept builds of these easyconfigs. Those after the one that failed have none, but one must."""
    places = [place_for(ec) for ec in ecs]
    for place in places:
        if not place.exists() and (others := [str(other.path) for other in place.for_other_prefixes()]):
            raise InputError(
                f"the build in {', '.join(others)} was made for another installation prefix, and its libraries record "
                "that. Repeat that run's --prefix, --installpath and naming scheme, or compile without this option."
            )
    if found := [place for place in places if place.exists()]:
        return found
    raise InputError(
        f"no build of {' or '.join(os.path.basename(ec.path) for ec in ecs)} is kept in {store()}. Repeat the failed "
        "run's installation prefix and --test-step-keep-path, or compile without this option."
    )
