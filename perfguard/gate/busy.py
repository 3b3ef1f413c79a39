"""The busy check. Further runs cannot undo noise that they share, but uneven steps give it away."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median, quantiles

_UNEVEN = 0.05
_TIMES_THE_BASELINE = 2

Steps = Sequence[float]


def load_could_explain(baseline: Sequence[Steps], current: Sequence[Steps]) -> bool:
    """Say whether the machine was busier than for the baseline, by enough to account for slower steps."""
    before, after = _unevenness(baseline), _unevenness(current)
    return before is not None and after is not None and after > max(_UNEVEN, _TIMES_THE_BASELINE * before)


def _unevenness(runs: Sequence[Steps]) -> float | None:
    """Return the median over runs of ln(Q3 / Q1) of their steps."""
    spreads = []
    for steps in runs:
        if len(steps) > 2:
            low, _, high = quantiles(steps, method="inclusive")
            if low > 0:
                spreads.append(math.log(high / low))
    return median(spreads) if spreads else None
