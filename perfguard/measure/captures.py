"""Where captures are made, and which of them are kept."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from perfguard.errors import PerfguardError
from perfguard.model.names import file_name
from perfguard.model.units import format_quantity

_SAFE_PATH = re.compile(r"[A-Za-z0-9_./-]+")
"""What every collector accepts."""


class Captures:
    """A scratch folder for one process's captures, made when the first is needed."""

    def __init__(self, home: Path, limit_bytes: float, scratch: Path | None = None) -> None:
        self._home = home
        self._limit_bytes = limit_bytes
        self._scratch = scratch
        self._kept: dict[Path, Path] = {}
        self._cleanup = ExitStack()

    @property
    def scratch(self) -> Path:
        """A folder with a path that every collector accepts: in perfguard's own where that is possible."""
        if self._scratch is None:
            self._scratch = self._make_scratch()
        return self._scratch

    def new(self, test_id: str) -> Path:
        """Return an empty folder for a capture."""
        try:
            folder = Path(tempfile.mkdtemp(prefix=f"{file_name(test_id)}_", dir=self.scratch))
            folder.chmod(0o750)
        except OSError as error:
            raise PerfguardError(f"Cannot make a folder for the capture: {error}. Free some disk space.") from None
        return folder

    def discard(self, folders: Sequence[str]) -> None:
        """Delete those of the folders that are ours."""
        for folder in filter(self._is_ours, map(Path, folders)):
            shutil.rmtree(folder, ignore_errors=True)

    def keep(self, test_id: str, folders: Sequence[str]) -> tuple[list[str], list[str]]:
        """Keep a test's captures in place of its earlier ones. Returns their paths, and notes on any let go."""
        place = self._home / "captures" / file_name(test_id)
        if any(map(self._is_ours, map(Path, folders))) and not any(map(place.__eq__, self._places())):
            shutil.rmtree(place, ignore_errors=True)
        notes = []
        for folder in map(Path, folders):
            if self._is_ours(folder) and folder not in self._kept and (problem := self._move(folder, place)):
                notes.append(f"A capture was not kept: {problem}.")
        kept = [self._kept.get(path, path) for path in map(Path, folders)]
        return [str(path) for path in dict.fromkeys(kept) if not self._is_ours(path)], list(dict.fromkeys(notes))

    def close(self) -> None:
        """Delete the scratch folder, if this process made it."""
        self._cleanup.close()

    def _places(self) -> set[Path]:
        return {path.parent for path in self._kept.values()}

    def _is_ours(self, folder: Path) -> bool:
        return folder.parent == self._scratch

    def _move(self, folder: Path, place: Path) -> str | None:
        try:
            if not self._make_room(_size(folder)):
                return f"kept captures would pass keep-limit, {format_quantity(self._limit_bytes, 'bytes')}"
            place.mkdir(parents=True, exist_ok=True)
            # With the scratch name's random end, so that an old report never links to a later run's capture.
            target = place / f"run{len(list(place.iterdir())) + 1}_{folder.name[-8:]}"
            self._kept[folder] = Path(shutil.move(folder, target))
        except OSError as error:
            return f"{place} cannot be written ({error.strerror})"
        return None

    def _make_room(self, needed_bytes: int) -> bool:
        """Delete the oldest captures of earlier runs until there is room, if that makes enough."""
        places = sorted((self._home / "captures").glob("*"), key=lambda path: path.stat().st_mtime)
        sizes = {place: _size(place) for place in places}
        spare = self._limit_bytes - needed_bytes - sum(sizes.values())
        old = [place for place in places if place not in self._places()]
        if spare + sum(sizes[place] for place in old) < 0:
            return False
        for place in old:
            if spare < 0:
                shutil.rmtree(place, ignore_errors=True)
                spare += sizes[place]
        return True

    def _make_scratch(self) -> Path:
        from filelock import FileLock

        from perfguard.store.files import own_folder

        with suppress(OSError, PerfguardError):
            own_folder(self._home)
        for parent in (self._home / "scratch", Path(tempfile.gettempdir()), Path("/tmp")):
            if not _SAFE_PATH.fullmatch(str(parent := parent.resolve())):
                continue
            with suppress(OSError):
                parent.mkdir(exist_ok=True)
                _sweep(parent)
                scratch = Path(tempfile.mkdtemp(prefix="npuprof_", dir=parent))
                self._cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
                self._cleanup.enter_context(FileLock(scratch / "in-use", thread_local=False))
                (scratch / "sweepable").touch()
                return scratch
        raise PerfguardError(
            "There is no folder for captures that can be written and has a path of letters, digits and _./- alone. "
            "Point --npuprof-dir or TMPDIR at one."
        )


def _sweep(parent: Path) -> None:
    """Delete the scratch folders of processes that were killed."""
    from filelock import FileLock

    for mark in parent.glob("npuprof_*/sweepable"):
        with suppress(OSError), FileLock(mark.with_name("in-use"), timeout=0):
            shutil.rmtree(mark.parent, ignore_errors=True)


def _size(folder: Path) -> int:
    return sum(Path(top, name).lstat().st_size for top, _, names in os.walk(folder) for name in names)
