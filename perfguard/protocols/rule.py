"""Rules: whatever can object to a test's figures."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from perfguard.model.comparison import Finding
from perfguard.model.policy import Policy
from perfguard.model.run import Run


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a rule may look at."""

    test_id: str
    baseline: tuple[Run, ...]
    """Empty when there is no comparable baseline."""
    current: tuple[Run, ...]
    """The runs so far, in order. Never empty."""
    policy: Policy = field(default_factory=Policy)
    deterministic: bool = False
    """The figures have no noise."""
    final: bool = True
    """No further run will be taken."""


class Rule:
    """Subclass this, set ``name`` and implement ``check``."""

    name: str

    def check(self, evidence: Evidence) -> Iterable[Finding]:
        """Return what is wrong. Called after each run; an ``inconclusive`` finding asks for another."""
        raise NotImplementedError
