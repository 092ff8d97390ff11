"""Reads a finished run: a run directory of ours, or a test-reports folder of the stock test step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError
from easybuild.teststep.journal.results import Result
from easybuild.teststep.reports.json_report import read_report
from easybuild.torchtools.suites.stock_results import read_stock_results


@dataclass(frozen=True)
class PastRun:
    path: Path
    tests: Mapping[str, Result]
    # report.json without its tests. Empty for the stock step's folder, which says nothing about the installation.
    facts: Mapping[str, Any]


def read_run(path: Path) -> PastRun:
    if not path.is_dir() or (path / "report.json").exists():
        facts = read_report(path)
        tests = [
            Result(test["id"], test.get("group", ""), test["outcome"], test.get("seconds", 0), test.get("message", ""))
            for test in facts.pop("tests")
        ]
    else:
        facts = {}
        tests = read_stock_results(path / "test-reports" if (path / "test-reports").is_dir() else path)
        if not tests:
            raise InputError(f"{path} holds neither report.json nor XML reports. Name a run directory or test-reports.")
    return PastRun(path, {test.id: test for test in tests}, facts)
