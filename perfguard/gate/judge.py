"""The one way to a verdict, for pytest, ``perfguard compare`` and ``perfguard.compare``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from perfguard.errors import PerfguardError
from perfguard.gate import overview, prior
from perfguard.gate.admission import Reference, choose_baseline, defect, reference, renumbered
from perfguard.gate.case import Case
from perfguard.gate.metric_checks import DEFAULT_TOLERANCES
from perfguard.gate.wording import count, percent
from perfguard.model.comparison import Comparison, Finding, Verdict
from perfguard.model.policy import Policy
from perfguard.model.result import Baseline
from perfguard.model.run import Run
from perfguard.registry import Registry

_NO_LIMITS = Policy()
_GROSS = 5
_FINDING_VERDICTS = ("error", "regressed", "inconclusive", "improved")
_GIVE_STEPS = "Say how many steps each capture holds, or profile the same number of launches."


def judge(
    test_id: str,
    current: Sequence[Run],
    baselines: Sequence[Baseline],
    *,
    registry: Registry,
    policy: Policy = _NO_LIMITS,
    deterministic: bool = False,
    max_runs: int | None = None,
    suite_size: int = 1,
) -> Comparison:
    """Judge a test by all its runs so far. Trouble gives the verdict ``error``, and raises nothing.

    :param baselines: The test's entries, of every identity.
    :param max_runs: How many runs may be taken in all; ``open`` then asks for another. None: these are all.
    :param suite_size: How many tests are judged together, and so share the chance of a false alarm.
    """
    simulated = any(run.identity.simulated for run in current)
    notes = tuple(dict.fromkeys(note for run in current for note in run.notes))
    problem = defect(current, "current")
    if not problem and (chosen := choose_baseline(current[0], baselines)):
        problem = defect(chosen.runs, "baseline")
    if problem:
        return Comparison("error", reason=problem, notes=notes, runs=len(current), simulated=simulated)

    exact = deterministic or simulated
    final = exact or max_runs is None or len(current) >= max_runs
    against = reference(current[0], baselines)
    case = Case(test_id, against.runs, renumbered(current, current[0]), policy, exact, final, suite_size)
    if obstacle := _nothing_in_common(case):
        against, case = replace(against, runs=(), obstacle=obstacle), replace(case, baseline=())

    found = sorted(_apply_rules(case, registry), key=_severity)
    errors, failures, doubts, gains = ([f for f in found if f.verdict == kind] for kind in _FINDING_VERDICTS)
    verdict, reason = _verdict(case, against, errors, failures, doubts, gains)
    return Comparison(
        verdict,
        findings=(*errors, *failures),
        reason=reason,
        doubts=tuple(doubts),
        improvements=tuple(gains),
        metrics=overview.metric_changes(case),
        operators=overview.operator_changes(case),
        overlap_us=overview.overlaps(case),
        smallest_change=overview.smallest_change(case),
        differences=against.differences | case.differences,
        unchecked=overview.unchecked(case),
        notes=(*notes, *against.notes, *overview.notes(case)),
        runs=len(current),
        simulated=simulated,
        open=not (final or errors or failures) and bool(doubts or _too_brief(case)),
        gross=verdict == "inconclusive" and any(map(_is_gross, doubts)),
    )


def _apply_rules(case: Case, registry: Registry) -> list[Finding]:
    """Return all rules' findings. A rule that raises adds an error, and the others still have their say."""
    try:
        rules = registry.rules()
    except PerfguardError as error:
        return [Finding("rule", message=str(error), verdict="error")]
    findings = []
    for rule in rules:
        try:
            with registry.blame(rule):
                result = rule.check(case)
                for found in [result] if isinstance(result, Finding) else result or ():
                    if not isinstance(found, Finding) or found.verdict not in _FINDING_VERDICTS:
                        raise TypeError(f"{found!r} is not a perfguard.Finding with a verdict of {_FINDING_VERDICTS}")
                    message = found.message or f"The rule {rule.name!r} reports {found.metric} as {found.verdict}."
                    findings.append(replace(found, rule=found.rule or rule.name, message=message))
        except PerfguardError as error:
            findings.append(Finding("rule", message=str(error), rule=rule.name, verdict="error"))
    return findings


def _severity(found: Finding) -> tuple[bool, bool, float]:
    """Order findings: totals before operators, times first and by the time added, the rest by their change."""
    if found.unit == "us" and found.current is not None:
        reference_us = found.limit if found.rule == "budget" else found.baseline
        return found.operator is not None, False, -abs(found.current - (reference_us or 0))
    return found.operator is not None, True, -abs(float("inf") if found.change is None else found.change)


def _verdict(
    case: Case,
    against: Reference,
    errors: list[Finding],
    failures: list[Finding],
    doubts: list[Finding],
    gains: list[Finding],
) -> tuple[Verdict, str | None]:
    if errors:
        return "error", " ".join(dict.fromkeys(str(error.message) for error in errors))
    if failures:
        return "regressed", None
    if against.obstacle:
        return "incomparable", against.obstacle
    if reason := _too_brief(case) or _unmatched_work(case):
        return "inconclusive", reason
    if not case.baseline:
        return "new", "There is no baseline for this test. Record one, and commit it."
    if doubts:
        advice = " Take more runs a side, or a quieter machine." if case.final and not case.deterministic else ""
        return "inconclusive", f"{doubts[0].message}{advice}"
    return "improved" if gains else "passed", None


def _nothing_in_common(case: Case) -> str | None:
    for pair in case.compared:
        if not pair.totals_comparable and not any(o.before and o.after for o in pair.operators):
            sides = [
                count(sum(operator.calls for operator in side.operators.values()), "kernel")
                + (" a step" if side.runs[0].steps else " and no steps")
                for side in (pair.before, pair.after)
            ]
            return (
                f"The two sides have no operator in common{case.place(pair.rank)}, and their totals cover unequal "
                f"work: {sides[0]} in the baseline, {sides[1]} here. {_GIVE_STEPS}"
            )
    return None


def _too_brief(case: Case) -> str | None:
    """Say so if all that was measured is one short launch, whose noise is unknown."""
    for check in case.checks:
        duration_us, samples = check.pair.sample
        if check.outcome.assumed and samples <= 1 and duration_us < prior.BRIEF_US:
            return (
                f"A single launch of {duration_us:.3g} us says nothing: a cold one takes up to 13 times as long. "
                "Profile ten launches or more."
            )
    return None


def _unmatched_work(case: Case) -> str | None:
    """Say so if neither the totals nor the operators covered a part of the work that matters."""
    for pair in case.compared:
        if not pair.totals_comparable:
            total_us = sum(operator.after.time_us for operator in pair.operators if operator.after)
            unmatched_us = sum(operator.added_us for operator in pair.operators if not operator.before)
            if unmatched_us > DEFAULT_TOLERANCES["device_time"] * total_us:
                return (
                    f"{percent(unmatched_us / total_us)} of the device time{case.place(pair.rank)} is in operators "
                    f"that the baseline lacks, and the totals cover unequal work. {_GIVE_STEPS}"
                )
    return None


def _is_gross(doubt: Finding) -> bool:
    return doubt.rule == "device_time" and doubt.change is not None and doubt.change > _GROSS * (doubt.limit or 0)
