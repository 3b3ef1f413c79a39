"""Exporting a raw capture with msprof, on a copy, since msprof writes into the folder that it reads."""

from __future__ import annotations

import logging
import shlex
import shutil
import tempfile
import weakref
from pathlib import Path

from perfguard import PerfguardError, Request
from perfguard_ascend.machine.environment import without_profilers
from perfguard_ascend.machine.install import find_msprof
from perfguard_ascend.parsers.finding.captures import Capture, find_captures

_TIMEOUT_S = 3600

logger = logging.getLogger("perfguard")


class _Scratch:
    """A folder that is removed when nothing refers to it any more."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="perfguard_export_")).resolve()
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def exported(capture: Capture) -> Capture:
    """Return a raw capture with the tables that msprof makes of it. Raises PerfguardError where it cannot."""
    if not (described := capture.of("info")):
        raise PerfguardError(
            f"{capture.root} holds no NPU data. Check that the workload ran on the NPU and that the profiler was "
            "stopped properly; or, if the folder was copied, copy all of it."
        )
    raw = described[0].path.parent.parent
    if not (msprof := find_msprof()):
        raise PerfguardError(
            f"{raw} is a raw capture that was never exported, and msprof is not on this machine. "
            f"Where CANN is installed, run: msprof --export=on --output={shlex.quote(str(raw))}"
        )
    logger.info("Exporting %s with msprof", raw.name, extra={"progress": (str(raw), 0, None)})
    scratch = _Scratch()
    copy = scratch.path / (raw.name if raw.name.startswith("PROF_") else "PROF_000001_0_COPY")
    try:
        shutil.copytree(raw, copy, copy_function=shutil.copyfile)
        for folder in (copy, *filter(Path.is_dir, copy.rglob("*"))):
            folder.chmod(0o750)  # The original may be read-only, and msprof refuses what others can write to.
    except OSError as error:
        raise PerfguardError(f"Cannot copy {raw} to export it: {error}. Set TMPDIR to a disk with room.") from None
    request = Request(scratch.path, timeout_s=_TIMEOUT_S)
    request.run([str(msprof), "--export=on", f"--output={copy}"], env=without_profilers())
    found = find_captures(copy)
    if len(found) != 1 or found[0].raw:  # msprof exits with 0 when its parser fails.
        said = "".join(f"\n    {line}" for line in request.log.read_text(errors="replace").splitlines()[-10:])
        raise PerfguardError(
            f"{raw} is a raw capture, and msprof exported nothing from it. Check that the collection ended "
            f"properly, and collect again.{said and ' msprof said:'}{said}"
        )
    return Capture(capture.root, found[0].files | capture.files, found[0].view, scratch=scratch)
