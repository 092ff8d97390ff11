"""The reference's whole suite, as the benchmarks that list, sample and simulate it see it."""

import dataclasses
import fnmatch
import json
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

from easybuild.teststep.attempt import run_attempt
from easybuild.teststep.lists.loader import build_list
from easybuild.teststep.packages.examine import Request, examine
from easybuild.teststep.planning.options import Options
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.reports.progress import Progress
from easybuild.torchtools.suites import expectations
from easybuild.torchtools.suites.adapter import PyTorch
from test.faults.copies import reference
from test.suites.healthy import OFFLINE

SAMPLE = Path(__file__).with_name("full_suite_sample.json")
# Of a file that run_test.py runs in parts, the sample has one of so many.
FINE_PARTS = 64


def run_offline(module, *arguments):
    """PyTorch's distributed tests listen on every interface, so they get a network with loopback alone."""
    reference()
    subprocess.run([*OFFLINE, sys.executable, "-m", module, *arguments], check=True)


def examined(session, folder, pattern):
    """The options, the installation, and the files of `@default` that match."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This needs a network of its own. Start it with `make bench`.")
    expected = expectations.build_default()
    options = Options(
        "full", build_list(["@default"], ""), folder, timings=folder, experiments=False, expectations=expected
    )
    installation = examine(Request(PyTorch(), session.target, options, reference().sources), session).installation
    return options, installation, fnmatch.filter(installation.suites[-1].default_files, pattern)


def only(options, files, timeout=None):
    """Without a GPU some files have no tests, and only a shipped list accepts that."""
    test_list = build_list(files, "")
    groups = (dataclasses.replace(test_list.groups[0], shipped=True, timeout=timeout),)
    test_list = dataclasses.replace(test_list, groups=groups)
    return dataclasses.replace(options, test_list=test_list, output_dir=options.output_dir / files[0].replace("/", "-"))


def list_files_with_shortcuts(suite):
    return [file for file in suite.default_files if file in suite.driver.shortcuts and not suite.rules[file].driver]


def run_files(session, options, installation, files, with_shortcuts, select, timeout):
    """Run the tests that `select` chooses, and return the run's state. No failed test runs again."""
    suite = installation.suites[-1]
    driver = suite.driver if with_shortcuts else dataclasses.replace(suite.driver, shortcuts={})
    installation = dataclasses.replace(installation, suites=[dataclasses.replace(suite, driver=driver, retry=False)])
    options = only(dataclasses.replace(options, output_dir=options.output_dir / str(with_shortcuts)), files, timeout)
    with mock.patch.object(Plan, "select_tests", select):
        return run_attempt(session, options, installation, Progress(lambda _line: None)).state


def read_sample():
    return json.loads(SAMPLE.read_text()) if SAMPLE.exists() else {"files": {}}


def write_sample(files, **head):
    lines = ",\n".join(f"{json.dumps(file)}: {json.dumps(entry)}" for file, entry in sorted(files.items()))
    SAMPLE.write_text(json.dumps(head)[:-1] + f', "files": {{\n{lines}\n}}}}\n')
