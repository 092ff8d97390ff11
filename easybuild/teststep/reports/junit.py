"""test-reports/: JUnit XML in the layout that stock EasyBuild's `get_test_results` reads."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

from easybuild.teststep import results
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.journal.run_directory import name_xml_report
from easybuild.teststep.paths import replacing
from easybuild.teststep.results import Result

# The element of each outcome; `passed` and `flaky` have none.
ELEMENTS = {
    results.FAILED: "failure",
    **dict.fromkeys((results.ERROR, results.CRASHED, results.TIMEOUT), "error"),
    **dict.fromkeys((results.SKIPPED, results.KNOWN_FAILURE, results.NOT_RUN), "skipped"),
}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_junit(state: RunState, run_directory: Path) -> None:
    by_file: dict[str, list[Result]] = {}
    for result in state.tests():
        by_file.setdefault(result.file, []).append(result)
    for file, tests in by_file.items():
        with replacing(run_directory / name_xml_report(file, state.header.reserved_reports)) as temporary:
            ElementTree(build_document(file, tests)).write(temporary, encoding="utf-8", xml_declaration=True)


def _escape_illegal(text: str) -> str:
    return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], text)


def build_document(file: str, tests: list[Result]) -> Element:
    counts = Counter(ELEMENTS.get(test.outcome) for test in tests)
    totals = {"errors": counts["error"], "failures": counts["failure"], "skipped": counts["skipped"]}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=_escape_illegal(file), tests=str(len(tests)))
    suite.attrib.update({key: str(count) for key, count in totals.items()})
    suite.set("time", f"{sum(test.seconds for test in tests):.3f}")
    taken = set()
    for test in tests:
        full_name = _escape_illegal(test.name)
        owner, separator, _ = full_name.partition("[")[0].rpartition("::")
        name = full_name[len(owner + separator) :]
        owner = owner.replace("::", ".") or "test." + file.removesuffix(".py").replace("/", ".")
        while f"{owner}.{name}" in taken:  # Stock EasyBuild refuses a file with a name twice.
            name += "'"
        taken.add(f"{owner}.{name}")
        case = SubElement(suite, "testcase", classname=_escape_illegal(owner), name=name, time=str(test.seconds))
        if test.outcome in ELEMENTS:
            SubElement(case, ELEMENTS[test.outcome], type=test.outcome, message=_escape_illegal(test.message))
        case.tail = "\n"
    return root
