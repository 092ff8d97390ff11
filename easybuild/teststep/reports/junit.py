"""test-reports/: JUnit XML in PyTorch's layout, for stock EasyBuild's `get_test_results`."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from xml.sax.saxutils import quoteattr

from easybuild.teststep.journal import results
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.results import Result
from easybuild.teststep.journal.run_directory import xml_name
from easybuild.teststep.lists.selectors import split_id
from easybuild.teststep.paths import replacing

# The element of each outcome; `passed` and `flaky` have none.
ELEMENTS = {
    results.FAILED: "failure",
    **dict.fromkeys((results.ERROR, results.CRASHED, results.TIMEOUT), "error"),
    **dict.fromkeys((results.SKIPPED, results.KNOWN_FAILURE, results.NOT_RUN), "skipped"),
}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_junit(record: RunState, run_directory: Path) -> None:
    by_file: dict[str, list[Result]] = {}
    for result in record.tests():
        by_file.setdefault(split_id(result.id)[0], []).append(result)
    for file, tests in by_file.items():
        with replacing(run_directory / xml_name(file)) as temporary:
            temporary.write_text(_suite(file, tests), encoding="utf-8")


def _legal(text: str) -> str:
    return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], text)


def _quote(text: str) -> str:
    return quoteattr(_legal(text))


def _suite(file: str, tests: list[Result]) -> str:
    counts = Counter(ELEMENTS.get(test.outcome) for test in tests)
    seconds = sum(test.seconds for test in tests)
    lines = [
        '<?xml version="1.0" encoding="utf-8"?>',
        f'<testsuites><testsuite name={_quote(file)} tests="{len(tests)}" errors="{counts["error"]}" '
        f'failures="{counts["failure"]}" skipped="{counts["skipped"]}" time="{seconds:.3f}">',
    ]
    taken = set()
    for test in tests:
        full_name = _legal(split_id(test.id)[1])
        owner, separator, _ = full_name.partition("[")[0].rpartition("::")
        name = full_name[len(owner + separator) :]
        owner = owner.replace("::", ".") or "test." + file.removesuffix(".py").replace("/", ".")
        while f"{owner}.{name}" in taken:  # Stock EasyBuild refuses a file with a name twice.
            name += "'"
        taken.add(f"{owner}.{name}")
        element = ELEMENTS.get(test.outcome)
        inside = f'<{element} type="{test.outcome}" message={_quote(test.message)}/>' if element else ""
        lines.append(
            f'<testcase classname={_quote(owner)} name={_quote(name)} time="{test.seconds}">{inside}</testcase>'
        )
    return "\n".join([*lines, "</testsuite></testsuites>\n"])
