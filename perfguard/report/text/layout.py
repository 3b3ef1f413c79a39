"""Aligned columns, and the last step before text reaches a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from perfguard.report.wording import cells

GAP = "  "
_WORKFLOW_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=\[)", re.MULTILINE)


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cells, column)) for column in zip(*rows, strict=True)]


def columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Lay out a header and its rows; ``align`` has ``<`` or ``>`` a column. Columns with only a header go."""
    widths = column_widths(rows)
    used = [index for index in range(len(align)) if any(row[index] for row in rows[1:])]

    def padded(text: str, index: int) -> str:
        padding = " " * (widths[index] - cells(text))
        return text + padding if align[index] == "<" else padding + text

    return [GAP.join(padded(row[index], index) for index in used).rstrip() for row in rows]


def finished(lines: Iterable[str]) -> str:
    """Join lines, breaking up what a CI runner that reads the log would take for a command."""
    return _WORKFLOW_COMMAND.sub(r"\g<0>\\", "\n".join(lines).strip("\n"))
