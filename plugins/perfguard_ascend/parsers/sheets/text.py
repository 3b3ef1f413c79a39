"""Opening text files in whatever encoding they were saved."""

from __future__ import annotations

import codecs
import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from perfguard import PerfguardError
from perfguard_ascend.parsers import limits

EXPORT_AGAIN = "Copy or export the capture again."


@contextmanager
def open_text(path: Path) -> Iterator[IO[bytes]]:
    """Open a file as seekable bytes in which ASCII stands for itself and lines end in LF, past any BOM."""
    try:
        if not path.is_file():
            raise PerfguardError(f"{path} is not a regular file. {EXPORT_AGAIN}")
        if path.stat().st_size > limits.FILE_BYTES:
            raise PerfguardError(f"{path} is larger than {limits.FILE_BYTES >> 30} GiB. Profile fewer steps.")
        with path.open("rb") as file:
            start = file.read(8192)
            if encoding := _needs_rewriting(start):
                with tempfile.TemporaryFile() as copy:
                    _rewrite(path, file, copy, encoding)
                    yield copy
            else:
                file.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
                yield file
    except OSError as error:
        raise PerfguardError(f"Cannot read {path}: {error.strerror}. Check the file and its permissions.") from None


def _needs_rewriting(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    if b"\n" not in start and b"\r" in start[:-1]:
        return "utf-8-sig"
    return None


def _rewrite(path: Path, file: IO[bytes], copy: IO[bytes], encoding: str) -> None:
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, errors="surrogateescape" if encoding == "utf-8-sig" else "strict")
    try:
        while piece := text.read(limits.MIB):
            copy.write(piece.encode(errors="surrogateescape"))
    except UnicodeError as error:
        raise PerfguardError(f"{path} is cut off or damaged: {error}. {EXPORT_AGAIN}") from None
    finally:
        text.detach()
    copy.seek(0)


def decode(data: bytes) -> str:
    """Decode UTF-8, or else what Windows writes in China, or else what it writes in the West."""
    for encoding in ("utf-8", "gb18030"):
        with suppress(UnicodeDecodeError):
            return data.decode(encoding)
    return data.decode("cp1252", errors="replace")


def contains(path: Path, phrase: bytes) -> bool:
    """Return whether a text file holds an ASCII phrase anywhere."""
    with open_text(path) as file:
        tail = b""
        while piece := file.read(limits.MIB):
            if phrase in tail + piece:
                return True
            tail = piece[-len(phrase) :]
    return False
