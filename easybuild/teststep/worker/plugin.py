"""The pytest plugin that runs the tests the supervisor orders, one at a time, and reports each result."""

from __future__ import annotations

import gc
import os
import sys
from builtins import open  # noqa: UP029 (bound now, because tests mock it)
from contextlib import suppress
from time import monotonic
from types import ModuleType
from typing import Any

import pytest

from .channel import Channel
from .output import SECTION

_MAX_MESSAGE = 1000
_MAX_TRACEBACK = 64 * 1024


def start_section(descriptor: int, title: str) -> None:
    _write(descriptor, f"=== {title}\n", SECTION)


def _write(descriptor: int, text: str, prefix: bytes = b"") -> None:
    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    with suppress(OSError):
        os.write(descriptor, prefix + text.encode(errors="backslashreplace"))


class Reporter:
    def __init__(self, channel: Channel, path: str, script: ModuleType | None, order: dict[str, Any]) -> None:
        self.channel = channel
        self.path = path
        self.script = script
        self.list_tests = order["list_tests"]
        self.alone_marker = order["alone_marker"]
        self.imports = order["imports"]
        self.log = os.dup(1)
        self.pid = os.getpid()
        self.reports: list[Any] = []
        self.finished = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Any, parent: Any) -> Any:
        if self.script is None or str(module_path) != self.path:
            return None
        module = pytest.Module.from_parent(parent, path=module_path)
        module.obj = self.script
        return module

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            _write(self.log, report.longreprtext + "\n")
            outcome = "skipped" if report.skipped else "error"
            self.channel.send("unloadable", outcome=outcome, message=_message(report))
            os._exit(0)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        return "", "", ""

    def pytest_runtest_logreport(self, report: Any) -> None:
        if os.getpid() != self.pid:
            os._exit(0)  # A test forked, and its child ran on into pytest.
        # Subtests that pass or skip say nothing about their test, and there can be millions.
        if report.failed or not hasattr(report, "context"):
            self.reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        for name, location in self.imports.items():
            file = getattr(sys.modules.get(name), "__file__", None) or location
            if not (os.path.realpath(file) + os.sep).startswith(os.path.realpath(location) + os.sep):
                self.channel.send("unloadable", outcome="error", message=f"it imports {file} in place of {location}")
                os._exit(0)
        items = _by_name(session.items)
        listed = items if self.list_tests else {}
        alone = [name for name, item in listed.items() if item.get_closest_marker(self.alone_marker)]
        # What was collected stays to the end, so no search for garbage need look at it.
        gc.freeze()
        gc.enable()
        size_mb = _memory_mb("smaps_rollup", b"Private_Dirty:") if self.list_tests else 0
        self.channel.send("collected", tests=list(listed), alone=alone, size_mb=size_mb)
        while True:
            order = self.channel.receive()
            if order is None:
                os._exit(0)
            if order["test"] is None:
                start_section(self.log, "exiting")
                # Once is enough. On their way out, pytest and Python would each search several times.
                gc.collect()
                gc.freeze()
                self.finished = True
                return True
            item = items.get(order["test"])
            if item is None:
                message = "this test was there when the file was first imported, but not this time"
                self.channel.send("result", outcome="error", message=message, seconds=0.0, memory_mb=0)
            else:
                self._run(order["test"], item, items.get(order["next"]))

    def _run(self, name: str, item: Any, following: Any) -> None:
        start_section(self.log, name)
        _reset_peak_memory()
        self.reports = []
        start = monotonic()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        seconds = monotonic() - start
        outcome, message = _judge(self.reports)
        tracebacks = [f"\n{report.longreprtext[-_MAX_TRACEBACK:]}\n" for report in self.reports[:20] if report.failed]
        _write(self.log, f"{''.join(tracebacks)}--- {outcome} in {seconds:.2f}s\n")
        peak_mb = _memory_mb("status", b"VmHWM:")
        self.channel.send("result", outcome=outcome, message=message, seconds=seconds, memory_mb=peak_mb)


def _by_name(items: list[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for item in items:
        name = item.nodeid.partition("::")[2]
        while name in named:
            name += "'"
        named[name] = item
    return named


def _judge(reports: list[Any]) -> tuple[str, str]:
    for report in reports:
        if report.failed:
            return "failed" if report.when == "call" else "error", _message(report)
    for report in reports:
        if report.skipped:
            return ("passed", "expected failure") if hasattr(report, "wasxfail") else ("skipped", _message(report))
    if not any(report.when == "call" for report in reports):
        return "error", "pytest reported no result for this test"
    return "passed", ""


def _message(report: Any) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).replace("Skipped: ", "", 1)[:_MAX_MESSAGE]
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return crash.message[:_MAX_MESSAGE]
    marked = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
    return ("\n".join(marked) or report.longreprtext)[-_MAX_MESSAGE:]


def _reset_peak_memory() -> None:
    # Where the kernel refuses, the figure is the peak of the process so far.
    with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as control:
        control.write(b"5")


def _memory_mb(file: str, field: bytes) -> int:
    with suppress(OSError, IndexError), open(f"/proc/self/{file}", "rb", buffering=0) as figures:
        return int(figures.read(8192).partition(field)[2].split()[0]) // 1024
    return 0
