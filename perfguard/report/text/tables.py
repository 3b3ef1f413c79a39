"""The tables at the end of a run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from perfguard.model.comparison import Verdict
from perfguard.model.result import Report, Result
from perfguard.model.units import format_change, format_quantity
from perfguard.report import digest
from perfguard.report.attribution import subjects
from perfguard.report.text.layout import GAP, column_widths, columns, finished
from perfguard.report.wording import cells, clip, counted, plain_lines, shorten

_ANSI_COLOURS = {"error": 31, "regressed": 31, "incomparable": 33, "inconclusive": 33, "new": 36}
_ANSI_GREEN = 32
_MOST_OF_A_VERDICT = 25
_MOST_REMARKS = 20
_MOST_COMMANDS = 3
_NARROWEST_ID = 24
_NARROWEST_GIST = 24


def summary(report: Report, *, width: int, colour: bool) -> str:
    """Return a table of the tests, worst first, then each distinct remark, then the count of each verdict."""

    def painted(text: str, verdict: Verdict) -> str:
        return f"\x1b[{_ANSI_COLOURS.get(verdict, _ANSI_GREEN)}m{text}\x1b[0m" if colour else text

    results = digest.worst_first(report.results)
    groups = [list(group) for _, group in groupby(results, key=lambda result: result.verdict)]
    shown = [result for group in groups for result in group[:_MOST_OF_A_VERDICT]]
    lines = []
    if shown:
        header, *rows = _table(shown, width, mark_simulated=not all(map(digest.is_simulated, results)))
        lines.append(header)
        for group in groups:
            verdict, size = group[0].verdict, min(len(group), _MOST_OF_A_VERDICT)
            lines += [painted(verdict, verdict) + row[len(verdict) :] for row in rows[:size]]
            rows = rows[size:]
            if len(group) > size:
                lines.append(f"... and {len(group) - size:,} more {verdict}")
    if remarks := [*_remarks(results), *_commands(groups)]:
        lines += ["", *remarks]
    counts = ", ".join(painted(f"{number:,} {verdict}", verdict) for verdict, number in report.counts().items())
    return finished([*lines, "", (counts or digest.counts_line(report)) + _simulated_label(results)])


def _simulated_label(results: Sequence[Result]) -> str:
    simulated = sum(map(digest.is_simulated, results))
    if not simulated:
        return ""
    return " (simulated)" if simulated == len(results) else f" ({simulated:,} simulated, marked ~)"


def _table(results: Sequence[Result], width: int, *, mark_simulated: bool) -> list[str]:
    rows = [["verdict", "test", "baseline", "device time", "change", "why"]]
    for result in results:
        figures = ["-", "-", "-"]
        why = digest.why(result) if subjects(result) or result.verdict == "incomparable" else ""
        if metric := digest.main_metric(result):
            mark = "~" if mark_simulated and digest.is_simulated(result) else ""
            step = " (step)" if metric.metric == "step_time" else ""
            now = mark + format_quantity(metric.current, metric.unit) + step
            figures = [format_quantity(metric.baseline, metric.unit), now, format_change(metric.change)]
        rows.append([result.verdict, shorten(result.id, width), *figures, why])

    verdicts, ids, *figure_widths, whys = column_widths(rows)
    room = width - verdicts - sum(figure_widths) - 5 * len(GAP)
    ids = min(ids, max(_NARROWEST_ID, room - whys, room * 3 // 5))
    if room - ids < min(whys, _NARROWEST_GIST):
        ids = max(_NARROWEST_ID, room + len(GAP))
    names = _distinct_names([result.id for result in results], ids)
    whys = room - max(map(cells, names))
    for row, name in zip(rows[1:], names, strict=True):
        row[1], row[-1] = name, clip(row[-1], whys) if whys >= len(GAP) * 6 else ""
    return columns(rows, "<<>>><")


def _distinct_names(ids: Sequence[str], width: int) -> list[str]:
    """Shorten ids: first the folders go, then the file, and only then part of the test's own name."""
    for pattern in (r"^", r"^[^:\[]*/", r"^[^\[]*?::"):
        names = [shorten(re.sub(pattern, "", test_id, count=1), 10 * width) for test_id in ids]
        if max(map(cells, names)) <= width and len(set(names)) == len(set(ids)):
            return names
    return [shorten(test_id, width) for test_id in ids]


def _remarks(results: Sequence[Result]) -> list[str]:
    """Return each distinct reason, difference and note once, with the test or the number that it is about."""
    about: dict[str, list[str]] = defaultdict(list)
    for result in results:
        comparison = result.comparison
        said = [f"{result.verdict}: {plain_lines(comparison.reason)[0]}"] if comparison.reason else []
        if result.verdict != "incomparable":
            changed = (digest.difference(name, *pair) for name, pair in comparison.differences.items())
            said += [f"differs from the baseline: {text}" for text in changed]
        for remark in (*said, *(f"note: {note}" for note in digest.notes(result))):
            about[remark].append(result.id)

    def scope(ids: list[str]) -> str:
        if len(ids) == len(results):
            return ""
        return f" ({shorten(ids[0].split('::', 1)[-1], 60) if len(ids) == 1 else counted(len(ids), 'test')})"

    kept = set(sorted(about, key=lambda remark: -len(about[remark]))[:_MOST_REMARKS])
    lines = [clip(remark, 600) + scope(ids) for remark, ids in about.items() if remark in kept]
    if len(about) > len(kept):
        lines.append(f"... and {len(about) - len(kept):,} more remarks; an .html report has them all")
    return lines


def _commands(groups: Iterable[Sequence[Result]]) -> list[str]:
    """Return the next commands of tests that did not fail, and so have no text of their own."""
    lines = []
    for group in groups:
        steps = list(dict.fromkeys(step for r in group if not r.failed and (step := digest.next_step(r))))
        lines += [f"{when}: {command}" for when, command in steps[:_MOST_COMMANDS]]
        if len(steps) > _MOST_COMMANDS:
            lines.append(f"... and likewise for {len(steps) - _MOST_COMMANDS:,} more; without a test id it updates all")
    return lines


def update_table(results: Iterable[Result]) -> str:
    """Return old against new: each test's device time, and under it every other figure that passed a limit."""
    rows = [["test", "figure", "old", "new", "change", "verdict"]]
    results = list(results)
    for result in results:
        main = digest.main_metric(result)
        found = (*result.comparison.findings, *result.comparison.doubts, *result.comparison.improvements)
        others = [
            finding
            for finding in found
            if finding.current is not None and not (main and finding.metric == main.metric and not finding.operator)
        ]
        name = shorten(result.id, 100)
        verdict = result.verdict + (" (simulated)" if digest.is_simulated(result) else "")
        if main is None:
            rows.append([name, "-", "-", "-", "-", verdict])
        else:
            old, new = (format_quantity(value, main.unit) for value in (main.baseline, main.current))
            rows.append([name, main.metric, old, new, format_change(main.change), verdict])
        for finding in others[:5]:
            old, new = (shorten(format_quantity(v, finding.unit), 30) for v in (finding.baseline, finding.current))
            figure = shorten(finding.operator or finding.metric, 40)
            rows.append(["", figure, old, new, format_change(finding.change), ""])
        if len(others) > 5:
            rows.append(["", f"and {len(others) - 5:,} more", "", "", "", ""])
    return finished(columns(rows, "<<>>><")) if results else ""
