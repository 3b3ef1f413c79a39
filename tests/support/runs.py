"""Builders of Run objects, for tests that need figures and no capture.

run(op("MatMul", 900), op("Add", 100), step_time=1200)
repeats(5, op("MatMul", 900), noise=0.01, seed=1)
"""

import random
from dataclasses import replace

from perfguard.model.identity import Identity
from perfguard.model.result import Baseline
from perfguard.model.run import RANGE_PREFIX, STEP_METRICS, Metric, Operator, Rank, Run

TEST_ID = "tests/test_model.py::test_block"
HARDWARE = Identity("msprof", "910B2", settings={"task-time": "l1"})
SIMULATED = Identity("sim", "910B2", settings={"task-time": "l1"}, simulated=True)


def op(label, time_us, *, calls=1, shapes="64,64", dtypes="FLOAT16", core="AI_CORE", source=None, **fields):
    """An operator that takes ``time_us`` a step, over all its calls."""
    defaults = {
        "name": label,
        "type": label,
        "launch_us": time_us / calls,
        "sources": {source: calls} if source else {},
    }
    figures = {"input_shapes": shapes, "input_dtypes": dtypes, "time_us": time_us, "calls": calls, "core": core}
    return Operator(**defaults | figures | fields)


def recorded(value, unit="tokens/s", better="higher"):
    """A metric as ``npu_profile.record`` makes it."""
    return Metric((value,), unit, better, "recorded")


def rank(*operators, steps=10, syncs=None, metrics=None, **named):
    """A rank whose device time and counts follow from its operators. ``steps=0`` is a capture without steps.

    A further metric is a number, a list of one number a step, or a Metric; None takes a metric away.
    """
    compute = [operator for operator in operators if not operator.communication]
    figures = {
        "device_time": sum(operator.time_us for operator in compute),
        "kernel_count": sum(operator.calls for operator in compute),
        "collective_count": sum(operator.calls for operator in operators if operator.communication),
        "sync_count": None if syncs is None else sum(syncs.values()),
    }
    if any(operator.core for operator in compute):
        figures["aicpu_count"] = sum(operator.calls for operator in compute if operator.core == "AI_CPU")
    figures |= (metrics or {}) | named
    return Rank(
        {name: _metric(name, value, steps) for name, value in figures.items() if value is not None},
        {operator.key: operator for operator in operators},
        tuple(range(steps)),
        syncs=syncs or {},
    )


def _metric(name, value, steps):
    if isinstance(value, Metric):
        return value
    values = tuple(map(float, value)) if isinstance(value, list | tuple) else (float(value),) * max(steps, 1)
    if name.startswith(RANGE_PREFIX):
        return Metric(values, "us", kind="range")
    return Metric(values, STEP_METRICS[name], kind="step")


def run_of(ranks, *, identity=HARDWARE, **fields):
    """A run of several ranks, given as a list or by rank number."""
    ranks = ranks if isinstance(ranks, dict) else dict(enumerate(ranks))
    return Run(replace(identity, ranks=len(ranks)), ranks, **fields)


def run(*operators, identity=HARDWARE, versions=None, environment=None, notes=(), gaps=(), **figures):
    """A run of one rank. Other keywords are those of ``rank``."""
    origin = {"versions": versions or {}, "environment": environment or {}, "notes": notes, "gaps": gaps}
    return run_of([rank(*operators, **figures)], identity=identity, **origin)


def scaled(operator, factor):
    """The operator with each launch ``factor`` times as long."""
    return replace(operator, time_us=operator.time_us * factor, launch_us=operator.launch_us * factor)


def repeats(count, *operators, noise=0.002, seed=0, **keywords):
    """Runs of the same code, in which each operator's time varies by a standard deviation of ``noise``."""
    rng = random.Random(seed)
    return [run(*(scaled(o, rng.lognormvariate(0, noise)) for o in operators), **keywords) for _ in range(count)]


def baseline(*runs, test_id=TEST_ID, **fields):
    """A baseline entry of these runs."""
    return Baseline(test_id, runs, **fields)
