"""What differs between two runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from easybuild.teststep import results
from easybuild.teststep.reports.content import flatten_facts
from easybuild.teststep.results import Result

FAILING, PASSING, SKIPPED, GONE = "Newly failing", "Newly passing", "Newly skipped", "Gone"
NOT_RUN, NEW, SLOWER = "No longer run to their end", "New", "Much slower"
KINDS = (FAILING, PASSING, SKIPPED, GONE, NOT_RUN, SLOWER, NEW)
# Both limits must be exceeded: short tests vary by more than this factor on a busy machine.
SLOWER_FACTOR, SLOWER_SECONDS = 2.0, 1.0
_BAD = (*results.FAILURES, results.KNOWN_FAILURE)
_GOOD = (results.PASSED, results.FLAKY)

Change = tuple["Result | None", "Result | None"]


def find_changed_tests(before: Mapping[str, Result], after: Mapping[str, Result]) -> dict[str, list[Change]]:
    # If a file was never listed, none of its tests has run.
    unreached = {test_id.partition("::")[0] for test_id, test in after.items() if test.outcome == results.NOT_RUN}
    changes: dict[str, list[Change]] = {kind: [] for kind in KINDS}
    for test_id in sorted({*before, *after}):
        old, new = before.get(test_id), after.get(test_id)
        if kind := _classify_change(old, new, test_id.partition("::")[0] in unreached):
            changes[kind].append((old, new))
    return changes


def _classify_change(old: Result | None, new: Result | None, file_unreached: bool) -> str | None:
    was, now = old and old.outcome, new and new.outcome
    if now in results.FAILURES and was not in results.FAILURES:
        return FAILING
    # An import or an exit has a result only when it fails.
    if old and "::<" in old.id and now is None and not file_unreached:
        return PASSING if was in _BAD else None
    if old is None or was == results.NOT_RUN:
        return NEW if now not in (None, results.NOT_RUN) and new and "::<" not in new.id else None
    if new is None or now == results.NOT_RUN:
        return NOT_RUN if file_unreached else GONE
    if now == results.KNOWN_FAILURE and was not in _BAD:
        return FAILING
    if now in _GOOD and was not in _GOOD:
        return PASSING
    if now == results.SKIPPED and was != results.SKIPPED:
        return SKIPPED
    is_slower = new.seconds >= max(SLOWER_FACTOR * old.seconds, old.seconds + SLOWER_SECONDS)
    return SLOWER if now in _GOOD and is_slower else None


def find_changed_facts(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Return each fact that differs, with both values. For a long text, return only the lines that differ."""
    old, new = dict(flatten_facts(before)), dict(flatten_facts(after))
    rows = []
    for name in dict.fromkeys([*old, *new]):
        values = [_split_value(side.get(name)) for side in (old, new)]
        if values[0] != values[1]:
            only = [", ".join(each for each in mine if each not in other) for mine, other in (values, values[::-1])]
            rows.append((name, only[0] or "-", only[1] or "-"))
    return rows


def keep_shared_keys(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the descriptions of two easyconfigs with only the keys that both have. An empty one changes nothing.

    `eb` and a stand-alone run record different keys, and None stands for a value that could not be read.
    """
    if not before or not after:
        return [before, after]
    shared = [key for key in before if before[key] is not None and after.get(key) is not None]
    return [{key: each[key] for key in shared} for each in (before, after)]


def _split_value(value: Any) -> list[str]:
    if isinstance(value, str) and "\n" in value:
        return [piece.strip(" -") for line in value.splitlines() for piece in line.split(", ") if piece.strip(" -")]
    if value in (None, "", [], ()):
        return []
    return [", ".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)]
