"""Finding the first commit at which a test is slower than at a good one."""

from __future__ import annotations

from dataclasses import dataclass, field

from perfguard.errors import PerfguardError, UsageError
from perfguard.model.result import Result
from perfguard.revisions.alternation import Reference, alternate
from perfguard.revisions.exchange import Measured
from perfguard.revisions.repository import Commit, find_commit, is_ancestor, suspects
from perfguard.revisions.side import Bench


@dataclass(frozen=True)
class Step:
    """What one commit turned out to be."""

    commit: Commit
    outcome: str
    """``good``, ``slow`` or ``skipped``."""
    reason: str | None = None


@dataclass
class Search:
    """A bisection's findings."""

    results: list[Result]
    """Of the earliest slow commit that was seen, against the good one. Of the bad commit if that is not slow."""
    steps: list[Step] = field(default_factory=list)
    candidates: list[Commit] = field(default_factory=list)
    """The first slow commit, or all that it may be when some were skipped. Empty if nothing is slow."""
    later: list[str] = field(default_factory=list)
    """Tests that are slow at the bad commit, and not yet seen to be at this one."""


def check_range(bench: Bench, good: Commit, bad: Commit) -> None:
    if good == bad:
        raise UsageError(f"GOOD and BAD are the same commit, {good}. Name an older one as GOOD.")
    if not is_ancestor(bench.checkout, good, bad):
        swapped = is_ancestor(bench.checkout, bad, good)
        advice = "Swap them: the older comes first." if swapped else "Take their `git merge-base` as GOOD."
        raise UsageError(f"GOOD ({good}) is not an ancestor of BAD ({bad}). {advice}")


def search(bench: Bench, good: Commit, bad: Commit) -> Search:
    """Bisect. Every commit is compared with ``good``, under the limits that ``bad`` sets."""
    check_range(bench, good, bad)
    with bench.side(good) as good_side:
        reference = Reference(good_side)
        with bench.side(bad) as bad_side:
            at_bad = alternate(bench, reference, bad_side)
        slow = _slow(at_bad, reference)
        if not slow:
            return Search([measured.result for measured in at_bad.values()])
        found = Search([at_bad[test].result for test in slow], [Step(bad, "slow")])
        everything, goods, misses = slow, [good.hash], 0
        while True:
            left = suspects(bench.checkout, bad.hash, goods)
            tried = {step.commit.hash for step in found.steps}
            if not (untried := [commit for commit in left if commit not in tried]):
                break
            # Broken commits come in runs, so after each skip try further from the middle.
            commit = find_commit(bench.checkout, untried[min(2**misses - 1, len(untried) - 1)])
            bench.say(f"{len(left)} suspects left; trying {commit}")
            step, judged = _try(bench, reference, commit, {test: at_bad[test] for test in slow})
            bench.say(f"{commit.hash[:10]} is {step.outcome}" + (f": {step.reason}" if step.reason else ""))
            found.steps.append(step)
            misses = misses + 1 if step.outcome == "skipped" else 0
            if step.outcome == "good":
                goods.append(commit.hash)
            elif step.outcome == "slow":
                bad, slow = commit, _slow(judged, reference)
                found.results = [judged[test].result for test in slow]
    found.candidates = [bad, *(find_commit(bench.checkout, commit) for commit in left if commit != bad.hash)]
    found.later = [test for test in everything if test not in slow]
    return found


def _try(
    bench: Bench, reference: Reference, commit: Commit, tests: dict[str, Measured]
) -> tuple[Step, dict[str, Measured]]:
    try:
        with bench.side(commit) as side:
            judged = alternate(bench, reference, side, {test: measured.policy for test, measured in tests.items()})
    except PerfguardError as error:
        return Step(commit, "skipped", str(error).splitlines()[0]), {}
    if _slow(judged, reference):
        return Step(commit, "slow"), judged
    for test, measured in judged.items():
        if measured.result.verdict not in ("passed", "improved", "regressed"):
            reason = (measured.result.comparison.reason or measured.result.verdict).splitlines()[0]
            return Step(commit, "skipped", f"{test}: {reason}"), judged
    return Step(commit, "good"), judged


def _slow(judged: dict[str, Measured], reference: Reference) -> list[str]:
    """Return the tests that regressed in a way in which the good commit does not, as it may exceed a budget too."""

    def faults(result: Result) -> set[tuple[object, ...]]:
        return {(found.rule, found.metric, found.operator) for found in result.comparison.findings}

    return [
        test
        for test, measured in judged.items()
        if measured.result.verdict == "regressed"
        and measured.result.baseline
        and faults(measured.result) - faults(reference.latest[test].result)
    ]
