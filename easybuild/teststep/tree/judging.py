"""From the results of the modules to the verdict and the causes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from easybuild.teststep.journal.verdict import FAILED, INCOMPLETE, PASSED
from easybuild.teststep.reports.text import shorten_list
from easybuild.teststep.results import NOT_RUN
from easybuild.teststep.tree import model
from easybuild.teststep.tree.baseline import Baseline
from easybuild.teststep.tree.joining import FindingGroup, Joiner
from easybuild.teststep.tree.journal import TreeRun
from easybuild.teststep.tree.model import ModuleResult, TreeFinding
from easybuild.teststep.worker.general.model import join_some

_MOST_EVIDENCE = 4
_MOST_OTHERS = 3
_MOST_NAMES = 20


@dataclass(frozen=True)
class TreeCause:
    summary: str
    evidence: Sequence[str]
    advice: str
    # All that fail because of it, and those that are at fault.
    modules: Sequence[str]
    at_fault: Sequence[str]
    # Those of `modules` that did not fail in this way in the baseline. Without a baseline, all.
    new_in: Sequence[str]
    is_of_module_file: bool


class Judgement:
    def __init__(self, run: TreeRun, baseline: Baseline | None) -> None:
        self.run, self.baseline = run, baseline
        self.results = {name: run.results[name] for name in run.header.share if name in run.results}
        failures = {name: self._list_failures(result) for name, result in self.results.items()}
        self.failures = {name: found for name, found in failures.items() if found}
        is_this_node = run.header.host == os.uname().nodename
        self.system_changes = baseline.list_system_changes(self.results, is_this_node) if baseline else []
        joiner = Joiner(self.results, self.failures, run.header.roots, baseline)
        causes = [self._describe(group, joiner.find_culprits(group)) for group in joiner.join()]
        self.causes = sorted(causes, key=lambda cause: not cause.new_in)
        # A library that only its users show to be broken has failed too.
        self.failing = {name for cause in causes for name in cause.modules}
        self.verdicts = {name: self._judge_module(name) for name in run.header.share}

    @property
    def newly_failing(self) -> list[str]:
        return sorted({name for cause in self.causes for name in cause.new_in})

    @property
    def unchecked(self) -> list[str]:
        return [name for name in self.verdicts if name not in self.results or self.results[name].is_unfinished]

    @property
    def verdict(self) -> str:
        return FAILED if self.newly_failing else INCOMPLETE if self.unchecked else PASSED

    @property
    def repaired(self) -> list[str]:
        earlier = self.baseline.modules if self.baseline else {}
        return [name for name, each in earlier.items() if each.verdict == FAILED and self.verdicts.get(name) == PASSED]

    @property
    def removed(self) -> list[str]:
        return [name for name in (self.baseline.modules if self.baseline else ()) if name not in self.run.header.roots]

    def _list_failures(self, result: ModuleResult) -> list[TreeFinding]:
        baseline = self.baseline
        return [each for each in result.findings if not each.is_doubt or (baseline and baseline.confirms(result, each))]

    def _judge_module(self, name: str) -> str:
        if name not in self.results:
            return NOT_RUN
        return FAILED if name in self.failing else INCOMPLETE if self.results[name].is_unfinished else PASSED

    def _describe(self, group: FindingGroup, culprits: Sequence[str]) -> TreeCause:
        own = sorted(group.own, key=lambda each: (each[0] not in culprits, each[1] not in group.leading))
        first, summary = group.leading[0], group.summary
        lines = dict.fromkeys(line for name, each in own if name == own[0][0] for line in each.evidence)
        others = (each.summary for name, each in (*own, *group.effects) if name in culprits and self._adds(group, each))
        also = [f"Also: {each}" for each in dict.fromkeys(others) if each != summary]
        opening = " ".join([_describe_reach(group, culprits), *self._compare_library(group, culprits)])
        if len(group.names) > _MOST_OTHERS:
            also.insert(0, f"The others: {', '.join(shorten_list(group.names[_MOST_OTHERS:], _MOST_NAMES))}.")
        evidence = [opening, *list(lines)[:_MOST_EVIDENCE], *also[:_MOST_OTHERS], *self._name_changes(group, culprits)]
        baseline, pairs = self.baseline, (*group.own, *group.effects)
        new_in = {name for name, each in pairs if not (baseline and baseline.has_failure(name, each))}
        modules = sorted({*group.modules, *(name for name in culprits if name in self.results)})
        if new_in:
            earlier = baseline.modules if baseline else {}
            new_in.update(name for name in modules if name not in earlier or earlier[name].verdict != FAILED)
        return TreeCause(summary, evidence, first.advice, modules, culprits, sorted(new_in), first.is_of_module_file)

    @staticmethod
    def _adds(group: FindingGroup, finding: TreeFinding) -> bool:
        """Return True if the summary of the cause does not cover a finding."""
        return finding not in group.leading and (finding.kind in model.ABSENCES or finding.kind == model.UNEXPLAINED)

    def _compare_library(self, group: FindingGroup, culprits: Sequence[str]) -> Iterator[str]:
        if self.baseline and group.leading[0].kind == model.ABSENT_LIBRARY:
            paths = (self.baseline.locate_library(name, [*culprits, *group.modules]) for name in group.names)
            if folders := list(dict.fromkeys(os.path.dirname(path) for path in paths if path)):
                yield f"{'They were' if group.names[1:] else 'It was'} in {join_some(folders)} in the baseline."

    def _name_changes(self, group: FindingGroup, culprits: Sequence[str]) -> Iterator[str]:
        """Yield the changed system files that the modules at fault use, unless the cause is clearly another."""
        if group.leading[0].kind in (*model.ABSENCES, model.NOT_LOADED, model.NO_FOLDER):
            return
        used = (each for each in self.system_changes if not set(culprits).isdisjoint(each["modules"]))
        # A file that few modules use says most.
        paths = [each["path"] for each in sorted(used, key=lambda each: len(each["modules"]))]
        if paths:
            yield f"Of the system's files that it uses, these differ from the baseline: {join_some(paths)}."


def _describe_reach(group: FindingGroup, culprits: Sequence[str]) -> str:
    first, names = group.leading[0], join_some(culprits)
    others = [name for name in group.modules if name not in culprits]
    count = f"{len(others):,} other{'s' if others[1:] else ''}"
    pronoun = "them" if culprits[1:] else "it"
    is_needed = not first.provider or any(each.is_of_system for _, each in group.own)
    if first.kind in (model.ABSENT_LIBRARY, model.ABSENT_INTERPRETER) and is_needed:
        return f"Needed by {names}" + (f", and through {pronoun} by {count}." if others else ".")
    return f"At fault: {names}." + (
        f" Through {pronoun}, {join_some(others)} fail{'' if others[1:] else 's'}." if others else ""
    )
