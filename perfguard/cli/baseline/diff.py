"""``perfguard baseline diff``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from perfguard.cli import stored
from perfguard.cli.baseline.upkeep import baselines_option, entry_document, open_baselines
from perfguard.cli.common import json_option
from perfguard.model.units import format_change, format_quantity

if TYPE_CHECKING:
    from perfguard.gate.moves import Moves
    from perfguard.model.comparison import MetricChange
    from perfguard.model.result import Baseline


@click.command("diff")
@click.argument("revision", default="HEAD")
@baselines_option
@json_option
def diff(revision: str, folder: str | None, as_json: bool) -> None:
    """Show how the working tree's baselines differ from those of a git REVISION (by default HEAD)."""
    from perfguard.gate.moves import what_moved
    from perfguard.report.wording import counted
    from perfguard.store.baselines import Baselines
    from perfguard.store.git import files_at

    baselines, root = open_baselines(folder)
    committed = Baselines.from_files(files_at(root, revision, baselines.folder), f"{revision}:{baselines.shown}")
    old, new = ({(e.test_id, str(e.identity)): e for e in side.all()} for side in (committed, baselines))
    documents, lines = [], []
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key), new.get(key)
        if (
            before
            and after
            and (before.runs, before.reason, before.switches) == (after.runs, after.reason, after.switches)
        ):
            continue
        moves = what_moved(before.runs, after.runs) if before and after else None
        documents.append(document := _document(before, after, moves))
        lines += [f"{document['status']}: {key[0]} ({key[1]})", *_lines(document, moves, _table_metrics(after)), ""]
    if as_json:
        stored.echo_json(revision=revision, baselines=documents)
    else:
        same = len(old.keys() | new.keys()) - len(documents)
        stored.echo(*lines, f"Against {revision}: {counted(len(documents), 'difference')}, {same:,} unchanged.")


def _changed(moves: Moves) -> list[MetricChange]:
    return [metric for metric in moves.metrics if metric.baseline != metric.current]


def _document(before: Baseline | None, after: Baseline | None, moves: Moves | None) -> dict[str, Any]:
    entry = after or before
    assert entry is not None
    keys = ("metric", "rank", "unit", "baseline", "current", "change")
    return {
        **stored.about_test(entry.test_id, entry.identity),
        "status": "changed" if moves else "added" if after else "removed",
        "before": before and entry_document(before),
        "after": after and entry_document(after),
        "metrics": [{key: getattr(metric, key) for key in keys} for metric in _changed(moves)] if moves else [],
        **(stored.moves_document(moves) if moves else {"operators": [], "differences": {}}),
    }


def _table_metrics(entry: Baseline | None) -> set[str]:
    """Return the names of counters and the like, which are many and mostly follow from the rest."""
    ranks = entry.runs[0].ranks.values() if entry else ()
    return {name for rank in ranks for name, metric in rank.metrics.items() if metric.kind == "table"}


def _lines(document: dict[str, Any], moves: Moves | None, minor: set[str]) -> list[str]:
    before, after = document["before"], document["after"]
    lines = [f"  reason: {after['reason']}"] if after and after["reason"] else []
    if moves is None:
        return [*lines, f"  device_time {format_quantity((after or before)['device_time_us'], 'us')}"]
    if before["switches"] != after["switches"]:
        lines.append(f"  switches: {before['switches']} -> {after['switches']}")
    changed = _changed(moves)
    shown = [metric for metric in changed if metric.metric not in minor] or changed
    several = len({metric.rank for metric in moves.metrics}) > 1
    rows = [
        [
            metric.metric,
            str(metric.rank) if several else "",
            *(format_quantity(value, metric.unit) for value in (metric.baseline, metric.current)),
            format_change(metric.change),
        ]
        for metric in shown
    ]
    if rows:
        lines += stored.table([["metric", "rank", "before", "after", "change"], *rows], "<>>>>", "  ")
    if len(shown) < len(changed):
        lines.append(f"  ... and {len(changed) - len(shown)} more, which --json lists")
    return lines + stored.moves_lines(moves)
