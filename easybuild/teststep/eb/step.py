"""A test step inside `eb`: what an easyblock finds as `self.test_step_plan`."""

from __future__ import annotations

import itertools
import math
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from easybuild.teststep.eb import easyconfig_text
from easybuild.teststep.eb.easyblocks import is_bundle, list_modules_to_load
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.printing import print_msg, print_warning
from easybuild.teststep.eb.watchdog import Watchdog
from easybuild.teststep.modes import MINIMAL, SKIP
from easybuild.teststep.processes.signals import SIGNALS
from easybuild.teststep.reports import markdown
from easybuild.teststep.reports.text import shorten_list
from easybuild.teststep.units import format_duration
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.output import use_rich

# Every installation gets a Step, but few run a list: the engine is imported by the methods that use it.
if TYPE_CHECKING:
    from easybuild.framework.easyblock import EasyBlock
    from easybuild.teststep.eb.resume.keeper import Keeper
    from easybuild.teststep.journal.identity import Conditions
    from easybuild.teststep.lists.model import TestList
    from easybuild.teststep.packages.examine import Request
    from easybuild.teststep.planning.options import Options
    from easybuild.teststep.reports.content import FinishedRun
    from easybuild.teststep.targets.local import TargetName

_CAUSES_ON_RECORD, _KNOWN_FAILURES_ON_RECORD = 5, 20


