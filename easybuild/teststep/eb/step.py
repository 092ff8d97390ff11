"""A test step inside `eb`: what an easyblock finds as `self.test_step_plan`."""

from __future__ import annotations

import itertools
import math
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from easybuild.teststep.eb import easyconfig_text
from easybuild.teststep.eb.easyblocks import is_bundle
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.printing import print_msg, print_warning
from easybuild.teststep.eb.watchdog import Watchdog
from easybuild.teststep.processes.signals import SIGNALS
from easybuild.teststep.modes import MINIMAL
from easybuild.teststep.reports import markdown
from easybuild.teststep.reports.text import first_few
from easybuild.teststep.units import format_duration
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.output import use_rich

# Every installation gets a Step, but few run a list: the engine is imported by the methods that use it.
if TYPE_CHECKING:
    from easybuild.framework.easyblock import EasyBlock
    from easybuild.teststep.processes.session import Session
    from easybuild.teststep.journal.identity import EarlierPass
    from easybuild.teststep.lists.model import TestList
    from easybuild.teststep.reports.content import FinishedRun
    from easybuild.teststep.planning.installation import Installation
    from easybuild.teststep.planning.options import Options
    from easybuild.teststep.targets.local import Target, TargetName

_CAUSES_ON_RECORD = 5


class BuildTests:
    """What the test steps of one installation share, those of its extensions and components too."""

    def __init__(self, owner: EasyBlock, max_time: float | None) -> None:
        self.owner = owner
        self.easyconfig = owner.cfg.path
        self.watchdog = Watchdog(max_time)
        self.steps: list[Step] = []
        self.directories: list[Path] = []
        self._log = owner.logfile

    def new_directory(self, part: str = "") -> Path:
        stem = f"{os.path.splitext(self._log)[0]}-tests" + (part and f"-{re.sub(r'[^A-Za-z0-9_.+-]+', '-', part)}")
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        self.directories.append(next(path for path in map(Path, names) if path not in self.directories))
        return self.directories[-1]


