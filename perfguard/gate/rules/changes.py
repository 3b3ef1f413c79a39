"""The rules that hold a figure against its baseline."""

from __future__ import annotations

from collections.abc import Iterator

from perfguard.gate.case import Case
from perfguard.gate.explanation import about, contributors, finding
from perfguard.gate.pairs import RankPair
from perfguard.gate.procedure import relative_change
from perfguard.gate.wording import count, movement, named
from perfguard.model.comparison import Finding
from perfguard.protocols.rule import Evidence, Rule

_LEAST_SYNCS = 0.01
"""Below this, two counts differ by rounding."""


class ToleranceRule(Rule):
    """Objects to the figures of one kind that are past their tolerance."""

    def __init__(self, name: str) -> None:
        self.name = name

    def check(self, evidence: Evidence) -> Iterator[Finding]:
        case = Case.of(evidence)
        for check in case.checks:
            if check.rule == self.name and check.outcome.state != "cleared":
                yield finding(case, check)
                if check.metric == "device_time" and check.outcome.state == "regressed":
                    yield from contributors(case, check)


class HostSyncRule(Rule):
    """Objects when the host waits for the device more often, in every run, than in any baseline run."""

    name = "sync_count"

    def check(self, evidence: Evidence) -> Iterator[Finding]:
        case = Case.of(evidence)
        for pair in case.compared if self.name not in case.policy.tolerance else ():
            before, after = pair.before.value(self.name), pair.after.value(self.name)
            if before is None or after is None or not pair.totals_comparable:
                continue
            old, new = pair.before.values(self.name), pair.after.values(self.name)
            change = relative_change(before, after)
            figures = {"rank": pair.rank, "baseline": before, "current": after, "change": change}
            text = f"{self.name}{case.place(pair.rank)} {movement(before, after, None, 'count')}"
            if min(new) > max(old) + _LEAST_SYNCS:
                source = sync_source(case, pair)
                cause = f"A new host sync: the host stops to wait for the device{f' at {source}' if source else ''}."
                message = f"{text}, and no new host sync is allowed (the default)."
                yield Finding(
                    self.name, unit="count", limit=0.0, source=source, message=message, causes=(cause,), **figures
                )
            elif max(new) < min(old) - _LEAST_SYNCS:
                yield Finding(self.name, unit="count", message=f"{text}.", verdict="improved", **figures)


def sync_source(case: Case, pair: RankPair) -> str | None:
    """Return the line whose syncs grew most."""
    return case.diagnoses[pair.rank].lines.grown(pair.before.runs[-1].syncs, pair.after.runs[0].syncs)


class AiCpuRule(Rule):
    """Objects to an operator type that runs on AI CPU in every run, and did so in no baseline run."""

    name = "aicpu_count"

    def check(self, evidence: Evidence) -> Iterator[Finding]:
        case = Case.of(evidence)
        for pair in case.compared if self.name not in case.policy.tolerance else ():
            earlier = pair.before.operators.values()
            if not any(operator.core for operator in earlier):
                continue
            known = {operator.label for operator in earlier if operator.core == "AI_CPU"}
            for operator in pair.operators:
                new = operator.after
                if not new or new.core != "AI_CPU" or new.label in known:
                    continue
                if all(operator.key in run.operators for run in pair.after.runs):
                    message = (
                        f"{named(new)}{case.place(pair.rank)} now runs on AI CPU ({count(new.calls, 'call')}), "
                        "and no operator may newly do so (the default)."
                    )
                    found = Finding(
                        self.name, baseline=0.0, current=new.calls, unit="count", limit=0.0, message=message
                    )
                    yield about(case, pair, operator, found)
