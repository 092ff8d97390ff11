"""What a PyTorch easyconfig says about its tests, as far as that is known before anything is fetched."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from easybuild.teststep import modes
from easybuild.teststep.errors import InputError
from easybuild.teststep.hardware import detect_hardware
from easybuild.teststep.lists.model import TestList
from easybuild.teststep.lists.selectors import DEFAULT_SELECTION
from easybuild.teststep.selection import Facts, Selection
from easybuild.teststep.sources import Source
from easybuild.tools.systemtools import get_cpu_architecture
from easybuild.torchtools import sources
from easybuild.torchtools.subject import is_supported, split_exclusions

NO_TESTS_IN_WHEEL = "PyTorch's own tests are not at hand (a wheel has none); add its source archive to 'sources'"


def source_names(ec: Any) -> list[str]:
    return [str(entry.get("filename") if isinstance(entry, dict) else entry) for entry in ec.get_ref("sources")]


def is_wheel(ec: Any) -> bool:
    return any(name.endswith(".whl") for name in source_names(ec)[:1])


def excluded_files(ec: Any) -> list[str]:
    by_architecture = ec["excluded_tests"].items()
    return split_exclusions(
        [name for arch, names in by_architecture if not arch or arch == get_cpu_architecture() for name in names]
    )


def default_list(ec: Any, mode: str) -> Path | None:
    # A wheel has no test command for the stock step to run.
    has_stock_step = isinstance(ec.get_ref("runtest"), str) or not is_wheel(ec)
    if (mode == modes.FULL or not is_supported(ec["version"])) and has_stock_step:
        return None
    return sources.SUITE / f"{mode}.yml"


def check_before_fetching(ec: Any, test_list: TestList) -> None:
    has_tests = not is_wheel(ec) or not all(name.endswith(".whl") for name in source_names(ec))
    if not has_tests and modes.mode_of(test_list, "") == modes.FULL:
        raise InputError(f"Mode full cannot test {ec.path}: {NO_TESTS_IN_WHEEL}.")
    check_files(ec, test_list, None if has_tests else Source(sources.UPSTREAM, None, NO_TESTS_IN_WHEEL))


def check_files(ec: Any, test_list: TestList, upstream: Source | None) -> None:
    """Refuse a name that matches no test file. Without `upstream`, only those of our own checks can be told."""
    checks = Source(sources.CHECKS, sources.SUITE / sources.CHECKS, prefix=f"{sources.CHECKS}/")
    known: Sequence[Source] = [checks, upstream] if upstream else [checks]

    def is_known(file: str) -> bool:
        if upstream is None:
            return file.startswith(checks.prefix)
        # What run_test.py selects depends on the finished build.
        return file != DEFAULT_SELECTION or upstream.root is None

    Selection(test_list.narrowed(is_known), known, Facts(ec["version"], detect_hardware()))
