"""The pytest plugin that runs the tests the supervisor orders, one at a time, and reports each result."""

from __future__ import annotations

import os
import traceback
import unittest
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from . import preloading
from .conversation import MAX_MESSAGE, Conversation
from .excerpts import CAUSED_BY
from .outcomes import Outcome, describe_expected_failure
from .skipping import means_skip

if TYPE_CHECKING:  # Python 3.8 cannot evaluate this.
    _Wrapper = Generator[None, Any, None]


class Reporter:
    def __init__(self, conversation: Conversation, path: str, script: ModuleType | None, order: dict[str, Any]) -> None:
        self.conversation = conversation
        self.path = path
        self.script = script
        self.top = order["top"]
        self.alone_marker = order["alone_marker"]
        self.skip_exceptions = order["skip_exceptions"]
        self.skipped_collectors: list[Any] = []
        # The collector of the file's folder, for further files.
        self.folder: Any = None
        self.reports: list[Any] = []
        self.has_failures = False
        # What a plugin said when it asked to end the session early.
        self.stop_request = ""
        self.exit_message = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Any, parent: Any) -> Any:
        self.folder = parent
        if self.script is None or str(module_path) != self.path:
            return None
        module = pytest.Module.from_parent(parent, path=module_path)
        module.obj = self.script
        return module

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> _Wrapper:
        """Report a conftest.py that skips or fails. pytest would end with a traceback, or as for a wrong option."""
        raised = (yield).excinfo
        if raised and not isinstance(raised[1], pytest.UsageError):
            error = _unwrap(raised[1])
            if isinstance(error, (pytest.skip.Exception, unittest.SkipTest)) or means_skip(error, self.skip_exceptions):
                self.conversation.report_unloadable("skipped", str(error))
            details = "".join(traceback.format_exception(*raised))
            self.conversation.report_unloadable("error", f"{type(error).__name__}: {error}", details)

    def pytest_configure(self, config: Any) -> None:
        """Collect garbage once at the end, as the newest pytest does. Earlier ones do it five times, for PyPy."""
        with suppress(ImportError):
            from _pytest.unraisableexception import gc_collect_iterations_key

            config.stash[gc_collect_iterations_key] = 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        try:
            preloading.repeat_warnings()
        except Warning as warning:
            self.conversation.report_unloadable("error", f"{type(warning).__name__}: {warning}")

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.conversation.report_unloadable("error", _extract_message(report), report.longreprtext)
        if report.skipped and os.path.isdir(os.path.join(self.top, report.fspath)):
            # pytest would next report that it cannot find the file.
            self.conversation.report_unloadable("skipped", _extract_message(report), report.longreprtext)
        if report.skipped:
            self.skipped_collectors.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str]:
        """Print no progress, but give pytest's category, by which other plugins count outcomes."""
        if hasattr(report, "wasxfail"):
            return "xfailed" if report.skipped else "xpassed", "", ""
        if report.passed and (report.when != "call" or hasattr(report, "context")):
            return "", "", ""
        return "error" if report.failed and report.when != "call" else report.outcome, "", ""

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.conversation.exit_if_forked()
        self.has_failures |= report.failed
        # Subtests that pass or skip say nothing about their test, and there can be millions.
        if report.failed or not hasattr(report, "context"):
            self.reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        conversation = self.conversation
        tests = {conversation.path: self._name_tests(session.items)}
        while not conversation.is_finished:
            if conversation.path not in tests:
                tests[conversation.path] = self._name_tests(self._collect_another_file(session))
            conversation.announce(tests[conversation.path], self._wants_machine)
            while ordered := conversation.begin_next():
                conversation.report(self._run(*ordered))
        self.stop_request = str(session.shouldfail or session.shouldstop or "")
        session.config.option.tbstyle = "no"  # The log has the tracebacks, so pytest's summary need not repeat them.
        return True

    def _collect_another_file(self, session: Any) -> list[Any]:
        """Collect it below the first file's folder. A second collection of the session would make that folder anew."""
        self.skipped_collectors = []
        items = list(session.genitems(pytest.Module.from_parent(self.folder, path=Path(self.conversation.path))))
        session.config.hook.pytest_collection_modifyitems(session=session, config=session.config, items=items)
        return items

    def _name_tests(self, items: list[Any]) -> list[tuple[str, Any]]:
        """Return each test with its name. Skipped collectors come first, and each counts as a skipped test."""
        skipped = self.skipped_collectors
        if skipped and not items and not any("::" in report.nodeid for report in skipped):
            self.conversation.report_unloadable("skipped", _extract_message(skipped[0]), skipped[0].longreprtext)
        return [(_name_test(node), node) for node in (*skipped, *items)]

    def _wants_machine(self, test: Any) -> bool:
        return isinstance(test, pytest.Item) and test.get_closest_marker(self.alone_marker) is not None

    def _run(self, test: Any, following: Any) -> Outcome:
        if not isinstance(test, pytest.Item):
            return Outcome("skipped", _extract_message(test))
        if self.exit_message:
            return Outcome("skipped", self.exit_message)
        self.reports = []
        try:
            test.ihook.pytest_runtest_protocol(item=test, nextitem=following)
        except pytest.exit.Exception as request:
            # pytest runs no further test, and exits with the code that is asked for.
            self.exit_message = f"{test.name} has called pytest.exit: {request.msg}"
            return Outcome("skipped" if request.returncode == 0 else "failed", self.exit_message)
        return _judge(self.reports)

    def explain_exit_status(self, status: int) -> str:
        """Return what is wrong with the session, if its status is a failure that no test accounts for."""
        if self.has_failures and status == pytest.ExitCode.TESTS_FAILED:
            return ""
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            return f"pytest ended with exit status {status}, which a hook in a conftest.py or a plugin has set"
        return f"a hook stopped pytest: {self.stop_request}" if self.stop_request and not self.has_failures else ""


