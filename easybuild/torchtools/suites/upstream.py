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
from easybuild.teststep.execution.session import Session
from easybuild.teststep.execution.supervisor import Timeouts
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
        working_folder=root and _working_folder(root),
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
