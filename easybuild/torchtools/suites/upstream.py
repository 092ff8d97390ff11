"""The tests that come with PyTorch's source code. What to select, and what needs care, comes from their run_test.py."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.session import Session
from easybuild.teststep.journal.results import Result
from easybuild.teststep.lists.model import OWN_GPU, SHARED
from easybuild.teststep.planning.suite import ExternalRunner, FileRules, Suite
from easybuild.teststep.request import Timeouts
from easybuild.torchtools.builds.probe import SCRIPTS
from easybuild.torchtools.suites.stock_results import read_stock_results

RUNNER = "run_test.py"
_SCRIPT = str(SCRIPTS / "upstream_runner.py")
# All that this handler does is to give each test its own process, and a fork does that faster.
_PROCESS_PER_TEST = "run_test_with_subprocess"
# It starts new interpreters for each of its tests, once per backend. In one piece it outlasts all the rest.
_PARTS = {"distributed/test_distributed_spawn": 16}
# Most distributed tests start this many ranks, or fewer.
_RANKS = 4
_SETS_UP_BEFORE_IMPORT = re.compile(rb"^(os\.environ(\[.*\] *=|\.setdefault|\.update)|sys\.argv\.)", re.M)
_FIXED_PORT = re.compile(rb"""(?i)port["'\]]* *[=:,] *(str\()?["']?[0-9]{4,5}|(localhost|127\.0\.0\.1):[0-9]{4,5}""")


@dataclass
class UpstreamSuite(Suite):
    # To ask run_test.py in. None if the installation cannot run anything.
    session: Session | None = None
    has_gpus: bool = False
    _answer: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def files(self) -> list[str]:
        # Some names that run_test.py takes, such as `doctests`, are not files.
        return sorted({*self.files_on_disk(), *(f"{name}.py" for name in self._written_handlers)})

    @cached_property
    def _written_handlers(self) -> dict[str, str]:
        """Read from its text, as importing it takes seconds and packages that a short list need not have."""
        try:
            statements = ast.parse(Path(self.root, RUNNER).read_bytes()).body if self.root else []
        except (OSError, SyntaxError):
            return {}
        return {
            str(key.value): getattr(handler, "id", "")
            for each in statements
            if isinstance(each, ast.Assign) and getattr(each.targets[0], "id", "") == "CUSTOM_HANDLERS"
            if isinstance(each.value, ast.Dict)
            for key, handler in zip(each.value.keys, each.value.values)
            if isinstance(key, ast.Constant)
        }

    def default_files(self) -> list[str]:
        session = self.session
        if session and not self._answer:
            output = session.scratch / "selection.json"
            finished = session.run_python([_SCRIPT, "select", str(self.root), str(output)], Timeouts().server, {})
            if output.exists():
                self._answer = json.loads(output.read_text())
            elif not session.stop_reason:
                cause = (finished.output.strip().splitlines() or ["it did not end"])[-1]
                raise InputError(
                    f"{self.root}/{RUNNER} cannot tell which tests to run ({cause}). It needs PyTorch's tools/ beside "
                    "test/, of the installation's version, and the packages that it imports."
                )
        return [f"{name}.py" for name in self._answer.get("selected", ())]

    def is_serial(self, file: str) -> bool:
        """Whether run_test.py would run nothing beside it. Known once it has been asked for its selection."""
        return file.removesuffix(".py") in self._answer.get("serial", ())

    def handling(self, file: str) -> FileRules:
        name, path = file.removesuffix(".py"), Path(self.root or "", file)
        text = path.read_bytes() if path.is_file() else b""
        handler = self._answer.get("handlers", self._written_handlers).get(name)
        is_distributed = name.startswith("distributed/")
        # Without a GPU, run_test.py keeps a file serial for its memory or its ranks, and both are scheduled.
        needs_gpu_alone = self.has_gpus and (is_distributed or self.is_serial(file))
        return FileRules(
            warm=not _SETS_UP_BEFORE_IMPORT.search(text),
            cpus=_RANKS if is_distributed else 1,
            exclusive=OWN_GPU if needs_gpu_alone else SHARED,
            every_gpu=is_distributed,
            lock="fixed ports" if is_distributed and _FIXED_PORT.search(text) else "",
            divisible=name not in self._answer.get("indivisible", ()),
            process_per_test=handler is not None,
            handover=None if handler in (None, _PROCESS_PER_TEST) else self._handover(name),
        )

    def _handover(self, name: str) -> ExternalRunner:
        # run_test.py needs its pytest plugins, and we need its output as a sign of life.
        environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "", "PYTHONUNBUFFERED": "1"}
        return ExternalRunner(RUNNER, partial(self._arguments, name), _read_reports, environment, _PARTS.get(name, 1))

    def _arguments(self, name: str, only: Sequence[str], without: Sequence[str], part: str) -> list[str]:
        conditions = [*([f"({' or '.join(only)})"] if only else []), *(f"not {each}" for each in without)]
        narrowing = ["-k", " and ".join(conditions)] if conditions else []
        for_tests = ["--save-xml", *(each for each in self.script_arguments or () if each != "--use-pytest")]
        options = ["--continue-through-error", "--verbose", *narrowing, "--include", name]
        return [_SCRIPT, "run", str(self.root), part, *options, "--", *for_tests]


def _read_reports(folder: Path) -> Sequence[Result]:
    return read_stock_results(folder / "test" / "test-reports")
