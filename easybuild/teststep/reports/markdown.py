"""Puts text from tests and reports into Markdown, where it must not format, link or mention anything.

GitHub finds mentions, references and emoji after it has removed backslashes, so only code is safe from them.
"""

from __future__ import annotations

import re

_ACTIVE = re.compile(
    r"[\\`*~<>\[\]|&@#$]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # An underscore inside a word is no emphasis.
    r"|:\S|www\.|GH-\d",
    re.IGNORECASE,
)
_LIST_MARKER = re.compile(r"[-+=]+|\d+[.)]")
_CODE_OR_WORD = re.compile(r"(?P<code>`[^`]+`[.,;:]?(?!\S))|\S+")


def plain(text: str) -> str:
    """Return the text on one line, with each word as code that Markdown or GitHub would act on."""
    return " ".join(_word(word, is_first=number == 0) for number, word in enumerate(text.split()))


def plain_with_code(text: str) -> str:
    """Like `plain`, for a sentence that has code spans of its own."""
    words = _CODE_OR_WORD.finditer(" ".join(text.split()))
    return " ".join(word["code"] or _word(word[0], is_first=word.start() == 0) for word in words)


def table_cell(text: str) -> str:
    return plain(text).replace("|", "\\|")


def code(text: str) -> str:
    """Return the text as a code span on one line."""
    shown = _escape_unprintable(" ".join(text.split()))
    quote = "`" * (_longest_backticks(shown) + 1)
    return f"{quote} {shown} {quote}" if "`" in shown or not shown else f"{quote}{shown}{quote}"


def fenced(text: str) -> str:
    """Return the text as a code block."""
    fence = "`" * max(3, _longest_backticks(text) + 1)
    return f"{fence}\n{_escape_unprintable(text.strip())}\n{fence}"


def _word(word: str, is_first: bool) -> str:
    is_active = _ACTIVE.search(word) or not word.isprintable() or (is_first and _LIST_MARKER.fullmatch(word))
    return code(word) if is_active else word


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _escape_unprintable(text: str) -> str:
    return "".join(char if char.isprintable() or char.isspace() else ascii(char)[1:-1] for char in text)
