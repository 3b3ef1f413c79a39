"""The phrases that findings are made of."""

from __future__ import annotations

from collections.abc import Sequence

from perfguard.gate.checks import DEFAULT, Check
from perfguard.model.run import Operator
from perfguard.model.units import format_quantity

_MOST_LISTED = 4
_MANIFOLD = 9


def percent(fraction: float) -> str:
    """Write a fraction without its sign: ``2%``, ``42.1%``."""
    return f"{abs(fraction) * 100:,.{1 if abs(fraction) >= 0.01 else 2}f}".rstrip("0").rstrip(".") + "%"


def count(number: float, noun: str = "") -> str:
    """Write ``1 call`` or ``3 calls``."""
    return f"{format_quantity(number, 'count')} {noun}{'s' if noun and number != 1 else ''}".rstrip()


def times(calls: float, *, stepped: bool) -> str:
    """Write how often an operator runs: ``once a step``, ``700 times``."""
    if calls < 1:
        return "in some steps" if stepped else "in some runs"
    return ("once" if calls == 1 else count(calls, "time")) + (" a step" if stepped else "")


def listing(items: Sequence[str]) -> str:
    """Write ``a, b and c``, cutting a long list short."""
    if len(items) > _MOST_LISTED:
        items = [*items[: _MOST_LISTED - 1], f"{len(items) - _MOST_LISTED + 1} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def where(set_in: str) -> str:
    """Say where a limit comes from."""
    return f"the {set_in}" if set_in.startswith(DEFAULT) else f"set in {set_in}"


def named(operator: Operator) -> str:
    """Write an operator with its shapes."""
    return f"{operator.label} [{operator.input_shapes}]" if operator.input_shapes else operator.label


def movement(baseline: float, current: float, change: float | None, unit: str) -> str:
    """Write ``rose 8%, from 1 ms to 1.08 ms``."""
    span = f"from {format_quantity(baseline, unit)} to {format_quantity(current, unit)}"
    verb = "rose" if current > baseline else "fell"
    if change is None:
        return f"{verb} {span}"
    return f"{verb} {f'{change + 1:,.0f}-fold' if change >= _MANIFOLD else percent(change)}, {span}"


def sentence(check: Check, place: str) -> str:
    """State a check's outcome, with the limit that applied and where it was set."""
    outcome = check.outcome
    subject = (named(check.operator.operator) if check.operator else check.metric) + place
    origin = where(check.limit.set_in)
    if check.operator and not check.operator.before:
        floor = format_quantity(outcome.limit * outcome.current, "us")
        text = f"{subject} is new and takes {format_quantity(outcome.current, 'us')} a step, past the limit of {floor}"
        text += f" for added work ({origin})"
    else:
        text = f"{subject} {movement(outcome.baseline, outcome.current, outcome.change, check.unit)}"
        text += " a launch" if check.per_launch else ""
        if outcome.state == "improved":
            return f"{text}."
        if outcome.change is not None and outcome.limit > check.limit.value:
            origin = f"{percent(check.limit.value)}, {origin}, raised for so small an operator"
        text += f", past its limit of {percent(max(outcome.limit, check.limit.value))} ({origin})"
    if outcome.state == "inconclusive":
        noise = "the noise assumed for so few runs" if outcome.assumed else "the noise between runs"
        text += f", but {check.withheld or f'{noise} could explain up to {percent(outcome.noise)}'}"
    return f"{text}."
