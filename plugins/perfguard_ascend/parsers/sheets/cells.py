"""Reading single cells: numbers as any locale writes them, and timestamps to the nanosecond."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Context, Decimal

MISSING = ("", "N/A", "n/a", "NA", "#N/A", "None", "null", "NULL", "-", "host")
"""``host`` stands in the device column of rows that belong to no device."""
NO_TIME = -(2**63)
ROUNDED_TIME = NO_TIME + 1

_EXACT = Context(prec=60)
_SPACING = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3})")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{other}\d{{2,3}})*\{other}\d{{3}}(\{mark}\d*)?")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Locale:
    """How a file writes numbers."""

    decimal_mark: str = "."
    groups_digits: bool = False

    @classmethod
    def of(cls, cells: Iterable[str], delimiter: str) -> Locale:
        """Work it out from some numeric cells."""
        marks, undecided, groups = set(), set(), False
        for cell in map(str.strip, cells):
            if _EITHER_WAY.fullmatch(cell):
                undecided.add(cell[-4])
            elif grouped := [mark for mark, pattern in _GROUPED.items() if pattern.fullmatch(cell)]:
                marks.add(grouped[0])
                groups = True
            elif _PLAIN.fullmatch(cell.replace(",", ".")):
                marks.update(mark for mark in ".," if mark in cell)
        comma = marks == {","} or (not marks and undecided == {","} and delimiter == ";")
        return cls("," if comma else ".", groups or (len(marks) == 1 and delimiter == "," and not comma))

    def plain(self, cell: str) -> str:
        """Return a number in Python's spelling. Raises ValueError, with a phrase that says what is wrong."""
        cell = unicodedata.normalize("NFKC", cell)
        text = _SPACING.sub("", cell.strip().removeprefix("=").strip("\"'").strip()).replace("\N{MINUS SIGN}", "-")
        other = "," if self.decimal_mark == "." else "."
        if other in text:
            if _EITHER_WAY.fullmatch(text) and not self.groups_digits:
                raise ValueError(f"ambiguous: {other!r} may mark decimals or thousands")
            if _GROUPED[self.decimal_mark].fullmatch(text):
                text = text.replace(other, "")
        text = text.replace(",", ".")
        if not _PLAIN.fullmatch(text):
            raise ValueError("not a finite number" if _is_infinite(text) else "not a number")
        return text

    def number(self, cell: str, *, required: bool = False) -> float:
        """Return a number, or NaN for a missing one. Raises ValueError."""
        if cell.strip() in MISSING or (not required and _is_infinite(cell)):
            if required:
                raise ValueError("missing")
            return math.nan
        value = float(self.plain(cell))
        if required and value < 0:
            raise ValueError("negative")
        if required and value > 1e15:
            raise ValueError("too large")
        return value if math.isfinite(value) else math.nan

    def time_ns(self, cell: str, unit_us: float = 1.0, *, required: bool = False) -> int:
        """Return a timestamp, NO_TIME, or ROUNDED_TIME for one such as ``1.78E+15``. Raises ValueError."""
        if cell.strip() in MISSING:
            if required:
                raise ValueError("missing")
            return NO_TIME
        value = Decimal(self.plain(cell))
        if value and int(value.as_tuple().exponent) > 0:
            return ROUNDED_TIME
        nanoseconds = round(_EXACT.multiply(value, round(unit_us * 1000)))
        if abs(nanoseconds) >= 2**62:
            raise ValueError("too large for a timestamp")
        return nanoseconds


def _is_infinite(text: str) -> bool:
    return text.strip().lower().lstrip("+-") in ("inf", "infinity", "nan")


def clean_text(cell: str) -> str | None:
    """Return a text cell without padding and without the quotes that shapes carry; None for a missing one."""
    text = unicodedata.normalize("NFC", cell).strip().strip('"')
    return None if text in ("", "N/A", "#N/A") else text
