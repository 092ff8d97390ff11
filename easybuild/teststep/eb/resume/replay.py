"""Records what each finished piece of work has changed in `eb`, and applies those changes instead of doing it again.

A piece of work is a method of a step, a site's hook, or a stage of an extension. Replaying only their shell commands
would not do: easyblocks also edit, list and remove files themselves, and would find those of the finished build.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from easybuild.teststep.eb.resume.block_state import (
    VARIABLE,
    BlockState,
    Change,
    apply_changes,
    freeze,
    require_storable,
    thaw,
)
from easybuild.teststep.eb.resume.manifest import COMPILE_AGAIN
from easybuild.teststep.errors import InputError

_INSIDE = " > "
_TESTING = re.compile(r"(_?test_step|(pre|post)_test_hook) \d+$")


class Work(NamedTuple):
    changes: Sequence[Change] = ()
    folder: str = ""
    result: Any = None
    # Why it cannot be replayed.
    problem: str = ""


class Replay:
    def __init__(self, hooks: Mapping[str, Any]) -> None:
        # By name, in the order in which they have finished. A finished piece includes those inside it.
        self._finished: dict[str, Work] = {}
        self._recorded: dict[str, Work] = {}
        self._hooks = hooks
        self._parents = [""]
        self._counts: Counter[str] = Counter()
        self._last = ""

    def load(self, stored: Mapping[str, Sequence[Any]]) -> None:
        for name, (changes, *rest) in stored.items():
            self._recorded[name] = Work([Change(*each) for each in changes], *rest)
        self._last = next((name for name in reversed(self._recorded) if not _TESTING.search(name)), "")

    def dump(self, failed: str) -> dict[str, Work]:
        """Return the finished work. The tests of the block `failed` have to run again, with their hooks."""
        own = {name for name in self._finished if name.rpartition(_INSIDE)[2].startswith(f"{failed}: ")}
        return {name: work for name, work in self._finished.items() if not (name in own and _TESTING.search(name))}

    @property
    def folder(self) -> str:
        """The working folder after the last finished work."""
        return next((work.folder for work in reversed(self._finished.values()) if work.folder), "")

    def find_problem(self) -> str:
        return next((f"after {name}, {each.problem}" for name, each in self._finished.items() if each.problem), "")

    @property
    def is_replaying(self) -> bool:
        return self._last in self._recorded

    def run(self, title: str, blocks: Sequence[Any], call: Callable[[], Any]) -> Any:
        """Return the result of `call`, which may change `blocks`. Call it only if that is not recorded."""
        name = self._name(title)
        if name in self._recorded:
            return self._apply(name, blocks)
        is_started = any(each.startswith(name + _INSIDE) for each in self._recorded)
        if self.is_replaying and not is_started and not _TESTING.search(name):
            raise InputError(f"the easyblock now runs {name}, which the failed build did not. So {COMPILE_AGAIN}")
        state, count = BlockState(blocks, self._hooks), len(self._finished)
        self._parents.append(name + _INSIDE)
        try:
            result = call()
        finally:
            self._parents.pop()
        while len(self._finished) > count:
            self._finished.popitem()
        try:
            stored = require_storable(freeze(result), "the result")
            self._finished[name] = Work(list(state.list_changes()), _find_working_folder(), stored)
        except Exception as problem:  # Whatever it is, it must not stop a build that may never be resumed.
            self._finished[name] = Work(problem=str(problem))
        return result

    def repeat(self, title: str, call: Callable[[], Any]) -> Any:
        """Return the result of `call`, which runs every time. Give back the variables that name temporary folders.

        The build files have the path of the first compiler wrappers, and Cargo compiles anew if it changes.
        """
        name, before, state = self._name(title), dict(os.environ), BlockState((), {})
        result = call()
        if work := self._recorded.get(name):
            os.environ.update({each.name: before.get(each.name, "") for each in work.changes})
            self._apply(name, ())
        else:
            changes = (each for each in state.list_changes() if each.holder == VARIABLE)
            self._finished[name] = Work([each for each in changes if tempfile.gettempdir() in str(each.value)])
        return result

    def _name(self, title: str) -> str:
        name = self._parents[-1] + title
        self._counts[name] += 1
        return f"{name} {self._counts[name]}"

    def _apply(self, name: str, blocks: Sequence[Any]) -> Any:
        work = self._finished[name] = self._recorded.pop(name)
        apply_changes(work.changes, blocks, self._hooks)
        with suppress(OSError):  # A later step has removed the folder.
            os.chdir(work.folder)
        return thaw(work.result)


def _find_working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""
