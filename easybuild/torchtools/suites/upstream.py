"""The tests in PyTorch's sources. Their run_test.py provides the selection and the scheduling constraints."""

from __future__ import annotations

import configparser
import glob
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from easybuild.teststep.drivers._forked import ServerSetup, WorkingFolder
from easybuild.teststep.errors import InputError
from easybuild.teststep.lists.model import OWN_GPU, SHARED
from easybuild.teststep.lists.selectors import DEFAULT_SELECTION, Selector
from easybuild.teststep.paths import list_python_files
from easybuild.teststep.planning.selection import match_files
from easybuild.teststep.planning.suite import FileRules, Suite
from easybuild.teststep.processes.clock import Timeouts
from easybuild.teststep.processes.session import Session
from easybuild.torchtools.suites.environment import LOST_GPU, PROVIDED, PyTorchDriver, build_test_variables
from easybuild.torchtools.suites.run_test_driver import RUNNER, SCRIPT, RunTestDriver
from easybuild.torchtools.suites.run_test_source import read_runner_source
from easybuild.torchtools.suites.shortcuts import choose_shortcuts

UPSTREAM = "pytorch"
NO_TESTS = "PyTorch's own tests are not available (a wheel has none); name them with --test-dir"
_TEST_HELPERS = (
    "torch.testing._internal.common_utils",
    "torch.testing._internal.common_device_type",
    "torch.testing._internal.common_methods_invocations",
)
# All that this handler does is to give each test its own process, and a fork does that faster.
_PROCESS_PER_TEST = "run_test_with_subprocess"
# Most distributed tests start this many ranks, or fewer.
_RANKS = 4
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
    # The files that must run alone, and the files that must not be split.
    serial: Sequence[str] = ()
    indivisible: Sequence[str] = ()


def build_upstream_suite(
    session: Session, root: Path, selectors: Sequence[Selector], can_import_torch: bool, has_gpus: bool
) -> Suite:
    """Return the suite. Only the files that the selectors match get rules, because that requires reading them."""
    session.share(root)
    source = read_runner_source(root)
    known, parts = RunnerRules(source.handlers), {selector.file for selector in selectors}
    # Some names that run_test.py takes, such as `doctests`, are not files.
    files = sorted({*list_python_files(root), *(f"{name}.py" for name in known.handlers)})
    if can_import_torch and DEFAULT_SELECTION in parts:
        known = ask_runner(session, root) or known
    default_files = [f"{name}.py" for name in known.selected]
    matches = match_files(parts, Suite(UPSTREAM, files=files, default_files=default_files))
    texts = {file: _read_if_present(root / file) for files in matches.values() for file in files}
    cold_files = {file for file in texts if _SETS_UP_BEFORE_IMPORT.search(texts[file])}
    # A list that names its tests gets them, however slow they are.
    slow_tests = source.slow_tests if DEFAULT_SELECTION in parts else None
    driver = replace(_make_driver(session.scratch, root, cold_files, slow_tests), shortcuts=choose_shortcuts(texts))
    return Suite(
        UPSTREAM,
        driver,
        root,
        files=files,
        default_files=default_files,
        excludes_exactly=source.excludes_exactly,
        rules={
            file: _make_rules(file.removesuffix(".py"), text, known, has_gpus, driver) for file, text in texts.items()
        },
        retry=True,
        retry_alone=True,
        lasting_errors=LOST_GPU,
        other_files={path.name: path for path in (driver.settings, slow_tests) if path},
        test_dir=root,
    )


def _make_driver(scratch: Path, root: Path, cold_files: set[str], slow_tests: Path | None) -> PyTorchDriver:
    # PyTorch's test helpers may initialise a GPU, which does not survive a fork.
    has_gpu = bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/dev/kfd"))
    # Some easyconfigs put upstream's list of tests that are known to be broken here.
    disabled = root / ".pytorch-disabled-tests.json"
    arguments = ["--use-pytest"]
    if disabled.exists():
        arguments.append(f"--import-disabled-tests={disabled}")
    if slow_tests:
        arguments.append(f"--import-slow-tests={slow_tests}")
    server = ServerSetup(
        preload=("torch",) if has_gpu else ("torch", *_TEST_HELPERS),
        # As in the stock test step: these make tests skip what needs the network, and one very flaky file.
        variables={**build_test_variables(scratch), "SANDCASTLE": "1", "SKIP_TEST_BOTTLENECK": "1"},
        provided=PROVIDED,
        arguments=tuple(arguments),
    )
    return PyTorchDriver(
        root,
        server,
        options=("--assert=plain",),
        # Some tests reach the rest of a source tree by a path from their working folder.
        working_folder=WorkingFolder(root.parent, root.name) if (root / RUNNER).is_file() else None,
        cold_files=cold_files,
        # Tests of C++ extensions empty this folder as they go.
        folder_variables=("TORCH_EXTENSIONS_DIR",),
        settings=_write_pytest_settings(root, scratch),
        # The top conftest.py serves run_test.py, and only some versions of pytest.
        uses_top_conftest=False,
        runs_scripts=True,
        # Without it, the first sample that an operator's test skips would end the whole test.
        optional_plugins=("subtests",),
    )


def _read_if_present(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _write_pytest_settings(root: Path, scratch: Path) -> Path:
    """Copy the settings that PyTorch's tests need, and return the path. Ignore any unrelated pytest.ini."""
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


def ask_runner(session: Session, root: Path) -> RunnerRules | None:
    """Return the rules that run_test.py computes in the target, or None if the run was stopped first."""
    output = session.scratch / "selection.json"
    finished = session.run_python([SCRIPT, "select", str(root), str(output)], Timeouts().server, {})
    if output.exists():
        return RunnerRules(**json.loads(output.read_text()))
    if session.stop_reason:
        return None
    cause = (finished.output.strip().splitlines() or ["it did not end"])[-1]
    raise InputError(
        f"{root}/{RUNNER} cannot tell which tests to run ({cause}). It needs PyTorch's tools/ beside "
        "test/, of the installation's version, and the packages that it imports."
    )


def _make_rules(name: str, text: bytes, known: RunnerRules, has_gpus: bool, main: PyTorchDriver) -> FileRules:
    handler = known.handlers.get(name)
    is_distributed = name.startswith("distributed/")
    # Without a GPU, run_test.py keeps a file serial for its memory or its ranks, and both are scheduled.
    needs_gpu_alone = has_gpus and (is_distributed or name in known.serial)
    return FileRules(
        cpus=_RANKS if is_distributed else 1,
        exclusive=OWN_GPU if needs_gpu_alone else SHARED,
        every_gpu=is_distributed,
        lock="fixed ports" if is_distributed and _FIXED_PORT.search(text) else "",
        divisible=name not in known.indivisible,
        process_per_test=handler is not None,
        driver=None if handler in (None, _PROCESS_PER_TEST) else RunTestDriver(main),
    )
