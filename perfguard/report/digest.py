"""What every report says about a result, in words. The formats only lay it out."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from perfguard.model.comparison import VERDICTS, Finding, MetricChange
from perfguard.model.identity import Identity
from perfguard.model.result import Baseline, Report, Result
from perfguard.model.run import Operator
from perfguard.model.units import format_change, format_quantity
from perfguard.report.attribution import attribute, focus_rank, metric_change, subjects
from perfguard.report.wording import before_after, counted, plain, plain_lines, shorten, signed

SIMULATED = "Simulated figures come from a cost model, not from a device."
_SHORT_COMMIT = 10


def worst_first(results: Iterable[Result]) -> list[Result]:
    """Sort by verdict, then by the size of the change."""

    def badness(result: Result) -> tuple[int, float]:
        metric = main_metric(result) if subjects(result) else None
        return VERDICTS.index(result.verdict), -abs(metric.change or 0) if metric else 0

    return sorted(results, key=badness)


def identity_of(result: Result) -> Identity | None:
    return result.runs[0].identity if result.runs else None


def is_simulated(result: Result) -> bool:
    return result.comparison.simulated or any(run.identity.simulated for run in result.runs)


def has_ranks(result: Result) -> bool:
    return any(len(run.ranks) > 1 for run in result.runs)


def counts_line(report: Report) -> str:
    return ", ".join(f"{number:,} {verdict}" for verdict, number in report.counts().items()) or "no tests measured"


def main_metric(result: Result) -> MetricChange | None:
    """Return the one figure that stands for a test: its device time, or else its step time."""
    rank = focus_rank(result)
    return metric_change(result, "device_time", rank) or metric_change(result, "step_time", rank)


def operator_name(operator: Operator) -> str:
    return shorten(operator.label, 60) + (" (AI CPU)" if operator.core == "AI_CPU" else "")


def operator_inputs(operator: Operator) -> str:
    """Write shapes and data types: ``[8,512] [512] FLOAT16``."""
    shapes = " ".join(f"[{shape}]" for shape in operator.input_shapes.split(";")) if operator.input_shapes else ""
    dtypes = ";".join(dict.fromkeys(filter(None, (operator.input_dtypes or "").split(";"))))
    return plain(f"{shapes} {dtypes}".strip())


def brief(finding: Finding) -> str:
    """State a finding in a few words: ``MatMul +8.0%``, ``sync_count 0 -> 1``."""
    name = shorten(finding.operator or finding.metric, 40)
    if is_budget(finding):
        now, budget = (format_quantity(value, finding.unit) for value in (finding.current, finding.limit))
        return plain(f"{name} {now}, budget {budget}")
    if finding.operator and finding.metric != "operator_time":
        name = f"{shorten(finding.metric, 40)}: {name}"
    if finding.change is not None and finding.unit != "count":
        return f"{name} {format_change(finding.change)}"
    if finding.current is not None:
        return plain(f"{name} {before_after(finding.baseline, finding.current, finding.unit)}")
    return name


def is_budget(finding: Finding) -> bool:
    """Whether ``limit`` is an amount, and not a fraction of the baseline."""
    return finding.limit is not None and finding.current is not None and finding.change is None and not finding.baseline


def sentence(finding: Finding) -> str:
    """State a finding in full. A user's rule need not give a message."""
    text = finding.message or brief(finding)
    if not finding.message:
        if finding.change is not None and finding.unit != "count":
            text += f" ({before_after(finding.baseline, finding.current, finding.unit)})"
        if finding.limit is not None and not is_budget(finding):
            text += f", limit {finding.limit * 100:.3g}%"
        if finding.rule:
            text += f" (rule {finding.rule})"
    if finding.source and finding.source not in text:
        text += f" [{finding.source}]"
    return plain(text)


def sentences(result: Result) -> list[str]:
    """State each finding that the verdict is about, unless the reason already does."""
    reason = result.comparison.reason or ""
    return [sentence(finding) for finding in subjects(result) if not finding.message or finding.message not in reason]


def why(result: Result) -> str:
    """Return the gist for a row that already shows the main figure's change."""
    text, metric = gist(result), main_metric(result)
    return text.removeprefix(f"{metric.metric} {format_change(metric.change)}").lstrip(",; ") if metric else text


def gist(result: Result) -> str:
    """Say in a few words what is behind the verdict. Empty for a pass."""
    found = subjects(result)
    if result.verdict == "incomparable" and (fields := identity_differences(result)):
        return "; ".join(difference(name, *pair) for name, pair in fields.items())
    if result.verdict == "passed" or not found or found[0].verdict == "error":
        reason = result.comparison.reason or (sentence(found[0]) if found else "")
        return "" if result.verdict == "passed" else plain_lines(reason)[0]
    parts = [brief(found[0])]
    if not found[0].operator and found[0].unit == "us" and (culprit := _culprit(result)):
        parts[0] += f", {culprit}"
    other = next((f for f in found[1:] if f.metric not in (found[0].metric, "operator_time", "step_time")), None)
    return "; ".join(parts + ([brief(other)] if other else []))


