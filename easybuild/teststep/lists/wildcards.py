"""Patterns with `*` and `?`, and an index that keeps thousands of them as quick as a few."""

from __future__ import annotations

import fnmatch
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

_KEY_LENGTH = 16
# Up to this number, trying each pattern is faster than an index.
_FEW = 4


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


@functools.cache
def compile_pattern(pattern: str) -> re.Pattern[str]:
    # Brackets are part of the names of parametrised tests.
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


class WildcardIndex:
    """Indexes each pattern by its rarest piece of plain text. A text must contain that piece to match."""

    def __init__(self, patterns: Iterable[str]) -> None:
        pieces = {pattern: _cut_pieces(pattern) for pattern in patterns}
        counts = Counter(piece for each in pieces.values() for piece in each)
        by_key: dict[str, list[str]] = {}
        for pattern, each in pieces.items():
            key = min(each, key=lambda piece: (counts[piece], -len(piece)), default="") if len(pieces) > _FEW else ""
            by_key.setdefault(key, []).append(pattern)
        self._always = by_key.pop("", [])
        # The search finds only the longest key at each position, so each key also has the patterns of its prefixes.
        self._under = {
            key: [pattern for end in range(len(key)) for pattern in by_key.get(key[: end + 1], ())] for key in by_key
        }
        self._search = re.compile(f"(?=({_build_tree_pattern(sorted(by_key))}))") if by_key else None

    def find_candidates(self, text: str) -> Iterable[str]:
        """Return every pattern that matches the text or a part of it, and a few that do not."""
        keys = self._search and self._search.findall(text)
        return itertools.chain(self._always, *map(self._under.__getitem__, set(keys))) if keys else self._always


def _cut_pieces(pattern: str) -> list[str]:
    plain = filter(None, re.split("[*?]", pattern))
    return [text[start : start + _KEY_LENGTH] for text in plain for start in range(max(1, len(text) - _KEY_LENGTH + 1))]


def _build_tree_pattern(keys: Sequence[str]) -> str:
    """Return a regular expression for sorted keys, as a tree. A flat one would try every key at every position."""
    branches = [
        re.escape(first) + _build_tree_pattern([key[1:] for key in group]) if first else ""
        for first, group in itertools.groupby(keys, lambda key: key[:1])
    ]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(reversed(branches))})"
