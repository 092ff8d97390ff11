"""Joins the findings of all modules by their cause, and finds the lowest modules that are at fault."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from easybuild.teststep.tree import model
from easybuild.teststep.tree.baseline import Baseline
from easybuild.teststep.tree.blame import name_stem
from easybuild.teststep.tree.model import ModuleResult, TreeFinding
from easybuild.teststep.worker.general.model import join_some


@dataclass(eq=False)
class FindingGroup:
    """One cause. Each entry is the name of a module with one of its findings."""

    # The findings that describe the cause, and those that are only its effects.
    own: list[tuple[str, TreeFinding]] = field(default_factory=list)
    effects: list[tuple[str, TreeFinding]] = field(default_factory=list)

    @property
    def modules(self) -> list[str]:
        return sorted({name for name, _ in (*self.own, *self.effects)})

    @property
    def leading(self) -> list[TreeFinding]:
        """The findings of the most telling kind. A library is named best by a file that needs it."""
        kinds = [each.kind for _, each in self.own]
        kind = next((each for each in model.ABSENCES if each in kinds), kinds[0])
        return sorted((each for _, each in self.own if each.kind == kind), key=lambda each: not each.blamed)

    @property
    def names(self) -> list[str]:
        named = [each for each in self.leading if each.plural]
        if named and named[0].kind == model.ABSENT_LIBRARY:
            stems: dict[str, str] = {}
            for each in sorted(named, key=lambda each: (not each.blamed, not each.evidence)):
                stems.setdefault(name_stem(each.name) or each.name, each.name)
            return sorted(stems.values())
        return list(dict.fromkeys(name for each in named for name in each.name.split(", ")))

    @property
    def summary(self) -> str:
        named = [each for each in self.leading if each.plural]
        if len(self.names) > 1:
            return named[0].plural.replace("{}", join_some(self.names))
        return next((each for each in named if each.name in self.names), self.leading[0]).summary


class Joiner:
    def __init__(
        self,
        results: Mapping[str, ModuleResult],
        failures: Mapping[str, Sequence[TreeFinding]],
        roots: Mapping[str, str],
        baseline: Baseline | None,
    ) -> None:
        self._results, self._failures, self._roots, self._baseline = results, failures, roots, baseline
        self._groups: dict[tuple[str, str], FindingGroup] = {}
        # By module: its findings that are no effect of another, each with its group.
        self._placed: dict[str, list[tuple[TreeFinding, FindingGroup]]] = {}

    def join(self) -> list[FindingGroup]:
        # A module has more dependencies than any of those has, so they come first.
        for name in sorted(self._failures, key=lambda name: (len(self._results[name].dependencies), name)):
            # What was read from files comes first, since it explains what was seen in output.
            for finding in sorted(
                self._failures[name], key=lambda each: (bool(each.output), each.kind == model.ABSENT_LIBRARY)
            ):
                self._place(name, finding)
        groups = _merge_groups(_merge_groups(self._groups.values(), self._identify_loss), lambda group: group.summary)
        return sorted(groups, key=lambda group: (-len(group.modules), group.summary))

    def _identify_loss(self, group: FindingGroup) -> Hashable:
        """Return one key for libraries that the same modules lack, as when one package of the system had them all."""
        is_library = group.leading[0].kind == model.ABSENT_LIBRARY
        return (*self.find_culprits(group), "", *group.modules) if is_library else group

    def find_culprits(self, group: FindingGroup) -> list[str]:
        """Return the modules at fault, those with the fewest dependencies first."""
        named = {
            each for _, finding in group.own for each in ([finding.provider] if finding.provider else finding.blamed)
        }
        unnamed = {name for name, finding in group.own if not finding.provider and not finding.blamed}
        known = named | unnamed
        lowest = {name for name in unnamed if known.isdisjoint(self._results[name].dependencies)}
        return sorted(named | lowest or unnamed)

    def _place(self, name: str, finding: TreeFinding) -> None:
        if finding.kind == model.ABSENT_LIBRARY and not finding.provider:
            finding = replace(finding, provider=self._find_provider(name, finding))
        if group := self._find_explanation(name, finding):
            group.effects.append((name, finding))
            return
        if finding.kind in model.ABSENCES:
            key = ("lacks", finding.provider) if finding.provider else ("", finding.summary)
        else:
            key = ("", finding.plural or finding.summary)
        group = self._groups.setdefault(key, FindingGroup())
        group.own.append((name, finding))
        self._placed.setdefault(name, []).append((finding, group))

    def _list_candidates(self, name: str) -> Iterator[tuple[str, TreeFinding, FindingGroup]]:
        """Yield what is wrong with a module's dependencies, and then with the module itself."""
        for other in (*self._results[name].dependencies, name):
            yield from ((other, finding, group) for finding, group in self._placed.get(other, ()))

    def _find_provider(self, name: str, finding: TreeFinding) -> str:
        """Return the module that has lost a library, by its own check or by the baseline."""
        if finding.is_replaced:
            return ""
        stem = name_stem(finding.name)
        for other in (*self._results[name].dependencies, name):
            own = (each for each in self._failures.get(other, ()) if each.provider == other and not each.blamed)
            if any(each.kind == model.ABSENT_LIBRARY and name_stem(each.name) == stem for each in own):
                return other
        if not self._baseline:
            return ""
        path = self._baseline.locate_library(finding.name, [*finding.blamed, name])
        loaded = (*self._results[name].dependencies, name)
        return next((each for each in loaded if path.startswith(f"{self._roots.get(each) or '?'}/")), "")

    def _find_explanation(self, name: str, finding: TreeFinding) -> FindingGroup | None:
        candidates = list(self._list_candidates(name))
        is_vague = finding.kind == model.UNEXPLAINED
        for other, earlier, group in candidates:
            if finding.kind == earlier.kind == model.NOT_LOADED and finding.blamed in ([name], [other]):
                return group
            is_gone = earlier.kind == model.NO_FOLDER and other != name and finding.kind != model.NO_FOLDER
            if is_gone and (finding.provider == other or (not finding.provider and self._may_be_absence(finding))):
                return group
        if finding.output:
            for other, earlier, group in candidates:
                # Two commands of one module that print the same have one cause too.
                if earlier.clue and re.search(earlier.clue, finding.output, re.M):
                    return group
                if is_vague and other != name and f"{self._roots.get(other) or '?'}/" in finding.output:
                    return group
        # A failed command says less than anything else that is known about its module.
        return next((group for other, _, group in candidates if other == name), None) if is_vague else None

    @staticmethod
    def _may_be_absence(finding: TreeFinding) -> bool:
        return finding.kind in (model.ABSENT_LIBRARY, model.ABSENT_INTERPRETER) or bool(finding.output)


def _merge_groups(groups: Iterable[FindingGroup], key: Callable[[FindingGroup], Hashable]) -> list[FindingGroup]:
    merged: dict[Hashable, FindingGroup] = {}
    for group in groups:
        joined = merged.setdefault(key(group), FindingGroup())
        joined.own += group.own
        joined.effects += group.effects
    return list(merged.values())