def _culprit(result: Result) -> str | None:
    """Name the operator behind a total, if operators explain a fair part of it."""
    finding, attribution = subjects(result)[0], attribute(result)
    if attribution is None:
        return None
    total = finding.current - finding.baseline if finding.current and finding.baseline else attribution.total_us
    if not total or attribution.total_us / total < 0.5:
        return None
    change = attribution.shown[0 if total > 0 else -1]
    return f"most from {shorten(change.operator.label, 40)} ({signed(change.added_us, 'us')})"


def causes(result: Result) -> list[str]:
    """Return the likely causes, each once, those of the worst findings first."""
    found = [cause for finding in subjects(result) for cause in finding.causes]
    if result.verdict in ("regressed", "inconclusive") and (attribution := attribute(result)):
        found += [cause for change in attribution.shown if change.added_us > 0 for cause in change.causes]
    return list(dict.fromkeys(map(plain, found)))


def notes(result: Result) -> list[str]:
    found = [*result.comparison.notes, *(note for run in result.runs for note in run.notes)]
    return list(dict.fromkeys(map(plain, found)))


def identity_differences(result: Result) -> dict[str, tuple[str | None, str | None]]:
    """Return the differences that are not just versions or environment variables."""
    runs = (*result.runs, *(result.baseline.runs if result.baseline else ()))
    shown_only = {name for run in runs for name in (*run.versions, *run.environment)}
    blocking = {name for run in runs for name in run.identity.fields()}
    return {n: pair for n, pair in result.comparison.differences.items() if n in blocking or n not in shown_only}


def difference(name: str, before: str | None, after: str | None) -> str:
    old, new = ("(none)" if value is None else shorten(value, 80) for value in (before, after))
    return f"{plain(name)} {old} -> {new}"


def facts(result: Result, now: str | None = None) -> list[tuple[str, str]]:
    """Return, with labels, what was compared with what, and what could not be seen."""
    comparison = result.comparison
    found = []
    if identity := identity_of(result):
        found.append(("Measured", plain(f"{counted(comparison.runs or len(result.runs), 'run')} on {identity}")))
    if result.baseline:
        found.append(("Baseline", describe_baseline(result.baseline, now)))
    if comparison.smallest_change is not None:
        found.append(("Smallest visible change", f"{comparison.smallest_change:.1%} of device_time"))
    if comparison.differences:
        changed = (difference(name, *pair) for name, pair in comparison.differences.items())
        found.append(("Differs from the baseline", "; ".join(changed)))
    if comparison.unchecked:
        found.append(("Not checked, no data", plain(", ".join(comparison.unchecked))))
    return found + [("Note", note) for note in notes(result)]


def describe_baseline(baseline: Baseline, now: str | None = None) -> str:
    """Write its runs, commit, date and reason, and its age at the time ``now``."""
    parts = [counted(len(baseline.runs), "run")]
    if baseline.commit:
        parts.append(f"commit {short_commit(baseline.commit)}")
    if baseline.date:
        parts.append(baseline.date[:10] + (f" ({old})" if now and (old := _age(baseline.date, now)) else ""))
    if baseline.reason:
        parts.append(f'"{baseline.reason}"')
    if baseline.kept_in:
        parts.append(f"in {baseline.kept_in}")
    return plain(", ".join(parts))


def short_commit(commit: str) -> str:
    return plain(commit[:_SHORT_COMMIT])


def _age(then: str, now: str) -> str | None:
    try:
        days = (datetime.fromisoformat(now[:10]) - datetime.fromisoformat(then[:10])).days
    except ValueError:
        return None
    return f"{counted(days, 'day')} old" if days > 0 else "the same day" if days == 0 else None


def next_step(result: Result) -> tuple[str, str] | None:
    """Return when to update the baseline, and the command that does it. None where that would not help."""
    command = result.update_command
    if not command or result.accepted:
        return None
    command = plain(command)
    if result.verdict == "improved":
        return "To lock in the gain", command
    if result.verdict in ("new", "incomparable"):
        return "To record a baseline", command
    if result.verdict == "regressed" and any(f.baseline is not None for f in result.comparison.findings):
        option = "--npuprof-reason" if "--npuprof-update" in command else "--reason"
        return "If this is intended", f'{command} {option} "why"'
    return None
