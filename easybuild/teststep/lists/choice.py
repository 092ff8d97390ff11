"""What one group of a list selects of one file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field

from easybuild.teststep.lists.model import Group
from easybuild.teststep.lists.selectors import Selector, SelectorSet
from easybuild.teststep.results import Kind

# Passes test names through, and raises PlanningStopped when the run has to end.
Watch = Callable[[Iterable[str]], Iterable[str]]


@dataclass(frozen=True)
class FileChoice:
    group: Group
    file: str
    # True if the group selects all tests of the file, apart from its exclusions.
    is_whole: bool
    # The file parts of the selectors that match the file.
    parts: Set[str]
    # All selectors of the group, and the exclusions of the list and of the group.
    selectors: SelectorSet
    exclusions: Sequence[SelectorSet]
    # A cache, because each name is checked several times.
    _is_selected: dict[str, bool] = field(default_factory=dict)

    def select(self, names: Collection[str], watch: Watch) -> list[str]:
        """Return the selected names in order. A placeholder is always selected: its driver applies the selectors."""
        exclusions = [(each, each.files.matching(self.file)) for each in self.exclusions if each.selectors]
        if self.is_whole and not exclusions:
            return list(names)
        for name in watch([name for name in names if name not in self._is_selected]):
            is_named = self.is_whole or any(self.selectors.match_name(self.parts, name))
            is_wanted = is_named and not any(any(each.match_test(parts, name)) for each, parts in exclusions)
            self._is_selected[name] = is_wanted or Kind.of(name) is Kind.PLACEHOLDER
        return [name for name in names if self._is_selected[name]]

    def find_selectors(self) -> list[Selector]:
        return [selector for selector in self.group.tests if selector.file in self.parts]

    def find_plain_exclusions(self) -> list[Selector]:
        """Return the exclusions of tests in the file that have no wildcard, which another runner can apply."""
        return [
            selector
            for each in self.exclusions
            for selector in each.selectors
            if selector.file in each.files.matching(self.file) and selector.last_name.isidentifier()
        ]
