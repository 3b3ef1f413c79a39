"""Judging each operator of a rank, and telling work that moved from work that was added."""

from __future__ import annotations

from dataclasses import dataclass, replace

from perfguard.gate import prior
from perfguard.gate.checks import DEFAULT, Check
from perfguard.gate.pairs import OperatorPair, RankPair, matches
from perfguard.gate.procedure import Outcome, Series, Terms, decide
from perfguard.model.policy import OPERATOR_PREFIX, Limit, Policy
from perfguard.model.run import Operator

OPERATOR_TIME = "operator_time"
IMPACT_FLOOR = 0.001
"""An operator's change counts only from this share of the step."""
_DEFAULT_TOLERANCE = Limit(0.05, DEFAULT)


@dataclass(frozen=True)
class Traffic:
    """The device time that came with more calls and new operators, and that went with fewer."""

    gained_us: float
    freed_us: float

    @classmethod
    def of(cls, pair: RankPair) -> Traffic:
        gained_us = freed_us = 0.0
        for operator in pair.operators if pair.totals_comparable else ():
            if operator.after and operator.added_calls > 0:
                gained_us += operator.after.time_us * operator.added_calls / operator.after.calls
            elif operator.before and operator.added_calls < 0:
                freed_us -= operator.before.time_us * operator.added_calls / operator.before.calls
        return cls(gained_us, freed_us)

    @property
    def moved(self) -> bool:
        """Whether the new calls largely stand in for calls that have gone."""
        return self.freed_us > 0 and self.freed_us >= self.gained_us / 2


def check_operators(pair: RankPair, policy: Policy, terms: Terms) -> list[Check]:
    """Judge each operator that is there now, unless its work only came from other operators."""
    judge = _OperatorJudge(pair, policy, terms)
    checks = [check for operator in pair.operators if (check := judge.check(operator))]
    gains_us = sum(max(operator.added_us, 0) for operator in pair.operators)
    savings_us = -sum(check.operator.added_us for check in checks if check.operator and _is(check, "improved"))
    return [_settled(check, judge.traffic, gains_us, savings_us) for check in checks]


def _is(check: Check, state: str) -> bool:
    return check.outcome.state == state


def _settled(check: Check, traffic: Traffic, gains_us: float, savings_us: float) -> Check:
    """Clear a change that other operators make up for, which leaves it to the totals."""
    operator = check.operator
    assert operator is not None
    if _is(check, "cleared") or not check.pair.totals_comparable:
        return check
    if _is(check, "improved"):
        made_up = gains_us > -operator.added_us / 2
    elif check.limit.set_in != DEFAULT and operator.before:
        made_up = False
    elif operator.added_calls > 0 and not traffic.moved:  # Such as a layout change that speeds up its neighbour.
        made_up = savings_us >= traffic.gained_us
    else:  # Such as an operator that absorbed its neighbour.
        made_up = operator.added_us <= traffic.freed_us - traffic.gained_us
    return replace(check, outcome=replace(check.outcome, state="cleared")) if made_up else check


class _OperatorJudge:
    def __init__(self, pair: RankPair, policy: Policy, terms: Terms) -> None:
        self.pair, self.terms = pair, terms
        self.traffic = Traffic.of(pair)
        self.general = policy.tolerance.get(OPERATOR_TIME, _DEFAULT_TOLERANCE)
        self.patterns = [
            (key.removeprefix(OPERATOR_PREFIX), limit)
            for key, limit in reversed(policy.tolerance.items())
            if key.startswith(OPERATOR_PREFIX)
        ]
        self.floor_us = IMPACT_FLOOR * pair.compute_us
        self.peers = max(1, sum(o.before.time_us >= self.floor_us for o in pair.operators if o.before))
        steps = pair.before.steps("device_time") + pair.after.steps("device_time")
        self.total_noise = max(prior.for_total(*pair.sample), prior.from_steps(steps))

    def check(self, operator: OperatorPair) -> Check | None:
        before, after = operator.before, operator.after
        if after is None or (before is None and (self.traffic.moved or not self.pair.stepped)):
            return None
        own = next((limit for pattern, limit in self.patterns if matches(after, pattern)), None)
        limit = own or self.general
        per_launch = not self.pair.stepped or (self.traffic.moved and operator.added_calls != 0)
        outcome = self._decide(operator, limit, 0.0 if own else self.floor_us, per_launch)
        return Check(OPERATOR_TIME, OPERATOR_TIME, "us", self.pair, limit, outcome, operator, per_launch)

    def _decide(self, operator: OperatorPair, limit: Limit, floor_us: float, per_launch: bool) -> Outcome:
        old, new = self.pair.before, self.pair.after
        if per_launch:
            before, after = old.launches(operator.key), new.launches(operator.key)
            floor_us /= max(operator.before.calls if operator.before else 1, 1)
        else:
            before, after = old.times(operator.key), new.times(operator.key)
        noise = self._assumed_noise(operator.before or operator.operator)
        series = Series(before, after, limit.value, noise, floor=floor_us, peers=self.peers, part=True)
        return decide(series, self.terms)

    def _assumed_noise(self, operator: Operator) -> float:
        share = operator.time_us / self.pair.compute_us if self.pair.compute_us else 1
        noise = prior.for_operator(operator.launch_us, share, self.total_noise)
        if not self.pair.stepped and operator.calls <= 1:  # Its one launch may have been a cold one.
            return max(noise, prior.for_total(operator.launch_us, 1))
        return noise
