"""What `eb` prints and reports is the text that the tests and the list gave."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from test.support.markdown import Page

COMMAND = "false [bold]a[a:x:b] :smile: " + " ".join(f"word{number}" for number in range(20)) + " [/] a\\[b]"


def failing(site, command, name="list.yml"):
    path = site.write(name, json.dumps({"groups": [{"name": "site", "commands": [command]}]}))
    return site.easyconfig(), f"--test-step-input={path}"


def eb_on_a_terminal(site, *arguments):
    ours, theirs = pty.openpty()
    environment = {**site.environment, "TERM": "xterm", "COLUMNS": "80"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    output = b""
    with subprocess.Popen(site.command(*arguments), cwd=site.folder, env=environment, **streams):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # Linux ends the output with an error.
            while piece := terminal.read(4096):
                output += piece
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]|\r", "", output.decode())


@pytest.mark.parametrize(
    ("on_terminal", "option"), [(False, "--rebuild"), (False, "-x"), (True, "--ignore-test-failure")]
)
def test_with_rich_our_text_can_be_pasted(site, on_terminal, option):
    del site.environment["EASYBUILD_OUTPUT_STYLE"]
    site.environment["COLUMNS"] = "80"
    arguments = [*failing(site, COMMAND), option]
    output = eb_on_a_terminal(site, *arguments) if on_terminal else site.run(site.command(*arguments)).stdout
    lines = [line for line in output.splitlines() if "word0" in line]
    assert lines, output
    assert [line for line in lines if COMMAND not in line] == []
    if option != "-x":
        assert f"Results of the test step are in {site.run_directories()[0]}\n" in output
        # Stock's own messages still go through rich.
        assert re.search(r"can be found in the log file\(s\) *\n", output)


def test_the_test_reports_contain_inert_text_and_no_password(site):
    message = "@someone <!-- [a](b) www.example.org #12 *c* ``` :x:"
    arguments = failing(site, f"echo '{message}'; false", "<b>@list.yml")
    site.eb(*arguments, "--dump-test-report=report.md", succeeds=False, ftp_proxy="me:pw1@localhost:9")
    (beside_log,) = site.folder.rglob("*_test_report.md")
    for path in (site.folder / "report.md", beside_log):
        text = path.read_text()
        page = Page(text.partition("#### Time info")[0])
        assert page.active == []
        assert message in page.text
        assert "list <b>@list.yml, verdict failed" in page.text
        assert "ftp_proxy = me:[hidden]@localhost:9" in text
