"""Which part of a command, and which line of its output, shows the error."""

import pytest

from easybuild.teststep.tree.error_lines import choose_error_line
from easybuild.teststep.tree.sanity_commands import remove_filters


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
