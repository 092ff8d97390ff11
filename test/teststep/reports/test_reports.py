import json
import os
import pty
import re
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest

from easybuild.easyblocks.p.pytorch import get_test_results
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.results import OUTCOMES
from test.support.browser import evaluate
from test.support.standin import EB_PYTORCH, StandIn, eb_pytorch, wait_until

MARKUP = "</script><img src=x onerror=\"document.title='hit'\">]]>&amp;"
EVERY_OUTCOME = f"""
def test_passed(): pass
def test_skipped(): pytest.skip("not built")
def test_known(): assert False
def test_flaky():
    if not (HERE / "seen").exists():
        (HERE / "seen").touch()
        assert False
@pytest.mark.parametrize("name", [{MARKUP!r}])
def test_failed(name):
    os.write(1, bytes(range(256)))
    raise ValueError(name + "\\0\\x1b[31m\\udcff\\uffff é")
def test_error(no_such_fixture): pass
def test_crashed(): os.abort()
def test_timeout(): time.sleep(1000)
"""
STOCK_STATES = {"failed": "failure", "passed": "success", "flaky": "success"}
STOCK_STATES.update(dict.fromkeys(["error", "crashed", "timeout"], "error"))
STOCK_STATES.update(dict.fromkeys(["skipped", "known-failure", "not-run"], "skipped"))


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    suite = StandIn(tmp_path_factory.mktemp("reports"))
    suite.write("nn/test_a.py", EVERY_OUTCOME)
    suite.write("test_v1.2.py", "import no_such_module")
    suite.write("test_last.py", "def test_not_run():\n    note('last')\n    time.sleep(1000)")
    suite.list(
        """
        groups:
          - {name: a, tests: [nn/test_a, test_v1.2], timeout: 5s, required: true}
          - {name: "<b>site</b>", commands: ["true", "true"], required: true}
          - {name: last, tests: [test_last]}
        known_failures: [{test: "*::test_known", reason: old}]
        """
    )
    process = suite.start("--max-time", "1h", "--timings", suite.folder / "timings")
    wait_until(suite.notes)
    process.terminate()
    return suite.finish(process)


def test_stock_get_test_results_agrees_for_every_outcome(done):
    assert set(done.outcomes.values()) == set(OUTCOMES)
    suites = get_test_results(done.directory / "test-reports")
    states = Counter(case.state.value for suite in suites.values() for case in suite.get_tests())
    assert states == Counter(STOCK_STATES[outcome] for outcome in done.outcomes.values())
    for case in suites["nn/test_a"].get_tests():
        assert (
            case.state.value
            == STOCK_STATES[done.outcomes["nn/test_a.py::" + case.name.removeprefix("test.nn.test_a.")]]
        )


def test_a_file_with_the_name_of_the_stock_runner_keeps_its_report(suite):
    suite.write("run_test.py", "class TestA:\n    def test_x(self): pass")
    done = suite.run("--only", "run_test")
    assert [each.num_tests for each in get_test_results(done.directory / "test-reports").values()] == [1]


def test_a_path_is_summarised_as_the_stock_module_does(done):
    assert f"Total tests: {len(done.outcomes)}" in eb_pytorch(done.directory).output


def test_report_json_keeps_the_contract(done):
    report = done.report
    assert report["format"] == 1
    assert report["verdict"] == "failed"
    assert report["mode"] == "basic"
    assert report["installation"]["version"] == "2.7.1"
    assert all({"id", "group", "outcome", "seconds", "message"} <= set(test) for test in report["tests"])


def test_any_bytes_stay_text_in_xml_and_on_the_terminal(done):
    (path,) = done.directory.glob("test-reports/*/nn.test_a/*.xml")
    assert MARKUP in ElementTree.parse(path).find(".//failure").get("message")
    assert "\x1b" not in done.output
    assert "\0" not in done.output


def test_the_summary_gives_the_log_and_a_command_that_reproduces(done, tmp_path):
    section = done.output.partition("CRASHED nn/test_a.py::test_crashed")[2]
    assert "SIGABRT" in section
    assert f"log: {done.directory}/logs/nn/test_a.log" in section
    words = section.partition("reproduce: eb-pytorch ")[2].splitlines()[0].split()
    assert eb_pytorch(*words, "--output-dir", tmp_path, directory=tmp_path).outcomes == {
        "nn/test_a.py::test_crashed": "crashed"
    }


def test_the_page_in_a_browser(done):
    script = """
        const cells = () => [...document.querySelectorAll('#rows td:first-child')].map(cell => cell.textContent);
        const all = cells(), choice = document.getElementById('outcome');
        choice.value = 'flaky'; choice.onchange();
        return JSON.stringify([document.title, document.images.length, all[0], all.length, cells(),
            document.querySelectorAll('#timeline i').length > 0,
            [...document.querySelectorAll('article')].some(each => each.textContent.includes('onerror'))]);
    """
    seen = json.loads(evaluate(done.directory / "report.html", script))
    assert seen == ["failed: PyTorch 2.7.1, list list.yml", 0, "failed", len(done.outcomes), ["flaky"], True, True]
    assert not re.search(r"(src=|url\(|<link)\S*http", (done.directory / "report.html").read_text())


def test_a_terminal_gets_a_live_line_with_the_time_left(suite):
    suite.write("test_a.py", "def test_x(): time.sleep(1.5)")
    ours, theirs = pty.openpty()
    subprocess.run([*EB_PYTORCH, *suite.arguments()], stdout=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    assert "\r\x1b[K[" in shown
    assert "left; running test_a.py" in shown


def test_a_batch_log_gets_ever_rarer_plain_lines(monkeypatch):
    now, lines = [0], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    progress = Progress(lines.append, live=False)
    for now[0] in range(86400):
        progress.update(lambda: str(now[0]))
    assert lines[0] == "10"
    assert 250 < len(lines) < 400
