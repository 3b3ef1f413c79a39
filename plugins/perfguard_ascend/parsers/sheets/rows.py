"""The careful way to read rows: cell by cell, forgiving of form and exact about what is wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfguard import PerfguardError
from perfguard_ascend.parsers.sheets.cells import NO_TIME, ROUNDED_TIME, Locale, clean_text
from perfguard_ascend.parsers.sheets.columns import Columns, labels_of, texts, wholes
from perfguard_ascend.parsers.sheets.headings import UNITS, Field, Heading, Schema, heading
from perfguard_ascend.parsers.sheets.text import EXPORT_AGAIN

Piece = tuple[NDArray[Any], list[str] | None]
"""Some rows of one column: numbers, or codes with their texts."""


class BadRow(Exception):
    """A row that cannot be read. Whoever catches it knows where the rows began."""

    def __init__(self, position: int, problem: str, advice: str = EXPORT_AGAIN) -> None:
        super().__init__(f"{problem}. {advice}")
        self.position = position


@dataclass
class Sheet:
    """A table that was read."""

    columns: Columns
    header: Sequence[Heading]
    rounded: set[str] = field(default_factory=set)
    """The timestamp columns that a spreadsheet rounded. They are empty."""
    first_row: dict[str, str] = field(default_factory=dict)
    """The cells as they were written."""
    doubtful_line: int | None = None
    """The first line that lacks one cell, so that its others may have moved."""


def choose_fields(path: Path, header: Sequence[Heading], schema: Schema) -> dict[int, Field]:
    try:
        return schema.fields(header)
    except ValueError as error:
        found = ", ".join(h.text[:40] for h in header[:12] if h.text.isprintable()) + (", ..." * (len(header) > 12))
        raise PerfguardError(f"{path} {error} (found: {found}). {EXPORT_AGAIN}") from None


def convert_rows(
    rows: Sequence[Sequence[str]], header: Sequence[Heading], fields: dict[int, Field], locale: Locale
) -> dict[str, Piece]:
    """Return the chosen columns of rows that are all long enough. Raises BadRow."""
    pieces: dict[str, Piece] = {}
    for index, wanted in fields.items():
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(row[index], len(seen)) for row in rows], np.int32)
        if wanted.kind in ("text", "any"):
            pieces[wanted.name] = codes, list(seen)
            continue
        values = []
        for code, cell in enumerate(seen):
            try:
                values.append(_value(cell, wanted, locale))
            except ValueError as error:
                problem = f"{header[index].text} is {cell.strip()[:40]!r}, which is {error}"
                position = int(np.argmax(codes == code))
                if "ambiguous" in str(error):
                    raise BadRow(position, problem, "Save the file without thousands separators.") from None
                raise BadRow(position, problem) from None
        pieces[wanted.name] = np.array(values, np.int64 if wanted.kind == "time" else float)[codes], None
    return pieces


def _value(cell: str, wanted: Field, locale: Locale) -> float | int:
    if wanted.kind == "time":
        return locale.time_ns(cell, wanted.scale, required=wanted.required)
    if wanted.scale == UNITS["%"][0]:
        cell = cell.rstrip("% ")
    return locale.number(cell, required=wanted.required)


def finish(pieces: dict[str, Piece], header: Sequence[Heading], fields: Iterable[Field], locale: Locale) -> Sheet:
    """Turn whole columns into their final types."""
    sheet = Sheet({}, header)
    for wanted in fields:
        values, labels = pieces.pop(wanted.name)
        column: Any = values
        if labels is not None:
            column = texts(values, [clean_text(label) for label in labels])
            if wanted.kind == "any":
                column = _numbers_if_possible(column, locale)
        elif wanted.kind == "time":
            if (values == ROUNDED_TIME).any():
                sheet.rounded.add(wanted.name)
                values[:] = NO_TIME
            column = wholes(values, values == NO_TIME)
        elif wanted.kind == "whole":
            column = wholes(values)
        elif wanted.scale != 1:
            values *= wanted.scale
        sheet.columns[wanted.name] = column
    return sheet


def _numbers_if_possible(column: pd.Categorical, locale: Locale) -> Any:
    with suppress(ValueError):
        return np.array([*map(locale.number, labels_of(column)), np.nan])[column.codes]
    return column


def read_records(
    path: Path,
    names: Sequence[str],
    records: Iterable[Sequence[object]],
    schema: Schema,
    place: Callable[[int], str] = lambda position: f"row {position + 1}",
) -> Sheet:
    """Read rows that come from a JSON file or a database, as if they were those of a CSV file."""
    header = [heading(name) for name in names]
    fields = choose_fields(path, header, schema)
    rows = [["" if cell is None else str(cell) for cell in record] for record in records]
    try:
        return finish(convert_rows(rows, header, fields, Locale()), header, fields.values(), Locale())
    except BadRow as error:
        raise PerfguardError(f"{path}, {place(error.position)}: {error}") from None
