"""What is particular to a piece of software when it is tested. examine.py calls these methods in order."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError
from easybuild.teststep.processes.session import Session
from easybuild.teststep.lists.model import TestList
from easybuild.teststep.packages.probe import Probe, look_up
from easybuild.teststep.planning.installation import Facts
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.reports.json_report import Report, read_report
from easybuild.teststep.planning.installation import Installation
from easybuild.teststep.planning.options import Options
from easybuild.teststep.targets.callers_shell import as_it_is_set_up, module_variable
from easybuild.teststep.targets.hardware import nvidia_gpus
from easybuild.teststep.targets.local import Target
from easybuild.teststep.worker.probe import identity

PROGRAM = "eb-test"


class Software:
    """Any software, which a list's commands test. `Package` adds test files."""

    program = PROGRAM
    # Its module, which starts without the scripts being on $PATH.
    entry_module = "easybuild.teststep"
    # The variables that change what its tests do, beyond those that do so for any software.
    settings = "(?!)"
    # These choose among an installation's kernels. They stay, since people set them to find a fault.
    kernel_choices = (
        r"OPENBLAS_CORETYPE|BLIS_ARCH_TYPE|FLEXIBLAS|MKL_(ENABLE_INSTRUCTIONS|CBWR|THREADING_LAYER)|LD_PRELOAD"
        r"|NPY_(DIS|EN)ABLE_CPU_FEATURES"
    )
    package = ""
    knowledge: Path | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    def command(self, test_list: TestList) -> list[str]:
        """The start of a command that tests this software again."""
        return [self.program, "run-test-suite", *self.choosing(test_list)]

    def choosing(self, test_list: TestList) -> list[str]:
        """The options that tell the program which software is meant."""
        return ["--software", self.name]

    def without_launcher(self, target: Target) -> Target:
        """Drop what would make its tests believe that they are part of a parallel job."""
        return target

    def for_tests(self, target: Target) -> Target:
        """Leave out the settings that only the caller's shell brings."""
        return as_it_is_set_up(self.without_launcher(target), self.settings)

    def details(self, waived: Sequence[str] = ()) -> dict[str, Any]:
        """What any installation is held to, as the `details` of a run's options."""
        if waived:
            raise InputError(f"--waive: {self.name} has no features to waive. Exclude the tests in a list instead.")
        return {}

    def suite_names(self) -> list[str]:
        return []

    def suites(self, session: Session, options: Options, test_dir: Path | None) -> list[Suite]:
        """As much of its suites as is needed to start their servers."""
        return []

    def probe(self, session: Session, test_list: TestList) -> Probe:
        """Describe the target's module, which is the last that it names."""
        target, environment = session.target, session.target.environment
        root = environment.get(module_variable("ROOT", self.name), "")
        # A module that only stands for the system's software has /usr as its root.
        files = identity(root if root not in ("/", "/usr") and os.path.isdir(root) and not target.isolated else "")
        return Probe(
            {
                "version": environment.get(module_variable("VERSION", self.name), ""),
                "location": root or (target.name.name if target.name and target.name.kind != "python" else ""),
                **files,
                # The fingerprint has these. They tell targets apart whose files are not known.
                "libraries": target.name,
                **look_up(session, test_list.python_names),
            }
        )

    def devices(self, session: Session, found: Probe, test_list: TestList) -> tuple[str, tuple[str, ...]]:
        """The accelerator that it was built for, and the GPUs that it can use."""
        environment = session.target.environment
        loaded = (name for name in ("cuda", "rocm") if module_variable("ROOT", name) in environment)
        needs_gpus = any(group.needs.gpus for group in test_list.groups)
        return next(loaded, "none"), nvidia_gpus(environment) if needs_gpus else ()

    def completed(
        self, session: Session, options: Options, suites: Sequence[Suite], found: Probe, facts: Facts
    ) -> list[Suite]:
        """Its suites with their files, now that the installation is known."""
        return list(suites)

    def warnings(self, session: Session, options: Options, suites: Sequence[Suite], found: Probe) -> list[str]:
        return []

    def on_its_own_terms(self, options: Options, session: Session, found: Probe, facts: Facts) -> Options:
        """Hold a stand-alone run to what the installation says of itself."""
        return options

    def described(self, installation: Installation, options: Options, scratch: Path) -> Installation:
        """Add to what the engine is told."""
        return installation

    def read_run(self, path: Path) -> Report:
        return read_report(path)

    def tests_of_run(self, path: Path) -> Path | None:
        """The tests that a run's folder lies in, if it is another runner's."""
        return None

    def shared_tests(self, suites: Sequence[Suite], test_dir: Path | None) -> Path | None:
        """The --test-dir by which another installation runs the very same tests."""
        return test_dir
