"""Checks many modules at once. The workers are threads, so that they share what they have read."""

from __future__ import annotations

import os
import queue
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from easybuild.teststep.processes.clock import Clock
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.stopwatch import STOPWATCH
from easybuild.teststep.tree.checking import ModuleChecker
from easybuild.teststep.tree.commands import RunStopped
from easybuild.teststep.tree.layout import Module, Tree
from easybuild.teststep.tree.model import WHOLE_CHECK, ModuleResult, TreeFinding
from easybuild.teststep.tree.read_only import WriteGuard
from easybuild.teststep.units import format_duration
from easybuild.teststep.worker import process_tree

_POLL = 0.1
_FAILURES_SHOWN = 20
# All checks of a module may take this many times as long as one command. After that, a file server probably hangs.
_PATIENCE = 30
# A thread that waits for a process should not also wait for one that reads symbols.
_SWITCH_INTERVAL = 0.0005


def order_modules(tree: Tree, modules: Sequence[Module]) -> list[Module]:
    """Return the modules of one toolchain after another, so that few libraries are in memory at a time."""
    users = Counter(each for module in modules for each in tree.list_dependencies(module))

    def find_base(module: Module) -> str:
        return max([module, *tree.list_dependencies(module)], key=lambda each: users[each]).name

    return sorted(modules, key=lambda module: (find_base(module), module.name))


class Workers:
    def __init__(self, checker: ModuleChecker, guard: WriteGuard, clock: Clock, progress: Progress) -> None:
        self._checker, self._guard, self._clock, self._progress = checker, guard, clock, progress
        self._waiting: deque[Module] = deque()
        # When the check of each began.
        self._running: dict[str, float] = {}
        self._results: queue.SimpleQueue[ModuleResult] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._total = self._done = self._failed = 0

    def run(self, modules: Sequence[Module], jobs: int, record: Callable[[ModuleResult], None]) -> None:
        """Check the modules until all are done or the clock says to stop."""
        self._waiting.extend(modules)
        self._total = len(modules)
        with self._cleaning_up():
            for _ in range(min(jobs, len(modules))):
                self._start_thread()
            while self._done < self._total and not self._clock.stop_reason:
                with suppress(queue.Empty):
                    result = self._results.get(timeout=_POLL)
                    # A check that was given up may still end.
                    if self._running.pop(result.name, None) is not None:
                        self._count(result)
                        record(result)
                for result in self._give_up_stuck():
                    self._count(result)
                    record(result)
                self._progress.update(self._describe)

    @contextmanager
    def _cleaning_up(self) -> Iterator[None]:
        earlier = [entry.pid for entry in process_tree.list_descendants(os.getpid())]
        interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL)
        process_tree.adopt_orphans()
        try:
            yield
        finally:
            self._checker.stop.set()
            end = STOPWATCH.now() + 1
            for thread in self._threads:
                thread.join(max(0, end - STOPWATCH.now()))
            process_tree.end_descendants(1, earlier)
            process_tree.adopt_orphans(False)
            sys.setswitchinterval(interval)
            self._progress.clear()

    def _start_thread(self) -> None:
        self._threads.append(threading.Thread(target=self._work, daemon=True))
        self._threads[-1].start()

    def _work(self) -> None:
        is_guarded = self._guard.restrict_thread()
        with suppress(RunStopped):
            while not self._checker.stop.is_set():
                try:
                    module = self._waiting.popleft()
                except IndexError:
                    return
                self._running[module.name] = STOPWATCH.now()
                self._results.put(self._checker.check(module, is_guarded))

    def _give_up_stuck(self) -> Iterator[ModuleResult]:
        limit = self._checker.timeout * _PATIENCE
        for name, start in self._running.copy().items():
            if STOPWATCH.now() - start > limit:
                del self._running[name]
                self._start_thread()
                result = ModuleResult(name)
                evidence = [f"It was given up after {format_duration(limit)}."]
                advice = "check the file system"
                result.add_failure(
                    WHOLE_CHECK, [TreeFinding(WHOLE_CHECK, f"The check of {name} does not end.", evidence, advice)]
                )
                yield result

    def _count(self, result: ModuleResult) -> None:
        self._done += 1
        if any(not each.is_doubt for each in result.findings):
            self._failed += 1
            if self._failed <= _FAILURES_SHOWN:
                self._progress.say(f"failed: {result.name}")

    def _describe(self) -> str:
        elapsed = self._clock.elapsed
        left = min(elapsed / max(1, self._done) * (self._total - self._done), self._clock.time_left)
        # The last modules are the slow ones, so the average says nothing about them.
        estimate = f", about {format_duration(max(1, left))} left" if self._waiting else ""
        return (
            f"[{format_duration(elapsed)}] {self._done}/{self._total} modules, {self._failed} failed"
            f"{estimate}; checking {', '.join(list(self._running.copy())[:3])}"
        )
