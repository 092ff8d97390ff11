"""Causes as lines of text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from easybuild.teststep.journal.causes import Cause, headline

_SHOWN = 8


def describe_causes(causes: Sequence[Cause]) -> list[str]:
    if not causes:
        return []
    lines = [headline(causes)]
    for cause in causes[:_SHOWN]:
        count = f" [{len(cause.tests)} failure(s)]" if len(causes) > 1 else ""
        lines += [cause.summary + count, *(f"  {line}" for line in details_of(cause))]
    return [*lines, *[f"... and {len(causes) - _SHOWN} more causes, in the report"] * (len(causes) > _SHOWN)]


def details_of(cause: Cause) -> Iterator[str]:
    yield from cause.evidence
    if cause.advice:
        yield f"Next: {cause.advice}"
