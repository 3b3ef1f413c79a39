"""The busy check. Further runs cannot undo noise that they share, but uneven steps give it away.

Load interrupts nearly every long launch or step, and few short launches. So the more uneven the steps are, the
larger a slowdown must be to stand, and by far less where the typical short launch shows it too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median, quantiles

from perfguard.gate.checks import Check
from perfguard.gate.pairs import OperatorPair, RankPair

_UNEVEN = 0.05
_TIMES_THE_BASELINE = 2
_SHORT_LAUNCH_US = 1000.0
_SHORT_ALLOWANCE, _LONG_ALLOWANCE = 1, 4
"""How much load can slow something, in multiples of the steps' unevenness."""


def load(pair: RankPair, clock: str) -> float:
    """Return the unevenness of a metric's current steps if it shows a busier machine than the baseline's, else 0."""
    if clock not in pair.before.metrics or clock not in pair.after.metrics:
        return 0.0
    before, after = _unevenness(pair.before.steps(clock)), _unevenness(pair.after.steps(clock))
    if before is None or after is None:
        return 0.0
    return after if after > max(_UNEVEN, _TIMES_THE_BASELINE * before) else 0.0


def explains(unevenness: float, check: Check) -> bool:
    """Say whether that much load could account for the slowdown."""
    low, high = sorted((check.outcome.baseline, check.outcome.current))
    if not unevenness or low <= 0 or math.log(high / low) > _LONG_ALLOWANCE * unevenness:
        return False
    if check.operator:
        if check.operator.added_calls > 0 and not check.per_launch:
            return False
        return not _launches_are_slower([check.operator], unevenness)
    return check.metric != "device_time" or not _launches_are_slower(check.pair.operators, unevenness)


def _launches_are_slower(operators: Sequence[OperatorPair], unevenness: float) -> bool:
    """Compare what the operators' typical launches add up to, after taking off all that load could have added."""
    before_us = sum(o.before.calls * o.before.launch_us for o in operators if o.before)
    after_us = 0.0
    for operator in (o.after for o in operators if o.after):
        allowance = _SHORT_ALLOWANCE if operator.launch_us < _SHORT_LAUNCH_US else _LONG_ALLOWANCE
        after_us += operator.calls * operator.launch_us / math.exp(allowance * unevenness)
    return after_us > before_us


def _unevenness(runs: Sequence[Sequence[float]]) -> float | None:
    """Return the median over runs of ln(Q3 / Q1) of their steps."""
    spreads = []
    for steps in runs:
        if len(steps) > 2:
            low, _, high = quantiles(steps, method="inclusive")
            if low > 0:
                spreads.append(math.log(high / low))
    return median(spreads) if spreads else None
