"""The test process's side of the protocol, for all runners: list the tests, take orders, report results."""

from __future__ import annotations

import gc
import os
import sys
from builtins import open  # noqa: UP029 (names are bound now, because tests mock them)
from collections.abc import Callable, Iterable
from contextlib import suppress
from os import _exit, getpid, write
from time import monotonic
from typing import Any, NoReturn

from .channel import Channel
from .excerpts import shorten_message
from .outcomes import Outcome
from .output import NEW_LOG, SECTION
from .redaction import HiddenNames

MAX_MESSAGE = 1000
_MAX_TRACEBACK, _MOST_TRACEBACKS = 64 * 1024, 20


def start_section(descriptor: int, title: str) -> None:
    _write(descriptor, f"=== {title}\n", SECTION)


def _write(descriptor: int, text: str, prefix: bytes = b"") -> None:
    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    with suppress(OSError):
        write(descriptor, prefix + text.encode(errors="backslashreplace"))


class Conversation:
    def __init__(self, channel: Channel, order: dict[str, Any]) -> None:
        self._channel = channel
        self._order = order
        self._log = os.dup(1)
        self._pid = getpid()
        self._start = 0.0
        self._is_last_test = False
        self._has_matched_names = False
        # The runner's own objects, by name.
        self.tests: dict[str, Any] = {}
        self.is_finished = False

    @property
    def path(self) -> str:
        return os.path.normpath(os.path.join(self._order["root"], self._order["path"]))

    def exit_if_forked(self) -> None:
        """End a test's child process that has returned into the runner."""
        if getpid() != self._pid:
            _exit(0)

    def report_unloadable(self, outcome: str, message: str, details: str = "") -> NoReturn:
        _write(self._log, details and f"{details}\n")
        self._channel.send("unloadable", outcome=outcome, message=shorten_message(message, MAX_MESSAGE))
        _exit(0)

    def announce(self, tests: Iterable[tuple[str, Any]], wants_machine: Callable[[Any], object]) -> None:
        """Report that the file is loaded, and has these tests."""
        self._check_imports()
        self.tests, self._has_matched_names = {}, False
        names = HiddenNames(self._order["secrets"])
        for given, test in tests:
            name = names.hide(given)
            while name in self.tests:
                name += "'"
            self.tests[name] = test
        listed = self.tests if self._order["list_tests"] else {}
        if not self._order["is_plain"]:
            gc.enable()
        size_mb = _read_size_mb() if self._order["list_tests"] else 0
        alone = [name for name, test in listed.items() if wants_machine(test)]
        self._channel.send("collected", tests=list(listed), alone=alone, size_mb=size_mb)

    def _check_imports(self) -> None:
        for name, location in self._order["imports"].items():
            file = getattr(sys.modules.get(name), "__file__", None) or location
            if not (os.path.realpath(file) + os.sep).startswith(os.path.realpath(location) + os.sep):
                self.report_unloadable("error", f"it imports {file} in place of {location}")

    def begin_next(self) -> tuple[Any, Any] | None:
        """Wait for an order. Return the test to run now and the one after it, or None if the file has no more.

        After None, either the conversation `is_finished`, or `path` is the next file.
        """
        while True:
            order = self._receive()
            if "path" in order:
                self._begin_file(order)
                return None
            if order["test"] is None:
                self._begin_exit()
                return None
            if order["test"] not in self.tests or (order["next"] and order["next"] not in self.tests):
                self._match_names()
            if order["test"] in self.tests:
                break
            message = "this test was there when the file was first imported, but not this time"
            self._channel.send("result", outcome="error", message=message, seconds=0.0, memory_mb=0, is_missing=True)
        start_section(self._log, order["test"])
        if not self._order["is_plain"]:
            _reset_peak_memory()
        self._is_last_test = order["next"] is None
        self._start = monotonic()
        return self.tests[order["test"]], self.tests.get(order["next"])

    def report(self, outcome: Outcome) -> None:
        seconds = monotonic() - self._start
        tracebacks = "".join(f"\n{text[-_MAX_TRACEBACK:]}\n" for text in outcome.tracebacks[:_MOST_TRACEBACKS])
        _write(self._log, f"{tracebacks}--- {outcome.name} in {seconds:.2f}s\n")
        self._channel.send(
            "result",
            outcome=outcome.name,
            message=shorten_message(outcome.message, MAX_MESSAGE),
            seconds=seconds,
            memory_mb=_read_memory_mb("status", b"VmHWM:"),
            in_teardown=outcome.in_teardown,
            size_mb=_read_size_mb() if self._is_last_test else 0,
        )

    def report_session_error(self, message: str, details: str = "") -> None:
        """Report a failure that belongs to no test."""
        _write(self._log, f"{details or message}\n")
        self._channel.send("session_error", message=message[:MAX_MESSAGE])

    def ask_for_waiting_tests(self) -> list[Any]:
        """Return the tests that will be ordered after the present one, unless another process takes them over."""
        self._match_names()
        self._channel.send("question")
        return [self.tests[name] for name in self._receive()["waiting"] if name in self.tests]

    def _match_names(self) -> None:
        """Match the names from another import of the file with ours by position, because parameters may be random."""
        if self._has_matched_names:
            return
        self._has_matched_names = True
        self._channel.send("question")
        ours = _group_by_function(self.tests)
        for function, names in _group_by_function(self._receive()["planned"]).items():
            if len(names) == len(ours.get(function, ())) and set(names) != set(ours[function]):
                self.tests.update(zip(names, [self.tests.pop(name) for name in ours[function]]))

    def _receive(self) -> dict[str, Any]:
        return self._channel.receive() or _exit(0)

    def _begin_file(self, order: dict[str, Any]) -> None:
        self._order = {**self._order, **order}
        sys.argv[0] = self.path
        _write(self._log, f"=== importing {order['path']}\n", SECTION + NEW_LOG + os.fsencode(order["log"]) + b"\0")

    def _begin_exit(self) -> None:
        start_section(self._log, "exiting")
        self.is_finished = True


def _group_by_function(names: Iterable[str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name in names:
        grouped.setdefault(name.partition("[")[0], []).append(name)
    return grouped


def _reset_peak_memory() -> None:
    # Where the kernel refuses, the figure is the peak of the process so far.
    with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as control:
        control.write(b"5")


def _read_size_mb() -> int:
    """Return the memory that this process does not share with its server."""
    return _read_memory_mb("smaps_rollup", b"Private_Dirty:")


def _read_memory_mb(file: str, field: bytes) -> int:
    with suppress(OSError, IndexError), open(f"/proc/self/{file}", "rb", buffering=0) as figures:
        return int(figures.read(8192).partition(field)[2].split()[0]) // 1024
    return 0
