"""Host syncs and memory in use, step by step."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfguard.model.steps import Integers

MEMORY_POINTS = 240


def window_positions(times: Integers, starts: Integers, ends: Integers) -> Integers:
    """Return the position of the window that holds each time, or ``len(starts)``. Windows are in order."""
    if not len(starts):
        return np.zeros(len(times), np.int64)
    positions = np.searchsorted(starts, times, side="right") - 1
    return np.where((positions >= 0) & (times < ends[positions]), positions, len(starts))


def _positions(events: pd.DataFrame, steps: pd.DataFrame) -> Integers | None:
    """Return each event's step position, or None where events cannot be placed in steps."""
    if not len(steps):
        return None
    if "step" in events and events["step"].notna().any():
        found = pd.Index(steps["step"]).get_indexer(pd.Index(events["step"].fillna(-1).astype(np.int64)))
        return np.where(found < 0, len(steps), found)
    if "start_ns" not in events or events["start_ns"].isna().any() or steps["start_ns"].isna().any():
        return None
    starts = steps["start_ns"].to_numpy(dtype=np.int64)
    ends = np.append(starts[1:], steps["end_ns"].iloc[-1] + 1)  # The host runs on between two steps' kernels.
    return window_positions(events["start_ns"].to_numpy(dtype=np.int64), starts, ends)


def count_syncs(syncs: pd.DataFrame, steps: pd.DataFrame) -> tuple[tuple[float, ...], dict[str, float]]:
    """Return one rank's syncs in each step, and its syncs a step from each source line."""
    counts = syncs["count"].to_numpy(dtype=float) if "count" in syncs else np.ones(len(syncs))
    size = max(len(steps), 1)
    positions = _positions(syncs, steps)
    if positions is None:
        values = [counts.sum() / size]
    else:
        values = np.bincount(positions, counts, size + 1)[:size].tolist()
        counts = np.where(positions < size, counts, 0)
    lines = pd.Series(counts).groupby(syncs["source"].to_numpy()).sum().to_dict() if "source" in syncs else {}
    return tuple(map(float, values)), {str(line): float(n) / size for line, n in lines.items() if n}


def peak_memory(allocated: pd.DataFrame, steps: pd.DataFrame) -> tuple[float, ...]:
    """Return one rank's peak in each step, or one peak where not every step has a sample."""
    levels = allocated["allocated_bytes"].to_numpy(dtype=float)
    positions = _positions(allocated, steps)
    if positions is not None:
        peaks = pd.Series(levels).groupby(positions).max().reindex(range(len(steps)))
        if peaks.notna().all():
            return tuple(peaks.tolist())
    return (float(levels.max()),)


def memory_curve(allocated: pd.DataFrame) -> tuple[tuple[float, float], ...]:
    """Thin one rank's memory in use to a few hundred points, keeping each stretch's peak and trough."""
    ordered = allocated.dropna(subset="start_ns").sort_values("start_ns", kind="stable")
    if not len(ordered):
        return ()
    times = (ordered["start_ns"] - ordered["start_ns"].iloc[0]).to_numpy(dtype=float) / 1e3
    levels = ordered["allocated_bytes"].to_numpy(dtype=float)
    stretches = np.array_split(np.arange(len(levels)), min(len(levels), MEMORY_POINTS // 2))
    kept = sorted({int(s[pick(levels[s])]) for s in stretches for pick in (np.argmin, np.argmax)})
    return tuple(zip(times[kept].tolist(), levels[kept].tolist(), strict=True))
