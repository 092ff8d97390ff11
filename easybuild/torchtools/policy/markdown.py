"""Formats the policy's decisions as a comment for a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from easybuild.teststep.reports.markdown import escape, escape_around_code, escape_cell, format_code
from easybuild.teststep.reports.text import shorten_list
from easybuild.torchtools.policy.decision import Decision, Rating, combine_answers, has_tested
from easybuild.torchtools.policy.evidence import Evidence
from easybuild.torchtools.policy.thresholds import EXPERIMENTAL, MATURE, SHIPPED_POLICY, Policy

_FAILURES_SHOWN = 60
_FOLDERS = re.compile(r"(?<![\w.])/(?:[^/\s]+/)+")


def render(policy: Policy, decisions: Sequence[Decision], runs: Sequence[Evidence]) -> str:
    blocks = [f"## PyTorch merge policy: {combine_answers(decisions)}"]
    if policy.path != SHIPPED_POLICY:
        blocks.append(f"By the thresholds in {format_code(policy.path.name)}, not the shipped ones.")
    for decision in decisions:
        blocks += _render_section(decision)
    if not decisions:
        first = policy.levels[0]
        missing = f"- a complete `{first.mode}` run of a PyTorch that `eb` installed"
        blocks += [f"Missing for {first.name}:", f"{missing}. Run `eb EASYCONFIG --test-step-mode={first.mode}`"]
    others = [run for run in runs if not any(has_tested(run, each.easyconfig) for each in decisions)]
    if others:
        lines = (f"- {escape(run.name)}: {escape(_explain_unrelated(run, decisions))}" for run in others)
        blocks += ["### Not counted", "\n".join(lines)]
    return "\n\n".join(blocks)


def _render_section(decision: Decision) -> Iterator[str]:
    easyconfig, answer = decision.easyconfig, decision.answer
    yield f"### {format_code(easyconfig.file)} ({escape(easyconfig.digest[:8])}): {answer}"
    if answer == EXPERIMENTAL and not easyconfig.is_experimental:
        yield "Before merging, add `experimental = True` and move it to the experimental folder."
    elif answer == MATURE and easyconfig.is_experimental:
        yield "To promote it, remove `experimental = True` and move it out of the experimental folder."
    for name, lacks in decision.missing.items():
        if lacks and answer != MATURE:
            yield f"Missing for {name}:"
            yield "\n".join(f"- {escape_around_code(lack)}" for lack in lacks)
    if decision.ratings:
        head = ["| Run | Mode | System | Result | Counts for | Remarks |", "|---|---|---|---|---|---|"]
        yield "\n".join([*head, *map(_render_row, decision.ratings)])
    for rating in decision.ratings:
        if rating.run.failures and rating.limits:
            yield from _render_failures(rating)


def _render_row(rating: Rating) -> str:
    run = rating.run
    system = f"{run.processor}, {run.gpu} ({run.generation})" if run.generation else run.processor
    result = f"{len(run.failures)} failure(s)" if run.failures else "no failures"
    remarks = [*rating.shortfalls, *run.remarks]
    counts = rating.level.name if rating.level and not rating.is_blocking else "nothing"
    if run.is_gpu_build and not run.generation and not run.is_broken:
        remarks.insert(0, "a GPU build, tested without a GPU")
        counts += "" if counts == "nothing" else ", as a CPU system only"
    cells = [run.name, run.mode or "other", system, result, counts, "; ".join(remarks)]
    return f"| {' | '.join(map(escape_cell, cells))} |"


def _render_failures(rating: Rating) -> Iterator[str]:
    causes = rating.run.causes[:_FAILURES_SHOWN]
    task = "too many to tolerate" if rating.is_blocking else "record them in an issue"
    yield f"Failures in {escape(rating.run.name)} ({task}):"
    lines = []
    for cause in causes:
        # A public comment should not show the paths of a site or a user.
        lines.append(f"- {escape(_FOLDERS.sub('.../', cause.summary))}")
        tests = shorten_list(list(map(format_code, cause.tests)), _FAILURES_SHOWN // len(causes), "and {} more")
        lines += (f"  - {test}" for test in tests)
    if more := len(rating.run.causes) - len(causes):
        lines.append(f"- and {more} more causes")
    yield "\n".join(lines)


def _explain_unrelated(run: Evidence, decisions: Sequence[Decision]) -> str:
    if run.easyconfig is None:
        return "; ".join(run.flaws)
    is_revision = any(run.easyconfig.file == each.easyconfig.file for each in decisions)
    what = "another revision of" if is_revision else "another easyconfig,"
    return f"the run tested {what} {run.easyconfig.file} ({run.easyconfig.digest[:8]})"
