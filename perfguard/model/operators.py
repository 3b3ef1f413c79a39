"""Grouping one rank's tasks into operators."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfguard.model.run import Operator
from perfguard.model.steps import Integers

_COUNTERS = re.compile(r"(?:_+\d+)+$|-op\d+(?=/|$)")
_DESCRIBED_BY = ("name", "type", "input_shapes", "input_dtypes", "core", "kind")
_CELLS_AT_ONCE = 4_000_000


def name_without_counters(name: str, type_: str | None = None) -> str:
    """Drop the numbers that change between runs: ``hcom_allReduce__428_0_1``, ``Conv2D5``, ``MatMul-op7``."""
    if type_ and name.startswith(type_) and name[len(type_) :].isdigit():
        return type_
    return _COUNTERS.sub("", name) or name


def group_operators(tasks: pd.DataFrame) -> tuple[Integers, list[Operator]]:
    """Return each task's position in a list of operators, which are described but have no figures yet."""
    combined = np.zeros(len(tasks), np.int64)
    variety = 1
    for column in _DESCRIBED_BY:
        width = len(tasks[column].cat.categories) + 1
        if variety * width >= 2**62:
            combined, seen = pd.factorize(combined)
            variety = len(seen)
        combined = combined * width + tasks[column].cat.codes.to_numpy() + 1
        variety *= width
    variants, seen = pd.factorize(combined)
    examples = np.zeros(len(seen), np.int64)
    examples[variants[::-1]] = np.arange(len(tasks))[::-1]

    described = tasks[list(_DESCRIBED_BY)].iloc[examples].astype(object)
    candidates = [_describe(*row) for row in described.where(described.notna(), None).to_numpy().tolist()]
    # Sorted, so that the order of rows has no say in which name stands for an operator.
    by_key: dict[str, Operator] = {}
    for operator in sorted(candidates, key=lambda o: (o.key, o.name, o.core or "")):
        by_key.setdefault(operator.key, operator)
    position = {key: index for index, key in enumerate(by_key)}
    return np.array([position[o.key] for o in candidates], np.int64)[variants], list(by_key.values())


def _describe(name: Any, type_: Any, shapes: Any, dtypes: Any, core: Any, kind: str) -> Operator:
    type_, shapes, dtypes, core = (None if v is None else str(v) or None for v in (type_, shapes, dtypes, core))
    stem = name_without_counters(str(name), type_)
    return Operator(stem, type_, shapes, dtypes, communication=kind == "communication", core=core)


def operator_figures(
    tasks: pd.DataFrame, steps: Integers | None, step_count: int, counters: Iterable[str]
) -> dict[str, Operator]:
    """Return the operators of tasks that all count. ``steps`` has each task's step position, if any."""
    if not len(tasks):
        return {}
    codes, operators = group_operators(tasks)
    size = len(operators)
    durations = tasks["duration_ns"].to_numpy() / 1e3
    launch = pd.Series(durations).groupby(codes).median().to_numpy()
    if steps is None:
        calls = np.bincount(codes, minlength=size) * 1.0
        time = np.bincount(codes, _warmed(durations, codes, size), size).astype(float)
    else:
        calls = _median_over_steps(codes, steps, size, step_count, None)
        time = _median_over_steps(codes, steps, size, step_count, durations)
    means = {name: _mean(tasks[name], codes, size) for name in counters if name in tasks}
    blocks = _mean(tasks["block_count"], codes, size) if "block_count" in tasks else np.zeros(size)
    sources = _sources(tasks["source"], codes, step_count)
    return {
        o.key: Operator(
            o.name,
            o.type,
            o.input_shapes,
            o.input_dtypes,
            time_us=float(time[index]),
            calls=float(calls[index]),
            launch_us=float(launch[index]),
            communication=o.communication,
            core=o.core,
            block_count=round(blocks[index]) if blocks[index] > 0 else None,
            sources=sources.get(index, {}),
            counters={name: float(mean[index]) for name, mean in means.items() if not np.isnan(mean[index])},
        )
        for index, o in enumerate(operators)
    }


def _warmed(durations: NDArray[np.float64], codes: Integers, size: int) -> NDArray[np.float64]:
    """Cap each operator's first launch, which is often several times slower, at the median of its others."""
    first = np.zeros(size, np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    warmed = durations.copy()
    warmed[first] = np.nan
    warmed[first] = np.fmin(durations[first], pd.Series(warmed).groupby(codes).median().to_numpy())
    return warmed


def _median_over_steps(
    codes: Integers, steps: Integers, size: int, step_count: int, weights: NDArray[np.float64] | None
) -> NDArray[np.float64]:
    medians = []
    chunk = max(1, _CELLS_AT_ONCE // step_count)
    for low in range(0, size, chunk):
        rows: Any = slice(None) if size <= chunk else (codes >= low) & (codes < low + chunk)
        height = min(chunk, size - low)
        cells = (codes[rows] - low) * step_count + steps[rows]
        sums = np.bincount(cells, None if weights is None else weights[rows], height * step_count)
        medians.append(np.median(sums.reshape(height, step_count), axis=1))
    return np.concatenate(medians)


def _mean(column: pd.Series[Any], codes: Integers, size: int) -> NDArray[np.float64]:
    values = column.to_numpy(dtype=float, na_value=np.nan)
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.bincount(codes[known], values[known], size) / np.bincount(codes[known], minlength=size)


def _sources(column: pd.Series[str], codes: Integers, step_count: int) -> dict[int, dict[str, float]]:
    lines = column.cat.codes.to_numpy()
    names = column.cat.categories.tolist()
    pairs, counts = np.unique(codes[lines >= 0] * len(names) + lines[lines >= 0], return_counts=True)
    sources: dict[int, dict[str, float]] = defaultdict(dict)
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        sources[pair // len(names)][names[pair % len(names)]] = count / step_count
    return {index: dict(sorted(found.items())) for index, found in sources.items()}
