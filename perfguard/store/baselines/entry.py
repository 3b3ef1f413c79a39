"""One entry of a baseline file, format 1: a test's runs of one identity, side by side.

A figure is one number where all runs agree, else a list with an item for each run, null where a run lacks it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any, TypeVar

from perfguard.model.identity import Identity
from perfguard.model.result import Baseline
from perfguard.model.run import Metric, Operator, Rank, Run
from perfguard.store.values import identity_document, rounded, text_table

Entry = dict[str, Any]
T = TypeVar("T")

_DIGITS = 6
_SAMPLED = ("device_time", "step_time")
"""The metrics whose every step is kept, for the busy check and the plots."""
_COUNTER_WORDS = ("ratio", "utilization")
"""An operator's counters that are kept: the shares, which say what bounds it, of the pipes that it uses."""
_MOST_RUNS, _MOST_STEPS = 10_000, 10_000_000
_KINDS = {str: "text", dict: "an object", list: "a list", bool: "true or false", int: "a whole number"}


def write_entry(baseline: Baseline) -> Entry:
    runs = baseline.runs
    numbers = sorted({number for run in runs for number in run.ranks})
    return _without_empty(
        test=baseline.test_id,
        identity=identity_document(baseline.identity),
        switches=baseline.switches,
        commit=baseline.commit,
        date=baseline.date,
        reason=baseline.reason,
        versions=text_table(runs[-1].versions),
        environment=text_table(runs[-1].environment),
        gaps=sorted({gap for run in runs for gap in run.gaps}),
        runs=len(runs),
        ranks=[_write_rank(number, [run.ranks.get(number) for run in runs]) for number in numbers],
    )


def figures(entry: Entry) -> object:
    """Return what must differ for an update to rewrite an entry.

    Not source lines, which move with every edit above them. On the simulator, not the values of recorded metrics
    either: they come from the host's clock, and are not gated.
    """

    def counts(metric: Entry) -> bool:
        return not (entry["identity"]["simulated"] and metric.get("kind") == "recorded")

    ranks = [
        {
            **rank,
            "metrics": {name: counts(metric) and metric for name, metric in (rank.get("metrics") or {}).items()},
            "syncs": sorted(rank.get("syncs", {}).values()),
            "sources": None,
        }
        for rank in entry["ranks"]
    ]
    return entry["runs"], entry.get("gaps"), ranks


def _without_empty(**fields: Any) -> Entry:
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}


def _figure(values: Sequence[float | None]) -> Any:
    short = [None if value is None else rounded(value, _DIGITS) for value in values]
    return short[0] if len(set(short)) == 1 else short


def _medians(tables: Sequence[dict[str, float]]) -> dict[str, float]:
    names = sorted({name for table in tables for name in table})
    middle = {name: median(table[name] for table in tables if name in table) for name in names}
    return {name: rounded(value, _DIGITS) for name, value in middle.items() if math.isfinite(value)}


def _write_rank(number: int, given: Sequence[Rank | None]) -> Entry:
    ranks = [rank or Rank() for rank in given]
    metrics: dict[str, Entry] = {}
    tables: dict[tuple[str, str], Entry] = {}
    for name, example in sorted({name: m for rank in ranks for name, m in rank.metrics.items()}.items()):
        found = [rank.metrics.get(name) for rank in ranks]
        value = _figure([metric.value if metric else None for metric in found])
        if example.kind == "table":
            tables.setdefault((example.unit, example.better), {})[name] = value
            continue
        samples = [[rounded(v, _DIGITS) for v in m.values] if m else None for m in found if name in _SAMPLED]
        varies = any(len(set(steps)) > 1 for steps in samples if steps)
        metrics[name] = _without_empty(
            value=None if varies else value,
            unit=example.unit,
            better=None if example.better == "lower" else example.better,
            kind=None if example.kind in ("step", "event") else example.kind,
            samples=samples if varies else None,
        )
    keys = sorted({key for rank in ranks for key in rank.operators})
    operators = [[rank.operators.get(key) for rank in ranks] for key in keys]
    sources = [_medians([o.sources for o in found if o]) for found in operators]
    return _without_empty(
        rank=int(number),
        steps=_figure([len(rank.steps) if rank else None for rank in given]),
        metrics=metrics,
        table_metrics=[{"unit": unit, "better": better, "values": v} for (unit, better), v in sorted(tables.items())],
        operators=[_write_operator(found) for found in operators],
        syncs=_medians([rank.syncs for rank in ranks]),
        sources=sources if any(sources) else None,
    )


