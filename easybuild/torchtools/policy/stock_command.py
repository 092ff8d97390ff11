"""Tells whether the command of a stock test step runs PyTorch's whole test suite."""

from __future__ import annotations

import re
import shlex

# Any option that is not listed here is assumed to select tests.
_HARMLESS = re.compile(r"--continue-through-error|--keep-going|--pipe-logs|--verbose|-v+")
_SELECTING_VARIABLE = re.compile(r"(PYTEST_ADDOPTS|TESTS_TO_INCLUDE|TEST_CONFIG|PYTORCH_TEST\w*_(FOR|FAST|TESTS))=.+")
_EXCLUDE = ("-x", "--exclude")


def read_command(command: str) -> tuple[list[str], list[str]]:
    """Return the files that the command excludes, and the arguments that limit the tests in any other way."""
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    start = next((index for index, word in enumerate(words) if word.rpartition("/")[2] == "run_test.py"), None)
    if start is None:
        return [], words or ["(no command)"]
    narrowing = [
        word for word in words[:start] if _SELECTING_VARIABLE.fullmatch(word) and word != "PYTEST_ADDOPTS=--full-trace"
    ]
    excluded, is_excluding = [], False
    for word in words[start + 1 :]:
        if word.startswith("-") or not re.fullmatch(r"[\w./-]+", word):
            is_excluding = word in _EXCLUDE
        elif is_excluding:
            excluded.append(word.removesuffix(".py"))
            continue
        # The template is still unresolved if the test step failed before it was filled in.
        if not (is_excluding or _HARMLESS.fullmatch(word) or word == "%(excluded_tests)s"):
            narrowing.append(word)
    return excluded, narrowing
