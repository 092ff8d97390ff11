"""Tests the PyTorch that an easyblock has just built."""

from __future__ import annotations

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.easyblocks.p.pytorch import get_test_results, parse_test_log
from easybuild.teststep import modes
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.printing import print_msg, print_warning
from easybuild.teststep.eb.python_package import (
    as_the_build_set_up,
    changed_parameters,
    install_for_tests,
    loaded_target,
    write_launcher,
)
from easybuild.teststep.eb.step import Step, module_name, modules_to_load
from easybuild.teststep.errors import InputError
from easybuild.teststep.processes.session import Session
from easybuild.teststep.journal import reasons, verdict
from easybuild.teststep import results
from easybuild.teststep.journal.earlier_runs import EarlierRuns
from easybuild.teststep.journal.foreign import ForeignRun
from easybuild.teststep.journal.identity import Conditions, EarlierPass
from easybuild.teststep.journal.reasons import Reason
from easybuild.teststep.packages.examine import examine
from easybuild.teststep.packages.reproduction import Reproduction
from easybuild.teststep.paths import python_files
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.reports.content import FinishedRun
from easybuild.teststep.planning.installation import Installation
from easybuild.teststep.planning.options import Options
from easybuild.teststep.run import adopt
from easybuild.teststep.targets.environment import private_environment, scratch_folder, thread_environment
from easybuild.teststep.targets.local import Target, TargetName
from easybuild.teststep.targets.machine import check_machine
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.filetools import remove_dir
from easybuild.tools.modules import get_software_root, get_software_version
from easybuild.torchtools.easyblock import lists
from easybuild.torchtools.easyblock.conditions import collect_conditions
from easybuild.torchtools.easyblock.keeping import BuildKeeper
from easybuild.torchtools.easyblock.stock_files import StockFiles
from easybuild.torchtools.easyconfigs.wheel_source import installs_official_wheel
from easybuild.torchtools.suites import archive, expectations
from easybuild.torchtools.suites.adapter import PyTorch
from easybuild.torchtools.suites.environment import SETTINGS, without_ranks
from easybuild.torchtools.suites.stock_results import read_stock_results, stock_problem
from easybuild.torchtools.suites.upstream import UPSTREAM

_STRUCTURAL_GROUP = "structure"
_REPEAT_TITLE = "structural checks with the module loaded"
_VARIABLE_SETTING = re.compile(r"""(?<!\S)[A-Z_][A-Z0-9_]*=[^\s'"`;&|()]*(?=\s)""")


