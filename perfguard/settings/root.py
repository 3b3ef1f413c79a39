"""Finding the project's folder."""

from __future__ import annotations

from pathlib import Path

CONFIGURATION_FILES = ("perfguard.toml", "pyproject.toml")
_SIGNS = (*CONFIGURATION_FILES, "pytest.toml", "pytest.ini", "tox.ini", "setup.cfg", "setup.py", ".git")


def find_root(start: Path) -> Path:
    """Return the project's folder around ``start``: the nearest with a configuration file, or the top of git."""
    for folder in (start, *start.parents):
        if any((folder / name).exists() for name in _SIGNS):
            return folder
    return start
