"""Making other people's text safe to show, and short enough."""

from __future__ import annotations

import math
import unicodedata

from perfguard.model.units import format_quantity

ELLIPSIS = "..."


def plain(text: object) -> str:
    """Return one line, with control characters and lone surrogates spelt out as escapes."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in line)


def plain_lines(text: str) -> list[str]:
    """Return the lines of a message that may have several."""
    return [plain(line.rstrip("\r").expandtabs(4)) for line in text.strip().split("\n")]


def cells(text: str) -> int:
    """Return how many terminal columns a plain text takes: two for a Chinese character."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def shorten(text: object, width: int) -> str:
    """Return plain text within ``width`` columns. The middle goes, since ids and paths differ at their ends."""
    line = plain(text)
    if cells(line) <= width:
        return line
    room = max(width - len(ELLIPSIS), 0)
    head = _start(line, room * 2 // 5)
    return head + ELLIPSIS + _start(line[::-1], room - cells(head))[::-1]


def clip(text: object, width: int) -> str:
    """Return plain text within ``width`` columns, without its end. For sentences."""
    line = plain(text)
    return line if cells(line) <= width else _start(line, width - len(ELLIPSIS)).rstrip() + ELLIPSIS


def _start(text: str, width: int) -> str:
    for index, character in enumerate(text):
        width -= cells(character)
        if width < 0:
            return text[:index]
    return text


def number(value: float | None) -> float | None:
    """Return a plain float, or None for what is absent or not finite. Users' rules may give numpy's."""
    return float(value) if value is not None and math.isfinite(value) else None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def signed(value: float, unit: str | None) -> str:
    """Write a difference: ``+1.2 ms``."""
    return ("+" if value > 0 else "") + format_quantity(value, unit)


def before_after(before: float | None, after: float | None, unit: str | None = None) -> str:
    """Write ``2 -> 4``, or the one figure where there is no other or it reads the same."""
    old, new = format_quantity(before, unit), format_quantity(after, unit)
    return new if before is None or old == new else f"{old} -> {new}"
