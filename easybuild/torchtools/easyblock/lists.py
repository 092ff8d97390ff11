"""What a PyTorch easyconfig says about its tests, as far as that is known before anything is fetched."""

from __future__ import annotations

import platform
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from easybuild.teststep import modes
from easybuild.teststep.errors import InputError
from easybuild.teststep.lists.model import TestList
from easybuild.teststep.lists.selectors import DEFAULT_SELECTION
from easybuild.teststep.packages.package import CHECKS
from easybuild.teststep.planning.installation import Facts, Installation
from easybuild.teststep.planning.selection import SelectedGroup, check_min_tests, check_needs, select_groups
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.targets.hardware import detect_hardware
from easybuild.teststep.targets.machine import Machine
from easybuild.torchtools.easyconfigs.terms import TERM_PARAMETERS, Terms, read_terms
from easybuild.torchtools.suites.adapter import PyTorch
from easybuild.torchtools.suites.checks import build_checks_suite
from easybuild.torchtools.suites.environment import MANIFEST, SHIPPED
from easybuild.torchtools.suites.upstream import UPSTREAM

ITERATED_OPTIONS = ("preconfigopts", "configopts", "prebuildopts", "buildopts", "preinstallopts", "installopts")


def list_source_names(ec: Any) -> list[str]:
    return [str(entry.get("filename") if isinstance(entry, dict) else entry) for entry in ec.get_ref("sources")]


def is_wheel(ec: Any) -> bool:
    return any(name.endswith(".whl") for name in list_source_names(ec)[:1])


def is_bundle(ec: Any) -> bool:
    """Return True if the easyconfig uses another easyblock than PyTorch's, and installs torch as an extension."""
    return "excluded_tests" not in ec


def has_torch_extension(ec: Any) -> bool:
    """Return True if torch is an extension that does not use PyTorch's easyblock, which runs lists itself."""
    entries = (entry for entry in ec.get_ref("exts_list") if isinstance(entry, (list, tuple)))
    return any(
        str(name).lower() == "torch" and not (rest[1:] and rest[1].get("easyblock") == "EB_PyTorch")
        for name, *rest in entries
    )


def is_compiled_once(ec: Any) -> bool:
    """Return True if there is one compile, and the test installation has all files that it adds to the prefix."""
    iterates = ec["multi_deps"] or any(isinstance(ec.get_ref(name), (list, tuple)) for name in ITERATED_OPTIONS)
    return bool(ec["testinstall"]) and not iterates and not is_wheel(ec) and not ec["buildininstalldir"]


def get_source_parameters(ec: Any) -> dict[str, Any]:
    """Return the parameters that say where torch comes from, with their templates unresolved."""
    names = ("version", "sources", "source_urls", "checksums", "patches", "exts_list", "exts_default_options")
    return {name: ec.get_ref(name) for name in names}


def get_terms(ec: Any) -> Terms:
    return read_terms({name: ec[name] for name in TERM_PARAMETERS if name in ec}, platform.machine())


def choose_default_list(ec: Any, mode: str) -> Path | None:
    # A wheel has no test command for the stock step to run. A bundle's stock step runs nothing.
    has_stock_step = isinstance(ec.get_ref("runtest"), str) or not is_wheel(ec)
    if (mode == modes.FULL or not MANIFEST.covers(ec["version"])) and has_stock_step:
        return None
    return SHIPPED / f"{mode}.yml"


def check_before_fetching(ec: Any, test_list: TestList) -> None:
    PyTorch(MANIFEST, test_list.suite)  # Refuses another suite.
    only_wheels = is_wheel(ec) and all(name.endswith(".whl") for name in list_source_names(ec))
    has_tests = not is_bundle(ec) and not only_wheels
    if not has_tests and test_list.resolve_mode("") == modes.FULL:
        raise InputError(f"Mode full cannot test {ec.path}: {explain_missing_tests(ec)}.")
    check_min_tests(test_list, (CHECKS, UPSTREAM))
    refuse_unknown_files(ec, test_list, None if has_tests else Suite(UPSTREAM, absent=explain_missing_tests(ec)))


def explain_missing_tests(ec: Any) -> str:
    fix = "run them later, with run-test-suite --test-dir" if is_bundle(ec) else "add its source archive to 'sources'"
    return f"PyTorch's own tests are not available (a wheel has none); {fix}"


def refuse_unknown_files(ec: Any, test_list: TestList, upstream: Suite | None) -> None:
    """Refuse a name that matches no test file. Without `upstream`, only the names of our checks are verified."""
    checks = _describe_checks(())
    known: Sequence[Suite] = [checks, upstream] if upstream else [checks]

    def is_known(file: str) -> bool:
        if upstream is None:
            return file.startswith(checks.prefix)
        # What run_test.py selects depends on the finished build.
        return file != DEFAULT_SELECTION or upstream.root is None

    _select(ec, test_list.filter_files(is_known), known)


def refuse_lacking_machine(ec: Any, test_list: TestList, machine: Machine, waived: Collection[str]) -> None:
    checks = _describe_checks(waived)
    own = test_list.filter_files(lambda file: file.startswith(checks.prefix))
    check_needs((each for selected in _select(ec, own, [checks]) for each in selected.suites.items()), machine)


def _describe_checks(waived: Collection[str]) -> Suite:
    """Return the checks to select from. They are not run, so they need no scratch folder."""
    return build_checks_suite(Path(), {"waived": list(waived)}).apply_rules(MANIFEST)


def _select(ec: Any, test_list: TestList, suites: Sequence[Suite]) -> list[SelectedGroup]:
    installation = Installation(MANIFEST.name, Facts(ec["version"], detect_hardware()), suites)
    return select_groups(test_list, installation, get_terms(ec).excluded_files)
