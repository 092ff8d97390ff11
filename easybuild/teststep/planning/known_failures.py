"""Finds the known failure that excuses a test."""

from __future__ import annotations

from collections.abc import Sequence

from easybuild.teststep.lists.model import KnownFailure
from easybuild.teststep.lists.selectors import SelectorSet


class KnownFailures:
    def __init__(self, entries: Sequence[KnownFailure] = ()) -> None:
        self._entries = entries
        self._position = {entry.test: position for position, entry in reversed(list(enumerate(entries)))}
        self._selectors = SelectorSet(self._position, bare_names=True)

    def find_entry(self, file: str, name: str, only_by_name: bool = False) -> KnownFailure | None:
        """Return the first entry that covers a test. With `only_by_name`, wildcards and whole files do not count."""
        covering = self._selectors.match_test(self._selectors.files.matching(file), name)
        positions = [self._position[each] for each in covering if not only_by_name or each.name == name]
        return self._entries[min(positions)] if positions else None
