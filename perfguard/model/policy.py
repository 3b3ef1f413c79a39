"""The limits that a user set for a test, each with the place where it was set."""

from __future__ import annotations

from dataclasses import dataclass, field

OPERATOR_PREFIX = "op:"


@dataclass(frozen=True)
class Limit:
    """A tolerance (a fraction) or a budget (in ``unit``)."""

    value: float
    set_in: str
    """``default``, ``pyproject.toml``, ``the marker at tests/test_x.py:12``..."""
    unit: str | None = None
    """A budget's unit, times as ``us`` and sizes as ``bytes``. None for a bare number or a tolerance."""


@dataclass(frozen=True)
class Policy:
    """Keys of ``tolerance`` and ``budget`` are metrics or ``op:GLOB``. A later key beats an earlier one."""

    tolerance: dict[str, Limit] = field(default_factory=dict)
    budget: dict[str, Limit] = field(default_factory=dict)
    forbid: dict[str, str] = field(default_factory=dict)
    """Globs over operator types, names and cores, each with the place where it was set."""
    require: dict[str, str] = field(default_factory=dict)

    def overridden_by(self, other: Policy) -> Policy:
        """Return both policies together, with ``other`` winning where they name the same key."""

        def merge(ours: dict[str, Limit], theirs: dict[str, Limit]) -> dict[str, Limit]:
            return {key: limit for key, limit in ours.items() if key not in theirs} | theirs

        return Policy(
            merge(self.tolerance, other.tolerance),
            merge(self.budget, other.budget),
            self.forbid | other.forbid,
            self.require | other.require,
        )

    def needs(self) -> frozenset[str]:
        """Return the metrics that the limits name, and ``operator_types`` if any names operators."""
        keys = {*self.tolerance, *self.budget}
        metrics = {key for key in keys if not key.startswith(OPERATOR_PREFIX)}
        if self.forbid or self.require or keys != metrics:
            metrics.add("operator_types")
        return frozenset(metrics)
