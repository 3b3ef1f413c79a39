"""The devices of this machine: how many, which chip, and who is on them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from perfguard import PerfguardError
from perfguard_ascend import chips
from perfguard_ascend.machine import install, smi
from perfguard_ascend.machine.environment import VISIBLE_DEVICES, visible_devices
from perfguard_ascend.machine.probe import ask, last_words

UNKNOWN = "unknown"
_HIDDEN = "NPUPROF_HIDDEN_DEVICES"
_ASK_THE_RUNTIME = "import acl; print('soc:', acl.get_soc_name())"


@dataclass(frozen=True)
class _Listing:
    chips: list[smi.Chip] = field(default_factory=list)
    driver: str | None = None
    trouble: str = ""


class Machine:
    """Asks npu-smi once, when first needed: before this process shows up in its table of users.

    Devices are numbered as ASCEND_RT_VISIBLE_DEVICES numbers them, from 0 among those mounted here.
    """

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._socs: dict[int, str] = {}

    @cached_property
    def devices(self) -> list[int]:
        """The devices that the user lets us use, with any that perfguard itself has hidden from this process."""
        setting = os.environ.get(VISIBLE_DEVICES)
        shown, _, offered = os.environ.get(_HIDDEN, "").partition(" of ")
        return visible_devices(offered if setting == shown else setting, range(self._count))

    def putting_first(self, first: Sequence[int]) -> dict[str, str]:
        """Return the variables under which a process numbers these devices, which ascend, from 0.

        The vendor does not support hiding devices while profiling, so they are hidden only when they must be.
        """
        if visible_devices(os.environ.get(VISIBLE_DEVICES), range(self._count))[: len(first)] == list(first):
            return {}
        shown = ",".join(map(str, [*first, *(device for device in self.devices if device > first[-1])]))
        return {VISIBLE_DEVICES: shown, _HIDDEN: f"{shown} of {','.join(map(str, self.devices))}"}

    def trouble(self) -> str | None:
        """Return why no device can be used, or None."""
        if not install.signs_of_ascend(self._root):
            return "there is no Ascend device, driver or CANN"
        if not self._count:
            return f"no device is mounted ({self._listing.trouble})"
        if not self.devices:
            return (
                f"{VISIBLE_DEVICES}={os.environ.get(VISIBLE_DEVICES)} hides every device "
                f"(it takes ascending numbers from 0 to {self._count - 1}, joined by commas)"
            )
        return None

    def users(self) -> dict[int, str | None]:
        """Return each device with the other processes on it, in words, or None."""
        listed = self._listing.chips
        ours = _own_processes() if any(chip.processes for chip in listed) else set()
        users: dict[int, str | None] = dict.fromkeys(self.devices)
        for device in self.devices if listed else ():
            others = [
                f"{name} (pid {pid})".strip() for pid, name in listed[device].processes.items() if pid not in ours
            ]
            users[device] = ", ".join(others) or None
        return users

    def soc(self, device: int | None = None) -> str:
        """Return a device's full SoC version; by default, the first device's."""
        if device is None:
            device = self.devices[0] if self.devices else 0
        if device not in self._socs:
            self._socs[device] = chips.normalise(self._find_soc(device))
        return self._socs[device]

    def versions(self) -> dict[str, str]:
        """Return the versions of CANN and the driver, as far as they can be found."""
        found = {
            "cann": install.cann_version(self._root),
            "driver": self._listing.driver or install.driver_version(self._root),
        }
        return {name: version for name, version in found.items() if version}

    @cached_property
    def _count(self) -> int:
        # In a container npu-smi can fail while the devices work.
        return len(self._listing.chips) or len(install.device_nodes(self._root))

    @cached_property
    def _listing(self) -> _Listing:
        try:
            table = self._npu_smi("info")
        except PerfguardError as error:
            return _Listing(trouble=str(error))
        return _Listing(smi.read_chips(table), smi.read_version(table), f"npu-smi printed {last_words(table)}")

    def _npu_smi(self, *arguments: str) -> str:
        program = install.find_npu_smi(self._root)
        if program is None:
            raise PerfguardError("npu-smi was not found")
        return ask([str(program), *arguments])

    def _find_soc(self, device: int) -> str:
        name = UNKNOWN
        with suppress(PerfguardError):
            if device < len(self._listing.chips):
                chip = self._listing.chips[device]
                name = chip.name
                if chips.family(name) not in ("A3", "950"):
                    return name
                board = self._npu_smi("info", "-t", "board", "-i", str(chip.card), "-c", str(chip.index))
                if soc := smi.read_board_soc(board):
                    return soc
        with suppress(PerfguardError):
            if find_spec("acl") and (
                found := re.search(r"soc: (Ascend\S+)", ask([sys.executable, "-c", _ASK_THE_RUNTIME]))
            ):
                return found[1]
        return name


def _own_processes() -> set[int]:
    """Return this process, those that started it and those that it started."""
    import psutil

    process = psutil.Process()
    ours = {process.pid}
    with suppress(psutil.Error):
        ours.update(relative.pid for relative in (*process.parents(), *process.children(recursive=True)))
    return ours
