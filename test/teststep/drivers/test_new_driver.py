"""The example driver of docs/adding-a-driver.md works as one new file, with all that the engine offers."""

import re
import sys

import pytest

from easybuild.teststep import drivers
from easybuild.teststep.commands import cli
from easybuild.teststep.lists import suite_spec
from test.support.installations import ROOT
from test.support.standin import Finished

LIST = """
suite: {runner: scripts, folder: tests}
groups: [{name: all, tests: ["@default"], timeout: 1s}]
known_failures: [{test: known.sh, reason: always}]
min_tests: {scripts: 2}
"""
SCRIPTS = {
    "good": "true",
    "bad": "echo wrong; false",
    "known": "false",
    "crash": "kill -SEGV $$",
    "hang": "sleep 60",
    "flaky": "test -e ../tried || { touch ../tried; false; }",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adding-a-driver.md").read_text(), re.S)
    (tmp_path / "drivers").mkdir()
    (tmp_path / "drivers/scripts.py").write_text(example)
    # As if the file were in the package's own folder.
    monkeypatch.setattr(drivers, "__path__", [*drivers.__path__, str(tmp_path / "drivers")])
    monkeypatch.setattr(suite_spec, "_DRIVERS", str(tmp_path / "drivers"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.yml").write_text(LIST)
    (tmp_path / "tests").mkdir()
    for name, text in SCRIPTS.items():
        (tmp_path / f"tests/{name}.sh").write_text(text)

    def run(*more):
        code = cli.main(["run-test-suite", "--input=list.yml", "--output-dir=out", *more])
        return Finished(code, capsys.readouterr().out, tmp_path / "out")

    yield run
    sys.modules.pop(f"{drivers.__name__}.scripts", None)


def test_a_driver_in_one_file_gets_the_whole_runner(run, tmp_path):
    done = run()
    assert done.outcomes == {
        "good.sh::script": "passed",
        "bad.sh::script": "failed",
        "known.sh::script": "known-failure",
        "crash.sh::script": "crashed",
        "hang.sh::script": "timeout",
        "flaky.sh::script": "flaky",
    }
    assert "wrong" in done.tests["bad.sh::script"]["message"]
    assert "--only bad.sh::script" in done.output
    assert run("--only", "good.sh::script").report["counts"] == {"passed": 1}
    assert run("--only", "good.sh::other").code == 2


LISTING_DRIVER = """
from easybuild.teststep import events
from easybuild.teststep.driver import Driver
from easybuild.teststep.planning.suite import Suite

class Listing(Driver):
    def run(self, job):
        command = ["sh", f"{self.root}/{job.choice.file}"]
        if job.is_listing:
            exited, text = yield from job.read_output(command, {}, self.root)
            yield exited if exited.code else events.Loaded(text.split())
            return
        job.start_command([*command, job.begin_test()], {}, self.root)
        exited = yield from job.wait_for_exit()
        if exited.code == 77:
            yield exited._replace(outcome="skipped")
        else:
            yield events.TestEnded("failed" if exited.code else "passed", "", 0)

def find_suite(search):
    Listing.root = search.find_sources() / "tests"
    return Suite(search.name, Listing(), Listing.root, files=["many.sh", "broken.sh"])
"""


def test_a_driver_can_list_with_a_process_and_need_not_report_the_exit(run, tmp_path):
    (tmp_path / "drivers/scripts.py").write_text(LISTING_DRIVER)
    (tmp_path / "tests/many.sh").write_text('case $1 in "") seq 9000;; 2) exit 77;; 3) sleep 60;; esac')
    (tmp_path / "tests/broken.sh").write_text("exit 1")
    names = "[many.sh::1, many.sh::2, many.sh::3, many.sh::9000, broken.sh]"
    (tmp_path / "list.yml").write_text(f"{LIST.splitlines()[1]}\ngroups: [{{name: a, tests: {names}, timeout: 1s}}]")
    assert run().outcomes == {
        "broken.sh::<import>": "failed",
        "many.sh::1": "passed",
        "many.sh::2": "skipped",
        "many.sh::3": "timeout",
        "many.sh::9000": "passed",
    }
