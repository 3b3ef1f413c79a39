"""Writing files so that a crash or a full disk leaves the old content or the new, and never a part."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from perfguard.errors import PerfguardError

TEMPORARY = ".perfguard-*.tmp"
"""What a file is called until it is whole. Only a killed process leaves one behind."""

_OWN_NAMES = {".gitignore", "history.db", "history.db-journal", "plots", "captures"}


def write_atomically(path: Path, data: str | bytes) -> None:
    """Replace a file, making its folder if need be. Raises PerfguardError, and then the old file is intact."""
    write_together({path: data})


def write_together(contents: Mapping[Path, str | bytes]) -> None:
    """Replace several files in the order given, but only once all are on disk, so a full disk changes none."""
    staged: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            raw = data.encode("utf-8", "backslashreplace") if isinstance(data, str) else data
            if path.exists() and not path.is_file():  # A pipe or a device, such as /dev/stdout, cannot be replaced.
                path.write_bytes(raw)
                continue
            target = Path(os.path.realpath(path))
            target.parent.mkdir(parents=True, exist_ok=True)
            staged[target] = target.with_name(TEMPORARY.replace("*", os.urandom(8).hex()))
            _write_to_disk(staged[target], raw, like=target)
        for path, temporary in staged.items():
            temporary.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                temporary.unlink()


def _write_to_disk(path: Path, raw: bytes, *, like: Path) -> None:
    with path.open("xb") as file:
        file.write(raw)
        file.flush()
        with suppress(OSError):  # There may be no old file, and some file systems have no modes.
            path.chmod(stat.S_IMODE(like.stat().st_mode))
        os.fsync(file.fileno())


def cannot_write(path: Path, error: OSError) -> PerfguardError:
    """Return the error to raise for a write that failed."""
    return PerfguardError(
        f"Cannot write {path}: {error.strerror or error}. Check the path, its permissions and the free space."
    )


def is_read_only(path: Path) -> bool:
    """Whether a file exists and is protected. Its mode counts for root too, who is the user in most containers."""
    try:
        return not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK)
    except OSError:
        return False


def own_folder(path: Path) -> Path:
    """Create the folder of the history, plots and captures, which ignores itself in git. Returns it.

    A folder that already holds the user's own files gets no ``.gitignore``, which would hide them.
    """
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not (path / ".gitignore").exists() and (
            path.name == ".npuprof" or all(p.name in _OWN_NAMES or p.match(TEMPORARY) for p in path.iterdir())
        ):
            write_atomically(path / ".gitignore", "# Made by perfguard.\n*\n")
    except OSError as error:
        raise cannot_write(path, error) from error
    return path


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for, and hold, a lock on a folder. It needs no file and ends with the process, however that dies."""
    import fcntl

    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise cannot_write(folder, error) from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError as error:
            raise PerfguardError(
                f"Cannot lock {folder}: {error.strerror}. Work on a file system that supports flock."
            ) from error
        yield
    finally:
        os.close(descriptor)
