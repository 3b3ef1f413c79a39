"""Progress bars for long reads. Parsers report through the ``perfguard`` logger, and need know of no terminal."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_QUIET_S = 0.3
"""A read that is over by then shows nothing."""


class _Bars(logging.Handler):
    """Draws the records whose ``progress`` attribute is (key, bytes done, bytes in all or None)."""

    def __init__(self) -> None:
        super().__init__()
        self._began = time.monotonic()
        self._display: Progress | None = None
        self._bars: dict[str, TaskID] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "progress"):
            return
        key, done, total = record.progress
        if total is not None and time.monotonic() - self._began < _QUIET_S:
            return
        display = self._display = self._display or _started_display()
        if key not in self._bars:
            self._bars[key] = display.add_task(record.getMessage(), total=total)
        display.update(self._bars[key], completed=done, visible=total is None or done < total)

    def close(self) -> None:
        if self._display:
            self._display.stop()
        super().close()


def _started_display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(binary_units=True)
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    display.start()
    return display


@contextmanager
def reading_progress() -> Iterator[None]:
    """Show the progress of reads on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    logger, bars = logging.getLogger("perfguard"), _Bars()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(bars)
    try:
        yield
    finally:
        logger.removeHandler(bars)
        logger.setLevel(level)
        bars.close()
