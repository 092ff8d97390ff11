"""PyTorch's own run_test.py, called as the stock easyblock calls it."""

import contextlib
import os
import subprocess
import time

from easybuild.teststep.targets.local import build_python_target
from easybuild.torchtools.scripts.upstream_runner import copy_tree
from easybuild.torchtools.suites.stock_results import read_stock_results

STOCK_VARIABLES = {
    "SANDCASTLE": "1", "SKIP_TEST_BOTTLENECK": "1", "OMP_NUM_THREADS": "4", "MAX_JOBS": "2", "PYTHONUNBUFFERED": "1",
}  # fmt: skip


def own_tree(reference, folder):
    """Return a writable copy of the tests."""
    folder.mkdir(parents=True)
    # As in a source tree, it marks pytest's root. Without that, run_test.py ends a file at its first failure.
    (folder / "pytest.ini").touch()
    back = os.getcwd()
    with contextlib.ExitStack() as stack:
        stack.callback(os.chdir, back)
        os.chdir(folder)
        copy_tree(str(reference.sources / "test"))
    return folder / "test"


def timed(reference, tests, *arguments, **variables):
    """The seconds that the reference's Python takes, and its output."""
    environment = {**build_python_target(str(reference.python)).environment, **STOCK_VARIABLES, **variables}
    environment.update(HOME=str(tests.parent), XDG_CACHE_HOME=str(tests.parent), GLOO_SOCKET_IFNAME="lo")
    environment = {name: value for name, value in environment.items() if not name.startswith(("PYTEST_", "CI"))}
    start = time.monotonic()
    done = subprocess.run(
        [reference.python, *arguments], cwd=tests, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return time.monotonic() - start, done.stdout.decode(errors="replace")


def run_test(reference, folder, files, **variables):
    """The seconds, and the outcome of each test by our id for it."""
    tests = own_tree(reference, folder)
    # The stock easyblock patches PyTorch to get what --save-xml gives.
    options = ["--continue-through-error", "--verbose", "-i", *files, "--", "--save-xml"]
    seconds, output = timed(reference, tests, "run_test.py", *options, **variables)
    (folder / "run_test.log").write_text(output)
    return seconds, {result.id: result.outcome for result in read_stock_results(tests / "test-reports")}


def differences(theirs, ours):
    """Return their outcome and ours by test id. Ignore the names that represent run_test.py itself."""
    ours = {test: outcome for test, outcome in ours.items() if (test[-1], outcome) != (">", "passed")}
    return {test: (theirs.get(test), ours.get(test)) for test in {*theirs, *ours} if theirs.get(test) != ours.get(test)}
