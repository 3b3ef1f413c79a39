"""Finding a CSV file's header and delimiter."""

from __future__ import annotations

import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from perfguard import PerfguardError
from perfguard_ascend.parsers import limits
from perfguard_ascend.parsers.sheets.headings import Heading, heading
from perfguard_ascend.parsers.sheets.text import EXPORT_AGAIN, decode

_DELIMITERS = ",;\t|"
_CONVINCING = 3
"""Known headings in one line that no title would have."""


@dataclass(frozen=True)
class Header:
    headings: list[Heading]
    delimiter: str
    line: int


def read_line(path: Path, file: IO[bytes]) -> bytes:
    line = file.readline(limits.LINE_BYTES + 1)
    if len(line) > limits.LINE_BYTES:
        raise PerfguardError(
            f"{path} has a line longer than {limits.LINE_BYTES >> 20} MiB before byte {file.tell():,}, "
            f"so it is no profiler's table. {EXPORT_AGAIN}"
        )
    return line


def allow_long_cells() -> None:
    """Call stacks and tensor lists can pass the csv module's default limit."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


def find_header(path: Path, file: IO[bytes], knows: Callable[[Heading], bool]) -> Header:
    """Return the line with the most known headings, and leave the file at the row below it."""
    allow_long_cells()
    best: tuple[tuple[int, int], Header, int] | None = None
    for number in range(1, limits.TITLE_LINES + 2):
        line = decode(read_line(path, file)).strip("\r\n").replace("\0", "").replace("\r", " ")
        for delimiter in _DELIMITERS if line.strip() else ():
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if len(cells) > limits.COLUMNS:
                raise PerfguardError(f"{path} has more than {limits.COLUMNS:,} columns. {EXPORT_AGAIN}")
            headings = [heading(cell[:200]) for cell in cells]
            known = len({h.key for h in headings if knows(h)})
            score = (known, 0 if known else -number)
            if best is None or score > best[0]:
                best = score, Header(headings, delimiter, number), file.tell()
            if known >= _CONVINCING:
                return best[1]
    if best is None:
        raise PerfguardError(f"{path} is empty. {EXPORT_AGAIN}")
    file.seek(best[2])
    return best[1]
