"""Reading a table from a CSV or JSON file. Large CSV files are read in blocks, on several threads."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from perfguard import PerfguardError
from perfguard_ascend.parsers import limits
from perfguard_ascend.parsers.sheets.blocks import Block, BlockReader, numbered_rows
from perfguard_ascend.parsers.sheets.cells import Locale
from perfguard_ascend.parsers.sheets.documents import is_json, objects_of
from perfguard_ascend.parsers.sheets.header import Header, find_header, read_line
from perfguard_ascend.parsers.sheets.headings import Field, Schema
from perfguard_ascend.parsers.sheets.rows import BadRow, Piece, Sheet, choose_fields, finish, read_records
from perfguard_ascend.parsers.sheets.text import open_text

BLOCK_BYTES = 8 * limits.MIB
_SAMPLE_BYTES = 256 * 1024

logger = logging.getLogger("perfguard")


def thread_count() -> int:
    """Return how many threads are worth starting. Beyond four, Python's own share of the work sets the pace."""
    return min(4, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def read_sheet(path: Path, schema: Schema) -> Sheet:
    """Read a CSV file, or a JSON array of objects. Raises PerfguardError with the file and line."""
    with open_text(path) as file:
        if not is_json(file):
            return _read_csv(path, file, schema)
    objects = list(objects_of(path))
    names = list(dict.fromkeys(name for found in objects for name in found))
    if not names:
        return Sheet({}, [])
    return read_records(path, names, ([found.get(name) for name in names] for found in objects), schema)


def _read_csv(path: Path, file: IO[bytes], schema: Schema) -> Sheet:
    header = find_header(path, file, schema.knows)
    fields = choose_fields(path, header.headings, schema)
    start = file.tell()
    locale, first_row = _sample(file, header, fields)
    size = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    reader = BlockReader(header, fields, locale, schema.multiline)
    growing = {wanted.name: _GrowingColumn() for wanted in fields.values()}
    done = 0
    doubtful: tuple[int, int] | None = None

    def line(offset: int, position: int) -> int:
        file.seek(start)
        before = sum(file.read(min(BLOCK_BYTES, offset - at)).count(b"\n") for at in range(0, offset, BLOCK_BYTES))
        return header.line + before + position + 1

    try:
        for length, result in _in_order(reader, _blocks(path, file, start + size, schema.multiline), size):
            block = result()
            if block.doubtful is not None:
                doubtful = doubtful or (done, block.doubtful)
            done += length
            for name, piece in block.pieces.items():
                growing[name].add(piece, done / size if size else 1)
            if size > BLOCK_BYTES:
                logger.info("Reading %s", path.name, extra={"progress": (str(path), done, size)})
    except BadRow as error:
        raise PerfguardError(f"{path}, line {line(done, error.position)}: {error}") from None
    whole = {name: growing.pop(name).whole() for name in list(growing)}
    sheet = finish(whole, header.headings, fields.values(), locale)
    sheet.first_row, sheet.doubtful_line = first_row, line(*doubtful) if doubtful else None
    return sheet


def _sample(file: IO[bytes], header: Header, fields: dict[int, Field]) -> tuple[Locale, dict[str, str]]:
    """Return how the first rows write numbers, and the first row. A fault among them is reported later."""
    block = file.read(_SAMPLE_BYTES)
    rows: list[list[str]] = []
    with suppress(BadRow):
        found = numbered_rows(block[: block.rfind(b"\n") + 1] or block, header.delimiter)
        for _, row in islice(found, 20 if header.delimiter == "," else 500):
            if len(row) > max(fields, default=0):
                rows.append(row)
    numeric = [index for index, wanted in fields.items() if wanted.kind == "number"]
    cells = {row[index] for row in rows for index in numeric}
    first_row = {wanted.name: row[index] for row in rows[:1] for index, wanted in fields.items()}
    if header.delimiter == "," and not any("," in cell for cell in cells):
        return Locale(".", groups_digits=any("." in cell for cell in cells)), first_row
    times = {row[index] for row in rows[:1] for index, wanted in fields.items() if wanted.kind == "time"}
    return Locale.of(cells | {cell for cell in times if "," in cell}, header.delimiter), first_row


def _blocks(path: Path, file: IO[bytes], end: int, multiline: bool) -> Iterator[memoryview]:
    """Yield whole rows, at least once."""
    while True:
        start = file.tell()
        file.seek(min(start + BLOCK_BYTES, end))
        read_line(path, file)
        length = file.tell() - start
        file.seek(start)
        block = np.empty(length, np.uint8).data  # numpy asks for huge pages, which bytes do not get.
        block = block[: file.readinto(block)]  # type: ignore[attr-defined]
        if multiline and file.tell() < end and bytes(block).count(b'"') % 2:
            rest = bytearray()
            while len(rest) < limits.LINE_BYTES and (line := read_line(path, file)):
                rest += line
                if line.count(b'"') % 2:
                    break
            block = memoryview(bytes(block) + rest)
        yield block
        if not block or file.tell() >= end:
            return


def _in_order(
    reader: BlockReader, blocks: Iterator[memoryview], size: int
) -> Iterator[tuple[int, Callable[[], Block]]]:
    """Yield each block's length and a way to its columns, while only a few blocks are in memory."""
    if size <= BLOCK_BYTES:
        yield from ((len(block), partial(reader.read, block)) for block in blocks)
        return
    threads = thread_count()
    pending: deque[tuple[int, Future[Block]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            pending.append((len(block), pool.submit(reader.read, block)))
            if len(pending) > threads:
                length, future = pending.popleft()
                yield length, future.result
        yield from ((length, future.result) for length, future in pending)


class _GrowingColumn:
    """Gathers a column's pieces in one array, sized from the share of the file that has been read."""

    def __init__(self) -> None:
        self._values: NDArray[Any] = np.empty(0)
        self._size = 0
        self._labels: dict[str, int] | None = None

    def add(self, piece: Piece, share_read: float) -> None:
        values, labels = piece
        if labels is not None:
            known = self._labels = self._labels or {}
            values = np.array([known.setdefault(label, len(known)) for label in labels], np.int32).take(values)
        end = self._size + len(values)
        if end > len(self._values) or not self._size:
            room = np.empty(end if share_read >= 1 else int(end / share_read * 1.25), values.dtype)
            room[: self._size] = self._values[: self._size]
            self._values = room
        self._values[self._size : end] = values
        self._size = end

    def whole(self) -> Piece:
        return self._values[: self._size], None if self._labels is None else list(self._labels)
