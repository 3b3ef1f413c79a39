"""Sharing devices out, so that two collections never meet on one."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from perfguard.errors import PerfguardError

if TYPE_CHECKING:
    from filelock import BaseFileLock

LOCK_FOLDER_VARIABLE = "NPUPROF_LOCK_DIR"
DEVICE_VARIABLE = "NPUPROF_DEVICE"
"""Private: keeps the two sides of ``ab`` and ``bisect`` on one device."""
_PATIENCE_S = 3600.0


class Devices:
    """The backend's devices, with this process's own first.

    The locks are the operating system's, so they work across users and end with their holder.
    """

    def __init__(self, users: Mapping[int, str | None], worker: int = 0, own: int | None = None) -> None:
        self._users = dict(users)
        free = [device for device, user in users.items() if not user] or list(users)
        if free and own not in users:
            own = free[worker % len(free)]
        order = [*free, *(device for device in users if device not in free)]
        self.own = own if users else None
        self._order = sorted(order, key=lambda device: (device != own, device not in free, device < (own or 0)))
        self._locks: dict[int, BaseFileLock] = {}

    def choose(self, count: int) -> tuple[int, ...]:
        """Return the devices for a test that needs ``count``; none where the backend lists none."""
        if 0 < len(self._order) < count:
            raise PerfguardError(
                f"The test asks for {count} devices, and this machine offers {len(self._order)}. "
                "Run it on a larger machine, or deselect it here."
            )
        return tuple(self._order[:count])

    def warnings(self, devices: tuple[int, ...]) -> list[str]:
        """Return a sentence for each of the devices that someone else was using when we started."""
        return [
            f"Device {device} was in use by {user}, which may have disturbed the figures."
            for device in devices
            if (user := self._users.get(device))
        ]

    @contextmanager
    def hold(self, devices: tuple[int, ...]) -> Iterator[None]:
        """Wait for the devices and keep them. A process may hold one twice."""
        with ExitStack() as held:
            for device in sorted(devices):  # One order for everyone, or two could wait for each other.
                lock = self._lock(device)
                try:
                    held.enter_context(lock.acquire(timeout=_PATIENCE_S))
                except TimeoutError:
                    raise PerfguardError(
                        f"Another process has been profiling device {device} for an hour. "
                        f"Find it with `fuser {lock.lock_file}`."
                    ) from None
                except OSError as error:
                    raise PerfguardError(
                        f"Cannot lock {lock.lock_file}: {error.strerror}. "
                        f"Set {LOCK_FOLDER_VARIABLE} to a folder that all users of the devices can write."
                    ) from None
            yield

    def _lock(self, device: int) -> BaseFileLock:
        from filelock import FileLock

        if device not in self._locks:
            # Not TMPDIR: jobs that differ in it still share the devices.
            machine = Path("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir())
            folder = Path(os.environ.get(LOCK_FOLDER_VARIABLE) or machine / "npuprof-locks")
            with suppress(OSError):
                folder.mkdir(parents=True)
                folder.chmod(0o777)
            self._locks[device] = FileLock(folder / f"device-{device}.lock", mode=0o666, thread_local=False)
        return self._locks[device]
