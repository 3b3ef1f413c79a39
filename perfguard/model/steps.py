"""Figures of each step, from the task rows and from what the profiler reported."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

TIMES = (
    "step_time_us",
    "device_time_us",
    "communication_time_us",
    "communication_total_us",
    "overlapped_us",
    "free_time_us",
)
"""``communication_time_us`` is the part that no compute kernel overlaps."""
COUNTS = ("kernel_count", "aicpu_count", "collective_count")
COLUMNS = ("rank", "step", "device", *TIMES, *COUNTS, "start_ns", "end_ns")

Integers = NDArray[np.int64]


def by_rank(tasks: pd.DataFrame) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield each rank's rows without copying them. The table is sorted by rank."""
    ranks = tasks["rank"].to_numpy()
    edges = [0, *(np.flatnonzero(np.diff(ranks)) + 1), len(ranks)] if len(ranks) else []
    for first, last in pairwise(edges):
        yield int(ranks[first]), tasks.iloc[first:last]


def step_positions(tasks: pd.DataFrame, ids: Integers) -> Integers:
    """Return each task's position in the sorted step ids; ``len(ids)`` for a task in no step."""
    steps = tasks["step"]
    positions = np.searchsorted(ids, steps.to_numpy(dtype=np.int64, na_value=0))
    return np.where(steps.isna().to_numpy(), len(ids), positions)


def covered_ns(starts: Integers, ends: Integers, groups: Integers, size: int) -> NDArray[np.float64]:
    """Return the length of the union of intervals sorted by start, for each group below ``size``.

    Intervals that overlap count as one, toward the group in which the first of them starts.
    """
    if not len(starts):
        return np.zeros(size)
    reach = np.maximum.accumulate(ends)
    first = np.flatnonzero(np.concatenate(([True], starts[1:] >= reach[:-1])))
    lengths = reach[np.append(first[1:], len(starts)) - 1] - starts[first]
    return np.bincount(groups[first], lengths, size + 1)[:size].astype(np.float64)


def group_figures(tasks: pd.DataFrame, groups: Integers, size: int) -> pd.DataFrame:
    """Return times and counts for each group of one rank's tasks. Group ``size`` is left out."""
    compute = (tasks["kind"] == "compute").to_numpy()
    communication = (tasks["kind"] == "communication").to_numpy()
    durations = tasks["duration_ns"].to_numpy()

    def total(rows: NDArray[np.bool_], weights: Integers | None = None) -> NDArray[np.float64]:
        return np.bincount(groups[rows], None if weights is None else weights[rows], size + 1)[:size].astype(float)

    figures = pd.DataFrame({"kernel_count": total(compute), "collective_count": total(communication)})
    if tasks["core"].notna().to_numpy()[compute].any():
        figures["aicpu_count"] = total(compute & (tasks["core"] == "AI_CPU").to_numpy())
    if tasks["start_ns"].isna().any():  # No timeline: overlap and gaps are unknown.
        figures["device_time_us"] = total(compute, durations) / 1e3
        return figures

    starts = tasks["start_ns"].to_numpy(dtype=np.int64)
    ends = starts + durations
    counted = compute | communication
    computing, communicating, busy = (
        covered_ns(starts[rows], ends[rows], groups[rows], size) / 1e3 for rows in (compute, communication, counted)
    )
    first = np.full(size + 1, np.iinfo(np.int64).max)
    last = np.full(size + 1, np.iinfo(np.int64).min)
    np.minimum.at(first, groups[counted], starts[counted])
    np.maximum.at(last, groups[counted], ends[counted])
    empty = total(counted) == 0
    exposed = np.maximum(busy - computing, 0)
    span = np.where(empty, np.nan, (last - first)[:size] / 1e3)
    return figures.assign(
        device_time_us=computing,
        communication_total_us=communicating,
        communication_time_us=exposed,
        overlapped_us=np.maximum(communicating - exposed, 0),
        step_time_us=span,
        free_time_us=np.maximum(span - busy, 0),
        start_ns=pd.arrays.IntegerArray(first[:size], empty),
        end_ns=pd.arrays.IntegerArray(last[:size], empty),
    )


def step_table(tasks: pd.DataFrame, reported: pd.DataFrame | None) -> pd.DataFrame:
    """Return one row for each rank and step."""
    told: dict[int, pd.DataFrame] = {}
    if reported is not None:
        for rank, rows in reported.dropna(subset="step").groupby("rank"):
            told[int(str(rank))] = rows.astype({"step": np.int64}).sort_values("step").set_index("step")
    frames = [_rank_steps(rank, rows, told.pop(rank, None)) for rank, rows in by_rank(tasks)]
    frames.extend(rows.reset_index() for rows in told.values())
    whole = dict.fromkeys(("device", "start_ns", "end_ns"), "Int64")
    types = {"rank": "int64", "step": "int64", **dict.fromkeys((*TIMES, *COUNTS), "float64"), **whole}
    typed = [f.reindex(columns=COLUMNS).astype(types) for f in frames if len(f)]
    if not typed:
        return pd.DataFrame(columns=COLUMNS).astype(types)
    return pd.concat(typed).sort_values(["rank", "step"]).reset_index(drop=True)


def _rank_steps(rank: int, tasks: pd.DataFrame, told: pd.DataFrame | None) -> pd.DataFrame:
    ids = np.sort(tasks["step"].dropna().unique().astype(np.int64))
    if not len(ids):  # Reported steps that no task belongs to still show, but hold no task figures.
        return pd.DataFrame() if told is None else told.reset_index()
    if told is not None:
        ids = np.union1d(ids, told.index.to_numpy())
    figures = group_figures(tasks, step_positions(tasks, ids), len(ids)).set_axis(pd.Index(ids, name="step"))
    if told is not None:
        figures = with_reported(figures, told.reindex(ids))
    return figures.reset_index().assign(rank=rank, device=tasks["device"].iloc[0])


def with_reported(figures: pd.DataFrame, told: pd.DataFrame) -> pd.DataFrame:
    """Prefer the profiler's step and free time: kernel rows alone miss copies and waits."""
    figures = figures.copy()
    if "step_time_us" in told and "free_time_us" in figures:
        busy = figures["device_time_us"] + figures["communication_time_us"]
        figures["free_time_us"] = (told["step_time_us"] - busy).clip(lower=0).fillna(figures["free_time_us"])
    for column in {"step_time_us", "free_time_us", "start_ns", "end_ns"}.intersection(told):
        given = told[column].astype("Int64" if column.endswith("_ns") else "float64")
        figures[column] = given.fillna(figures[column]) if column in figures else given
    return figures
