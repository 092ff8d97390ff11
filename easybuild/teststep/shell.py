"""Quotes and joins shell commands."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable

_ENDS_A_COMMAND = re.compile(r"(&&|\|\||[;|&\n])[ \t]*\Z")
_JOINS_COMMANDS = re.compile(r"[;&|\n(]")


def quote_command(words: Iterable[str]) -> str:
    """Return a command as one line of plain ASCII, which no log, locale or terminal alters."""
    return " ".join(map(_quote_word, words))


def _quote_word(word: str) -> str:
    if word.isascii() and word.isprintable():
        return shlex.quote(word)
    named = {"\n": r"\n", "\t": r"\t", "\\": r"\\", "'": r"\'"}
    characters = map(chr, os.fsencode(word))
    return "$'" + "".join(named.get(c) or (c if " " <= c <= "~" else f"\\{ord(c):03o}") for c in characters) + "'"


def add_prefix(prefix: str, command: str) -> str:
    """Return the command after a prefix such as `cd test && ` or `mpirun `, which then applies to all its parts."""
    if not prefix.strip():
        return command
    if not _JOINS_COMMANDS.search(command):
        return f"{prefix} {command}"
    # `eval` keeps the functions and variables that the prefix has set, but a program cannot start it.
    return f"{prefix} {'eval' if _ENDS_A_COMMAND.search(prefix) else 'bash -c'} {shlex.quote(command)}"
