"""Captures without steps whose launch counts differ."""

import pandas as pd
import pytest

import perfguard


def capture(names):
    durations = [100_000 if name == "MatMul" else 50_000 for name in names]
    starts = range(0, 200_000 * len(names), 200_000)
    return perfguard.Profile.from_tasks(pd.DataFrame({"name": names, "start_ns": starts, "duration_ns": durations}))


@pytest.mark.parametrize(
    ("names", "verdict"),
    [
        (["Init", *["MatMul", "Add"] * 600], "passed"),
        (["Init", *["MatMul", "Add"] * 50], "passed"),
        (["Init", *["MatMul", "MatMul", "MatMul", "Add"] * 200], "inconclusive"),
    ],
    ids=["longer", "shorter", "another mix"],
)
def test_only_a_capture_that_is_merely_longer_or_shorter_passes(names, verdict):
    assert perfguard.compare([capture(["Init", *["MatMul", "Add"] * 200])], [capture(names)]).verdict == verdict
