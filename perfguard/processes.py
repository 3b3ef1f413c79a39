"""Child processes that cannot outlive their use."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfguard.errors import PerfguardError

if TYPE_CHECKING:
    import psutil

GRACE_S = 3.0
"""How long an interrupted process gets to end by itself."""

_live: set[subprocess.Popen[bytes]] = set()


@contextmanager
def spawn(argv: Sequence[str], **popen: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process in a session of its own, and on leaving stop it with all its descendants."""
    popen.setdefault("stdin", subprocess.DEVNULL)
    try:
        process = subprocess.Popen(list(argv), start_new_session=True, **popen)
    except OSError as error:
        raise PerfguardError(
            f"Cannot start {argv[0]}: {error.strerror} ({error.filename}). Check the path and its permissions."
        ) from error
    _live.add(process)
    try:
        yield process
    finally:
        _live.discard(process)
        stop_tree(process.pid, running=process.poll() is None)
        process.wait()
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            with suppress(OSError):
                pipe.close()


def stop_all() -> None:
    """Stop what other threads have spawned, so that Ctrl-C need not wait for them."""
    for process in list(_live):
        stop_tree(process.pid, running=process.poll() is None)


def stop_tree(pid: int, *, running: bool = True) -> None:
    """Interrupt a process, its descendants and the process group it leads; then kill what remains."""
    family = _family(pid) if running else []
    try:
        if _signal(pid, family, signal.SIGINT):
            deadline = time.monotonic() + GRACE_S
            while any(map(_alive, family)) and time.monotonic() < deadline:
                time.sleep(0.02)
    finally:
        _signal(pid, family, signal.SIGKILL)


def _family(pid: int) -> list[psutil.Process]:
    import psutil

    try:
        leader = psutil.Process(pid)
        return [leader, *leader.children(recursive=True)]
    except psutil.Error:
        return []


def _alive(process: psutil.Process) -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _signal(group: int, family: list[psutil.Process], number: int) -> bool:
    """Signal each process once. Returns whether any was there."""
    found = False
    with suppress(OSError):
        os.killpg(group, number)
        found = True
    for process in filter(_alive, family):
        with suppress(OSError):
            if os.getpgid(process.pid) != group:
                os.kill(process.pid, number)
                found = True
    return found


def describe_exit(status: int) -> str:
    """Return "exited with status 1" or "was killed by SIGSEGV"."""
    if status < 0:
        with suppress(ValueError):
            return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def last_lines(log: Path, count: int = 15) -> str:
    """Return the end of a log as an indented block to append to a message, or nothing."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 16384))
            lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    except OSError:
        return ""
    return "\nIts last lines:" + "".join(f"\n    {line[:300]}" for line in lines[-count:]) if lines else ""
