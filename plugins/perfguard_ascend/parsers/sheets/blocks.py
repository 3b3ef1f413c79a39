"""Reading one block of a CSV file: quickly with Arrow where it is regular, else carefully."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
from numpy.typing import NDArray

from perfguard_ascend.parsers import limits
from perfguard_ascend.parsers.sheets.cells import MISSING, NO_TIME, Locale
from perfguard_ascend.parsers.sheets.header import Header
from perfguard_ascend.parsers.sheets.headings import Field
from perfguard_ascend.parsers.sheets.rows import BadRow, Piece, convert_rows
from perfguard_ascend.parsers.sheets.text import decode

_TEXT = pa.dictionary(pa.int32(), pa.string())
_TYPES = {"text": _TEXT, "any": _TEXT, "number": pa.float64(), "whole": pa.float64(), "time": pa.string()}
_DECIMALS_BY_UNIT_US = {1e-3: 0, 1.0: 3, 1e3: 6, 1e6: 9}


class _Irregular(Exception):
    """The block needs the careful reader, which either copes or says what is wrong."""


@dataclass(frozen=True)
class Block:
    pieces: dict[str, Piece]
    doubtful: int | None = None
    """The position of the first line that lacks one cell, of which only the leading cells were read."""


@dataclass(frozen=True)
class BlockReader:
    header: Header
    fields: dict[int, Field]
    locale: Locale
    multiline: bool

    def read(self, block: memoryview) -> Block:
        """Return the chosen columns of whole lines. Raises BadRow with the line's position in the block."""
        try:
            return Block(self.quickly(block) if self.fields else {})
        except (pa.ArrowInvalid, _Irregular):
            return self.carefully(bytes(block))

    def quickly(self, block: memoryview) -> dict[str, Piece]:
        if not any(f.required for f in self.fields.values()):  # Nothing else would show up an empty row.
            empty = self.header.delimiter.encode() * 2
            if b"\n" + empty in b"\n" + block:
                raise _Irregular
        if bytes(block[-1:]) != b"\n" and bytes(block).rpartition(b"\n")[2].count(b'"') % 2:
            raise _Irregular
        types = {str(index): _TYPES[wanted.kind] for index, wanted in self.fields.items()}
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(column_names=list(map(str, range(len(self.header.headings)))), use_threads=False),
            arrow_csv.ParseOptions(delimiter=self.header.delimiter, newlines_in_values=self.multiline),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=MISSING,
                decimal_point=self.locale.decimal_mark,
            ),
        )
        columns = table.combine_chunks().columns
        if not table.num_rows or (not self.multiline and _line_count(block, table.num_rows) != table.num_rows):
            raise _Irregular
        return {f.name: self._piece(c.chunk(0), f) for f, c in zip(self.fields.values(), columns, strict=True)}

    def _piece(self, column: Any, wanted: Field) -> Piece:
        if wanted.kind in ("text", "any"):
            return column.indices.to_numpy(), column.dictionary.to_pylist()
        if wanted.kind == "time":
            return self._times(column, wanted), None
        values = column.to_numpy(zero_copy_only=False)
        if wanted.required and not (values.min() >= 0 and values.max() <= 1e15):
            raise _Irregular
        infinite = np.isinf(values)
        return (np.where(infinite, np.nan, values) if infinite.any() else values), None

    def _times(self, column: Any, wanted: Field) -> NDArray[np.int64]:
        """Go through decimals: a float would round these 19 digits to a quarter of a microsecond."""
        cells = pc.ascii_trim_whitespace(column)
        if self.locale.decimal_mark == ",":
            cells = pc.replace_substring(cells, ",", ".")
        if not wanted.required:
            cells = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
        offsets = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1)
        if np.frombuffer(cells.buffers()[2] or b"", np.uint8, offsets[-1]).max(initial=0) > ord("9"):
            raise _Irregular  # An exponent: perhaps rounded.
        exact = cells.cast(pa.decimal128(38, _DECIMALS_BY_UNIT_US[wanted.scale]))
        low, high = np.frombuffer(exact.buffers()[1], np.int64, 2 * len(exact)).reshape(-1, 2).T
        if exact.null_count:
            known = exact.is_valid().to_numpy(zero_copy_only=False)
            low, high = np.where(known, low, 0), np.where(known, high, 0)
        if high.any() or (low >> 62).any():
            raise _Irregular
        return np.where(known, low, NO_TIME) if exact.null_count else low.copy()

    def carefully(self, block: bytes) -> Block:
        width = len(self.header.headings)
        named = max((index + 1 for index, h in enumerate(self.header.headings) if h.text), default=width)
        needed = max((index + 1 for index, wanted in self.fields.items() if wanted.required), default=named)
        lines, rows, doubtful = [], [], None
        found = list(numbered_rows(block, self.header.delimiter))
        for line, row in found:
            if needed < len(row) == named - 1 and line != found[-1][0]:  # Files that were edited by hand have these.
                row[needed:] = [""] * (named - needed)
                doubtful = line if doubtful is None else doubtful
            if not self.multiline and any("\n" in c and c.count(self.header.delimiter) > width / 2 for c in row):
                raise BadRow(line, "a quote is not closed, and swallows the next row")
            if len(row) < named:
                raise BadRow(line, f"the row has {len(row)} of the header's {named} cells, so it is cut off")
            if any(cell.strip() for cell in row[width:]):
                raise BadRow(
                    line,
                    f"the row has {len(row)} cells and the header {width}",
                    f"Quote the cells that hold {self.header.delimiter!r}, or export the capture again.",
                )
            lines.append(line)
            rows.append(row)
        try:
            return Block(convert_rows(rows, self.header.headings, self.fields, self.locale), doubtful)
        except BadRow as error:
            error.position = lines[error.position]
            raise


def _line_count(block: memoryview, expected: int) -> int:
    """Count the lines that are not empty. A stray quote can make one well-formed row of two of them."""
    count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) + (bytes(block[-1:]) != b"\n")
    return count if count == expected else sum(map(bool, bytes(block).splitlines()))


def numbered_rows(block: bytes, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not empty, with the position of its first line."""
    text = decode(block)
    if "\0" in text:
        raise BadRow(text.count("\n", 0, text.index("\0")), "the file holds zero bytes here, so it is damaged")
    reader = csv.reader(io.StringIO(text.rstrip("\x1a"), newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 0
    try:
        for row in reader:
            if (size := len("".join(row).strip())) > limits.LINE_BYTES:
                raise csv.Error
            if size:
                yield line, row
            line = reader.line_num
    except csv.Error:
        raise BadRow(line, f"the row is longer than {limits.LINE_BYTES >> 20} MiB, or a quote is not closed") from None
