"""The tests that come with PyTorch's source code. What to select, and what needs care, comes from their run_test.py."""

from __future__ import annotations

import ast
import configparser
import glob
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.processes.session import Session
from easybuild.teststep.processes.clock import Timeouts
from easybuild.teststep.lists.model import OWN_GPU, SHARED
from easybuild.teststep.lists.selectors import DEFAULT_SELECTION, Selector
from easybuild.teststep.paths import python_files
from easybuild.teststep.planning.selection import matching_files
from easybuild.teststep.planning.suite import ExternalResult, ExternalRunner, FileRules, Suite, WorkingFolder
from easybuild.teststep.targets.hardware import read_or_empty
from easybuild.teststep.targets.machine import LOOPBACK, PROGRAMS, SHARED_MEMORY
from easybuild.torchtools.builds.probe import SCRIPTS
from easybuild.torchtools.suites.environment import PYTEST, test_environment
from easybuild.torchtools.suites.stock_results import read_stock_results

UPSTREAM = "pytorch"
NO_TESTS = "PyTorch's own tests are not at hand (a wheel has none); name them with --test-dir"
RUNNER = "run_test.py"
_SCRIPT = str(SCRIPTS / "upstream_runner.py")
_TEST_HELPERS = (
    "torch.testing._internal.common_utils",
    "torch.testing._internal.common_device_type",
    "torch.testing._internal.common_methods_invocations",
)
# All that this handler does is to give each test its own process, and a fork does that faster.
_PROCESS_PER_TEST = "run_test_with_subprocess"
# It starts new interpreters for each of its tests, once per backend. In one piece it outlasts all the rest.
_PARTS = {"distributed/test_distributed_spawn": 16}
# Most distributed tests start this many ranks, or fewer.
_RANKS = 4
_NEEDS = {
    LOOPBACK: ("distributed/",),
    SHARED_MEMORY: ("test_dataloader", "test_multiprocessing"),
    PROGRAMS: ("inductor/", "test_cpp_extensions"),
}
# What is taken from the tree's pytest.ini. Nothing of it can select tests.
_PYTEST_KEYS = ("filterwarnings", "junit_logging_reruns", "markers", "xfail_strict")
_PYTEST_OPTIONS = re.compile(r"(?<!\S)(?:-r\w+|--(?:tb|capture|assert)=\w+|-p no:warnings)(?!\S)")
_SETS_UP_BEFORE_IMPORT = re.compile(rb"^(os\.environ(\[.*\] *=|\.setdefault|\.update)|sys\.argv\.)", re.M)
_FIXED_PORT = re.compile(rb"""(?i)port["'\]]* *[=:,] *(str\()?["']?[0-9]{4,5}|(localhost|127\.0\.0\.1):[0-9]{4,5}""")


@dataclass(frozen=True)
class RunnerRules:
    """What run_test.py knows about the files, by their names without `.py`."""

    # The function that runs a file in a way of its own.
    handlers: Mapping[str, str]
    selected: Sequence[str] = ()
    # Those that it runs nothing beside, and those that it never splits.
    serial: Sequence[str] = ()
    indivisible: Sequence[str] = ()


def upstream_suite(scratch: Path, root: Path | None, absent: str = NO_TESTS) -> Suite:
    """As much of the suite as is needed to start its server. `with_files` adds the rest."""
    # PyTorch's test helpers may initialise a GPU, which does not survive a fork.
    has_gpu = bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/dev/kfd"))
    # Some easyconfigs put upstream's list of tests that are known to be broken here.
    disabled = root and root / ".pytorch-disabled-tests.json"
    settings = root and _write_pytest_settings(root, scratch)
    return Suite(
        UPSTREAM,
        root,
        absent,
        working_folder=_working_folder(root) if root else None,
        preload=("torch",) if has_gpu else ("torch", *_TEST_HELPERS),
        environment={
            **test_environment(scratch),
            # As in the stock test step: these make tests skip what needs the network, and one very flaky file.
            "SANDCASTLE": "1",
            "SKIP_TEST_BOTTLENECK": "1",
        },
        pytest=replace(
            PYTEST,
            settings=settings,
            options=("--assert=plain",),
            # The top conftest.py serves run_test.py, and only some versions of pytest.
            uses_top_conftest=False,
            # Without it, the first sample that an operator's test skips would end the whole test.
            optional_plugins=("subtests",),
        ),
        script_arguments=(
            "--use-pytest",
            *([f"--import-disabled-tests={disabled}"] if disabled and disabled.exists() else []),
        ),
        # Tests of C++ extensions empty this folder as they go.
        own_folders=("TORCH_EXTENSIONS_DIR",),
        retry=True,
        retry_alone=True,
    )


def _working_folder(root: Path) -> WorkingFolder:
    """Some tests reach the rest of a source tree by a path from their working folder."""
    return WorkingFolder(root.parent, root.name) if (root / RUNNER).is_file() else WorkingFolder(root)


