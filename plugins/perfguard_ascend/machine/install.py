"""Where the vendor's software and device files are. Nothing here starts a process."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

_ROOT = Path("/")
_INSTALLS = ("usr/local/Ascend/cann", "usr/local/Ascend/ascend-toolkit/latest")
_DRIVER = "usr/local/Ascend/driver"


def signs_of_ascend(root: Path = _ROOT) -> list[str]:
    """Name the devices, driver and CANN that are here, working or not. Empty on a plain machine."""
    nodes = sorted((root / "dev").glob("davinci*"))
    signs = [f"the device {nodes[0]}"] if nodes else []
    if (root / _DRIVER).is_dir():
        signs.append(f"a driver in {root / _DRIVER}")
    signs.extend(f"CANN in {home}" for home in cann_homes(root)[:1])
    signs.extend(filter(None, map(shutil.which, ("npu-smi", "msprof"))))
    return signs


def device_nodes(root: Path = _ROOT) -> list[Path]:
    """Return the device file of each chip that is mounted here."""
    return [node for node in (root / "dev").glob("davinci*") if re.fullmatch(r"davinci\d+", node.name)]


def cann_homes(root: Path = _ROOT) -> list[Path]:
    """Return the CANN installations, the one that set_env.sh chose first."""
    chosen = filter(None, map(os.environ.get, ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")))
    return [home for home in (*map(Path, chosen), *(root / place for place in _INSTALLS)) if os.access(home, os.X_OK)]


def find_msprof(root: Path = _ROOT) -> Path | None:
    """Return msprof, from PATH or where CANN installs it. Ascend RC boards keep it in /var."""
    folders = [home / part / "tools/profiler/bin" for home in cann_homes(root) for part in ("", "toolkit")]
    return _program("msprof", [*folders, root / "var"])


def find_npu_smi(root: Path = _ROOT) -> Path | None:
    """Return npu-smi, which the driver puts in folders that only root has on PATH."""
    return _program("npu-smi", [root / "usr/local/sbin", root / "usr/local/bin", root / _DRIVER / "tools"])


def cann_version(root: Path = _ROOT) -> str | None:
    """Return the version of the CANN in use."""
    for home in cann_homes(root):
        for pattern in (
            "*-linux/ascend_toolkit_install.info",
            "*-linux/ascend_*_install.info",
            "ascend_*_install.info",
        ):
            if version := _first_match(sorted(home.glob(pattern)), r"^version=(\S+)"):
                return version
        if version := _first_match([home / "version.cfg"], r"^toolkit_\w*version=\[(?:[^:\]]*:)?([^\]]+)\]"):
            return version
    return None


def driver_version(root: Path = _ROOT) -> str | None:
    """Return the driver's version from its own files, for when npu-smi cannot say."""
    return _first_match([root / _DRIVER / "version.info"], r"^version=(\S+)")


def _program(name: str, folders: Iterable[Path]) -> Path | None:
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found).absolute() if found else None


def _first_match(files: Iterable[Path], pattern: str) -> str | None:
    for file in files:
        try:
            text = file.read_text(encoding="utf-8", errors="replace")
        except OSError:
            continue
        if found := re.search(pattern, text, re.MULTILINE | re.IGNORECASE):
            return found[1]
    return None
