"""Starts the children of multiprocessing's `spawn` as forks of a process that has already done their imports.

A child of `spawn` is a new interpreter that imports the test file. Here the test process keeps two templates:

- The *first template* is a fork from before the test file was imported. It has the preloaded modules.
- The *file's template* is a fork of the first one, and has imported the test file as `spawn` does.

Only the call that would start the interpreter is replaced. The fork becomes a child of the test process, with the
same descriptors, so multiprocessing does all the rest. If the fork could differ, the interpreter is started after all.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Sequence
from multiprocessing import Pipe, spawn, util
from multiprocessing.connection import Connection
from typing import Any

from . import import_variables, process_tree, template
from .channel import Channel

_start_program = util.spawnv_passfds
_INHERITED_STATUS = re.compile(rb"^(?:Umask|[UG]id|SigBlk|SigIgn|Cpus_allowed):.*", re.M)

# readline, which pytest imports, sets these. argparse reads them, but only to wrap its help.
_TERMINAL_SIZE = {"COLUMNS", "LINES"}


def install(channel: Channel, late_variables: str, after_fork: str) -> None:
    """Call it before the test file is imported.

    `late_variables` matches the variables that no compiled library reads while it is loaded. `after_fork` is a script
    that renews what each process must have for itself.
    """
    ours, theirs = Pipe()
    if os.fork() == 0:
        channel.close()
        ours.close()
        template.serve(theirs, after_fork)
    theirs.close()
    util.spawnv_passfds = _Starter(ours, re.compile(late_variables)).start  # type: ignore[assignment]


class _Template:
    def __init__(self, connection: Connection, variables: dict[str, str], used: set[str]) -> None:
        self.connection = connection
        # The variables that it was started with, and the names of those that its imports have used.
        self.variables, self.used = variables, used

    def find_conflicts(self, variables: dict[str, str], late: re.Pattern[str]) -> list[str]:
        """Return the changed variables that its imports may depend on."""
        changed = import_variables.find_changes(self.variables, variables).keys() - _TERMINAL_SIZE
        return sorted(name for name in changed if name in self.used or not late.fullmatch(name))

    def fork(self, variables: dict[str, str], descriptors: Sequence[int], task: template.Task) -> int | None:
        """Return the id of the new child, or None if the template cannot provide one."""
        changes = import_variables.find_changes(self.variables, variables)
        process_tree.adopt_orphans()
        try:
            return template.request_fork(self.connection, changes, [0, 1, 2, *descriptors], task)
        finally:
            process_tree.adopt_orphans(False)


class _Starter:
    def __init__(self, connection: Connection, late_variables: re.Pattern[str]) -> None:
        self._first = _Template(connection, import_variables.read_all(), import_variables.used)
        self._late = late_variables
        self._inherited = _describe_inherited_state()
        self._interpreter = _describe_interpreter(sys.executable, util._args_from_interpreter_flags())  # type: ignore[attr-defined]
        self._pid, self._lock = os.getpid(), threading.Lock()
        # The file's template, and what multiprocessing has told it before its import.
        self._loaded: _Template | None = None
        self._preparation: dict[str, Any] = {}
        self._can_load = True
        self._reasons: set[str] = set()

    def start(self, program: str | bytes, arguments: Sequence[str], descriptors: Sequence[int]) -> int:
        pid = None
        if arguments[-1] == "--multiprocessing-fork" and os.getpid() == self._pid:
            with self._lock:
                pid = self._fork(program, arguments, [int(each) for each in descriptors])
        return pid or _start_program(program, arguments, descriptors)  # type: ignore[arg-type]

    def _fork(self, program: str | bytes, arguments: Sequence[str], descriptors: list[int]) -> int | None:
        variables = import_variables.read_all()
        *options, _, statement, _ = arguments[1:]
        if conflicts := self._first.find_conflicts(variables, self._late):
            self._explain(f"${conflicts[0]} has changed")
        elif _describe_interpreter(program, options) != self._interpreter:
            self._explain("another interpreter is chosen")
        elif _describe_inherited_state() != self._inherited:
            self._explain("a limit or another setting of the process has changed")
        else:
            return self._choose_template(variables).fork(variables, descriptors, template.BecomeChild(statement))
        return None

    def _choose_template(self, variables: dict[str, str]) -> _Template:
        preparation = spawn.get_preparation_data("")
        for key in template.OWN_PREPARATION:
            del preparation[key]
        preparation["sys_argv"] = list(preparation["sys_argv"])
        if self._loaded and (preparation != self._preparation or self._loaded.find_conflicts(variables, self._late)):
            self._loaded.connection.close()
            self._loaded = None
        if self._loaded is None and self._can_load:
            self._loaded, self._preparation = self._load(variables, preparation), preparation
            self._can_load = self._loaded is not None
        return self._loaded or self._first

    def _load(self, variables: dict[str, str], preparation: dict[str, Any]) -> _Template | None:
        """Return the file's template, or None if its import has left a process that cannot be forked."""
        ours, theirs = Pipe()
        with theirs:
            self._first.fork(variables, [theirs.fileno()], template.LoadFile(preparation, theirs.fileno()))
        try:
            return _Template(ours, variables, ours.recv())
        except EOFError:
            ours.close()
            return None

    def _explain(self, reason: str) -> None:
        if reason not in self._reasons:
            self._reasons.add(reason)
            print(f"--- starting new interpreters instead of forks: {reason}", file=sys.__stderr__)


def _describe_interpreter(program: str | bytes, options: Sequence[str]) -> list[str]:
    return [os.fsdecode(program), *options]


def _describe_inherited_state() -> object:
    """Return what a new program inherits, apart from its variables, descriptors and working folder."""
    with open("/proc/thread-self/status", "rb") as status, open("/proc/self/limits", "rb") as limits:
        return _INHERITED_STATUS.findall(status.read()), limits.read(), os.getpgrp(), os.nice(0)
