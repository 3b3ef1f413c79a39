"""What differs between two sets of stored runs, by the gate's own diagnosis and with no verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from perfguard.gate.judge import judge
from perfguard.model.comparison import MetricChange, OperatorChange
from perfguard.model.result import Baseline
from perfguard.model.run import Run
from perfguard.registry import Registry

_LEAST_SHARE = 0.05
"""Of the largest move. Less than this is taken for noise."""


@dataclass(frozen=True)
class Moves:
    metrics: tuple[MetricChange, ...]
    operators: tuple[OperatorChange, ...]
    """Those that moved, the furthest in the direction of their sum first."""
    differences: dict[str, tuple[str | None, str | None]]
    """Versions and environment variables: (before, after)."""


def what_moved(before: Sequence[Run], after: Sequence[Run]) -> Moves:
    """Compare runs of one identity. Runs that the gate cannot compare give no operators."""
    comparison = judge("", after, [Baseline("", tuple(before))], registry=Registry())
    least_us = _LEAST_SHARE * max((abs(change.added_us) for change in comparison.operators), default=0.0)
    moved = [change for change in comparison.operators if abs(change.added_us) > least_us]
    moved.sort(key=lambda change: change.added_us, reverse=sum(change.added_us for change in moved) >= 0)
    return Moves(comparison.metrics, tuple(moved), comparison.differences)
