"""What is shown of a failed command or list, and of the progress."""

from types import SimpleNamespace

import pytest

from easybuild.teststep.tree import lists
from easybuild.teststep.tree.error_lines import choose_error_line
from easybuild.teststep.tree.sanity_commands import remove_filters
from easybuild.teststep.tree.workers import Workers


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("tool 2>&1 | grep usage", "tool 2>&1"),
        ("tool|head -1|grep -E 'a|b'", "tool"),
        ("tool |& /bin/grep x", "tool"),
        ("echo x | tool", "echo x | tool"),
        ("cat x | sed 1d | tool | grep y", "cat x | sed 1d | tool"),
        ("tool 'a | grep'", "tool 'a | grep'"),
        ("tool || grep x log", "tool || grep x log"),
    ],
)
def test_only_the_filters_at_the_end_are_removed(command, expected):
    assert remove_filters(command) == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Error: load failed for 'x':", " bad magic number", "Execution halted"], "bad magic number"),
        (["a.rb:9: cannot parse it", "\tfrom b.rb:17:in '<main>'"], "a.rb:9: cannot parse it"),
        (["-----", "unable to find the compiler", "Note this.", "-----"], "unable to find the compiler"),
        (["Warning: cannot set the locale", "no licence", "====="], "no licence"),
        (["cannot continue", "ValueError: too small"], "ValueError: too small"),
        ([], ""),
    ],
)
def test_the_line_with_the_reason_is_chosen(lines, expected):
    assert choose_error_line(lines) == expected


def explain_list(tmp_path, **cause):
    context = SimpleNamespace(name="toy/1", flaws=[], name_owner=lambda path: "")
    cause = {"summary": "", "evidence": [], "advice": "", "command": "", "code": 1, "seconds": 1.0, **cause}
    (finding,) = lists._explain(context, "lists::toy minimal", "The list", cause, tmp_path)
    return finding


def test_the_evidence_of_a_shipped_program_is_its_error(tmp_path):
    output = "two-ranks has failed.\n-----\nunable to find cc\n-----\nFAULT: MPI cannot compile a program."
    finding = explain_list(tmp_path, summary="MPI cannot compile a program.", output=output)
    assert finding.evidence == ["unable to find cc"]


def test_the_option_timeout_is_not_advised_for_a_limit_of_a_list(tmp_path):
    finding = explain_list(tmp_path, code=None, output="two-ranks has failed.")
    assert finding.summary == "The list does not end."
    assert "--timeout" not in finding.advice


def test_no_time_is_estimated_for_the_last_modules():
    workers = Workers(None, None, SimpleNamespace(elapsed=60, time_left=600), None)
    workers._total, workers._done = 40, 38
    assert "left" not in workers._describe()
    workers._waiting.append("next")
    assert "left" in workers._describe()
