"""Turning outcomes into findings that name their causes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from perfguard.gate.case import Case
from perfguard.gate.checks import Check
from perfguard.gate.operator_checks import OPERATOR_TIME
from perfguard.gate.pairs import OperatorPair, RankPair
from perfguard.gate.procedure import relative_change
from perfguard.gate.wording import count, listing, movement, named, percent, sentence, where
from perfguard.model.comparison import Finding
from perfguard.model.run import Operator
from perfguard.model.units import format_quantity

_MOST_BLAMED = 8
_LEAST_SHARE = 0.03
"""Of the time that operators added."""


def finding(case: Case, check: Check) -> Finding:
    """State a check that was not cleared."""
    outcome, pair = check.outcome, check.pair
    assert outcome.state != "cleared"
    found = Finding(
        check.metric,
        rank=pair.rank,
        baseline=outcome.baseline,
        current=outcome.current,
        unit=check.unit,
        change=outcome.change,
        limit=check.limit.value if outcome.change is None else outcome.limit,
        message=sentence(check, case.place(pair.rank)),
        rule=check.rule,
        verdict=outcome.state,
    )
    if check.operator:
        found = about(case, pair, check.operator, found)
        return found if found.causes or outcome.state == "improved" else replace(found, causes=_surroundings(case))
    if outcome.state == "improved":
        return found
    causes = (*_of_total(case, check), *_surroundings(case))
    leaders = _leaders(case, check)
    return replace(found, causes=causes, source=case.diagnoses[pair.rank].source(leaders[0]) if leaders else None)


def about(case: Case, pair: RankPair, operator: OperatorPair, found: Finding) -> Finding:
    """Return the finding with the operator's name, shapes, source line and causes."""
    diagnosis = case.diagnoses[pair.rank]
    return replace(
        found,
        operator=operator.operator.label,
        input_shapes=operator.operator.input_shapes,
        rank=pair.rank,
        source=diagnosis.source(operator),
        causes=diagnosis.causes(operator),
    )


def contributors(case: Case, check: Check) -> Iterator[Finding]:
    """Name the new or more often called operators behind a device time that regressed, if no other rule did."""
    pair, diagnosis = check.pair, case.diagnoses[check.pair.rank]
    failed = {c.operator.key for c in case.checks if c.operator and c.pair is pair and c.outcome.state == "regressed"}
    for operator in _leaders(case, check):
        if operator.key in failed or not diagnosis.gained_calls(operator):
            continue
        earlier = diagnosis.predecessor(operator)
        before = operator.before.time_us if operator.before else diagnosis.replaced_us(operator)
        after = operator.operator.time_us
        if operator.before:
            text = movement(before, after, relative_change(before, after), "us")
        else:
            text = f"is new and takes {format_quantity(after, 'us')}"
            text += (
                f" in place of {format_quantity(before, 'us')} of {_told_apart(earlier, operator)}" if earlier else ""
            )
        limit = f"{percent(check.limit.value)} ({where(check.limit.set_in)})"
        message = (
            f"{named(operator.operator)}{case.place(pair.rank)} {text}, as device_time passed its limit of {limit}."
        )
        change = relative_change(before, after)
        found = Finding(OPERATOR_TIME, baseline=before, current=after, unit="us", change=change, message=message)
        yield about(case, pair, operator, replace(found, limit=check.limit.value))


def _told_apart(old: Operator, new: OperatorPair) -> str:
    if named(old) != named(new.operator):
        return named(old)
    return f"the same on {old.core if old.input_dtypes == new.operator.input_dtypes else old.input_dtypes}"


def _leaders(case: Case, check: Check) -> list[OperatorPair]:
    """Return the operators that account for most of a total's growth."""
    operators = check.pair.operators
    if check.metric == "kernel_count":
        return sorted((o for o in operators if o.added_calls > 0), key=lambda o: -o.added_calls)[:_MOST_BLAMED]
    if check.metric != "device_time":
        return []
    diagnosis = case.diagnoses[check.pair.rank]
    added = {o.key: net_us for o in operators if (net_us := o.added_us - diagnosis.replaced_us(o)) > 0}
    least_us = _LEAST_SHARE * sum(added.values())
    return sorted((o for o in operators if added.get(o.key, 0) > least_us), key=lambda o: -added[o.key])[:_MOST_BLAMED]


def _of_total(case: Case, check: Check) -> Iterator[str]:
    pair = check.pair
    if check.metric == "kernel_count":
        if gains := _more_calls(pair, communication=False):
            yield f"More calls: {gains}."
    elif check.metric == "collective_count":
        if gains := _more_calls(pair, communication=True):
            yield f"More collectives: {gains}."
    elif check.metric == "step_time":
        yield from _of_step_time(case, pair, check.outcome.current - check.outcome.baseline)
    elif check.metric == "device_time" and _slow_ranks(case) == [pair]:
        yield f"A slow rank: no rank but {pair.rank} has a device time past its limit."


def _more_calls(pair: RankPair, *, communication: bool) -> str:
    gained: dict[str, float] = defaultdict(float)
    for sign, side in ((1, pair.after), (-1, pair.before)):
        for operator in side.operators.values():
            if operator.communication == communication:
                gained[operator.label] += sign * operator.calls
    ordered = sorted(gained.items(), key=lambda item: -item[1])
    return listing([f"{label} +{count(calls)}" for label, calls in ordered if calls > 0])


def _of_step_time(case: Case, pair: RankPair, added_us: float) -> Iterator[str]:
    leads = {
        "free_time": "Host-bound: the time that the device stood idle",
        "communication_time": "Communication: the part of it that no kernel hides",
        "device_time": "Slower kernels: the device time",
    }
    for metric, lead in leads.items():
        before, after = pair.before.value(metric), pair.after.value(metric)
        if before is None or after is None or after - before < added_us / 3:
            continue
        yield f"{lead} {movement(before, after, None, 'us')}, of the {format_quantity(added_us, 'us')} added."
        if metric == "communication_time" and (slow := [p for p in _slow_ranks(case) if p is not pair]):
            gains = [f"rank {p.rank} by {format_quantity(p.added('device_time'), 'us')}" for p in slow]
            yield f"A slow rank: collectives wait for every rank, and the device time rose on {listing(gains)}."


def _slow_ranks(case: Case) -> list[RankPair]:
    """Return the ranks whose device time is past its limit, if others' is not."""
    totals = [check for check in case.checks if check.metric == "device_time"]
    slow = [check.pair for check in totals if check.outcome.state in ("regressed", "inconclusive")]
    return slow if len(slow) < len(totals) else []


def _surroundings(case: Case) -> tuple[str, ...]:
    old, new = case.baseline[-1], case.current[0]
    changes = [
        f"{name} is {after or 'unset'} and was {before or 'unset'}"
        for name, (before, after) in case.differences.items()
        if (before and after) or name in old.environment or name in new.environment
    ]
    return (f"A changed environment: {'; '.join(changes)}.",) if changes else ()
