"""Which charts a result needs."""

from __future__ import annotations

from dataclasses import replace

from perfguard.model.comparison import Finding
from perfguard.model.result import Result
from perfguard.model.run import RANGE_PREFIX
from perfguard.report import digest
from perfguard.report.attribution import attribute, subjects
from perfguard.report.plots import bars
from perfguard.report.plots.breakdown import breakdown
from perfguard.report.plots.chart import Chart
from perfguard.report.plots.memory import memory
from perfguard.report.plots.samples import Samples, samples
from perfguard.report.plots.waterfall import waterfall

NAMES = ("operators", "heaviest", "pipes", "breakdown", "memory", "syncs", "steps", "findings")
_KERNEL_METRICS = ("device_time", "operator_time", "kernel_count", "aicpu_count")
_STEP_METRICS = ("step_time", "communication_time", "free_time", "collective_count")


def charts(result: Result) -> list[Chart]:
    """Return the charts that bear on the findings, the most telling first. A regression has at least one."""
    if result.verdict not in ("regressed", "inconclusive", "improved"):
        return []
    findings = [finding for finding in subjects(result) if finding.verdict != "error"]
    chosen: dict[str, Chart] = {}
    first_of_each = {finding.metric: finding for finding in reversed(findings)}
    for finding in (finding for finding in findings if first_of_each[finding.metric] is finding):
        for chart in _explaining(result, finding):
            if chart:
                chosen.setdefault(chart.name, chart)
    noisy = next((chart for f in findings[:20] if (chart := samples(result, f)) and _varies(chart)), None)
    if noisy:
        chosen[noisy.name] = noisy
    if not chosen:
        has_figures = any(finding.current is not None for finding in findings)
        if not has_figures and result.verdict != "regressed":
            return []
        chosen["only"] = (None if has_figures else bars.heaviest(result)) or bars.figures(result)
    first, *others = chosen.values()
    said = digest.causes(result) if first.name in ("operators", "breakdown", "syncs") else []
    caption = " ".join(said[:2]) or (digest.sentence(findings[0]) if findings else "")
    return [replace(first, caption=caption), *others]


def _explaining(result: Result, finding: Finding) -> list[Chart | None]:
    if finding.metric == "peak_memory":
        return [memory(result, finding) or bars.figures(result)]
    if finding.metric == "sync_count":
        return [bars.syncs(result, finding) or bars.figures(result)]
    if finding.metric in _STEP_METRICS:
        return [] if _kernels_explain(result, finding) else [breakdown(result, finding)]
    if finding.operator or finding.metric in _KERNEL_METRICS or finding.metric.startswith(RANGE_PREFIX):
        if finding.baseline is None:
            return [waterfall(result) if finding.rule == "require" else None, bars.heaviest(result)]
        return [waterfall(result), bars.pipes(result)]
    return []


def _kernels_explain(result: Result, finding: Finding) -> bool:
    """Whether a step's change is nearly all device time, which has findings and a chart of its own."""
    attribution = attribute(result)
    if attribution is None or finding.metric != "step_time" or not finding.baseline or finding.current is None:
        return False
    moved_us = finding.current - finding.baseline
    on_device = any(other.metric == "device_time" for other in subjects(result))
    return on_device and abs(moved_us - attribution.total_us) <= 0.2 * abs(moved_us)


def _varies(chart: Samples) -> bool:
    """Identical steps, as on the simulator, would show nothing that two figures do not."""
    return any(len({value for run in side for value in run}) > 1 for side in (chart.baseline, chart.current))