class OwnSkips:
    """The plugin that turns a suite's `skip_exceptions` into skips. Its hooks cost time, so others do without it."""

    def __init__(self, skip_exceptions: Sequence[str]) -> None:
        self.skip_exceptions = skip_exceptions

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> _Wrapper:
        report = (yield).get_result()
        if report.failed and (raised := getattr(report, "call", None)) and raised.excinfo:
            self._skip_if_meant(report, collector, _unwrap(raised.excinfo.value))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> _Wrapper:
        report = (yield).get_result()
        if report.failed and call.excinfo and call.when != "teardown":
            self._skip_if_meant(report, item, call.excinfo.value)

    def _skip_if_meant(self, report: Any, node: Any, error: BaseException) -> None:
        if means_skip(error, self.skip_exceptions):
            report.outcome, report.longrepr = "skipped", (str(node.path), 0, str(error) or type(error).__name__)


def _name_test(node: Any) -> str:
    file, _, name = node.nodeid.partition("::")
    return name or getattr(node, "name", file.rpartition("/")[2])


def _unwrap(error: BaseException) -> BaseException:
    """Return the original error. pytest wraps an ImportError, and any error of a conftest.py."""
    return error.__cause__ if error.__cause__ and type(error).__module__.startswith("_pytest.") else error


def _judge(reports: list[Any]) -> Outcome:
    if failed := [report for report in reports if report.failed]:
        when, tracebacks = failed[0].when, [report.longreprtext for report in failed[:20]]
        name = "failed" if when == "call" else "error"
        return Outcome(name, _extract_message(failed[0]), tracebacks, when == "teardown")
    for report in reports:
        if report.skipped and hasattr(report, "wasxfail"):
            return Outcome("skipped", describe_expected_failure(report.wasxfail, has_run=report.when == "call"))
        if report.skipped:
            return Outcome("skipped", _extract_message(report))
    if not any(report.when == "call" for report in reports):
        return Outcome("error", "pytest reported no result for this test")
    return Outcome("passed")


def _list_direct_causes(error: Any) -> Iterator[str]:
    """Yield a line for each error that this one was raised from, the innermost last."""
    for text, crash, link in reversed(getattr(error, "chain", [])[:-1]):
        if "direct cause" not in (link or ""):
            return
        # An error that was never raised has only its text.
        line = crash.message.partition("\n")[0] if crash else str(text).strip().rpartition("\n")[2]
        if line not in error.reprcrash.message:
            yield CAUSED_BY + line


def _extract_message(report: Any) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).replace("Skipped: ", "", 1)
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return "\n".join([crash.message, *_list_direct_causes(report.longrepr)])
    marked = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
    return ("\n".join(marked) or report.longreprtext)[-MAX_MESSAGE:]
