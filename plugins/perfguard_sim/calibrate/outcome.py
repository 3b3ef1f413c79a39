"""One calibration, from the command's arguments to its files."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from perfguard import PerfguardError
from perfguard_sim.calibrate.fit import fit
from perfguard_sim.calibrate.holdout import fold_of, predict, predict_held_out
from perfguard_sim.calibrate.measurements import Measurement, read_measurements
from perfguard_sim.calibrate.plot import draw
from perfguard_sim.cost.calibration import Calibration, shipped
from perfguard_sim.cost.chips import known_chips


@dataclass(frozen=True)
class Outcome:
    """A fit, with each measurement's predicted microseconds before it and when held out of it."""

    calibration: Calibration
    measurements: list[Measurement]
    before_us: list[float]
    held_out_us: list[float]
    left_out: Counter[str]


def calibrate(captures: Sequence[str], chip: str | None, chips: object, *, from_scratch: bool, credit: str) -> Outcome:
    """Read and fit. ``chips`` is the configuration's table of that name."""
    known = known_chips(chips)
    readings = [read_measurements(*_path_and_chip(capture, chip), known) for capture in captures]
    families = {reading.chip.family: reading.chip.name for reading in readings}
    if len(families) > 1:
        found = " and ".join(f"{name} ({family})" for family, name in families.items())
        raise PerfguardError(f"The captures are from different families of chips: {found}. Calibrate each by itself.")
    measurements = [measurement for reading in readings for measurement in reading.measurements]
    if len({fold_of(measurement) for measurement in measurements}) < 2:
        raise PerfguardError(
            f"There are too few different shapes ({len({m.kernel for m in measurements})}) to hold any out of a fit. "
            "Add captures of other models or sizes."
        )
    start = Calibration(readings[0].chip.family, (), {}) if from_scratch else shipped(readings[0].chip)
    return Outcome(
        fit(measurements, start, credit),
        measurements,
        [predict(measurement, start) for measurement in measurements],
        predict_held_out(measurements, start),
        sum((reading.left_out for reading in readings), Counter()),
    )


def _path_and_chip(argument: str, chip: str | None) -> tuple[Path, str | None]:
    path, at, name = argument.rpartition("@")
    if at and path and not Path(argument).exists() and Path(path).exists():
        return Path(path), name
    return Path(argument), chip


def check_destinations(output: Path, plot: Path) -> None:
    """Refuse, before the fit, to write over a file of another kind."""
    if output.suffix != ".json" or plot.suffix != ".png":
        raise PerfguardError(f"--output must end in .json and --plot in .png, but they are {output} and {plot}.")
    if output.is_file() and os.access(output, os.R_OK):
        content = output.read_bytes()
        if content.strip() and b'"constants"' not in content.replace(b"\0", b""):
            raise PerfguardError(f"{output} exists and is not a calibration file. Choose another --output.")


def save(outcome: Outcome, output: Path, plot: Path) -> None:
    """Write the calibration file and the plot."""
    panels: dict[str, Sequence[float]] = {"Before": outcome.before_us, "After, on held-out shapes": outcome.held_out_us}
    _replace(plot, lambda path: draw(outcome.measurements, panels, path))
    _replace(output, lambda path: path.write_text(outcome.calibration.text(), encoding="utf-8"))


def _replace(path: Path, write: Callable[[Path], object]) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise PerfguardError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None
