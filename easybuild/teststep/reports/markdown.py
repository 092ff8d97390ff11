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


def escape(text: str) -> str:
    """Return the text on one line, with each word as code that Markdown or GitHub would act on."""
    return " ".join(_escape_word(word, is_first=number == 0) for number, word in enumerate(text.split()))


def escape_around_code(text: str) -> str:
    """Return the same as `escape`, for a sentence that has code spans of its own."""
    words = _CODE_OR_WORD.finditer(" ".join(text.split()))
    return " ".join(word["code"] or _escape_word(word[0], is_first=word.start() == 0) for word in words)


def escape_cell(text: str) -> str:
    return escape(text).replace("|", "\\|")


def format_code(text: str) -> str:
    """Return the text as a code span on one line."""
    shown = _escape_unprintable(" ".join(text.split()))
    quote = "`" * (_count_backticks(shown) + 1)
    return f"{quote} {shown} {quote}" if "`" in shown or not shown else f"{quote}{shown}{quote}"


def format_block(text: str) -> str:
    """Return the text as a code block."""
    fence = "`" * max(3, _count_backticks(text) + 1)
    return f"{fence}\n{_escape_unprintable(text.strip())}\n{fence}"


def _escape_word(word: str, is_first: bool) -> str:
    is_active = _ACTIVE.search(word) or not word.isprintable() or (is_first and _LIST_MARKER.fullmatch(word))
    return format_code(word) if is_active else word


def _count_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _escape_unprintable(text: str) -> str:
    return "".join(char if char.isprintable() or char.isspace() else ascii(char)[1:-1] for char in text)