@dataclass
class Step:
    block: EasyBlock
    build_tests: BuildTests
    mode: str
    # None if the easyblock's stock step is to run.
    test_list: TestList | None
    # True for a part whose tests the list of its bundle replaces.
    is_replaced: bool = False
    has_run: bool = False
    # The mode and the verdict of each run, as Markdown for EasyBuild's test report.
    statements: list[str] = field(default_factory=list)
    # What the test command of a PythonPackage printed, if its easyblock asked for that.
    stock_output: str = ""

    def __post_init__(self) -> None:
        if self.test_list:
            self.mode = self.test_list.mode_or(self.mode)

    @property
    def is_part(self) -> bool:
        return self.block is not self.build_tests.owner

    @property
    def is_after_install(self) -> bool:
        """Whether its list has to wait for the real installation, for lack of any other."""
        block = self.block
        if self.test_list is None or block.runs_test_lists:
            return False
        if is_bundle(type(block)):
            return True
        from easybuild.teststep.eb.python_package import has_test_installation, is_python_package

        is_without_test_step = block.is_extension and not is_python_package(block)
        return is_without_test_step or (self.test_list.has_test_files and not has_test_installation(block))

    def describe(self) -> None:
        """Say what runs: in the log, for `eb -x`, and aloud if that is not what the mode suggests."""
        block = self.block
        lines = describe_step(block.name, self.mode, self.test_list, self.is_replaced, self.build_tests.watchdog.limit)
        for line in lines if block.dry_run else ():
            print_msg(f"  {line}", silent=block.silent, prefix=False)
        block.log.info(lines[0])
        if not block.dry_run and self.test_list is None and (self.mode == MINIMAL or self.is_replaced):
            print_msg(f"\t{lines[0]}", silent=build_option("silent"))

    def options(self, details: dict[str, Any] | None = None, **more: Any) -> Options:
        from easybuild.teststep.lists.model import TestList
        from easybuild.teststep.planning.options import Options

        cfg, details = self.build_tests.owner.cfg, dict(details or {})
        described = {**easyconfig_text.describe(cfg.filename(), cfg.rawtxt, cfg), **details.pop("easyconfig", {})}
        return Options(
            mode=self.mode,
            test_list=self.test_list or TestList(()),
            output_dir=self.build_tests.new_directory(self.block.name if self.is_part else ""),
            details={"easyconfig": described, **details},
            **more,
        )

    @contextmanager
    def session(self, target: Target, limited: bool = True, private: bool = True) -> Iterator[Session]:
        """Open a session. A signal first lets the engine write its report, and then reaches `eb` as it would have."""
        from easybuild.teststep.processes.session import Session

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
        is_quiet: bool = False,
    ) -> FinishedRun:
        """With `is_quiet`, only the log hears of a run that passes."""
        from easybuild.teststep import run as engine
        from easybuild.teststep.journal.verdict import FAILED, PASSED
        from easybuild.teststep.reports.progress import Progress
        from easybuild.teststep.reports.summary import summarise

        silent = build_option("silent")
        # Rich's progress bars own the last line of the terminal.
        is_live = sys.stdout.isatty() and not silent and not use_rich() and not is_quiet
        progress = Progress(self.block.log.info if is_quiet else self._say, live=is_live)
        with self.session(target, limited, private) as session:
            finished = engine.run(session, options, examine(session), progress, earlier_passes=earlier_passes)
            is_good = finished.verdict.name == PASSED
            # `eb` moves the directory into the installation, if there is going to be one, and then says where it is.
            will_move = finished.verdict.name != FAILED or build_option("ignore_test_failure")
            (progress if is_good or not is_quiet else Progress(self._say, live=False)).say(
                summarise(finished, will_move)
            )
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
        causes = [f"{markdown.plain(cause.summary)} [{len(cause.tests)} failure(s)]" for cause in finished.causes]
        whose = f"{self.block.name}: " * self.is_part
        lines = [markdown.plain(whose + statement), *first_few(causes, _CAUSES_ON_RECORD)]
        self.statements.append("\n   * ".join(lines))
        print_msg(f"Tests of {self.block.name}: {statement}", log=self.block.log, silent=build_option("silent"))
        return statement

    def conclude(self, finished: FinishedRun) -> None:
        from easybuild.teststep.processes.clock import TIME_LIMIT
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
            see = "" if build_option("ignore_test_failure") else f"; see {finished.directory.html}"
            raise EasyBuildError("%s%s%s%s", causes, statement, see, names)


def describe_step(
    name: str, mode: str, test_list: TestList | None, is_replaced: bool, limit: float | None
) -> list[str]:
    if test_list:
        source = f"test list {test_list.path}"
    else:
        source = "the bundle's list runs in its place" if is_replaced else "it has no list, so the stock test step runs"
    lines = [f"{name}: test step mode {mode}: {source}" + (f", time limit {format_duration(limit)}" if limit else "")]
    for group in test_list.groups if test_list else ():
        entries = [*(selector.text for selector in group.tests), *group.commands]
        required = " (required)" if group.required else ""
        lines.append(f"  group {group.name}{required}: {', '.join(first_few(entries, 3, 'and {} more'))}")
    return lines


def modules_to_load(block: EasyBlock) -> list[str]:
    """What a user loads to get this software. In a hierarchy, its module only shows once the toolchain's is loaded."""
    owner = block.master if block.is_extension else block
    if owner.short_mod_name == owner.full_mod_name or owner.toolchain.is_system_toolchain():
        return [owner.short_mod_name]
    return [owner.toolchain.mod_short_name, owner.short_mod_name]


def module_name(block: EasyBlock) -> TargetName:
    from easybuild.teststep.targets.local import TargetName

    return TargetName("module", " ".join(modules_to_load(block)))
