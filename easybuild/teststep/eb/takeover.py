"""Runs a stock test step as it is, but answers its calls of CTest, Automake's `check` and Meson with our runner."""

from __future__ import annotations

import json
import os
import re
import select
import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from easybuild.teststep.eb import known_failures
from easybuild.teststep.eb.list_step import run_in_build_folder
from easybuild.teststep.eb.output_readers import is_output_passed_on, is_result_read
from easybuild.teststep.eb.printing import print_msg, print_warning
from easybuild.teststep.eb.step import Step
from easybuild.teststep.eb.tool_calls import Shims, ToolCall
from easybuild.teststep.lists.loader import build_list_of_build_folder
from easybuild.teststep.reports.text import shorten_list
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.run import RunShellCmdError

_POLL_SECONDS = 0.02
_REASONS_SHOWN = 3
# Our runner may use all of the time limit, and the command that has called it still has to end.
_SECONDS_TO_FINISH = 60.0
# With retries, these logs of the tools have only some of the tests.
_TOOL_LOG = re.compile(r"test-suite\.log|LastTest\w*\.log|testlog\.\w+")


class Takeover:
    """For one stock test step. All its shell commands have to go through `run_command`."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._has_commands = self._has_taken_over = False
        self._reasons: list[str] = []
        self._failure: EasyBuildError | None = None
        # True while a command runs. Commands that a hook or our runner starts meanwhile are left alone.
        self._is_busy = False

    def run_command(self, run: Callable[..., Any], command: Any, *args: Any, **options: Any) -> Any:
        """Call `run`, which is EasyBuild's `run_shell_cmd`, with scripts in the place of the tools."""
        if self._is_busy or options.get("hidden") or options.get("asynchronous"):
            return run(command, *args, **options)
        self._has_commands = True
        if reason := self._explain_danger(command, args, options):
            self._reasons.append(reason)
            return run(command, *args, **options)
        shims, self._is_busy, self._failure = Shims(), True, None
        # Without an `env` of its own, the command also has to get the variables that a site's hook sets.
        if options.get("env"):
            options["env"] = dict(options["env"])
        environment = options.get("env") or os.environ
        environment["PATH"] = shims.add_to_path(environment.get("PATH", os.defpath))
        try:
            # The engine needs the main thread for signals. The socket closes first, so that no script waits for ever.
            with ThreadPoolExecutor(1) as thread, closing(_listen(shims.folder)) as listener:
                result = thread.submit(run, command, **options)
                self._serve(listener, shims, result)
            return result.result()
        except RunShellCmdError:
            if self._failure:
                raise self._failure from None
            raise
        finally:
            environment["PATH"] = shims.remove_from_path(environment["PATH"])
            self._is_busy = False

    def _explain_danger(self, command: Any, args: tuple[Any, ...], options: dict[str, Any]) -> str:
        block = self._step.block
        if args or not options.get("fail_on_error", True) or options.get("qa_patterns") or is_result_read():
            return f"the easyblock {type(block).__name__} judges the output of the tests itself."
        if log := _TOOL_LOG.search(str(command)):
            return f"the test command uses {log[0]}."
        return ""

    def _serve(self, listener: socket.socket, shims: Shims, result: Future[Any]) -> None:
        while not result.done():
            if select.select([listener], [], [], _POLL_SECONDS)[0]:
                with listener.accept()[0] as connection, connection.makefile("rb") as lines:
                    if line := lines.readline():
                        answer = self._answer(ToolCall(**json.loads(line)), shims)
                        with suppress(OSError):  # The time limit or a signal has ended the script.
                            connection.sendall(json.dumps(answer).encode() + b"\n")

    def _answer(self, call: ToolCall, shims: Shims) -> dict[str, Any]:
        if self._failure and "--rerun-failed" in call.arguments:
            # We have repeated them already, and CTest remembers only the failures of its last start.
            return {"code": 1, "text": self._failure.msg}
        if is_output_passed_on(call.pid):
            self._reasons.append("the test command passes the output of the tests on.")
            return {"argv": [shims.find_program(call), *call.arguments]}
        decision = shims.decide(call)
        if decision.suite is None:
            self._reasons += filter(None, [decision.reason])
            return {"argv": decision.argv}
        test_list, environment = build_list_of_build_folder(decision.suite), shims.remove_from(call.environment)
        # A signal may end the run with any exception.
        had_taken_over, self._has_taken_over = self._has_taken_over, True
        try:
            with self._step.build_tests.watchdog.sparing(_SECONDS_TO_FINISH):
                has_tests = run_in_build_folder(self._step, test_list, environment, Path(call.folder), True)
        except EasyBuildError as error:
            self._failure = error
            return {"code": 1, "text": error.msg}
        if not has_tests:
            self._has_taken_over = had_taken_over
            self._reasons.append(f"{call.tool} has no tests in {call.folder}.")
            return {"argv": decision.argv}
        return {"code": 0, "text": "easybuild-teststep has run these tests; the log has its verdict."}

    def explain(self) -> None:
        """Say why the stock step has run the tests itself, or some of them."""
        block, reason = self._step.block, " ".join(shorten_list(list(dict.fromkeys(self._reasons)), _REASONS_SHOWN))
        if not self._has_commands or (self._has_taken_over and not reason):
            return
        if self._has_taken_over:
            line = f"{block.name}: some commands of the test step have run without our runner: {reason}"
            print_msg(line, log=block.log, silent=build_option("silent"))
            return
        reason = reason or "its commands do not call CTest, Automake's 'make check' or Meson."
        line = f"{block.name}: the stock test step has run the tests, and not our runner: {reason}"
        print_msg(line, log=block.log, silent=build_option("silent"))
        if warning := known_failures.explain_stock_step(block):
            print_warning(warning, log=block.log)


def _listen(folder: Path) -> socket.socket:
    listener, descriptor = socket.socket(socket.AF_UNIX), os.open(folder, os.O_RDONLY)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/socket")
    finally:
        os.close(descriptor)
    listener.listen()
    return listener
