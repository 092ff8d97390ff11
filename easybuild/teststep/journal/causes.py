"""The causes of a run's failures, as they are stored and reported. Each failure has exactly one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from easybuild.teststep.journal.results import Result, split_id
from easybuild.teststep.planning.selection import COMMANDS

UNKNOWN = "Cause unknown"
_WRONG_NUMBERS = re.compile(
    r"elements are wrong|is scaled by|are not (close|equal)|Mismatched elements|Jacobian|\bapprox\b|allclose| ± "
    r"|[Nn]ot (almost )?equal to|^(AssertionError: )?assert [-\[(]*\d[^'\"\n]* [<>=]=? ",
    re.MULTILINE,
)
_VARYING = re.compile(r"(?:/[\w.+-]+){2,}|0x[0-9a-f]+|(?<![A-Za-z_0-9])[-+]?[0-9][0-9.]*(?:e[-+]?[0-9]+)?")
_WRONG = "wrong results"
_ADVICE = "read the log of one of these tests; `triage` tells whether another installation fails them too."
_NO_CLUE = {"test", "tests", "Test", "py"}


@dataclass(frozen=True)
class Cause:
    summary: str
    evidence: tuple[str, ...] = ()
    advice: str = ""
    tests: tuple[str, ...] = ()

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Cause:
        evidence, tests = (tuple(map(str, stored[key])) for key in ("evidence", "tests"))
        return cls(str(stored["summary"]), evidence, str(stored["advice"]), tests)

    @property
    def is_known(self) -> bool:
        return not self.summary.startswith(UNKNOWN)


def first_line(result: Result) -> str:
    return next(filter(None, map(str.strip, result.message.splitlines())), result.outcome)[:160]


def gist(result: Result) -> str:
    """The message's first line, without the numbers and paths that vary between failures of one cause.

    It is for grouping results. To show them, use `describe_alike`.
    """
    first = next(filter(None, map(str.strip, result.message.splitlines())), result.outcome)
    return _VARYING.sub("#", first)[:160]


def describe_alike(found: Sequence[Result]) -> str:
    """Return the first line of one of these results, and say if others differ from it."""
    line = first_line(found[0])
    return line if all(first_line(each) == line for each in found) else f"{line} (and similar)"


def has_wrong_numbers(result: Result) -> bool:
    return bool(_WRONG_NUMBERS.search(result.message))


def completed(causes: Iterable[Cause], failures: Sequence[Result]) -> list[Cause]:
    """Keep of the causes what explains these failures, join equal ones, and add the rest. The largest come first."""
    left = {failure.id: failure for failure in failures}
    joined: dict[str, Cause] = {}
    # A later diagnosis, or another shard's, may know what an earlier one did not.
    for cause in sorted(causes, key=lambda cause: not cause.is_known):
        if tests := tuple(test for test in cause.tests if left.pop(test, None)):
            first = joined.get(cause.summary, replace(cause, tests=()))
            joined[cause.summary] = replace(first, tests=first.tests + tests)
    found = [*joined.values(), *map(unknown_cause, alike(left.values()))]
    return sorted(found, key=lambda cause: -len(cause.tests))


def alike(failures: Iterable[Result]) -> list[list[Result]]:
    groups: dict[str, list[Result]] = {}
    for failure in failures:
        groups.setdefault(_symptom(failure), []).append(failure)
    return list(groups.values())


def unknown_cause(failures: Sequence[Result], evidence: Sequence[str] = ()) -> Cause:
    """Say what failures that are alike have in common, and no more."""
    first = failures[0]
    what = _WRONG if has_wrong_numbers(first) else describe_alike(failures)
    return Cause(
        f"{UNKNOWN}: {what}, in {_shared_place(failures)}",
        tuple(evidence),
        "read the log." if first.id.startswith(f"{COMMANDS}/") else _ADVICE,
        tuple(each.id for each in failures),
    )


def _symptom(failure: Result) -> str:
    return _WRONG if has_wrong_numbers(failure) else gist(failure)


def _shared_place(failures: Sequence[Result]) -> str:
    if len(failures) == 1:
        return failures[0].id
    files = list(dict.fromkeys(split_id(each.id)[0] for each in failures))
    place = files[0] if len(files) == 1 else f"{len(files)} files"
    names = [re.findall(r"[A-Za-z][A-Za-z0-9]*", split_id(each.id)[1]) for each in failures]
    shared = set(names[0]).intersection(*names) - _NO_CLUE
    words = [word for word in dict.fromkeys(names[0]) if word in shared]
    return f"{place}, in tests whose names have {', '.join(words)}" if words else place


def headline(causes: Sequence[Cause]) -> str:
    """Say how many failures are explained, and by how many causes."""
    known = [cause for cause in causes if cause.is_known]
    explained, total = (sum(len(cause.tests) for cause in each) for each in (known, causes))
    everything = "the failure" if total == 1 else f"all {total} failures"
    if not known:
        return f"No cause is known for {everything.replace('all', 'the')}"
    subject = "1 cause explains" if len(known) == 1 else f"{len(known)} causes explain"
    return f"{subject} {everything if explained == total else f'{explained} of {total} failures'}"
