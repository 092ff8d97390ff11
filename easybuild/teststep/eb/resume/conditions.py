"""Collects what the results of tests depend on, beside the build. journal/identity.py compares it."""

from __future__ import annotations

import os
import re
import resource
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from easybuild.teststep.eb.resume.inputs import list_loaded_software, normalise_value
from easybuild.teststep.journal.identity import Conditions, digest_conditions
from easybuild.teststep.packages.examine import Request
from easybuild.teststep.packages.package import CHECKS
from easybuild.teststep.paths import digest_file
from easybuild.teststep.worker.probe import digest, stamp
from easybuild.tools import systemtools

# The system's own files may differ between the nodes that share an installation.
_SYSTEM_FOLDER = re.compile(r"/|/usr(/local)?/?|(/usr)?/lib(64)?(/.*)?")
_ANY = re.compile(".*")
_CODE = re.compile(r".*\.(py|pth|so(\.[0-9.]+)?)")
_ABSOLUTE_PATH = re.compile(r"""(?<![^\s=:'"])/[^\s:;&|'"]+""")

Values = Mapping[str, object]


def plan_conditions(
    block: Any, environment: Mapping[str, str], settings: Values, describe_tests: Callable[[], Values]
) -> Callable[[], Conditions]:
    """Return a function that collects the conditions of a run. That takes time, which a build that passes saves.

    `environment` has the variables that the tests get.
    """
    settings = {**settings, "pretestopts": block.cfg["pretestopts"]}
    return partial(_collect, block, dict(environment), settings, describe_tests, dict(os.environ))


def plan_conditions_of_list(block: Any, request: Request) -> Callable[[], Conditions]:
    test_list = request.options.test_list
    # The list's own path does not matter.
    spec = test_list.suite and replace(test_list.suite, declared_in=None)
    settings = {"the suite": spec, "the expected features": request.options.expectations}

    def describe_tests() -> Values:
        # The files of the build are known to be unchanged.
        suite, described = test_list.suite, {}
        if test_list.manifest:
            described["the checks"] = digest_checks(test_list.manifest.folder)
        if suite and suite.declared_in and suite.folder and not test_list.tests_build_folder:
            described["those beside the list"] = [_digest_stamps(str(suite.declared_in.parent / suite.folder), _ANY)]
        return described

    return plan_conditions(block, request.target.environment, settings, describe_tests)


def digest_checks(suite_folder: Path) -> list[str]:
    checks = (path for path in (suite_folder / CHECKS).rglob("*.*") if path.suffix != ".pyc")
    return list(_digest_files(sorted(checks)).values())


def _collect(
    block: Any,
    environment: Mapping[str, str],
    settings: Values,
    describe_tests: Callable[[], Values],
    own_environment: Mapping[str, str],
) -> Conditions:
    # Such as a script that `pretestopts` reads.
    named = _ABSOLUTE_PATH.findall(" ".join(map(str, [*settings.values(), environment.get("LD_PRELOAD", "")])))
    modules = _drop_temporary(block, own_environment.get("_LMFILES_", "").split(":"))
    values: Mapping[str, Values] = {
        "the settings": {name: normalise_value(block, value) for name, value in settings.items()},
        "the files that the settings name": _digest_files(map(Path, _drop_temporary(block, named))),
        "the tests": describe_tests(),
        "the dependencies": _describe_dependencies(block, environment, list_loaded_software(own_environment)),
        "the module files": _digest_files(map(Path, modules)),
        "the machine": {
            "GPUs": systemtools.get_gpu_info(),
            "stack limit": resource.getrlimit(resource.RLIMIT_STACK)[0],
        },
    }
    return digest_conditions(values, {name: normalise_value(block, text)[1:-1] for name, text in environment.items()})


def _describe_dependencies(block: Any, environment: Mapping[str, str], roots: Mapping[str, str]) -> dict[str, str]:
    """Return digests of the sizes and times of the dependencies' files, which show a repair or a reinstall."""
    described = {name: _digest_stamps(root, _ANY) for name, root in roots.items()}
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
