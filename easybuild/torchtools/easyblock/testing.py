"""Tests the PyTorch that an easyblock has just built."""

from __future__ import annotations

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.easyblocks.generic import pythonpackage
from easybuild.easyblocks.p.pytorch import get_test_results
from easybuild.teststep import modes
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.step import Step, module_options, modules_to_load
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal import results, verdict
from easybuild.teststep.journal.earlier_runs import EarlierRuns
from easybuild.teststep.journal.foreign import adopt_results
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.request import Options
from easybuild.teststep.run import FinishedRun
from easybuild.teststep.targets.local import Target, snapshot_arguments, target_from_snapshot
from easybuild.tools.build_log import EasyBuildError, print_msg, print_warning
from easybuild.tools.config import build_option
from easybuild.tools.filetools import remove_dir
from easybuild.tools.modules import get_software_root, get_software_version
from easybuild.tools.run import run_shell_cmd
from easybuild.torchtools.easyblock import lists as eb_lists
from easybuild.torchtools.easyblock.build_inputs import conditions_of_tests
from easybuild.torchtools.easyblock.keeping import BuildKeeper, write_launcher
from easybuild.torchtools.easyblock.stock_files import StockFiles
from easybuild.torchtools.suites import archive, expectations
from easybuild.torchtools.suites import checks as sources
from easybuild.torchtools.suites.examine import OLDEST_SUPPORTED, examine, is_supported
from easybuild.torchtools.suites.stock_results import read_stock_results

_STRUCTURAL_GROUP = "structure"
_VARIABLE_SETTING = re.compile(r"""(?<!\S)[A-Z_][A-Z0-9_]*=[^\s'"`;&|()]*(?=\s)""")


