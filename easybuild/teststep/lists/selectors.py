"""Selectors: `file`, `file::Class` or `file::Class::test`, with `*` and `?` as the only wildcards."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from easybuild.teststep.errors import InputError

# Stands for the files that the software's own runner would select.
DEFAULT_SELECTION = "@default"
_MAX_LENGTH = 2000


def _compile(patterns: Iterable[str]) -> re.Pattern[str]:
    # Brackets are part of the names of parametrised tests.
    return re.compile("|".join(fnmatch.translate(pattern.replace("[", "[[]")) for pattern in patterns))


def _has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _name_pattern(name: str) -> re.Pattern[str]:
    """Match the test itself, its parametrised forms, and the tests of a class. The class may be left out."""
    stems = [name] if "::" in name else [name, f"*::{name}"]
    return _compile(stem + ending for stem in stems for ending in ("", "::*", "[*"))


@dataclass(frozen=True)
class Selector:
    text: str
    file: str
    name: str = ""
    origin: str = ""

    @classmethod
    def parse(cls, typed: str, origin: str = "") -> Selector:
        text = typed.strip()
        if len(text) > _MAX_LENGTH:
            raise InputError(f"A test name has {len(text)} characters. Keep it under {_MAX_LENGTH}.")
        file, _, name = map(str.strip, text.partition("::"))
        file = re.sub(r"^(?:\./)*(?:test/)?", "", file.replace("\\", "/"))
        file = re.sub(r"\.py$", "", file, flags=re.IGNORECASE)
        if not file:
            raise InputError(f"'{text}' names no file. Write file, file::Class or file::Class::test.")
        return cls(text, file + "*" if file.endswith("/") else file, re.sub(r"\s*::\s*", "::", name), origin)

    @property
    def names_one_file(self) -> bool:
        return not _has_wildcard(self.file)

    @property
    def last_name(self) -> str:
        """The test or class that it names, without parameters."""
        return self.name.partition("[")[0].rpartition("::")[2]

    @cached_property
    def _file_pattern(self) -> re.Pattern[str]:
        return _compile([self.file])

    @cached_property
    def _name_pattern(self) -> re.Pattern[str]:
        return _name_pattern(self.name or self.text)

    def matches_file(self, file: str) -> bool:
        stem = file.removesuffix(".py")
        return stem.lower() == self.file.lower() if self.names_one_file else bool(self._file_pattern.match(stem))

    def matches_name(self, name: str) -> bool:
        return not self.name or bool(self._name_pattern.match(name))

    def covers_file(self, file: str) -> bool:
        return not self.name and self.matches_file(file)

    def covers(self, file: str, name: str) -> bool:
        """Whether it excludes or excuses a test. There a pattern without `::` may also stand for a test's name."""
        if self.matches_file(file):
            return self.matches_name(name)
        return not self.name and bool(self._name_pattern.match(name))


class NameIndex:
    """The tests of one file. Exact names are looked up, so that a pasted list of thousands stays quick."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)

    @cached_property
    def _by_exact_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self.names:
            parts = name.partition("[")[0].split("::")
            prefixes = ("::".join(parts[:length]) for length in range(1, len(parts) + 1))
            for key in {name, name.rpartition("::")[2], *parts, *prefixes}:
                index.setdefault(key, []).append(name)
        return index

    def select(self, selector: Selector) -> list[str]:
        if not selector.name:
            return self.names
        if _has_wildcard(selector.name):
            return list(filter(selector.matches_name, self.names))
        return self._by_exact_name.get(selector.name, [])


def excluded_names(exclusions: Iterable[Selector], file: str, index: NameIndex) -> dict[Selector, list[str]]:
    """What each exclusion covers in one file."""
    return {
        selector: index.select(selector if selector.matches_file(file) else Selector("", file, selector.text))
        for selector in exclusions
        if not selector.name or selector.matches_file(file)
    }
