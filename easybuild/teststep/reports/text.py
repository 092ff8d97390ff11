"""Plain-text tables."""

from __future__ import annotations

from collections.abc import Collection, Sequence


def align(rows: Sequence[Sequence[str]], right: Collection[int] = (), indent: str = "  ") -> str:
    """The columns numbered in `right` are aligned to the right. A row may end early."""
    count = max(map(len, rows), default=0)
    # A last cell that is text needs no room of its own, and may be a long message.
    widths = [
        max((len(row[column]) for row in rows if column < len(row) - (column not in right)), default=0)
        for column in range(count)
    ]
    lines = (
        "  ".join(
            (str.rjust if column in right else str.ljust)(cell, widths[column]) for column, cell in enumerate(row)
        )
        for row in rows
    )
    return "\n".join((indent + line).rstrip() for line in lines)