class BuildTests:
    """The state that all test steps of one installation share, including those of extensions and components."""

    def __init__(self, owner: EasyBlock, max_time: float | None) -> None:
        self.owner = owner
        self.easyconfig = owner.cfg.path
        self.watchdog = Watchdog(max_time)
        self.steps: list[Step] = []
        # None if nothing is built, or if that feature is not available.
        self.keeper: Keeper | None = None
        self.directories: list[Path] = []
        self._log = owner.logfile

    def name_new_directory(self, part: str = "") -> Path:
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
            self.mode = self.test_list.resolve_mode(self.mode)

    @property
    def is_part(self) -> bool:
        return self.block is not self.build_tests.owner

    @property
    def is_after_install(self) -> bool:
        """True if the list must run on the real installation, because there is no test installation."""
        block = self.block
        if self.test_list is None or self.test_list.tests_build_folder or block.runs_test_lists:
            return False
        if is_bundle(type(block)):
            return True
        from easybuild.teststep.eb.python_package import has_test_installation, is_python_package

        is_without_test_step = block.is_extension and not is_python_package(block)
        # Without a package, the general checks examine the folder of the installation.
        needs_folder = self.test_list.has_general_checks and not self.test_list.suite
        needs_package = self.test_list.has_test_files or self.test_list.has_general_checks
        return is_without_test_step or needs_folder or (needs_package and not has_test_installation(block))

    def describe(self) -> None:
        """Log what will run. Also print it for `eb -x`, and if the mode suggests something else."""
        block = self.block
        owner = self.build_tests.owner.test_step_plan if self.is_part else None
        lines = describe_step(block.name, self.mode, self.test_list, self.is_replaced, owner)
        if limit := self.build_tests.watchdog.limit:
            lines[0] += f", time limit {format_duration(limit)}"
        block.log.info(lines[0])
        if block.dry_run:
            print_msg("\n".join(f"  {line}" for line in lines), silent=block.silent, prefix=False)
        elif self.is_replaced or _is_surprising(self.mode, self.test_list, owner):
            print_msg(f"\t{lines[0]}", silent=build_option("silent"))
        if build_option("test_step_known_failures") and self.mode != SKIP and not self.is_replaced:
            self._describe_known_failures()

    def _describe_known_failures(self) -> None:
        from easybuild.teststep.eb import known_failures

        block = self.block
        if self.test_list is None and not block.runs_test_lists:
            may_apply = build_option("test_step_runner") == "auto"
            if not may_apply and (warning := known_failures.explain_stock_step(block)):
                print_warning(warning, log=block.log)
        elif entries := known_failures.list_possible_entries(self.list_names()):
            line = f"  {block.name}: {len(entries)} known failure(s) from {build_option('test_step_known_failures')}"
            print_msg(line, log=block.log, silent=block.silent or not block.dry_run, prefix=False)

    def list_names(self) -> dict[str, str]:
        """Return the names under which the site's file may list this step's failures, each with its version."""
        from easybuild.teststep.eb import known_failures

        return known_failures.list_names(self.block, self.build_tests.owner, self.test_list)

    def make_options(self, target: TargetName | None = None, test_dir: Path | None = None, **more: Any) -> Options:
        """Return the options for a new run directory. The arguments say how to test the installation again."""
        from easybuild.teststep.eb.known_failures import load_from_options
        from easybuild.teststep.lists.model import TestList
        from easybuild.teststep.planning.options import Options, Provenance

        owner = self.build_tests.owner
        easyconfig = easyconfig_text.describe(owner.cfg.filename(), owner.cfg.rawtxt, owner.cfg)
        provenance = Provenance(
            target,
            str(test_dir) if test_dir else None,
            {**easyconfig, **more.pop("easyconfig", {})},
            owner.full_mod_name,
            list_modules_to_load(owner),
        )
        output_dir = self.build_tests.name_new_directory(self.block.name if self.is_part else "")
        given = {"mode": self.mode, "test_list": self.test_list or TestList(()), **more}
        given.update(site_failures=load_from_options(), known_as=self.list_names())
        return Options(output_dir=output_dir, provenance=provenance, **given)

    @contextmanager
    def delegate_to_engine(self) -> Iterator[None]:
        """Let the engine enforce the time limit. After a signal, the engine writes its report before `eb` stops."""
        with refusing(), self.build_tests.watchdog.paused():
            yield
        if SIGNALS.received is not None:
            signal.raise_signal(SIGNALS.received)

    def run(
        self, request: Request, share: float = 1.0, collect_conditions: Callable[[], Conditions] | None = None
    ) -> FinishedRun:
        """Run the tests, in a `share` of the time that is left. A resume leaves out those that have passed."""
        from easybuild.teststep.eb.resume.conditions import plan_conditions_of_list
        from easybuild.teststep.eb.resume.keeper import Run
        from easybuild.teststep.results import REUSED

        keeper, options = self.build_tests.keeper, request.options
        if keeper is None:
            return self._run(request, share)
        collect = collect_conditions or plan_conditions_of_list(self.block, request)
        run = Run(keeper.name_run(self.block, request), options.output_dir, collect)
        with keeper.keeping_results(run) as (runs, conditions):
            passes = runs.passes(conditions, by_test=options.test_list.tests_build_folder) if runs else {}
            finished = self._run(replace(request, earlier_passes=passes), share)
        if reused := sum(result.message == REUSED for result in finished.state.results.values()):
            keeper.say(f"{reused} test(s) had passed on this build before, and were not run again")
        return finished

    def repeat(self, request: Request) -> FinishedRun:
        """Run tests again without a time limit. Print the summary only if they do not pass."""
        return self._run(request, is_repeat=True)

    def _run(self, request: Request, share: float = 1.0, is_repeat: bool = False) -> FinishedRun:
        from easybuild.teststep.eb.reproduction import Reproduction
        from easybuild.teststep.eb.shell_hooks import SiteHooks
        from easybuild.teststep.journal.verdict import FAILED, PASSED
        from easybuild.teststep.reports.progress import Progress
        from easybuild.teststep.reports.summary import summarise
        from easybuild.teststep.run import run_tests

        # Rich's progress bars own the last line of the terminal.
        is_live = sys.stdout.isatty() and not build_option("silent") and not use_rich() and not is_repeat
        progress = Progress(self.block.log.info if is_repeat else self._say, live=is_live)
        time_left = self.build_tests.watchdog.time_left
        max_time = None if is_repeat or time_left == math.inf else max(0.0, time_left * share)
        with self.delegate_to_engine():
            request = replace(request, max_time=max_time, command_hooks=SiteHooks())
            reproduction = Reproduction(self.build_tests.owner, request)
            finished = reproduction.preserve(run_tests(reproduction.request, progress))
            # `eb` moves the directory into the installation, if there is going to be one, and then says where it is.
            will_move = finished.verdict.name != FAILED or build_option("ignore_test_failure")
            is_hidden = is_repeat and finished.verdict.name != PASSED
            summary = "\n".join([summarise(finished, will_move), *reproduction.describe()])
            (Progress(self._say, live=False) if is_hidden else progress).say(summary)
        return finished

    def _say(self, text: str) -> None:
        print_msg(text, log=self.block.log, silent=build_option("silent"), prefix=False)
        sys.stdout.flush()

    def log_verdict(self, finished: FinishedRun) -> str:
        """Write what ran and the verdict to the build log and to EasyBuild's test report. Return that text."""
        from easybuild.teststep.reports.content import describe_counts, describe_skips
        from easybuild.teststep.reports.excuses import list_uses

        verdict = finished.verdict
        details = [describe_counts(verdict.totals), *verdict.explanations, describe_skips(finished.state)]
        statement = f"{finished.state.header.title}, verdict {verdict.name} ({'; '.join(filter(None, details))})"
        causes = [f"{markdown.escape(cause.summary)} [{len(cause.tests)} failure(s)]" for cause in finished.causes]
        whose = f"{self.block.name}: " if self.is_part else ""
        lines = [markdown.escape(whose + statement), *shorten_list(causes, _CAUSES_ON_RECORD)]
        uses = list_uses(finished.state.results.values())
        known = [f"Known failure {markdown.escape(use.describe(with_folder=False))}" for use in uses]
        lines += shorten_list(known, _KNOWN_FAILURES_ON_RECORD)
        for use in uses:
            self.block.log.info("Known failure %s", use.describe())
        self.statements.append("\n   * ".join(lines))
        print_msg(f"Tests of {self.block.name}: {statement}", log=self.block.log, silent=build_option("silent"))
        return statement

    def conclude(self, finished: FinishedRun) -> None:
        from easybuild.teststep.journal import reasons, verdict
        from easybuild.teststep.processes.clock import TIME_LIMIT
        from easybuild.teststep.reports.causes import describe_causes

        statement = self.log_verdict(finished)
        if finished.write_error:
            raise EasyBuildError("%s, but %s. Free some space there.", statement, finished.storage_problem)
        if finished.verdict.name == verdict.INCOMPLETE and finished.state.stopped == TIME_LIMIT:
            print_warning(
                f"The tests of {self.block.name} are incomplete: --test-step-max-time ran out, and what is listed "
                "above was not run. The installation continues.",
                log=self.block.log,
            )
        elif [reason.code for reason in finished.verdict.reasons] == [reasons.NO_GPU_MEMORY]:
            print_warning(
                f"The tests of {self.block.name} are incomplete: this machine has too little free GPU memory for what "
                "is listed above as not run. The installation continues; test it again on a free GPU.",
                log=self.block.log,
            )
        elif finished.verdict.name != verdict.PASSED:
            names = "".join(f"\n  {failure.id}" for failure in finished.state.failures()[:10])
            causes = "".join(f"{line}\n" for line in describe_causes(finished.causes))
            see = "" if build_option("ignore_test_failure") else f"; see {finished.directory.html}"
            raise EasyBuildError("%s%s%s%s", causes, statement, see, names)


