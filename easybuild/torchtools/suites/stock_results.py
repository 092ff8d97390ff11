"""Reads PyTorch's XML reports with stock EasyBuild's parser, as results with our test ids."""

from __future__ import annotations

import tempfile
import xml.etree.ElementTree as ElementTree
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

from easybuild.teststep import results
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal import reasons
from easybuild.teststep.journal.reasons import Reason
from easybuild.teststep.reports.json_report import Report, read_report
from easybuild.teststep.results import Result
from easybuild.teststep.worker.outcomes import EXPECTED_FAILURE, EXPECTED_FAILURE_NOT_RUN, describe_expected_failure

GROUP = "full"
_OUTCOMES = {"success": results.PASSED, "failure": results.FAILED, "error": results.ERROR, "skipped": results.SKIPPED}
_MAX_MESSAGE = 1000
_UNREADABLE = "<report "


def read_run(path: Path) -> Report:
    """Return the report of a run directory, or the bare results in a test-reports folder of the stock step."""
    if not path.is_dir() or (path / "report.json").exists():
        return read_report(path)
    tests = read_stock_results(path / "test-reports" if (path / "test-reports").is_dir() else path)
    if not tests:
        raise InputError(f"{path} has neither report.json nor XML reports. Name a run directory or test-reports.")
    return Report(path, {test.id: test for test in tests})


def read_stock_results(folder: Path) -> list[Result]:
    """Return the results in all XML files below a folder. An unreadable file becomes one error."""
    from easybuild.easyblocks.p.pytorch import get_test_results, parse_test_result_file

    found = []
    particulars: dict[str, tuple[float, str]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        readable = Path(scratch, "test-reports")
        for number, path in enumerate(sorted(folder.absolute().rglob("*.xml"))):
            # The parser takes a suite's name from the two folders above its file.
            copy = readable / str(number) / path.parent.parent.name / path.parent.name / path.name
            copy.parent.mkdir(parents=True)
            try:
                copy.write_bytes(_join_attempts(path.read_bytes()))
                for suite in parse_test_result_file(copy)[:1]:
                    particulars.update(_read_details(copy, suite.name))
            except (ValueError, OSError) as error:
                copy.unlink(missing_ok=True)
                file, message = path.parent.name.replace(".", "/") + ".py", str(error).replace(str(copy), str(path))
                found.append(Result(f"{file}::{_UNREADABLE}{path.name}>", GROUP, results.ERROR, message=message))
        for suite in get_test_results(readable).values():
            for case in suite.get_tests():
                test_id, outcome = _make_test_id(suite.name, case.name), _OUTCOMES[case.state.value]
                seconds, message = particulars.get(test_id, (0.0, ""))
                if outcome == results.PASSED:
                    outcome, message = _refine_success(message, case.num_reruns)
                found.append(Result(test_id, GROUP, outcome, seconds, message))
    return found


def _refine_success(message: str, reruns: int) -> tuple[str, str]:
    """Return the outcome that our runner gives. The stock parser counts flaky tests and expected failures as passed."""
    if reruns:
        return results.FLAKY, message
    if message.startswith((EXPECTED_FAILURE, EXPECTED_FAILURE_NOT_RUN)):
        return results.SKIPPED, message
    return results.PASSED, ""


def _join_attempts(xml: bytes) -> bytes:
    """Return the XML with each test's attempts joined. The stock parser refuses newer pytest-rerunfailures' form."""
    try:
        root = ElementTree.fromstring(xml) if b"<rerun" in xml else None
    except ElementTree.ParseError:
        root = None
    if root is None:
        return xml
    for suite in root.iter("testsuite"):
        earlier: dict[tuple[str | None, str | None], ElementTree.Element] = {}
        for case in suite.findall("testcase"):
            key = case.get("classname"), case.get("name")
            if key in earlier and earlier[key].find("rerun") is not None:
                case.extend(earlier[key].findall("rerun"))
                suite.remove(earlier[key])
            earlier[key] = case
    return ElementTree.tostring(root)


def _make_test_id(suite: str, case: str) -> str:
    """Return the test id for 'dist-gloo/distributed/test_x' and 'test.distributed.test_x.TestX.test_y[1.5]'."""
    variant, _, rest = suite.partition("/")
    variant, suite = (variant, rest) if rest and "-" in variant else ("", suite)
    dotted, bracket, parameters = case.partition("[")
    parts = dotted.split(".")
    module = suite.rpartition("/")[2]
    if module in parts[:-1]:
        parts = parts[parts.index(module) + 1 :]
    # The name starts with a class, and the name of a generated test may contain dots.
    start = next((index for index, part in enumerate(parts) if part.startswith("test")), len(parts) - 1)
    name = "::".join(filter(None, [*parts[:start], ".".join(parts[start:])])) + bracket + parameters
    return f"{suite}.py::{name}" + (f"[{variant}]" if variant else "")


def _read_details(path: Path, suite: str) -> Iterator[tuple[str, tuple[float, str]]]:
    """Yield the times and messages, which the stock parser does not keep."""
    for case in ElementTree.parse(path).iter("testcase"):
        notes = (_read_note(each) for each in case if each.tag in (*_OUTCOMES, "rerun"))
        try:
            seconds = float(case.get("time") or 0)
        except ValueError:
            seconds = 0.0
        test_id = _make_test_id(suite, f"{case.get('classname')}.{case.get('name')}")
        yield test_id, (seconds, next(notes, "")[:_MAX_MESSAGE])


def _read_note(element: ElementTree.Element) -> str:
    text = element.get("message") or element.text or ""
    if element.get("type") != "pytest.xfail":
        return text
    return describe_expected_failure(text, has_run=not text.startswith("[NOTRUN]"))


def classify_stock_error(message: str, found: Sequence[Result], failed_files: Set[str], allowed: int) -> Reason:
    """Return the stock step's error with a code. That step raises one kind of exception for all problems.

    The code is FAILURES only if too many tests failed, and the reports have failures for each file that failed.
    """
    failures = [(result.file, result.name) for result in found if result.is_failure]
    counted = {file.removesuffix(".py") for file, _ in failures}
    is_unreadable = any(name.startswith(_UNREADABLE) for _, name in failures)
    only_failures = len(failures) > allowed and failed_files and failed_files <= counted and not is_unreadable
    code = reasons.FAILURES if only_failures else reasons.OTHER
    return Reason(code, f"the stock test step failed: {message.splitlines()[0]}")