class BuildTester:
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
        if eb_lists.is_bundle(self.cfg):
            return True
        return eb_lists.is_wheel(self.cfg) or any(path.endswith(".whl") for path in self._paths[:1])

    @property
    def _tests(self) -> Path | None:
        """The source tree, or the source archive that comes along with a wheel."""
        if eb_lists.is_bundle(self.cfg):
            return None
        if self.from_wheel:
            return next((Path(path) for path in self._paths if path not in self.wheels), None)
        return Path(self.block.start_dir)

    def check_before_building(self) -> None:
        if self.step is None or self.step.mode == modes.SKIP:
            return
        if self.step.test_list is None:
            if self.step.mode != modes.FULL and not is_supported(self.block.version):
                print_warning(
                    f"Mode {self.step.mode} needs PyTorch {OLDEST_SUPPORTED} or newer, so the stock test step "
                    f"will run for {self.block.version}. That can take a day.",
                    log=self.block.log,
                )
        elif self._tests and not self.block.dry_run:
            with refusing(), tempfile.TemporaryDirectory() as scratch:
                if not self.from_wheel and not (self._tests / "test" / "run_test.py").is_file():
                    raise InputError(
                        f"PyTorch's tests are missing: there is no test/run_test.py in {self._tests}. "
                        "Build from a complete source archive, or correct 'start_dir'."
                    )
                upstream = Suite(sources.UPSTREAM, archive.locate_tests(self._tests, Path(scratch)))
                eb_lists.check_files(self.cfg, self.step.test_list, upstream)

    def run_list(self) -> None:
        if self.block.dry_run:
            self.step.describe()
            return
        target, options = self._test_installation(), self._options()
        with self._kept_with_build(options, self._test_settings()) as (runs, conditions):
            options = replace(options, earlier_passes=runs.passes(conditions) if runs else {})
            outcome = self._run(target, options, self._tests)
        if held := sum(result.message == results.HELD for result in outcome.record.results.values()):
            self._say(f"{held} test(s) had passed on this build before, and were not run again")
        suites = get_test_results(outcome.directory.test_reports).values()
        counts = [sum(getattr(suite, kind) for suite in suites) for kind in ("num_tests", "failures", "errors")]
        self.block.log.info("get_test_results counts %d tests, %d failures and %d errors", *counts)
        self.step.conclude(outcome)
        if sum(counts[1:]) > outcome.record.header["allowed_failures"]:
            raise EasyBuildError("The XML reports in %s hold %d failures", outcome.directory.path, sum(counts[1:]))

    def run_on_bundle(self) -> None:
        """Test it as it is installed, with its module and its build dependencies loaded."""
        block = self.block
        if block.dry_run:
            self.step.describe()
            return
        with block.fake_module_environment(with_build_deps=True):
            snapshot = Path(tempfile.mkdtemp(), "surroundings.json")
            python = getattr(block, "python_cmd", None) or "python"
            run_shell_cmd(f"{self.cfg['pretestopts']} {python} {snapshot_arguments(snapshot)}")
            target = replace(_target_from(snapshot, python), options=module_options(block))
            self.step.conclude(self._run(target, self._options(), None))

    def run_stock(self, stock_step: Callable[[], None]) -> None:
        """The stock step decides. The report only repeats what it left in its XML files."""
        if self.block.dry_run:
            self.step.describe()
            stock_step()
            return
        start, options = time.monotonic(), self._options(modes.FULL)
        command = (self.cfg.get_ref("runtest"), self.cfg.get_ref("testopts"))
        with self._kept_with_build(options, command) as (runs, conditions):
            files = StockFiles(Path(self.block.start_dir, "test"), options.output_dir)
            if runs and "%(excluded_tests)s" in str(command):
                files.take_over(runs.under(conditions), eb_lists.excluded_files(self.cfg))
            if files.held:
                self._say(f"{len(files.held)} test file(s) had passed on this build before, and are not run again")
            try:
                with self._also_excluding(files.held), self._keeping_test_installation(), files.watching():
                    stock_step()
            except EasyBuildError as error:
                problem = f"the stock test step failed: {error.msg.splitlines()[0]}"
                self._report_stock(options, time.monotonic() - start, problem)
                raise
            else:
                self._report_stock(options, time.monotonic() - start, "")
            finally:
                if self.keeper.kept and not self.step.installation.watchdog.expired:
                    files.note_passed()

    @contextmanager
    def _also_excluding(self, names: Sequence[str]) -> Iterator[None]:
        """Afterwards the test command reads as the easyconfig has it, since the policy counts what that leaves out."""
        excluded = self.cfg.get_ref("excluded_tests")
        try:
            with self._parameters(excluded_tests={**excluded, "": [*excluded.get("", ()), *names]}):
                yield
        finally:
            own = eb_lists.excluded_files(self.cfg)
            self.cfg.template_values["excluded_tests"] = " ".join(["-x", *own]) if own else ""

    @contextmanager
    def _kept_with_build(self, options: Options, settings: object) -> Iterator[tuple[EarlierRuns | None, str]]:
        """Yield the earlier runs of a resumed build, and this run's conditions. However it ends, it joins them."""
        expected = options.details["expectations"]
        conditions = conditions_of_tests(self.block, expected, settings) if self.keeper.applies else ""
        try:
            yield self.keeper.runs if self.keeper.is_resumed else None, conditions
        finally:
            self.keeper.add_run(options.output_dir, conditions)

    def _say(self, text: str) -> None:
        print_msg(text, log=self.block.log, silent=build_option("silent"))

    def _report_stock(self, options: Options, seconds: float, problem: str) -> None:
        block = self.block
        if self.step.installation.watchdog.expired:
            problem = "the stock test step was ended at the time limit"
        found = read_stock_results(Path(block.start_dir, "test", "test-reports"))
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
        with self.step.session(target, limited=False) as session:
            try:
                subject = examine(session, options, None, options.details["expectations"])
            except InputError as error:
                print_warning(f"There is no report.json: {error}", log=block.log)
                return
        subject = replace(subject, reproduce=self._reproduce(target, Path(block.start_dir)))
        self.step.state(adopt_results(options, subject, sources.UPSTREAM, found, seconds, problem), "mode full")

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
        with block.sanity_check_module_environment(check_loaded=False):
            target = Target(block.python_cmd, dict(os.environ), module_options(block))
            options = replace(self._options(), test_list=replace(self.step.test_list, groups=groups, min_tests={}))
            outcome = self._run(target, replace(options, allowed_failures=0), None, limited=False)
        if outcome.verdict.name == verdict.PASSED:
            remove_dir(str(outcome.directory.path))  # The log has its summary, and one report says more than two.
        try:
            self.step.conclude(outcome, "structural checks with the module loaded")
        except EasyBuildError as error:
            block.report_test_failure(error)

    def _test_installation(self) -> Target:
        """The stock code installs to a temporary prefix, then runs `pretestopts` and a command that looks around."""
        snapshot = Path(self.block.tmpdir, "surroundings.json")
        snapshot.unlink(missing_ok=True)
        self.cfg.template_values.update(python=self.block.python_cmd, excluded_tests="")
        command = " ".join([*self._test_settings(), self.block.python_cmd, snapshot_arguments(snapshot)])
        with self._parameters(runtest=command.replace("%", "%%"), testopts=""), self._keeping_test_installation():
            pythonpackage.PythonPackage.test_step(self.block)
        return _target_from(snapshot, self.block.python_cmd)

    def _test_settings(self) -> list[str]:
        """Easyconfigs also set variables for their tests at the start of `runtest`."""
        return _VARIABLE_SETTING.findall(str(self.cfg["runtest"]).partition(self.block.python_cmd)[0])

    @contextmanager
    def _keeping_test_installation(self) -> Iterator[None]:
        """EasyBuild 5.3.1 removes it right after the test command. Now it goes with `eb`'s temporary folder."""
        remove = pythonpackage.remove_dir
        pythonpackage.remove_dir = lambda path: path == self.block.pypkg_test_installdir or remove(path)
        try:
            yield
        finally:
            pythonpackage.remove_dir = remove

    @contextmanager
    def _parameters(self, **values: object) -> Iterator[None]:
        before = {name: self.cfg.get_ref(name) for name in values}
        try:
            for name, value in values.items():
                self.cfg[name] = value
            yield
        finally:
            for name, value in before.items():
                self.cfg[name] = value

    def _run(self, target: Target, options: Options, tests: Path | None, limited: bool = True) -> FinishedRun:
        expected = options.details["expectations"]
        waivers = [word for feature in expected["waived"] for word in ("--waive", feature)]
        again = [*self._reproduce(target, tests), *waivers]

        def examined(session: Any) -> Any:
            subject = examine(session, options, tests, expected, absent=eb_lists.why_no_tests(self.cfg))
            return replace(subject, reproduce=again)

        return self.step.run(target, options, examined, limited)

    def _reproduce(self, target: Target, tests: Path | None) -> Sequence[str]:
        """With what will still be there afterwards. The module and the kept build have the tests in them."""
        command = ["eb-pytorch", "run-test-suite"]
        if build_option("ignore_test_failure"):
            return [*command, *module_options(self.block)]
        # With the module loaded, it is the real installation that is tested.
        if not target.options and (python := self.keeper.launcher(target)):
            return [*command, "--python", str(python)]
        python = write_launcher(Path(tempfile.mkdtemp(), "python-under-test"), self.block, target)
        return [*command, "--python", str(python), *(["--test-dir", str(tests)] if tests else [])]

    def _options(self, mode: str = "") -> Options:
        options = self.step.options(
            details={
                "expectations": self._expectations(),
                "module": self.block.full_mod_name,
                "modules_to_load": modules_to_load(self.block),
            },
            excluded_files=eb_lists.excluded_files(self.cfg),
            command_folder=Path(self.block.builddir if self.from_wheel else self.block.start_dir),
            max_cpus=int(self.cfg.parallel),
        )
        mode = mode or options.mode
        return replace(
            options, mode=mode, allowed_failures=self.cfg.get("max_failed_tests", 0) if mode == modes.FULL else 0
        )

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


def _target_from(snapshot: Path, python: str) -> Target:
    if not snapshot.exists():
        raise EasyBuildError("'pretestopts' kept the test command from running. It should end in '&& '.")
    return target_from_snapshot(snapshot, python, ())
