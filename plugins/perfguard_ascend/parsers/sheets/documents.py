"""Reading JSON: small documents whole, and arrays of any size one object at a time."""

from __future__ import annotations

import codecs
import json
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from perfguard import PerfguardError
from perfguard_ascend.parsers import limits
from perfguard_ascend.parsers.sheets.text import EXPORT_AGAIN, decode, open_text

_ARRAY_START = re.compile(r'\s*\[|.*?"traceEvents"\s*:\s*\[', re.DOTALL)
_NEARBY_BYTES = 2048
_BETWEEN = re.compile(r"[\s,]*")

logger = logging.getLogger("perfguard")


def is_json(file: IO[bytes]) -> bool:
    """Look at the start of a file, without moving on in it."""
    position = file.tell()
    start = file.read(256)
    file.seek(position)
    return bool(re.match(rb'\s*(\[\s*[\[\]{]|\{\s*["}])', start))


def read_document(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file."""
    with open_text(path) as file:
        if os.fstat(file.fileno()).st_size > limits.DOCUMENT_BYTES:
            raise PerfguardError(f"{path} is larger than {limits.DOCUMENT_BYTES >> 20} MiB. Profile fewer steps.")
        text = decode(file.read())
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, error) from None
    if not isinstance(document, dict):
        raise PerfguardError(f"{path} should hold a JSON object. {EXPORT_AGAIN}")
    return document


def objects_of(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the objects of a file's array, or of its ``traceEvents``. Fractions stay text, and so exact."""
    decoder = json.JSONDecoder(parse_float=str, parse_constant=str)
    with open_text(path) as file:
        pieces = _pieces(path, file)
        text, lines = next(pieces, ""), 0
        if not (start := _ARRAY_START.match(text)):
            raise PerfguardError(f"{path} holds no JSON array. {EXPORT_AGAIN}")
        position = start.end()
        while True:
            position = _BETWEEN.match(text, position).end()  # type: ignore[union-attr]
            if text.startswith("]", position):
                return
            try:
                found, position = decoder.raw_decode(text, position)
            except (ValueError, RecursionError) as error:
                more = next(pieces, "") if len(text) - position <= limits.LINE_BYTES else ""
                if not more or isinstance(error, RecursionError):
                    raise _damaged(path, error, lines) from None
                lines += text.count("\n", 0, position)
                text, position = text[position:] + more, 0
                continue
            if not isinstance(found, dict):
                raise PerfguardError(f"{path} should hold an array of JSON objects. {EXPORT_AGAIN}")
            yield found


def objects_with(path: Path, phrase: bytes) -> Iterator[dict[str, Any]]:
    """Yield the few small objects of a large array that hold a phrase before any object of their own.

    This searches, and so is far quicker than parsing. Raises ValueError where it cannot be sure of the result.
    """
    decoder = json.JSONDecoder(parse_float=str)
    with open_text(path) as file:
        end = file.seek(0, os.SEEK_END)
        file.seek(max(0, end - _NEARBY_BYTES))
        if not re.search(rb"\]\s*$", file.read()):
            raise ValueError("the array is not closed")
        for offset in range(0, end, limits.MIB):
            margin = min(offset, _NEARBY_BYTES)
            file.seek(offset - margin)
            piece = file.read(margin + limits.MIB + _NEARBY_BYTES)
            at = margin - 1
            while (at := piece.find(phrase, at + 1, margin + limits.MIB + len(phrase) - 1)) >= 0:
                start = piece.rindex(b"{", 0, at)
                found, length = decoder.raw_decode(piece[start : at + _NEARBY_BYTES].decode("latin-1"))
                if start + length < at:
                    raise ValueError("the phrase follows an inner object")
                yield found


def _pieces(path: Path, file: IO[bytes]) -> Iterator[str]:
    size = os.fstat(file.fileno()).st_size
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    while piece := file.read(limits.MIB):
        if size > 8 * limits.MIB:
            logger.info("Reading %s", path.name, extra={"progress": (str(path), file.tell(), size)})
        yield decoder.decode(piece)


def _damaged(path: Path, error: Exception, lines_before: int = 0) -> PerfguardError:
    if isinstance(error, RecursionError):
        return PerfguardError(f"{path} is nested too deeply to be a profiler's JSON. {EXPORT_AGAIN}")
    if isinstance(error, json.JSONDecodeError):
        where = f"{path}, line {lines_before + error.lineno}"
        return PerfguardError(f"{where}: the JSON is cut off or damaged ({error.msg}). {EXPORT_AGAIN}")
    return PerfguardError(f"{path} is damaged: {error}. {EXPORT_AGAIN}")
