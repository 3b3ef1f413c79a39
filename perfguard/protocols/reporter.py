"""Reporters: whatever writes results somewhere."""

from __future__ import annotations

from pathlib import Path

from perfguard.model.result import Report


class Reporter:
    """Subclass this, set ``name`` and implement ``write``."""

    name: str
    suffix: str | None = None
    """Serves each ``--npuprof-report`` path that ends in this, such as ``.json``. None: runs every time."""

    def write(self, report: Report, path: Path) -> None:
        """Write the report to ``path``. A reporter without a suffix is given perfguard's own folder."""
        raise NotImplementedError
