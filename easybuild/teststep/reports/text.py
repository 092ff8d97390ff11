"""Text for a terminal or a batch log."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from contextlib import suppress


def align(rows: Sequence[Sequence[str]], right: Collection[int] = (), indent: str = "  ") -> str:
    """Return rows as a table, with the columns numbered in `right` aligned to the right. A row may end early."""
    widths = [0] * max(map(len, rows), default=0)
    for row in rows:
        for column, cell in enumerate(row):
            # A left-aligned last cell needs no padding, and may be a long message.
            if column in right or column < len(row) - 1:
                widths[column] = max(widths[column], len(cell))
    lines = []
    for row in rows:
        cells = (cell.rjust(widths[n]) if n in right else cell.ljust(widths[n]) for n, cell in enumerate(row))
        lines.append((indent + "  ".join(cells)).rstrip())
    return "\n".join(lines)


def shorten_list(entries: Sequence[str], limit: int, more: str = "... and {} more") -> list[str]:
    """Return the first entries, and one more that counts the rest."""
    return [*entries[:limit], more.format(len(entries) - limit)] if len(entries) > limit else list(entries)


def print_line(text: str) -> None:
    # A closed pipe or a full disk is no reason to lose a run.
    with suppress(OSError):
        print(text, flush=True)


def make_printable(text: str) -> str:
    """Return the text with escapes for what a terminal would act on or cannot show. Tests may print anything."""
    shown = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
    encoding = getattr(sys.stdout, "encoding", None) or "ascii"
    return shown.encode(encoding, "backslashreplace").decode(encoding)