def _write_pytest_settings(root: Path, scratch: Path) -> Path:
    """Copy the settings that PyTorch's tests rely on. Any other pytest.ini that lies above tests is not theirs."""
    given, kept = configparser.RawConfigParser(strict=False), configparser.RawConfigParser()
    try:
        given.read([root.parent / "pytest.ini"] if (root / RUNNER).is_file() else [], encoding="utf-8")
    except (configparser.Error, UnicodeError) as error:
        raise InputError(f"{root.parent}/pytest.ini cannot be read ({type(error).__name__}). Restore it.") from None
    values = dict(given["pytest"]) if "pytest" in given else {}
    kept["pytest"] = {key: values[key] for key in _PYTEST_KEYS if key in values}
    kept["pytest"]["addopts"] = " ".join(_PYTEST_OPTIONS.findall(values.get("addopts", "")))
    # In a folder of its own, or pytest would find it above every temporary folder.
    path = scratch / "settings" / "pytest.ini"
    path.parent.mkdir(exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        kept.write(file)
    return path


def version_of_tests(root: Path) -> str:
    """The version that the tree gives itself, if it does."""
    return read_or_empty(root.parent / "version.txt")


def with_files(suite: Suite, selectors: Sequence[Selector], session: Session | None, has_gpus: bool) -> Suite:
    """Add the suite's files, and the rules for those that are selected. `session` is None if torch cannot run."""
    if suite.root is None:
        return suite
    known = RunnerRules(_written_handlers(suite.root))
    # Some names that run_test.py takes, such as `doctests`, are not files.
    files = sorted({*python_files(suite.root), *(f"{name}.py" for name in known.handlers)})
    parts = {selector.file for selector in selectors}
    if session and DEFAULT_SELECTION in parts:
        known = ask_runner(session, suite.root) or known
    suite = replace(suite, files=files, default_files=[f"{name}.py" for name in known.selected])
    selected = {file for files in matching_files(parts, suite).values() for file in files}
    return replace(suite, rules={file: _rules(suite, file, known, has_gpus) for file in selected})


def _written_handlers(root: Path) -> dict[str, str]:
    """Read them from run_test.py's text. Importing it takes seconds, and packages that a short list need not have."""
    try:
        statements = ast.parse((root / RUNNER).read_bytes()).body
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


def ask_runner(session: Session, root: Path) -> RunnerRules | None:
    """Have run_test.py make its selection in the target. Return None if the run was stopped first."""
    output = session.scratch / "selection.json"
    finished = session.run_python([_SCRIPT, "select", str(root), str(output)], Timeouts().server, {})
    if output.exists():
        return RunnerRules(**json.loads(output.read_text()))
    if session.stop_reason:
        return None
    cause = (finished.output.strip().splitlines() or ["it did not end"])[-1]
    raise InputError(
        f"{root}/{RUNNER} cannot tell which tests to run ({cause}). It needs PyTorch's tools/ beside "
        "test/, of the installation's version, and the packages that it imports."
    )


def _rules(suite: Suite, file: str, known: RunnerRules, has_gpus: bool) -> FileRules:
    name, path = file.removesuffix(".py"), Path(suite.root or "", file)
    text = path.read_bytes() if path.is_file() else b""
    handler = known.handlers.get(name)
    is_distributed = name.startswith("distributed/")
    # Without a GPU, run_test.py keeps a file serial for its memory or its ranks, and both are scheduled.
    needs_gpu_alone = has_gpus and (is_distributed or name in known.serial)
    return FileRules(
        warm=not _SETS_UP_BEFORE_IMPORT.search(text),
        cpus=_RANKS if is_distributed else 1,
        exclusive=OWN_GPU if needs_gpu_alone else SHARED,
        every_gpu=is_distributed,
        lock="fixed ports" if is_distributed and _FIXED_PORT.search(text) else "",
        divisible=name not in known.indivisible,
        process_per_test=handler is not None,
        runner=None if handler in (None, _PROCESS_PER_TEST) else run_test_for(suite, name),
        needs=tuple(need for need, starts in _NEEDS.items() if name.startswith(starts)),
    )


def run_test_for(suite: Suite, name: str) -> ExternalRunner:
    # run_test.py needs its pytest plugins, and we need its output as a sign of life.
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "", "PYTHONUNBUFFERED": "1"}
    return ExternalRunner(RUNNER, partial(_arguments, suite, name), _read_reports, environment, _PARTS.get(name, 1))


def _arguments(suite: Suite, name: str, only: Sequence[str], without: Sequence[str], part: str) -> list[str]:
    conditions = [*([f"({' or '.join(only)})"] if only else []), *(f"not {each}" for each in without)]
    narrowing = ["-k", " and ".join(conditions)] if conditions else []
    for_tests = ["--save-xml", *(each for each in suite.script_arguments or () if each != "--use-pytest")]
    options = ["--continue-through-error", "--verbose", *narrowing, "--include", name]
    return [_SCRIPT, "run", str(suite.root), str(suite.pytest.settings), part, *options, "--", *for_tests]


def _read_reports(folder: Path) -> Sequence[ExternalResult]:
    found = read_stock_results(folder / "test" / "test-reports")
    return [ExternalResult(each.id, each.outcome, each.seconds, each.message) for each in found]
