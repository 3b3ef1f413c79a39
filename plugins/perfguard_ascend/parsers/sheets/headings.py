"""Column headings, whatever their case and spacing, and what to make of a column."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

UNITS = {
    "ns": (1e-3, "us"),
    "us": (1.0, "us"),
    "\N{GREEK SMALL LETTER MU}s": (1.0, "us"),
    "ms": (1e3, "us"),
    "s": (1e6, "us"),
    "b": (1.0, "bytes"),
    "byte": (1.0, "bytes"),
    "kb": (2.0**10, "bytes"),
    "mb": (2.0**20, "bytes"),
    "gb": (2.0**30, "bytes"),
    "b/s": (2.0**-30, "GB/s"),
    "kb/s": (2.0**-20, "GB/s"),
    "mb/s": (2.0**-10, "GB/s"),
    "gb/s": (1.0, "GB/s"),
    "%": (0.01, "ratio"),
}
"""Each unit that a heading may carry, with its factor to the one unit that its quantity is kept in."""

_BRACKETS = re.compile(r"[(\[]\s*([^()\[\]]*?)\s*[)\]]")


@dataclass(frozen=True)
class Heading:
    """``Task Duration(ms)`` has the name ``task_duration``, the key ``taskduration``, and 1000 us to the unit."""

    text: str
    name: str
    key: str
    unit: str | None = None
    scale: float = 1.0


@dataclass(frozen=True)
class Field:
    """How to read one column."""

    name: str
    kind: Literal["text", "number", "whole", "time", "any"]
    """``time`` is read exactly, into whole nanoseconds. ``any`` is numbers if all its cells are, else text."""
    scale: float = 1.0
    """The factor for numbers; for a ``time``, the microseconds in its unit."""
    required: bool = False
    """Every row must have a value, and a number must be finite and not negative."""


@dataclass(frozen=True)
class Schema:
    """How to find a table's header, and what to read of it."""

    knows: Callable[[Heading], bool]
    """Tells a header from a title above it."""
    fields: Callable[[Sequence[Heading]], dict[int, Field]]
    """Chooses columns by position. Raises ValueError, with a phrase to follow the file's name, for a bad header."""
    multiline: bool = True
    """Whether cells are likely to hold line breaks. Such files take longer to cut into blocks."""


@lru_cache(maxsize=4096)
def heading(text: str) -> Heading:
    """Read a heading."""
    plain = unicodedata.normalize("NFKC", text).strip().lower()
    scale, unit = 1.0, None
    for match in _BRACKETS.finditer(plain):
        if match[1].replace(" ", "") in UNITS:
            scale, unit = UNITS[match[1].replace(" ", "")]
            plain = plain[: match.start()] + plain[match.end() :]
            break
    else:
        if match_ := re.search(r"[ _](ns|us|ms)$", plain):
            scale, unit = UNITS[match_[1]]
            plain = plain[: match_.start()]
    name = re.sub(r"[\W_]+", "_", plain.replace("/s", " per s")).strip("_")
    return Heading(text.strip(), name, name.replace("_", ""), unit, scale)
