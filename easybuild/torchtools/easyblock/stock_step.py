"""Runs the stock test step of PyTorch's easyblock, and writes our reports from what it leaves."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from easybuild.easyblocks.p.pytorch import parse_test_log
from easybuild.teststep import modes
from easybuild.teststep.eb.known_failures import list_possible_entries
from easybuild.teststep.eb.printing import print_warning
from easybuild.teststep.eb.python_package import override_parameters
from easybuild.teststep.eb.reproduction import Reproduction
from easybuild.teststep.eb.resume.keeper import Run
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal import reasons
from easybuild.teststep.journal.external import ExternalRun
from easybuild.teststep.journal.reasons import Reason
from easybuild.teststep.journal.verdict import PASSED
from easybuild.teststep.packages.examine import Examined, Request
from easybuild.teststep.planning.known_failures import KnownFailures
from easybuild.teststep.planning.options import Options
from easybuild.teststep.run import examining, record_external_run
from easybuild.teststep.targets.local import Target
from easybuild.tools.build_log import EasyBuildError
from easybuild.torchtools.easyblock.stock_files import StockFiles
from easybuild.torchtools.easyblock.testing import PyTorchTester
from easybuild.torchtools.suites.adapter import PyTorch
from easybuild.torchtools.suites.environment import drop_rank_variables
from easybuild.torchtools.suites.stock_results import classify_stock_error, read_stock_results
from easybuild.torchtools.suites.upstream import UPSTREAM


class StockStep:
    def __init__(self, tester: PyTorchTester) -> None:
        self._tester, self.block, self.cfg, self.step = tester, tester.block, tester.cfg, tester.step

    def run(self, stock_step: Callable[[], None]) -> None:
        """Let the stock step decide, unless the site's known failures explain why it has failed."""
        if self.block.dry_run:
            stock_step()
            return
        start, options = time.monotonic(), self._tester.make_options(None, None, modes.FULL)
        command = (self.cfg.get_ref("runtest"), self.cfg.get_ref("testopts"))
        # Unless it is set, the stock step derives $OMP_NUM_THREADS from --parallel in this way.
        threads = os.environ.get("OMP_NUM_THREADS") or max(4, self.cfg.parallel // 4)
        settings = {"the stock step's command": command, "its threads": threads}
        keeper, collect = self.step.build_tests.keeper, self._tester.plan_conditions(options, os.environ, settings)
        run = Run(keeper.name_run(self.block, None) if keeper else "", options.output_dir, collect)
        with ExitStack() as stack:
            runs, conditions = stack.enter_context(keeper.keeping_results(run)) if keeper else (None, {})
            files = StockFiles(Path(self.block.start_dir, "test"), options.output_dir)
            if runs and "%(excluded_tests)s" in str(command):
                files.reuse_passed(runs.find_matching(conditions), options.excluded_files)
            if files.reused:
                count = len(files.reused)
                self._tester.say(f"{count} test file(s) had passed on this build before, and are not run again")
            try:
                with self._also_excluding(files.reused, options.excluded_files):
                    stock_step()
            except EasyBuildError as error:
                if not self._write_report(options, time.monotonic() - start, error):
                    raise
                self._tester.say("The site's known failures explain why the stock test step failed, so it passes")
            else:
                self._write_report(options, time.monotonic() - start, None)
            finally:
                if keeper and keeper.kept and not self.step.build_tests.watchdog.expired:
                    files.note_passed(self.step.stock_output)

    @contextmanager
    def _also_excluding(self, names: Sequence[str], own: Sequence[str]) -> Iterator[None]:
        """Add names to `excluded_tests` for a block. The policy later counts only those of the easyconfig."""
        excluded = self.cfg.get_ref("excluded_tests")
        try:
            with override_parameters(self.cfg, excluded_tests={**excluded, "": [*excluded.get("", ()), *names]}):
                yield
        finally:
            self.cfg.template_values["excluded_tests"] = " ".join(["-x", *own]) if own else ""

    def _write_report(self, options: Options, seconds: float, failure: EasyBuildError | None) -> bool:
        """Report the results in the stock step's XML files. Return True if the verdict is `passed`."""
        block, problem = self.block, None
        found = read_stock_results(Path(block.start_dir, "test", "test-reports"))
        if self.step.build_tests.watchdog.expired:
            problem = Reason(reasons.TIME_LIMIT, "the stock test step was ended at the time limit")
        elif failure:
            failed_files = parse_test_log(self.step.stock_output).all_failed_suites
            problem = classify_stock_error(failure.msg, found, failed_files, options.allowed_failures)
        if not found and list_possible_entries(self.step.list_names()):
            print_warning("The site's known failures cannot be applied: the stock test step left no XML reports.")
        if not found and not problem:
            self.step.statements.append("mode full, passed by the stock test step, which left no XML reports")
            print_warning("There is no report.json, as PyTorch's tests need unittest-xml-reporting for that.")
            return True
        prefix = os.environ.get("EB_PYTHONPACKAGE_TEST_INSTALLDIR") or block.pypkg_test_installdir
        folders = [os.path.join(prefix, folder) for folder in block.all_pylibdirs] if prefix else []
        search_path = os.pathsep.join([*folders, os.environ.get("PYTHONPATH", "")])
        target = Target(block.python_cmd, {**os.environ, "PYTHONPATH": search_path})
        command = " ".join(filter(None, [self.cfg["runtest"], self.cfg["testopts"]]))
        name, tests = self._tester.name_lasting_target(target, Path(block.start_dir))
        provenance = replace(
            options.provenance, target=name, test_dir=str(tests) if tests else None, runner="stock", command=command
        )
        software = PyTorch()
        options = replace(options, provenance=provenance, test_list=replace(options.test_list, suite=software.spec))
        request = Request(software, drop_rank_variables(target), options, checks_machine=False)
        with self.step.delegate_to_engine():
            try:
                with examining(request) as examined:
                    external = _apply_known_failures(ExternalRun(UPSTREAM, found, seconds, problem), examined)
                    finished = record_external_run(examined.options, examined.installation, external)
            except InputError as error:
                print_warning(f"There is no report.json: {error}", log=block.log)
                return False
        reproduction = Reproduction(self.step.build_tests.owner, request)
        finished = reproduction.preserve(finished)
        for line in reproduction.describe():
            self._tester.say(line)
        self.step.log_verdict(finished)
        if finished.write_error:
            print_warning(f"There is no report.json: {finished.write_error}", log=block.log)
        return finished.verdict.name == PASSED


def _apply_known_failures(external: ExternalRun, examined: Examined) -> ExternalRun:
    """Return the run with its known failures, and without the stock step's error if only they have caused it."""
    known = KnownFailures.select(examined.options.test_list.known_failures, examined.installation.facts)
    found = list(map(known.apply, external.results))
    problem = external.problem
    # The stock step gives this message only after it has tolerated any files without a report.
    is_about_count = problem and (problem.code == reasons.FAILURES or "Too many failed tests" in problem.text)
    is_within_limit = sum(result.is_failure for result in found) <= examined.options.allowed_failures
    is_excused = is_about_count and is_within_limit and any(result.excused_outcome for result in found)
    return replace(external, results=found, problem=None if is_excused else problem)
