"""Tests the PyTorch that an easyblock has just built."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.easyblocks.p.pytorch import get_test_results
from easybuild.teststep import modes, results
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.printing import print_msg, print_warning, without_wrapping
from easybuild.teststep.eb.python_package import (
    capture_loaded_target,
    drop_shell_settings,
    install_for_tests,
    name_module_target,
)
from easybuild.teststep.eb.resume.conditions import digest_checks, plan_conditions
from easybuild.teststep.eb.step import Step
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal import verdict
from easybuild.teststep.journal.identity import Conditions
from easybuild.teststep.packages.contents import digest_test_files
from easybuild.teststep.packages.examine import Request
from easybuild.teststep.paths import list_python_files
from easybuild.teststep.planning.options import Options
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.targets.environment import build_private_environment, build_thread_variables, scratch_folder
from easybuild.teststep.targets.local import Target, TargetName
from easybuild.teststep.targets.machine import check_machine
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.filetools import remove_dir
from easybuild.tools.modules import get_software_root, get_software_version
from easybuild.torchtools.easyblock import lists
from easybuild.torchtools.easyblock.keeping import InstallationKeeper
from easybuild.torchtools.easyconfigs.wheel_source import installs_official_wheel
from easybuild.torchtools.suites import archive, expectations
from easybuild.torchtools.suites.adapter import PyTorch
from easybuild.torchtools.suites.environment import MANIFEST, SHIPPED, drop_rank_variables
from easybuild.torchtools.suites.run_test_source import read_runner_source
from easybuild.torchtools.suites.upstream import UPSTREAM

_STRUCTURAL_GROUPS = (results.GENERAL, "structure")
_REPEAT_TITLE = "structural checks with the module loaded"
_VARIABLE_SETTING = re.compile(r"""(?<!\S)[A-Z_][A-Z0-9_]*=[^\s'"`;&|()]*(?=\s)""")


class PyTorchTester:
    def __init__(self, block: Any) -> None:
        self.block = block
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
            if self.step.mode != modes.FULL and not MANIFEST.covers(self.block.version):
                print_warning(
                    f"Mode {self.step.mode} needs PyTorch {MANIFEST.since} or newer, so the stock test step "
                    f"will run for {self.block.version}. That can take a day.",
                    log=self.block.log,
                )
            return
        if self.block.dry_run:
            return
        with refusing(), scratch_folder() as folder:
            machine = check_machine(folder, {})
            lists.refuse_lacking_machine(self.cfg, self.step.test_list, machine, self._build_expectations()["waived"])
        if self._tests:
            with refusing(), tempfile.TemporaryDirectory() as scratch:
                if not self.from_wheel and not (self._tests / "test" / "run_test.py").is_file():
                    raise InputError(
                        f"PyTorch's tests are missing: there is no test/run_test.py in {self._tests}. "
                        "Build from a complete source archive, or correct 'start_dir'."
                    )
                root = archive.locate_tests(self._tests, Path(scratch))
                exactly = read_runner_source(root).excludes_exactly
                upstream = Suite(UPSTREAM, root=root, files=list_python_files(root), excludes_exactly=exactly)
                lists.refuse_unknown_files(self.cfg, self.step.test_list, upstream)

    def run_list(self) -> None:
        if self.block.dry_run:
            return
        self.cfg.template_values.update(python=self.block.python_cmd, excluded_tests="")
        # Easyconfigs also set variables for their tests at the start of `runtest`.
        settings = _VARIABLE_SETTING.findall(str(self.cfg["runtest"]).partition(self.block.python_cmd)[0])
        request = self._make_request(install_for_tests(self.block, settings), self._tests)
        options = request.options
        variables = build_private_environment(request.target.environment, Path("SCRATCH")) | build_thread_variables(1)
        collect = self.plan_conditions(options, variables, {"runtest": settings})
        finished = self.step.run(request, collect_conditions=collect)
        suites = get_test_results(finished.directory.test_reports).values()
        counts = [sum(getattr(suite, kind) for suite in suites) for kind in ("num_tests", "failures", "errors")]
        self.block.log.info("get_test_results counts %d tests, %d failures and %d errors", *counts)
        self.step.conclude(finished)
        if sum(counts[1:]) > options.allowed_failures:
            raise EasyBuildError("The XML reports in %s have %d failures", finished.directory.path, sum(counts[1:]))

    def run_on_bundle(self) -> None:
        """Test the installed bundle, with its module and its build dependencies loaded."""
        if self.block.dry_run:
            return
        with self.block.fake_module_environment(with_build_deps=True):
            self.step.conclude(self.step.run(self._make_request(capture_loaded_target(self.block), None)))

    def plan_conditions(
        self, options: Options, variables: Mapping[str, str], settings: Mapping[str, object]
    ) -> Callable[[], Conditions]:
        def describe_tests() -> dict[str, object]:
            own = digest_test_files(Suite(UPSTREAM, root=Path(self.block.start_dir or self.block.builddir, "test")))
            return {"PyTorch's own": sorted(own.items()), "the checks": digest_checks(SHIPPED)}

        settings = {**settings, "the expected features": options.expectations}
        return plan_conditions(self.block, variables, settings, describe_tests)

    def say(self, text: str) -> None:
        print_msg(text, log=self.block.log, silent=build_option("silent"))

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
        groups = tuple(each for each in self.step.test_list.groups if each.shipped and each.name in _STRUCTURAL_GROUPS)
        if not groups:
            return
        with _load_module(block):
            target = Target(block.python_cmd, dict(os.environ), name_module_target(block))
            test_list = replace(self.step.test_list, groups=groups, min_tests={}, name=_REPEAT_TITLE)
            request = self._make_request(target, None, test_list=test_list, allowed_failures=0)
            finished = self.step.repeat(request)
        if finished.verdict.name == verdict.PASSED:
            remove_dir(str(finished.directory.path))  # The log has its summary, and a second report would confuse.
            known = finished.verdict.totals[results.KNOWN_FAILURE]
            apart = f", apart from {known} known failure(s)" if known else ""
            self.say(f"PyTorch's structure is also right with its module loaded{apart}")
            return
        try:
            self.step.conclude(finished)
        except EasyBuildError as error:
            with without_wrapping():
                block.report_test_failure(error)

    def _make_request(self, target: Target, tests: Path | None, **changes: Any) -> Request:
        """Return the request for a target. `changes` replace fields of the options."""
        target = drop_shell_settings(self.block, target, MANIFEST.patterns["dropped_variables"])
        options = replace(self.make_options(*self.name_lasting_target(target, tests)), **changes)
        software = PyTorch(absent=lists.explain_missing_tests(self.cfg))
        return Request(software, drop_rank_variables(target), options, tests)

    def name_lasting_target(self, target: Target, tests: Path | None) -> tuple[TargetName | None, Path | None]:
        """Return a target that outlives `eb`, if there is one, and the tests if that target does not have them."""
        if build_option("ignore_test_failure"):
            return name_module_target(self.block), None
        # With the module loaded, it is the real installation that is tested.
        keeper = self.step.build_tests.keeper
        if not target.name and isinstance(keeper, InstallationKeeper) and (python := keeper.launcher(target)):
            return TargetName("python", str(python)), None
        return None, tests

    def make_options(self, target: TargetName | None, tests: Path | None, mode: str = "") -> Options:
        terms, mode = lists.get_terms(self.cfg), mode or self.step.mode
        is_official = installs_official_wheel(lists.get_source_parameters(self.step.build_tests.owner.cfg))
        return self.step.make_options(
            target,
            tests,
            easyconfig={"official_wheel": is_official},
            mode=mode,
            expectations=self._build_expectations(),
            excluded_files=terms.excluded_files,
            allowed_failures=terms.allowed_failures(mode),
            # With --sanity-check-only, nothing was unpacked.
            command_folder=Path((not self.from_wheel and self.block.start_dir) or self.block.builddir),
            max_cpus=int(self.cfg.parallel),
        )

    def _build_expectations(self) -> dict[str, Any]:
        # The loaded modules include the toolchain's components, and exclude build dependencies that were unloaded.
        modules = (part for module in self.block.modules_tool.list() for part in module["mod_name"].split("/"))
        loaded = {name for name in (*modules, *self.cfg.dependency_names()) if get_software_root(name)}
        return expectations.build_from_easyconfig(
            version=self.block.version,
            dependencies={name: get_software_version(name) or "" for name in loaded},
            options=self.cfg.get("custom_opts", []),
            cuda_compute_capabilities=build_option("cuda_compute_capabilities")
            or self.cfg["cuda_compute_capabilities"],
            from_wheel=self.from_wheel,
        )


def _load_module(block: Any) -> AbstractContextManager[None]:
    """Load the module as the sanity check does: the installed one if it is only checked, else a temporary one."""
    return nullcontext(block.load_module()) if build_option("sanity_check_only") else block.fake_module_environment()
