"""Times a sample of the reference's full suite, for simulate.py. Takes most of an hour on two cores.

Every eighth file is drawn. Each is imported and listed, and a few of its tests, drawn at random, are timed. The files
that go to run_test.py are all timed: whole, or one 64th of a file that is run in parts. Files that are in
the stored sample are not timed again, so remove it to start afresh.
"""

import dataclasses
import json
import random
import time
from pathlib import Path
from unittest import mock

from easybuild.teststep import run as engine
from easybuild.teststep.execution.session import Session
from easybuild.teststep.execution.supervisor import Timeouts
from easybuild.teststep.lists.loader import list_of
from easybuild.teststep.packages.examine import examine
from easybuild.teststep.packages.reproduction import Reproduction
from easybuild.teststep.planning.plan import Plan
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.request import Options
from easybuild.teststep.targets.local import python_target
from easybuild.torchtools.suites import expectations, upstream
from easybuild.torchtools.suites.adapter import PyTorch
from test.support import installations

SAMPLE = Path(__file__).with_name("full_suite_sample.json")
ONE_FILE_IN = 8
FINE_PARTS = 64
FILES_PER_RUN = 6
LONGEST_TEST = 600


def a_few_tests(_plan, _group, file, index):
    if index.names and index.names[0].startswith("<"):
        return index.names[:1]
    wanted = min(len(index.names), 3 + len(index.names) // 200, 60)
    return sorted(random.Random(file).sample(index.names, wanted), key=index.names.index)


def in_fine_parts(rules):
    if not rules.runner or rules.runner.parts == 1:
        return rules
    return dataclasses.replace(rules, runner=dataclasses.replace(rules.runner, parts=FINE_PARTS))


def as_shipped(files):
    """Without a GPU some files have no tests, which only a shipped list takes in its stride."""
    test_list = list_of(files, "")
    return dataclasses.replace(test_list, groups=(dataclasses.replace(test_list.groups[0], shipped=True),))


def cold_start(session):
    """What run_test.py pays for each process, before the test file's own imports."""
    start = time.monotonic()
    session.run_python(["-c", "import pytest, torch.testing._internal.common_utils"], 600, {})
    return time.monotonic() - start


def save(selected, cold_start, files):
    head = {"selected": selected, "cold_start": round(cold_start, 2)}
    lines = ",\n".join(f"{json.dumps(file)}: {json.dumps(entry)}" for file, entry in files.items())
    SAMPLE.write_text(json.dumps(head)[:-1] + f', "files": {{\n{lines}\n}}}}\n')


def main(folder):
    reference = installations.conda(installations.REFERENCE)
    with Session(python_target(str(reference.python))) as session:
        details = {"expectations": expectations.for_any_build()}
        options = Options("full", list_of(["@default"], ""), folder, details=details)
        installation = examine(PyTorch(), session, options, reference.sources).installation(options, Reproduction(None))
        suite = installation.suites[-1]
        selected, serial = suite.default_files, upstream.ask_runner(session, suite.root).serial
        parts = {file: rules.runner.parts for file, rules in suite.rules.items() if rules.runner}
        drawn = [*[file for file in selected if file not in parts][::ONE_FILE_IN], *sorted(parts)]
        rules = {file: in_fine_parts(each) for file, each in suite.rules.items()}
        installation = dataclasses.replace(installation, suites=[dataclasses.replace(suite, retry=False, rules=rules)])
        earlier = json.loads(SAMPLE.read_text()) if SAMPLE.exists() else {}
        files, starts = earlier.get("files", {}), [earlier["cold_start"]] if earlier else []
        drawn = [file for file in drawn if file not in files]
        for first in range(0, len(drawn), FILES_PER_RUN):
            batch = dataclasses.replace(options, test_list=as_shipped(drawn[first : first + FILES_PER_RUN]))
            with mock.patch.object(Plan, "tests", a_few_tests):
                state = engine.run(session, batch, installation, Progress(), Timeouts(test=LONGEST_TEST)).state
            starts.append(cold_start(session))
            timings = state.timings()
            for failure in (each for each in state.results.values() if each.ran and each.outcome != "passed"):
                print(failure.outcome, failure.id, failure.message[:200])
            for file in (file for file in drawn[first : first + FILES_PER_RUN] if file in timings):
                handling = vars(rules[file])
                files[file] = {
                    "tests": timings[file].count,
                    "startup": timings[file].startup,
                    "seconds": [
                        round(seconds, 3)
                        for name, (seconds, _) in timings[file].tests.items()
                        if name.startswith("<") == (file in parts)
                    ],
                    "parts": parts.get(file, 0),
                    "serial": file.removesuffix(".py") in serial,
                    "handling": {key: handling[key] for key in ("cpus", "lock", "divisible", "process_per_test")},
                }
            save(len(selected), min(starts), files)  # The quickest start favours run_test.py.