def _is_surprising(mode: str, test_list: TestList | None, owner: Step | None) -> bool:
    return mode == MINIMAL and test_list is None and not (owner and owner.is_after_install)


def _describe_runner() -> str:
    is_auto = build_option("test_step_runner") == "auto"
    return ", with our runner for CTest, Automake and Meson" if is_auto else ""


def describe_step(name: str, mode: str, test_list: TestList | None, is_replaced: bool, owner: Step | None) -> list[str]:
    """Return what a test step runs. For a part, `owner` is the step of its easyconfig."""
    start = f"{name}: test step mode {mode}"
    if is_replaced:
        return [f"{start}: the bundle's list runs in its place"]
    if test_list is None and owner and owner.is_after_install:
        return [f"{start}: it has no list of its own; the list of {owner.block.name} runs after the installation"]
    if test_list is None:
        return [f"{start}: it has no list for this mode, so the stock test step runs{_describe_runner()}"]
    lines = [f"{start}: test list {test_list.path}"]
    for group in test_list.groups:
        entries = [*(selector.text for selector in (*group.general, *group.tests)), *group.commands]
        required = " (required)" if group.required else ""
        lines.append(f"  group {group.name}{required}: {', '.join(shorten_list(entries, 3, 'and {} more'))}")
    return lines