class PyTorchTester:
    def __init__(self, block: Any, keeper: BuildKeeper | None = None) -> None:
        self.block = block
        self.keeper = keeper or BuildKeeper(block)
        self.cfg = block.cfg
        # None outside an installation, as when an extension is only sanity checked.
        self.step: Step = block.test_step_plan
        self._paths = [block.src] if isinstance(block.src, str) else [source["path"] for source in block.src]

    @property
    def wheels(self) -> list[str]:
        return [path for path in self._paths if path.endswith(".whl")]

    @property
    def from_wheel(self) -> bool:
        if lists.is_bundle(self.cfg):
            return True
        return lists.is_wheel(self.cfg) or any(path.endswith(".whl") for path in self._paths[:1])

    @property
    def _tests(self) -> Path | None:
        """The source tree, or the source archive that comes along with a wheel."""
        if lists.is_bundle(self.cfg):
            return None
        if self.from_wheel:
            return next((Path(path) for path in self._paths if path not in self.wheels), None)
        return Path(self.block.start_dir)

    def check_before_building(self) -> None:
        if self.step is None or self.step.mode == modes.SKIP:
            return
        if self.step.test_list is None:
            if self.step.mode != modes.FULL and not lists.is_supported(self.block.version):
                print_warning(
                    f"Mode {self.step.mode} needs PyTorch {PyTorch().spec.since} or newer, so the stock test step "
                    f"will run for {self.block.version}. That can take a day.",
                    log=self.block.log,
                )
            return
        if self.block.dry_run:
            return
        with refusing(), scratch_folder() as folder:
            machine = check_machine(folder, {})
            lists.refuse_lacking_machine(self.cfg, self.step.test_list, machine, self._expectations()["waived"])
        if self._tests:
            with refusing(), tempfile.TemporaryDirectory() as scratch:
                if not self.from_wheel and not (self._tests / "test" / "run_test.py").is_file():
                    raise InputError(
                        f"PyTorch's tests are missing: there is no test/run_test.py in {self._tests}. "
                        "Build from a complete source archive, or correct 'start_dir'."
                    )
                root = archive.locate_tests(self._tests, Path(scratch))
                lists.refuse_unknown_files(
                    self.cfg, self.step.test_list, Suite(UPSTREAM, root, files=python_files(root))
                )

    def run_list(self) -> None:
        if self.block.dry_run:
            return
        self.cfg.template_values.update(python=self.block.python_cmd, excluded_tests="")
        # Easyconfigs also set variables for their tests at the start of `runtest`.
        settings = _VARIABLE_SETTING.findall(str(self.cfg["runtest"]).partition(self.block.python_cmd)[0])
        target, options = install_for_tests(self.block, settings), self._options()
        given = without_ranks(as_the_build_set_up(self.block, target, SETTINGS)).environment
        variables = {**private_environment(given, Path("SCRATCH")), **thread_environment(1)}
        with self._kept_with_build(options, variables, {"runtest": settings}) as (runs, conditions):
            finished = self._run(target, options, self._tests, earlier_passes=runs.passes(conditions) if runs else {})
        if held := sum(result.message == results.HELD for result in finished.state.results.values()):
            self._say(f"{held} test(s) had passed on this build before, and were not run again")
        suites = get_test_results(finished.directory.test_reports).values()
        counts = [sum(getattr(suite, kind) for suite in suites) for kind in ("num_tests", "failures", "errors")]
        self.block.log.info("get_test_results counts %d tests, %d failures and %d errors", *counts)
        self.step.conclude(finished)
        if sum(counts[1:]) > options.allowed_failures:
            raise EasyBuildError("The XML reports in %s hold %d failures", finished.directory.path, sum(counts[1:]))

    def run_on_bundle(self) -> None:
        """Test it as it is installed, with its module and its build dependencies loaded."""
        if self.block.dry_run:
            return
        with self.block.fake_module_environment(with_build_deps=True):
            self.step.conclude(self._run(loaded_target(self.block), self._options(), None))

    def run_stock(self, stock_step: Callable[[], None]) -> None:
        """Let the stock step decide. The report only repeats what it left in its XML files."""
        if self.block.dry_run:
            stock_step()
            return
        start, options = time.monotonic(), self._options(modes.FULL)
        command = (self.cfg.get_ref("runtest"), self.cfg.get_ref("testopts"))
        # Unless it is set, the stock step derives $OMP_NUM_THREADS from --parallel in this way.
        threads = os.environ.get("OMP_NUM_THREADS") or max(4, self.cfg.parallel // 4)
        settings = {"the stock step's command": command, "its threads": threads}
        with self._kept_with_build(options, os.environ, settings) as (runs, conditions):
            files = StockFiles(Path(self.block.start_dir, "test"), options.output_dir)
            if runs and "%(excluded_tests)s" in str(command):
                files.take_over(runs.under(conditions), options.excluded_files)
            if files.held:
                self._say(f"{len(files.held)} test file(s) had passed on this build before, and are not run again")
            try:
                with self._also_excluding(files.held, options.excluded_files):
                    stock_step()
            except EasyBuildError as error:
                self._report_stock(options, time.monotonic() - start, error)
                raise
            else:
                self._report_stock(options, time.monotonic() - start, None)
            finally:
                if self.keeper.kept and not self.step.build_tests.watchdog.expired:
                    files.note_passed(self.step.stock_output)

    @contextmanager
    def _also_excluding(self, names: Sequence[str], own: Sequence[str]) -> Iterator[None]:
        """Add to `excluded_tests`. Afterwards the test command has only its own, which the policy counts."""
        excluded = self.cfg.get_ref("excluded_tests")
        try:
            with changed_parameters(self.cfg, excluded_tests={**excluded, "": [*excluded.get("", ()), *names]}):
                yield
        finally:
            self.cfg.template_values["excluded_tests"] = " ".join(["-x", *own]) if own else ""

    @contextmanager
    def _kept_with_build(
        self, options: Options, variables: Mapping[str, str], settings: Mapping[str, object]
    ) -> Iterator[tuple[EarlierRuns | None, Conditions]]:
        """Yield the earlier runs of a resumed build, and this run's conditions. However it ends, it joins them."""
        settings = {**settings, "the expected features": options.details["expectations"]}
        conditions = collect_conditions(self.block, variables, settings) if self.keeper.applies else {}
        runs = self.keeper.runs if self.keeper.is_resumed else None
        if runs and (change := runs.describe_change(conditions)):
            self._say(f"All tests run again, because {change}")
        try:
            yield runs, conditions
        finally:
            self.keeper.add_run(options.output_dir, conditions)

    def _say(self, text: str) -> None:
        print_msg(text, log=self.block.log, silent=build_option("silent"))

    def _report_stock(self, options: Options, seconds: float, failure: EasyBuildError | None) -> None:
        block, problem = self.block, None
        found = read_stock_results(Path(block.start_dir, "test", "test-reports"))
        if self.step.build_tests.watchdog.expired:
            problem = Reason(reasons.TIME_LIMIT, "the stock test step was ended at the time limit")
        elif failure:
            failed_files = parse_test_log(self.step.stock_output).all_failed_suites
            problem = stock_problem(failure.msg, found, failed_files, options.allowed_failures)
        if not found and not problem:
            self.step.statements.append("mode full, passed by the stock test step, which left no XML reports")
            print_warning("There is no report.json, as PyTorch's tests need unittest-xml-reporting for that.")
            return
        prefix = os.environ.get("EB_PYTHONPACKAGE_TEST_INSTALLDIR") or block.pypkg_test_installdir
        folders = [os.path.join(prefix, folder) for folder in block.all_pylibdirs] if prefix else []
        search_path = os.pathsep.join([*folders, os.environ.get("PYTHONPATH", "")])
        target = Target(block.python_cmd, {**os.environ, "PYTHONPATH": search_path})
        command = " ".join(filter(None, [self.cfg["runtest"], self.cfg["testopts"]]))
        options = replace(options, details={**options.details, "runner": "stock", "command": command})
        with self.step.session(without_ranks(target), limited=False) as session:
            try:
                examination = examine(PyTorch(), session, options, None, runs_here=False)
            except InputError as error:
                print_warning(f"There is no report.json: {error}", log=block.log)
                return
        installation = examination.installation(options, self._reproduction(target, Path(block.start_dir), ()))
        finished = adopt(options, installation, ForeignRun(UPSTREAM, found, seconds, problem))
        self.step.put_on_record(finished)
        if finished.write_error:
            print_warning(f"There is no report.json: {finished.write_error}", log=block.log)

    def keep_tests(self) -> None:
        if self._tests is None or self.block.dry_run:
            return
        with refusing(), tempfile.TemporaryDirectory() as scratch:
            tree = archive.locate_tests(self._tests, Path(scratch)).parent if self.from_wheel else self._tests
            if (tree / "test").is_dir():
                archive.keep_tests(tree, Path(self.block.installdir, archive.KEPT_TESTS))

    def repeat_with_module(self) -> None:
        block = self.block
        if self.step is None or self.step.test_list is None or block.is_extension or block.dry_run:
            return
        groups = tuple(each for each in self.step.test_list.groups if each.shipped and each.name == _STRUCTURAL_GROUP)
        if not groups:
            return
        with _module_loaded(block):
            target = Target(block.python_cmd, dict(os.environ), module_name(block))
            test_list = replace(self.step.test_list, groups=groups, min_tests={}, name=_REPEAT_TITLE)
            options = replace(self._options(), test_list=test_list)
            finished = self._run(target, replace(options, allowed_failures=0), None, is_repeat=True)
        if finished.verdict.name == verdict.PASSED:
            remove_dir(str(finished.directory.path))  # The log has its summary, and one report says more than two.
            self._say("PyTorch's structure is also right with its module loaded")
            return
        try:
            self.step.conclude(finished)
        except EasyBuildError as error:
            block.report_test_failure(error)

    def _run(
        self,
        target: Target,
        options: Options,
        tests: Path | None,
        is_repeat: bool = False,
        earlier_passes: Mapping[str, EarlierPass] | None = None,
    ) -> FinishedRun:
        target = as_the_build_set_up(self.block, target, SETTINGS)
        reproduction = self._reproduction(target, tests, list(options.details["expectations"]["waived"]))

        def examined(session: Session) -> Installation:
            software = PyTorch(absent=lists.why_no_tests(self.cfg))
            return examine(software, session, options, tests).installation(options, reproduction)

        return self.step.run(
            without_ranks(target), options, examined, not is_repeat, earlier_passes=earlier_passes, is_quiet=is_repeat
        )

    def _reproduction(self, target: Target, tests: Path | None, waived: Sequence[str]) -> Reproduction:
        """Name what will still be there afterwards. The module and the kept build have the tests in them."""
        if build_option("ignore_test_failure"):
            return Reproduction(module_name(self.block), None, waived)
        # With the module loaded, it is the real installation that is tested.
        if not target.name and (python := self.keeper.launcher(target)):
            return Reproduction(TargetName("python", str(python)), None, waived)
        python = write_launcher(Path(tempfile.mkdtemp(), "python-under-test"), self.block, target)
        return Reproduction(TargetName("python", str(python)), tests, waived)

    def _options(self, mode: str = "") -> Options:
        terms = lists.terms_of(self.cfg)
        options = self.step.options(
            details={
                "expectations": self._expectations(),
                "easyconfig": {
                    "official_wheel": installs_official_wheel(lists.parameters_of(self.step.build_tests.owner.cfg))
                },
                "module": self.block.full_mod_name,
                "modules_to_load": modules_to_load(self.block),
            },
            excluded_files=terms.excluded_files,
            # With --sanity-check-only, nothing was unpacked.
            command_folder=Path((not self.from_wheel and self.block.start_dir) or self.block.builddir),
            max_cpus=int(self.cfg.parallel),
        )
        mode = mode or options.mode
        return replace(options, mode=mode, allowed_failures=terms.allowed_failures(mode))

    def _expectations(self) -> dict[str, Any]:
        # Going by loaded modules takes in the toolchain's parts, and leaves out build dependencies once they are gone.
        modules = (part for module in self.block.modules_tool.list() for part in module["mod_name"].split("/"))
        loaded = {name for name in (*modules, *self.cfg.dependency_names()) if get_software_root(name)}
        return expectations.for_easyconfig(
            version=self.block.version,
            dependencies={name: get_software_version(name) or "" for name in loaded},
            options=self.cfg.get("custom_opts", []),
            cuda_compute_capabilities=build_option("cuda_compute_capabilities")
            or self.cfg["cuda_compute_capabilities"],
            from_wheel=self.from_wheel,
        )


def _module_loaded(block: Any) -> AbstractContextManager[None]:
    """Load the module as the sanity check does: the installed one if it is only checked, else a temporary one."""
    return nullcontext(block.load_module()) if build_option("sanity_check_only") else block.fake_module_environment()
