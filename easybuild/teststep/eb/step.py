"""A test step inside `eb`: what an easyblock finds as `self.test_step_plan`."""

from __future__ import annotations

import math
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from easybuild.teststep.eb import easyconfig_text
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.watchdog import Watchdog
from easybuild.teststep.execution.signals import SIGNALS
from easybuild.teststep.reports.text import first_few
from easybuild.teststep.units import format_duration
from easybuild.tools.build_log import EasyBuildError, print_msg, print_warning
from easybuild.tools.config import build_option
from easybuild.tools.output import use_rich

# Every installation gets a Step, but few run a list: the engine is imported by the methods that use it.
if TYPE_CHECKING:
    from easybuild.framework.easyblock import EasyBlock
    from easybuild.teststep.execution.session import Session
    from easybuild.teststep.journal.earlier_runs import EarlierPass
    from easybuild.teststep.lists.model import TestList
    from easybuild.teststep.reports.content import FinishedRun
    from easybuild.teststep.request import Installation, Options
    from easybuild.teststep.targets.local import Target, TargetName

_CAUSES_ON_RECORD = 5


class BuildTests:
    """What the test steps of one installation share, those of its extensions and components too."""

    def __init__(self, easyconfig: str, log: str, max_time: float | None) -> None:
        self.easyconfig = easyconfig
        self.watchdog = Watchdog(max_time)
        self.steps: list[Step] = []
        self.directories: list[Path] = []
        self._log = log

    def new_directory(self) -> Path:
        number = f"-{len(self.directories) + 1}" if self.directories else ""
        self.directories.append(Path(f"{os.path.splitext(self._log)[0]}-tests{number}"))
        return self.directories[-1]


@dataclass
class Step:
    block: EasyBlock
    build_tests: BuildTests
    mode: str
    # None if the easyblock's stock step is to run.
    test_list: TestList | None
    # The mode and the verdict of each run, for EasyBuild's test report.
    statements: list[str] = field(default_factory=list)
    # What the test command of a PythonPackage printed, if its easyblock asked for that.
    stock_output: str = ""

    def __post_init__(self) -> None:
        if self.test_list:
            self.mode = self.test_list.mode_or(self.mode)

    def describe(self) -> None:
        """Say what would run, for `eb -x`."""
        say, limit = self.block.dry_run_msg, self.build_tests.watchdog.limit
        within = f", time limit {format_duration(limit)}" if limit else ""
        source = f"test list {self.test_list.path}" if self.test_list else "the stock test step"
        say("  test step mode %s: %s%s", self.mode, source, within)
        for group in self.test_list.groups if self.test_list else ():
            entries = [*(selector.text for selector in group.tests), *group.commands]
            required = " (required)" if group.required else ""
            say("    group %s%s: %s", group.name, required, ", ".join(first_few(entries, 3, "and {} more")))

    def options(self, details: dict[str, Any] | None = None, **more: Any) -> Options:
        from easybuild.teststep.lists.model import TestList
        from easybuild.teststep.request import Options

        cfg = self.block.cfg
        return Options(
            mode=self.mode,
            test_list=self.test_list or TestList(()),
            output_dir=self.build_tests.new_directory(),
            details={"easyconfig": easyconfig_text.describe(cfg.filename(), cfg.rawtxt, cfg), **(details or {})},
            **more,
        )

    @contextmanager
    def session(self, target: Target, limited: bool = True, private: bool = True) -> Iterator[Session]:
        """Open a session. A signal first lets the engine write its report, and then reaches `eb` as it would have."""
        from easybuild.teststep.execution.session import Session

        watchdog = self.build_tests.watchdog
        max_time = max(0.0, watchdog.time_left) if limited and watchdog.time_left != math.inf else None
        with refusing(), watchdog.paused(), Session(target, max_time, private) as session:
            yield session
        if SIGNALS.received is not None:
            signal.raise_signal(SIGNALS.received)

    def run(
        self,
        target: Target,
        options: Options,
        examine: Callable[[Session], Installation],
        limited: bool = True,
        private: bool = True,
        earlier_passes: Mapping[str, EarlierPass] | None = None,
    ) -> FinishedRun:
        from easybuild.teststep import run as engine
        from easybuild.teststep.reports.progress import Progress
        from easybuild.teststep.reports.summary import summarise

        silent = build_option("silent")
        # Rich's progress bars own the last line of the terminal.
        progress = Progress(self._say, live=sys.stdout.isatty() and not silent and not use_rich())
        with self.session(target, limited, private) as session:
            finished = engine.run(session, options, examine(session), progress, earlier_passes=earlier_passes)
            progress.say(summarise(finished))
        return finished

    def _say(self, text: str) -> None:
        print_msg(text, log=self.block.log, silent=build_option("silent"), prefix=False)
        sys.stdout.flush()

    def put_on_record(self, finished: FinishedRun) -> str:
        """Put what ran and the verdict in the build log and in EasyBuild's test report."""
        from easybuild.teststep.reports.content import describe_counts, describe_skips

        verdict = finished.verdict
        details = [describe_counts(verdict.totals), *verdict.explanations, describe_skips(finished.state)]
        statement = f"{finished.state.header.title}, verdict {verdict.name} ({'; '.join(filter(None, details))})"
        causes = [f"{cause.summary} [{len(cause.tests)} failure(s)]" for cause in finished.causes]
        self.statements.append("\n   * ".join([statement, *first_few(causes, _CAUSES_ON_RECORD)]))
        print_msg(f"Tests of {self.block.name}: {statement}", log=self.block.log, silent=build_option("silent"))
        return statement

    def conclude(self, finished: FinishedRun) -> None:
        from easybuild.teststep.execution.clock import TIME_LIMIT
        from easybuild.teststep.journal import verdict
        from easybuild.teststep.reports.causes import describe_causes

        statement = self.put_on_record(finished)
        if finished.write_error:
            raise EasyBuildError("%s, but %s. Free some space there.", statement, finished.storage_problem)
        if finished.verdict.name == verdict.INCOMPLETE and finished.state.stopped == TIME_LIMIT:
            print_warning(
                f"The tests of {self.block.name} are incomplete: --test-step-max-time ran out, and what is listed "
                "above was not run. The installation goes on.",
                log=self.block.log,
            )
        elif finished.verdict.name != verdict.PASSED:
            names = "".join(f"\n  {failure.id}" for failure in finished.state.failures()[:10])
            causes = "".join(f"{line}\n" for line in describe_causes(finished.causes))
            raise EasyBuildError("%s%s; see %s%s", causes, statement, finished.directory.html, names)


def modules_to_load(block: EasyBlock) -> list[str]:
    """What a user loads to get this software. In a hierarchy, its module only shows once the toolchain's is loaded."""
    owner = block.master if block.is_extension else block
    if owner.short_mod_name == owner.full_mod_name or owner.toolchain.is_system_toolchain():
        return [owner.short_mod_name]
    return [owner.toolchain.mod_short_name, owner.short_mod_name]


def module_name(block: EasyBlock) -> TargetName:
    from easybuild.teststep.targets.local import TargetName

    return TargetName("module", " ".join(modules_to_load(block)))
