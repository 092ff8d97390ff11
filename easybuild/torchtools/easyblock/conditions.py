"""Collects what the results of PyTorch's tests depend on, beside the build. journal/identity.py compares it."""

from __future__ import annotations

import os
import re
import resource
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from easybuild.teststep.journal.identity import Conditions, digest_conditions
from easybuild.teststep.packages.contents import digest_test_files
from easybuild.teststep.packages.package import CHECKS
from easybuild.teststep.paths import digest_file
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.worker.probe import digest, stamp
from easybuild.tools import systemtools
from easybuild.torchtools.easyblock.build_inputs import list_loaded_software, normalise_value
from easybuild.torchtools.suites.environment import SHIPPED
from easybuild.torchtools.suites.upstream import UPSTREAM

# The system's own files may differ between the nodes that share an installation.
_SYSTEM_FOLDER = re.compile(r"/|/usr(/local)?/?|(/usr)?/lib(64)?(/.*)?")
_CODE = re.compile(r".*\.(py|pth|so(\.[0-9.]+)?)")
_ABSOLUTE_PATH = re.compile(r"""(?<![^\s=:'"])/[^\s:;&|'"]+""")


def collect_conditions(block: Any, environment: Mapping[str, str], settings: Mapping[str, object]) -> Conditions:
    """Return the conditions of a test step, given the variables that its tests get and its own settings."""
    settings = {**settings, "pretestopts": block.cfg["pretestopts"]}
    checks = (path for path in (SHIPPED / CHECKS).rglob("*.*") if path.suffix != ".pyc")
    # Such as a script that `pretestopts` reads.
    named = _ABSOLUTE_PATH.findall(" ".join(map(str, [*settings.values(), environment.get("LD_PRELOAD", "")])))
    values: Mapping[str, Mapping[str, object]] = {
        "the settings": {name: normalise_value(block, value) for name, value in settings.items()},
        "the files that the settings name": _digest_files(map(Path, _drop_temporary(block, named))),
        "the tests": {
            "PyTorch's own": sorted(digest_test_files(Suite(UPSTREAM, root=Path(block.start_dir, "test"))).items()),
            "the checks": list(_digest_files(sorted(checks)).values()),
        },
        "the dependencies": _describe_dependencies(block, environment),
        "the module files": _digest_files(map(Path, os.environ.get("_LMFILES_", "").split(":"))),
        "the machine": {
            "GPUs": systemtools.get_gpu_info(),
            "stack limit": resource.getrlimit(resource.RLIMIT_STACK)[0],
        },
    }
    return digest_conditions(values, {name: normalise_value(block, text)[1:-1] for name, text in environment.items()})


def _describe_dependencies(block: Any, environment: Mapping[str, str]) -> dict[str, str]:
    """Return digests of the sizes and times of the dependencies' files, which show a repair or a reinstall."""
    roots = list_loaded_software()
    described = {name: _digest_stamps(root, re.compile(".*")) for name, root in roots.items()}
    inside = tuple(os.path.join(root, "") for root in roots.values() if not _SYSTEM_FOLDER.fullmatch(root))
    for name in ("LD_LIBRARY_PATH", "PYTHONPATH"):
        folders = _drop_temporary(block, environment.get(name, "").split(os.pathsep))
        others = (folder for folder in folders if not os.path.join(folder, "").startswith(inside))
        described[f"files in ${name}"] = digest([_digest_stamps(folder, _CODE) for folder in others])
    return described


def _drop_temporary(block: Any, paths: Iterable[str]) -> list[str]:
    """Return the absolute paths that are outside the temporary folders of this `eb`."""
    passing = tuple(os.path.join(folder, "") for folder in (block.builddir, tempfile.gettempdir()))
    return [path for path in paths if os.path.isabs(path) and not os.path.join(path, "").startswith(passing)]


def _digest_stamps(folder: str, wanted: re.Pattern[str]) -> str:
    if _SYSTEM_FOLDER.fullmatch(folder):
        return ""
    stamps: list[tuple[str, int, int]] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = set(folders) - {"__pycache__"}
        stamps += (stamp(os.path.join(parent, name)) for name in names if wanted.fullmatch(name))
    return digest(sorted(stamps))


def _digest_files(paths: Iterable[Path]) -> dict[str, str]:
    return {str(path): digest_file(path) for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)}
