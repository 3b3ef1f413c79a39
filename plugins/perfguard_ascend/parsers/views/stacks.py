"""Finding the user's own line in a Python call stack."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

_FRAME = re.compile(r"\s*(.+?)\((\d+)\):")
_INSTALLED = re.compile(r".*/(site|dist)-packages/")
_NOT_THE_USERS = re.compile(r"(torch|torch_npu|mindspore|perfguard|_pytest|pluggy)/|<|.*/lib/python[\d.]+/")


def user_line(frames: Iterable[str]) -> str | None:
    """Return ``file:line`` of the innermost frame outside the framework. Frames read ``file(12): function``."""
    for frame in frames:
        if (match := _FRAME.match(frame)) and not _NOT_THE_USERS.match(file := _INSTALLED.sub("", match[1])):
            return f"{file.removeprefix(f'{Path.cwd()}/')}:{match[2]}"
    return None
