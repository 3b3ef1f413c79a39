"""Asking a vendor's tool a quick question."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from perfguard import PerfguardError, Request
from perfguard_ascend.machine.environment import without_profilers

_TIMEOUT_S = 30


def ask(argv: Sequence[str]) -> str:
    """Return all that a tool prints, whatever its exit status. Raises PerfguardError if it cannot start or hangs."""
    with tempfile.TemporaryFile() as output:
        starter = Request(Path())
        with starter.spawn(argv, env=without_profilers(), stdout=output, stderr=subprocess.STDOUT) as process:
            try:
                process.wait(_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                raise PerfguardError(f"`{' '.join(argv)}` did not answer within {_TIMEOUT_S} s") from None
        output.seek(0)
        return output.read().decode(errors="replace")


def last_words(output: str) -> str:
    """Return the last line that a tool printed, to quote in a sentence."""
    lines = output.strip().splitlines()
    return f'"{lines[-1].strip()[:200]}"' if lines else "nothing"
