"""The task table's columns, types and order."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from perfguard.errors import PerfguardError, nearest

REQUIRED = ("name", "start_ns", "duration_ns")
TEXT = ("name", "type", "core", "kind", "input_shapes", "input_dtypes", "source")
KINDS = ("compute", "communication", "other")


def normalise_tasks(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame checked, with every standard column present and typed, sorted by rank and start."""
    if missing := [column for column in REQUIRED if column not in frame]:
        raise PerfguardError(
            f"The task table has no {' or '.join(missing)} column (found: {', '.join(map(str, frame))}). "
            f"It needs {', '.join(REQUIRED)}."
        )
    tasks = frame.copy(deep=False)
    tasks.index = pd.RangeIndex(len(tasks))
    tasks["duration_ns"] = _durations(tasks)
    for column in ("start_ns", "step", "device"):
        tasks[column] = _whole_numbers(tasks, column)
    tasks["rank"] = _ranks(tasks)
    for column in TEXT:
        tasks[column] = _text(tasks, column)
    if tasks["name"].isna().any():
        raise PerfguardError(f"Task {int(tasks['name'].isna().argmax())} has no name. Give every task one.")
    tasks["kind"] = _kinds(tasks)
    return _in_order(tasks)


def _durations(tasks: pd.DataFrame) -> pd.Series[Any]:
    column = tasks["duration_ns"]
    values = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if (bad := ~(np.isfinite(values) & (values >= 0))).any():
        row = int(bad.argmax())
        raise PerfguardError(
            f"Task {row} ({tasks['name'].iloc[row]}) has the duration {column.iloc[row]}. "
            "duration_ns must be a finite number, and not negative."
        )
    return column if column.dtype == np.int64 else pd.Series(np.rint(values).astype(np.int64))


def _whole_numbers(tasks: pd.DataFrame, name: str) -> pd.Series[Any]:
    if name not in tasks:
        size = len(tasks)
        return pd.Series(pd.arrays.IntegerArray(np.zeros(size, np.int8), np.ones(size, bool)))
    column = tasks[name]
    if pd.api.types.is_integer_dtype(column):
        return column
    try:
        return pd.to_numeric(column).round().astype("Int64")
    except (TypeError, ValueError, OverflowError) as error:
        raise PerfguardError(f"The task table's {name} column must hold whole numbers: {error}") from None


def _ranks(tasks: pd.DataFrame) -> pd.Series[Any]:
    """Without ranks of their own, devices are numbered in order: a device number is never identity."""
    if "rank" not in tasks:
        return pd.Series(pd.factorize(tasks["device"].fillna(-1), sort=True)[0].astype(np.int32))
    ranks = _whole_numbers(tasks, "rank")
    if ranks.isna().any():
        raise PerfguardError(f"Task {int(ranks.isna().argmax())} has no rank. Give every task one, or none.")
    return ranks.astype(np.int32)


def _text(tasks: pd.DataFrame, name: str) -> pd.Series[Any]:
    if name not in tasks:
        return pd.Series(pd.Categorical.from_codes(np.full(len(tasks), -1, np.int8), pd.Index([], dtype=object)))
    return tasks[name].astype("category")


def _kinds(tasks: pd.DataFrame) -> Any:
    given = tasks["kind"]
    for kind in set(given.cat.categories) - set(KINDS):
        raise PerfguardError(f"The task table has the unknown kind {kind!r}. {nearest(str(kind), KINDS)}")
    codes = given.cat.set_categories(KINDS).cat.codes.to_numpy()
    if (codes < 0).any():
        communicates = tasks["core"].isin(("COMMUNICATION", "HCCL")).to_numpy()
        codes = np.where(codes < 0, communicates, codes).astype(np.int8)
    return pd.Categorical.from_codes(codes, pd.Index(KINDS))


def _in_order(tasks: pd.DataFrame) -> pd.DataFrame:
    ranks = tasks["rank"].to_numpy()
    starts = tasks["start_ns"].to_numpy(dtype=np.int64, na_value=0)
    next_rank = np.diff(ranks)
    if ((next_rank > 0) | ((next_rank == 0) & (np.diff(starts) >= 0))).all():
        return tasks
    return tasks.take(np.lexsort((starts, ranks))).reset_index(drop=True)