def _write_operator(found: Sequence[Operator | None]) -> Entry:
    present = [operator for operator in found if operator]
    first = present[0]
    implied = all(math.isclose(o.launch_us * o.calls, o.time_us, rel_tol=2e-5) and o.calls for o in present)
    counters = _medians([operator.counters for operator in present])
    shares = {name: round(value, 3) for name, value in counters.items() if any(word in name for word in _COUNTER_WORDS)}
    return _without_empty(
        type=first.type,
        name=None if first.name == first.type else first.name,
        shapes=first.input_shapes,
        dtypes=first.input_dtypes,
        calls=_figure([o.calls if o else None for o in found]),
        us=_figure([o.time_us if o else None for o in found]),
        launch_us=None if implied else _figure([o.launch_us if o else None for o in found]),
        core=first.core,
        blocks=None if first.block_count is None else int(first.block_count),
        communication=True if first.communication else None,
        counters={name: rounded(share, _DIGITS) for name, share in shares.items() if share},
    )


def read_entry(entry: Entry, kept_in: str | None = None) -> Baseline:
    """Raises ValueError, naming the key, for anything that perfguard would not have written."""
    count = _required(entry, "runs", int)
    if not 1 <= count <= _MOST_RUNS:
        raise ValueError(f'"runs" is {count}')
    by_run: list[dict[int, Rank]] = [{} for _ in range(count)]
    for document in _objects(entry, "ranks"):
        for ranks, rank in zip(by_run, _read_rank(document, count), strict=True):
            if rank:
                ranks[_required(document, "rank", int)] = rank
    if not all(by_run):
        raise ValueError('"ranks" lacks the figures of a run')
    identity = read_identity(entry)
    versions, environment = _texts(entry, "versions"), _texts(entry, "environment")
    gaps = tuple(map(str, _optional(entry, "gaps", list) or ()))
    return Baseline(
        _required(entry, "test", str),
        tuple(Run(identity, ranks, versions, environment, gaps=gaps) for ranks in by_run),
        _optional(entry, "switches", str) or "",
        _optional(entry, "commit", str),
        _optional(entry, "date", str),
        _optional(entry, "reason", str),
        kept_in,
    )


def read_identity(entry: Entry) -> Identity:
    document = _required(entry, "identity", dict)
    return Identity(
        _required(document, "backend", str),
        _required(document, "chip", str),
        _required(document, "ranks", int),
        _texts(document, "settings"),
        _required(document, "simulated", bool),
    )


def _read_rank(document: Entry, count: int) -> list[Rank | None]:
    steps = _per_run(document.get("steps"), count, "steps")
    if any(n and n > _MOST_STEPS for n in steps):
        raise ValueError(f'"steps" is {document["steps"]}')
    syncs = _numbers(document.get("syncs", {}), "syncs")
    ranks = [Rank(steps=tuple(range(int(n or 0))), syncs=syncs) for n in steps]
    metrics = _optional(document, "metrics", dict) or {}
    for name in metrics:
        _read_metric(name, _required(metrics, name, dict), ranks)
    for group in _objects(document, "table_metrics"):
        for name, value in _required(group, "values", dict).items():
            _read_metric(name, {**group, "kind": "table", "value": value}, ranks)
    operators = _objects(document, "operators")
    sources = _objects(document, "sources")
    if len(sources) != len(operators):  # They go by position, which an edit by hand has shifted.
        sources = [{}] * len(operators)
    for operator, lines in zip(operators, sources, strict=True):
        _read_operator(operator, _numbers(lines, "sources"), ranks)
    return [None if n is None else rank for n, rank in zip(steps, ranks, strict=True)]


