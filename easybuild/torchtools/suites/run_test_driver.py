"""The driver for the files that only PyTorch's own run_test.py can run."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from easybuild.teststep.driver import Driver
from easybuild.teststep.drivers.pytest import PytestDriver
from easybuild.teststep.events import Events, Found
from easybuild.teststep.job import Job
from easybuild.teststep.lists.choice import FileChoice
from easybuild.teststep.targets.environment import add_thread_limit
from easybuild.torchtools.builds.probe import SCRIPTS
from easybuild.torchtools.suites.stock_results import read_stock_results

RUNNER = "run_test.py"
SCRIPT = str(SCRIPTS / "upstream_runner.py")
# This file starts new interpreters for each test and backend. Unless it is split, it takes longer than all others.
PARTS = {"distributed/test_distributed_spawn.py": 16}
# run_test.py needs its pytest plugins, and we need its output as a sign of life.
_VARIABLES = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "", "PYTHONUNBUFFERED": "1"}


@dataclass(frozen=True)
class RunTestDriver(Driver):
    """Each run of run_test.py counts as one test. The tests that it reports are added as they are found."""

    # The driver of the suite's other files, whose settings and variables also apply here.
    main: PytestDriver

    def list_tests(self, choice: FileChoice) -> Sequence[str]:
        return list(_name_parts(choice))

    def run(self, job: Job) -> Events:
        folder = Path(tempfile.mkdtemp(dir=job.session.scratch))
        arguments = self.build_arguments(job.choice, _name_parts(job.choice)[job.begin_test()])
        variables = add_thread_limit(self.main.server.variables, job.threads)
        variables.update(_VARIABLES, **self.main.collect_variables(job))
        job.start_command([job.session.target.python, *arguments], variables, folder)
        exited = yield from job.wait_for_exit(limits_silence=True)
        found = read_stock_results(folder / "test" / "test-reports")
        shutil.rmtree(folder, ignore_errors=True)
        yield Found(found)
        # Its exit code is a failure of its own only if no test explains it.
        yield exited._replace(code=0) if exited.code == 1 and any(each.is_failure for each in found) else exited

    def build_arguments(self, choice: FileChoice, part: str) -> list[str]:
        """Return the arguments for the target's Python. run_test.py takes no wildcard, and then runs more tests."""
        only = [selector.last_name for selector in choice.find_selectors()]
        conditions = [f"({' or '.join(only)})"] if only and all(map(str.isidentifier, only)) else []
        conditions += [f"not {exclusion.last_name}" for exclusion in choice.find_plain_exclusions()]
        narrowing = ["-k", " and ".join(conditions)] if conditions else []
        options = ["--continue-through-error", "--verbose", *narrowing, "--include", choice.file.removesuffix(".py")]
        for_tests = ["--save-xml", *(each for each in self.main.server.arguments if each != "--use-pytest")]
        return [SCRIPT, "run", str(self.main.root), str(self.main.settings), part, *options, "--", *for_tests]


def _name_parts(choice: FileChoice) -> dict[str, str]:
    """Return the name of each run, with its part as "I/N"."""
    count = PARTS.get(choice.file, 1) if choice.is_whole else 1
    if count == 1:
        return {f"<{RUNNER}>": "1/1"}
    return {f"<{RUNNER} {part}/{count}>": f"{part}/{count}" for part in range(1, count + 1)}
