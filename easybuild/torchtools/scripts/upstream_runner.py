"""Queries or runs the run_test.py of the tree under test.

upstream_runner.py select TESTS OUTPUT                     writes what it would run, and how, as JSON
upstream_runner.py run TESTS PYTEST_INI I/N ARGUMENT...    runs it in a copy of the tree in the current folder
"""

from __future__ import annotations

import importlib
import json
import os
import shutil
import sys
from typing import Any

# Folders with thousands of empty files, of which the tests read only the names.
_ONLY_LISTED = ("dynamo_expected_failures", "dynamo_skips", "inductor_expected_failures", "inductor_skips")
# In a source tree, these would shadow the installed packages or contain an earlier run's state.
_LEFT_BEHIND = ("torch", "functorch", "torchgen", ".pytest_cache", "test-reports", "__pycache__")


def load(tests: str, arguments: list[str]) -> Any:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [tests, *(entry for entry in sys.path if entry != here)]
    sys.argv[:] = [os.path.join(tests, "run_test.py"), *arguments]
    return importlib.import_module("run_test")


def select(tests: str, output: str) -> None:
    runner = load(tests, [])
    names = [getattr(test, "name", test) for test in runner.get_selected_tests(runner.parse_args())]
    runner.NUM_PROCS = 2  # With one process run_test.py reports every file as serial.
    answer = {
        "selected": names,
        "handlers": {name: getattr(handler, "__name__", "") for name, handler in runner.CUSTOM_HANDLERS.items()},
        "serial": [name for name in runner.TESTS if runner.must_serial(name)],
        "indivisible": list(getattr(runner, "RUN_PARALLEL_BLOCKLIST", ())),
    }
    with open(output, "w") as file:
        json.dump(answer, file)


def copy_tree(tests: str) -> str:
    """Copy the tests. run_test.py builds and writes in its own tree, which may be shared or read-only."""
    tree = os.path.dirname(tests)
    left_out = shutil.ignore_patterns("test-reports", "__pycache__", *_ONLY_LISTED)
    for name, source in (("test", tests), ("tools", os.path.join(tree, "tools"))):
        if os.path.isdir(source):
            shutil.copytree(source, name, ignore=left_out, copy_function=shutil.copyfile, ignore_dangling_symlinks=True)
            for folder, _, _ in os.walk(name):
                os.chmod(folder, 0o700)
    for source, copy, names in ((tree, ".", os.listdir(tree)), (tests, "test", _ONLY_LISTED)):
        for name in set(names) - {*_LEFT_BEHIND, *os.listdir(copy)}:
            if os.path.exists(os.path.join(source, name)):
                os.symlink(os.path.join(source, name), os.path.join(copy, name))
    return os.path.abspath("test")


def limit_to_part(runner: Any, part: int, parts: int) -> None:
    """Make run_test.py run one part of a file. Its own --shard splits files only with timings from PyTorch's CI."""
    run_file = runner.run_test

    def run_part(test: Any, *args: Any, **kwargs: Any) -> Any:
        test.shard, test.num_shards = part, parts
        return run_file(test, *args, **kwargs)

    runner.run_test = run_part


def run(tests: str, settings: str, part: str, *arguments: str) -> None:
    # pytest.ini also marks pytest's root folder. With another root, run_test.py cannot continue after a failure.
    shutil.copyfile(settings, "pytest.ini")
    os.chdir(copy := copy_tree(tests))
    runner = load(copy, list(arguments))
    if hasattr(runner, "download_test_times"):
        runner.download_test_times = lambda *_: {}  # Old versions go online for these.
    if part != "1/1":
        limit_to_part(runner, *map(int, part.split("/")))
    runner.main()


if __name__ == "__main__":
    (select if sys.argv[1] == "select" else run)(*sys.argv[2:])
