"""Groups failures by cause, and describes the causes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from easybuild.teststep.journal.entries import UNKNOWN, Cause
from easybuild.teststep.messages import describe_alike, has_wrong_numbers, normalise_message
from easybuild.teststep.results import COMMANDS, Result

_WRONG = "wrong results"
_ADVICE = "read the log of one of these tests; `triage` tells whether another installation fails them too."
_OF_BUILD_TOOL = re.compile(r"ctest|meson|(?:.*/)?Makefile")
_NO_CLUE = {"test", "tests", "Test", "py", "sh"}
_SHOWN = 8


def complete_causes(causes: Iterable[Cause], failures: Sequence[Result]) -> list[Cause]:
    """Return causes for exactly these failures, the largest first. Join equal causes, and add unknown ones."""
    left = {failure.id: failure for failure in failures}
    joined: dict[str, Cause] = {}
    # A later diagnosis, or another shard's, may know what an earlier one did not.
    for cause in sorted(causes, key=lambda cause: not cause.is_known):
        if tests := tuple(test for test in cause.tests if left.pop(test, None)):
            first = joined.get(cause.summary, replace(cause, tests=()))
            joined[cause.summary] = replace(first, tests=first.tests + tests)
    found = [*joined.values(), *map(build_unknown_cause, group_similar(left.values()))]
    return sorted(found, key=lambda cause: -len(cause.tests))


def group_similar(failures: Iterable[Result]) -> list[list[Result]]:
    groups: dict[str, list[Result]] = {}
    for failure in failures:
        groups.setdefault(_WRONG if has_wrong_numbers(failure) else normalise_message(failure), []).append(failure)
    return list(groups.values())


def is_of_build_tool(result: Result) -> bool:
    return bool(_OF_BUILD_TOOL.fullmatch(result.file))


def build_unknown_cause(failures: Sequence[Result], evidence: Sequence[str] = ()) -> Cause:
    """Return a cause that only says what similar failures have in common."""
    first = failures[0]
    what = _WRONG if has_wrong_numbers(first) else describe_alike(failures)
    # `triage` compares installations. It cannot run commands, or the tests of another build folder.
    can_triage = not first.id.startswith(f"{COMMANDS}/") and not is_of_build_tool(first)
    return Cause(
        f"{UNKNOWN}: {what}, in {_describe_shared_place(failures)}",
        tuple(evidence),
        _ADVICE if can_triage else "read the log.",
        tuple(each.id for each in failures),
    )


def _describe_shared_place(failures: Sequence[Result]) -> str:
    if len(failures) == 1:
        return failures[0].id
    files = list(dict.fromkeys(each.file for each in failures))
    place = files[0] if len(files) == 1 else f"{len(files)} files"
    if failures[0].is_outside_tests and len({each.name for each in failures}) == 1:
        return f"{place}, at {failures[0].name.strip('<>')}"
    names = [re.findall(r"[A-Za-z][A-Za-z0-9]*", each.name) for each in failures]
    shared = set(names[0]).intersection(*names) - _NO_CLUE
    words = [word for word in dict.fromkeys(names[0]) if word in shared]
    return f"{place}, in tests whose names have {', '.join(words)}" if words else place


def format_headline(causes: Sequence[Cause]) -> str:
    """Return a line that says how many failures are explained, and by how many causes."""
    known = [cause for cause in causes if cause.is_known]
    explained, total = (sum(len(cause.tests) for cause in each) for each in (known, causes))
    everything = "the failure" if total == 1 else f"all {total} failures"
    if not known:
        return f"No cause is known for {everything.replace('all', 'the')}"
    subject = "1 cause explains" if len(known) == 1 else f"{len(known)} causes explain"
    return f"{subject} {everything if explained == total else f'{explained} of {total} failures'}"


def describe_causes(causes: Sequence[Cause]) -> list[str]:
    if not causes:
        return []
    lines = [format_headline(causes)]
    for cause in causes[:_SHOWN]:
        count = f" [{len(cause.tests)} failure(s)]" if len(causes) > 1 else ""
        lines += [cause.summary + count, *(f"  {line}" for line in list_details(cause))]
    if causes[_SHOWN:]:
        lines.append(f"... and {len(causes) - _SHOWN} more causes, in the report")
    return lines


def list_details(cause: Cause) -> Iterator[str]:
    yield from cause.evidence
    if cause.advice:
        yield f"Next: {cause.advice}"
