"""Checks of the values that a list of words cannot describe. Each returns what is wrong, or None."""

from __future__ import annotations

import re
from collections.abc import Collection
from difflib import get_close_matches

CUSTOM = "Custom:"
_MOST_REGISTERS = 8


def registers(value: str) -> list[int]:
    """Return the events of ``Custom:0x49+8``. Raises ValueError for one that is not a number."""
    words = value.removeprefix(CUSTOM).split("+")
    if not all(re.fullmatch(r"0[xX][0-9a-fA-F]+|[0-9]+", word) for word in words):
        raise ValueError(value)
    return [int(word, 16 if "x" in word.lower() else 10) for word in words]


def check_metrics(value: str, groups: Collection[str]) -> str | None:
    if value.startswith(CUSTOM):
        try:
            count = len(registers(value))
        except ValueError:
            return "Registers are hexadecimal or decimal numbers joined by +, as in Custom:0x49+0x8."
        return None if count <= _MOST_REGISTERS else f"At most {_MOST_REGISTERS} registers fit in one run."
    if "+" in value and set(value.split("+")) <= set(groups):
        return "A run collects one group. Give each group a test of its own."
    by_folded = {group.casefold(): group for group in groups}
    if close := get_close_matches(value.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from: {', '.join(groups)}; or registers, as in Custom:0x49+0x8."


def check_megabytes(value: str) -> str | None:
    found = re.fullmatch(r"([0-9]+)MB", value)
    return None if found and 200 <= int(found[1]) < 2**32 else "Give a size from 200MB to 4294967295MB."


def check_device(value: str) -> str | None:
    return None if re.fullmatch(r"[0-9]+", value) else "Give all, or device numbers joined by +, as in 0+1."
