"""Registers the default rules, as any other plugin would its own."""

from __future__ import annotations

from perfguard.hooks import hookimpl
from perfguard.protocols.rule import Rule


@hookimpl
def perfguard_rules() -> list[Rule]:
    from perfguard.gate.metric_checks import DEFAULT_TOLERANCES, KIND_TOLERANCES, NAMED
    from perfguard.gate.operator_checks import OPERATOR_TIME
    from perfguard.gate.rules.budget import BudgetRule
    from perfguard.gate.rules.changes import AiCpuRule, HostSyncRule, ToleranceRule
    from perfguard.gate.rules.data import DataRule, VanishedRule
    from perfguard.gate.rules.presence import ForbidRule, RequireRule

    tolerances = map(ToleranceRule, (*DEFAULT_TOLERANCES, OPERATOR_TIME, *KIND_TOLERANCES, NAMED))
    others = (DataRule, VanishedRule, HostSyncRule, AiCpuRule, BudgetRule, ForbidRule, RequireRule)
    return [*tolerances, *(rule() for rule in others)]