def _read_metric(name: str, document: Entry, ranks: list[Rank]) -> None:
    better, kind = document.get("better", "lower"), document.get("kind", "step")
    if better not in ("lower", "higher") or kind not in ("step", "range", "recorded", "table"):
        raise ValueError(f'"{name}" has an unknown "better" or "kind"')
    unit, signed = _optional(document, "unit", str) or "", kind in ("recorded", "table")
    if (samples := _optional(document, "samples", list)) is None:
        values = _per_run(document.get("value"), len(ranks), name, signed=signed)
        repeats = [max(len(rank.steps), 1) if name in _SAMPLED else 1 for rank in ranks]
        samples = [None if value is None else [value] * n for value, n in zip(values, repeats, strict=True)]
    if len(samples) != len(ranks) or not all(steps is None or (steps and isinstance(steps, list)) for steps in samples):
        raise ValueError(f'"{name}" needs a list of samples for each run')
    for rank, steps in zip(ranks, samples, strict=True):
        if steps:
            rank.metrics[name] = Metric(tuple(_number(v, name, signed=signed) for v in steps), unit, better, kind)


def _read_operator(document: Entry, sources: dict[str, float], ranks: list[Rank]) -> None:
    type_ = _optional(document, "type", str)
    described = Operator(
        _optional(document, "name", str) or type_ or "",
        type_,
        _optional(document, "shapes", str),
        _optional(document, "dtypes", str),
        communication=bool(_optional(document, "communication", bool)),
        core=_optional(document, "core", str),
        block_count=_optional(document, "blocks", int),
        sources=sources,
        counters=_numbers(document.get("counters", {}), "counters"),
    )
    key, count = described.key, len(ranks)
    if any(key in rank.operators for rank in ranks):
        raise ValueError(f"the operator {key} is there twice")
    times, calls = _per_run(document.get("us"), count, "us"), _per_run(document.get("calls"), count, "calls")
    launches = _per_run(document["launch_us"], count, "launch_us") if "launch_us" in document else [None] * count
    for rank, time_us, n, launch_us in zip(ranks, times, calls, launches, strict=True):
        if time_us is not None and n is not None:
            launch_us = time_us / (n or 1) if launch_us is None else launch_us
            rank.operators[key] = replace(described, time_us=time_us, calls=n, launch_us=launch_us)


def _optional(document: Entry, key: str, kind: type[T]) -> T | None:
    value = document.get(key)
    if value is not None and type(value) is not kind:
        raise ValueError(f'"{key}" must be {_KINDS[kind]}, not {value!r:.60}')
    return value


def _required(document: Entry, key: str, kind: type[T]) -> T:
    if (value := _optional(document, key, kind)) is None:
        raise ValueError(f'"{key}" is missing')
    return value


def _objects(document: Entry, key: str) -> list[Entry]:
    items = _optional(document, key, list) or []
    if not all(isinstance(item, dict) for item in items):
        raise ValueError(f'"{key}" must be a list of objects')
    return items


def _texts(document: Entry, key: str) -> dict[str, str]:
    table = _optional(document, key, dict) or {}
    return {name: _required(table, name, str) for name in table}


def _number(value: Any, name: str, *, signed: bool = False) -> float:
    if type(value) not in (int, float) or not abs(value) < 1e300 or (value < 0 and not signed):
        raise ValueError(f'"{name}" must be a number{"" if signed else ", 0 or more"}, not {value!r:.60}')
    return float(value)


def _numbers(table: object, name: str) -> dict[str, float]:
    if not isinstance(table, dict):
        raise ValueError(f'"{name}" must be an object')
    return {key: _number(value, key, signed=True) for key, value in table.items()}


def _per_run(value: object, count: int, name: str, *, signed: bool = False) -> list[float | None]:
    if not isinstance(value, list):
        return [_number(value, name, signed=signed)] * count
    if len(value) != count:
        raise ValueError(f'"{name}" has {len(value)} values for {count} runs')
    return [None if item is None else _number(item, name, signed=signed) for item in value]
