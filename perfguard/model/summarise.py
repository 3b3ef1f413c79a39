"""From a Profile to a Run."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfguard.model import events
from perfguard.model.operators import operator_figures
from perfguard.model.profile import Profile
from perfguard.model.run import STEP_METRICS, Metric, Operator, Rank, Run
from perfguard.model.steps import Integers, by_rank, group_figures, step_positions, with_reported

_ADDITIVE_UNITS = ("us", "count", "bytes")


def summarise(profile: Profile) -> Run:
    """Reduce a profile to the figures that are judged and stored."""
    tasks = dict(by_rank(profile.tasks))
    steps = profile.steps
    extra = profile.table_metrics()
    ranks = {
        rank: _rank(profile, rank, tasks.get(rank), steps[steps["rank"] == rank], dict(extra.get(rank, {})))
        for rank in sorted({*tasks, *steps["rank"].tolist(), *extra})
    }
    origin = profile.origin
    return Run(origin.identity, ranks, origin.versions, origin.environment, origin.notes, origin.gaps)


def _rank(
    profile: Profile, rank: int, tasks: pd.DataFrame | None, steps: pd.DataFrame, metrics: dict[str, Metric]
) -> Rank:
    operators: dict[str, Operator] = {}
    figures = steps
    if tasks is not None:
        stepped = bool(tasks["step"].notna().any())
        if stepped:
            positions = step_positions(tasks, steps["step"].to_numpy())
        else:
            steps, positions = steps.iloc[:0], np.zeros(len(tasks), np.int64)
            figures = _whole_capture(profile, rank, tasks, positions)
        counted = (positions < len(figures)) & (tasks["kind"] != "other").to_numpy()
        if not counted.all():
            tasks, positions = tasks[counted], positions[counted]
        operators = operator_figures(tasks, positions if stepped else None, len(figures), profile.counters)
        if not stepped:
            figures = _without_cold_launches(figures, tasks, operators)
        metrics |= _counter_metrics(profile, tasks, positions, len(figures))

    values = {name: figures.get(name if unit == "count" else f"{name}_us") for name, unit in STEP_METRICS.items()}
    found = {n: tuple(v.tolist()) for n, v in values.items() if v is not None and len(v) and v.notna().all()}
    syncs: dict[str, float] = {}
    memory: tuple[tuple[float, float], ...] = ()
    if (rows := _rows_of(profile, "syncs", rank)) is not None:
        found["sync_count"], syncs = events.count_syncs(rows, steps)
    if (rows := _rows_of(profile, "allocated", rank)) is not None and len(rows):
        found["peak_memory"], memory = events.peak_memory(rows, steps), events.memory_curve(rows)
    devices = (steps if tasks is None else tasks)["device"].head(1).dropna()
    return Rank(
        {name: Metric(found[name], STEP_METRICS[name], kind="step") for name in found} | metrics,
        operators,
        tuple(steps["step"].tolist()),
        int(devices.iloc[0]) if len(devices) else None,
        syncs,
        memory,
    )


def _rows_of(profile: Profile, table: str, rank: int) -> pd.DataFrame | None:
    if table not in profile.tables:
        return None
    frame = profile.tables[table]
    return frame[frame["rank"] == rank]


def _whole_capture(profile: Profile, rank: int, tasks: pd.DataFrame, positions: Integers) -> pd.DataFrame:
    figures = group_figures(tasks, positions, 1)
    if (reported := profile.reported_steps) is not None:
        told = reported[(reported["rank"] == rank) & reported["step"].isna()]
        if len(told) == 1:
            return with_reported(figures, told.reset_index(drop=True))
    return figures


def _without_cold_launches(figures: pd.DataFrame, tasks: pd.DataFrame, operators: dict[str, Operator]) -> pd.DataFrame:
    """Scale a whole capture's device time down by what its operators' cold first launches added."""
    summed = tasks["duration_ns"].to_numpy()[(tasks["kind"] == "compute").to_numpy()].sum() / 1e3
    warmed = sum(operator.time_us for operator in operators.values() if not operator.communication)
    return figures.assign(device_time_us=figures["device_time_us"] * warmed / summed) if summed else figures


def _counter_metrics(profile: Profile, tasks: pd.DataFrame, positions: Integers, size: int) -> dict[str, Metric]:
    """Sum amounts over each step, and weigh ratios and rates by duration."""
    metrics = {}
    for name, (unit, better) in profile.counters.items():
        if name not in tasks:
            continue
        values = tasks[name].to_numpy(dtype=float, na_value=np.nan)
        known = ~np.isnan(values)
        weights = 1.0 if unit in _ADDITIVE_UNITS else tasks["duration_ns"].to_numpy()[known]
        sums = np.bincount(positions[known], values[known] * weights, size)
        bases = np.bincount(positions[known], np.broadcast_to(weights, int(known.sum())), size)
        if bases.all():
            steps = sums if unit in _ADDITIVE_UNITS else sums / bases
            metrics[name] = Metric(tuple(steps.tolist()), unit, better)
    return metrics
