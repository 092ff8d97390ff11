"""Turns suspects and the results of experiments into causes."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator, Sequence

from easybuild.teststep.causes.origins import Origins
from easybuild.teststep.causes.suspects import MEASURED, PROVEN, RECOGNISED, UNEXPLAINED, Suspect
from easybuild.teststep.causes.trials import UNCHANGED
from easybuild.teststep.journal.entries import Cause
from easybuild.teststep.lists.knowledge import Experiment
from easybuild.teststep.messages import has_wrong_numbers
from easybuild.teststep.reports.causes import build_unknown_cause, group_similar
from easybuild.teststep.reports.text import shorten_list

_OTHERS_SHOWN, _LONGEST_ERROR = 4, 200


def derive_causes(suspects: Sequence[Suspect], origins: Origins, package: str) -> list[Cause]:
    """Return one cause for the suspects that the same change fixes. Group the unexplained ones by similarity."""
    groups: dict[object, list[Suspect]] = {}
    unexplained = []
    for suspect in sorted(suspects, key=lambda each: (each.standing, each.rank, -len(each.symptoms))):
        if fix := _get_fix(suspect):
            groups.setdefault(fix.change, []).append(suspect)
        elif suspect.standing == UNEXPLAINED:
            unexplained.append(suspect)
        else:
            groups[id(suspect)] = [suspect]
    known = [_build_cause(group, origins) for group in groups.values()]
    return [*known, *_build_unknown_causes(unexplained, origins, package)]


def _get_fix(suspect: Suspect) -> Experiment | None:
    return None if suspect.fixed_by is UNCHANGED else suspect.fixed_by


def _build_cause(group: Sequence[Suspect], origins: Origins) -> Cause:
    first, fix = group[0], _get_fix(group[0])
    summary, advice, evidence = first.summary, first.advice, list(first.evidence)
    failure = first.symptoms[0].result
    if first.standing == UNEXPLAINED and not has_wrong_numbers(failure):
        # The change that fixes an error may not be its real cause, so show the error too.
        evidence += [line[:_LONGEST_ERROR] for line in failure.message.strip().splitlines()[:1]]
    if fix:
        evidence += [*origins.describe(fix.shows), f"They pass {fix.change}."]
    if fix and first.standing != PROVEN:
        # A signature only says what is wrong. A removal that fixes the failure says why, so it comes first.
        is_the_root = first.standing == UNEXPLAINED or (first.standing == RECOGNISED and fix.is_removal)
        summary = " ".join(filter(None, [fix.summary, summary] if is_the_root else [summary, fix.summary]))
        advice = fix.advice if is_the_root or first.standing == MEASURED else advice
    evidence += shorten_list([f"Also: {each.summary}" for each in group[1:] if each.summary], _OTHERS_SHOWN)
    tests = tuple(symptom.result.id for suspect in group for symptom in suspect.symptoms)
    return Cause(summary, tuple(dict.fromkeys(evidence)), advice, tests)


def _build_unknown_causes(suspects: Sequence[Suspect], origins: Origins, package: str) -> Iterator[Cause]:
    members = {each.result.id: (each, suspect) for suspect in suspects for each in suspect.symptoms}
    for failures in group_similar(symptom.result for symptom, _ in members.values()):
        symptoms, own = zip(*(members[each.id] for each in failures))
        frames = [each.last_frame for each in symptoms if not has_wrong_numbers(each.result)]
        evidence = []
        if frames and (ends_in := origins.find_package_of_file(frame := statistics.mode(frames))):
            evidence.append(f"The traceback ends in {ends_in.title}, in {frame.rpartition('-packages/')[2]}.")
            if ends_in.name != package:
                evidence += origins.describe([f"{re.escape(ends_in.name)}$"])
        if all(suspect.fixed_by is UNCHANGED for suspect in own):
            evidence.append(
                "Run again alone, they do not always fail: they depend on timing, or on the tests before them."
            )
        elif changes := [each.change for each in own[0].tried if all(each in other.tried for other in own)]:
            evidence.append(f"They still fail {'; '.join(changes)}.")
        yield build_unknown_cause(failures, evidence)
